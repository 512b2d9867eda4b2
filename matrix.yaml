# A real comparison. On a CPU, training dropout is about 8x slower in torch 2.7.0 than in 2.6.0.
# It downloads both releases with their NVIDIA libraries: about 6 GB, and 12 GB on disk.

runtime: auto      # docker if an engine answers, else venv
device: auto       # a GPU if there is one, else the CPU
threshold: 3%      # the smallest change worth reporting

axes:              # a list varies, and its first value is the baseline
  torch: [2.6.0, 2.7.0]

  # The other axes. docs/matrix.md describes each, and examples/ uses them.
  # cuda: [11.8, 12.6]
  # cudnn: [bundled, 9.10]
  # cublas: [bundled, 12.6.4]
  # install: [wheel, source]
  # build.TORCH_CUDA_ARCH_LIST: ["9.0", "8.0+PTX"]
  # base: [cuda, "nvcr:25.03"]
  # python: [3.11, 3.12]
  # pip.numpy: [1.26.4, 2.2.0]
  # env.ATEN_CPU_CAPABILITY: [unset, avx2]
  # set.tf32: [default, on]
  # runtime: [venv, docker]

benchmarks:
  - builtin:quick
