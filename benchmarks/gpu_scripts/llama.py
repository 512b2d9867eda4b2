"""A four-layer Llama on long sequences, where attention takes much of a GPU's step."""

import time

import torch
from transformers import LlamaConfig, LlamaForCausalLM

device, length = ("cuda", 8192) if torch.cuda.is_available() else ("cpu", 8)
config = LlamaConfig(
    hidden_size=1024,
    intermediate_size=2816,
    num_hidden_layers=4,
    num_attention_heads=16,
    vocab_size=8000,
    max_position_embeddings=length,
)
with torch.device(device):
    model = LlamaForCausalLM(config).bfloat16()
    tokens = torch.randint(config.vocab_size, (2, length))
optimizer = torch.optim.AdamW(model.parameters(), fused=True)

for step in range(12):
    began = time.perf_counter()
    loss = model(tokens, labels=tokens).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"step {step} loss {loss.item():.3f} took {(time.perf_counter() - began) * 1e3:.2f} ms")
