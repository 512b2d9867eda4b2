"""Trains a small model from timm or transformers: python train.py MODEL STEPS [compile]"""

import sys

import torch

name, steps, is_compiled = sys.argv[1], int(sys.argv[2]), sys.argv[3:]
device = "cuda" if torch.cuda.is_available() else "cpu"
scale = 16 if device == "cuda" else 1  # so that the GPU is what limits a step
if device == "cuda":
    torch.backends.cuda.matmul.allow_tf32 = True
torch.manual_seed(0)
if name.startswith("test_"):
    import timm

    model = timm.create_model(name, num_classes=10).to(device)
    size = 160 if "vit" in name or scale > 1 else 64
    inputs = {"x": torch.randn(4 * scale**2, 3, size, size, device=device)}
else:
    import transformers

    sizes = {"hidden_size": 64 * scale, "intermediate_size": 256 * scale, "vocab_size": 1000}
    config = getattr(transformers, f"{name}Config")(
        **sizes, num_hidden_layers=1 if is_compiled else 2, num_attention_heads=4
    )
    model = getattr(transformers, f"{name}Model")(config).to(device)
    inputs = {"input_ids": torch.randint(1000, (4 * scale, 64 * min(scale, 4)), device=device)}
optimizer = torch.optim.SGD(model.parameters(), 1e-3)
model = torch.compile(model) if is_compiled else model
for _ in range(steps):
    output = model(**inputs)
    (output if name.startswith("test_") else output[0]).sin().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
