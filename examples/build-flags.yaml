# One commit, one CUDA, one cuDNN, and the source build is 5% slower than the wheel.
# Flags don't apply to the wheel, so it is one cell. Each other cell compiles torch: see `matrix plan`.
runtime: docker
device: cuda
check: [time, first_call, startup]
axes:
  torch: 2.0.0
  cuda: 11.7
  install: [wheel, source]
  build.TORCH_CUDA_ARCH_LIST: "8.0"
  build.TORCH_NVCC_FLAGS: [unset, "-Xptxas -O2"]
  build.USE_STATIC_NCCL: [0, 1]
  build.INSTALL_TEST: 0
  build.USE_FBGEMM: 1
benchmarks:
  - builtin:mnist_convnet
  - builtin:cold_start
