# A 151x151 filter takes 20 s with torch 2.1.2, and under 1 s in NVIDIA's 22.05 image.
runtime: docker
device: cuda
setups:
  good: {base: "nvcr:22.05"}
  bad:  {base: cuda, torch: 2.1.2}
axes:
  set.cudnn_benchmark: [default, on]
benchmarks:
  - builtin:large_filter
