# What do build flags do to a CUDA extension? First make ./saxpy a repository:
#   (cd saxpy && git init && git add . && git commit -m start)
# The arch list is for an H100: its own code, against PTX that the driver must compile.
device: cuda
check: [time, first_call]
axes:
  torch: 2.11.0
  source.saxpy: HEAD
  build.TORCH_CUDA_ARCH_LIST: ["9.0", "8.0+PTX"]
  build.NVCC_APPEND_FLAGS: [unset, -G]
sources:
  saxpy: {repo: ./saxpy}
benchmarks:
  - bench.py
