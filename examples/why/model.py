"""A small transformer, with dropout after each block's feed-forward layer."""

from torch import nn
from torch.nn import functional as F


class Block(nn.Module):
    def __init__(self, width, heads=4):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.heads, self.feed_forward = heads, nn.Linear(width, width)

    def forward(self, x):
        split = self.norm(x).unflatten(-1, (self.heads, -1)).transpose(1, 2)
        x = x + F.scaled_dot_product_attention(split, split, split).transpose(1, 2).flatten(2)
        return x + F.dropout(self.feed_forward(x).relu(), 0.1, self.training)


def transformer(vocabulary, width=256, layers=3):
    blocks = (Block(width) for _ in range(layers))
    return nn.Sequential(nn.Embedding(vocabulary, width), *blocks, nn.Linear(width, vocabulary))
