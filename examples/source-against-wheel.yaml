# A source build runs a convolution 1.5x slower than a wheel, and four things differ at once.
# The report calls them confounded and lists the cells between; `matrix isolate` measures those.
runtime: docker
device: cuda
setups:
  wheel:  {install: wheel,  torch: 1.10.2, cuda: 10.2, cudnn: bundled}
  source: {install: source, torch: 1.13.0, cuda: 11.2, cudnn: 8.5}
axes:
  python: 3.8
benchmarks:
  - builtin:conv3x3
