# A linear layer is 3.3x slower in torch 2.0 than in 1.11 on an A100: TF32 went off by default.
# With set.tf32 held on, the two releases match.
device: cuda
setups:
  old: {torch: 1.11.0, cuda: 11.3}
  new: {torch: 2.0.0, cuda: 11.7}
axes:
  set.tf32: [default, on]
benchmarks:
  - builtin:linear
