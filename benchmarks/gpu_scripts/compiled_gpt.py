"""A small GPT under torch.compile. With an older cuDNN, its attention runs slower kernels."""

import itertools

import torch
from torch import nn
from torch.nn import functional as F

B, T, D, H, V = 4, 4096, 768, 12, 8192


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.n1, self.n2 = nn.LayerNorm(D), nn.LayerNorm(D)
        self.qkv, self.out = nn.Linear(D, 3 * D), nn.Linear(D, D)
        self.mlp = nn.Sequential(nn.Linear(D, 4 * D), nn.GELU(), nn.Linear(4 * D, D))

    def forward(self, x):
        q, k, v = self.qkv(self.n1(x)).view(B, T, 3, H, D // H).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).reshape(B, T, D))
        return x + self.mlp(self.n2(x))


layers = nn.Sequential(nn.Embedding(V, D), *[Block() for _ in range(4)], nn.Linear(D, V))
model, tokens = torch.compile(layers.cuda()), torch.randint(V, (B, T), device="cuda")
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
for step in itertools.count():
    with torch.autocast("cuda", torch.bfloat16):
        loss = F.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 20 == 0:
        print(f"step {step} loss {loss.item():.3f}")
