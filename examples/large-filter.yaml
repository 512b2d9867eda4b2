# A 151x151 filter takes 20 s with torch 2.1.2, and under 1 s in NVIDIA's 22.05 image,
# but only on one of two machines. Name the other under `hosts` to see that interaction.
runtime: docker
device: cuda
# hosts:
#   rtx4090: {docker: ssh://rtx4090}
setups:
  good: {base: "nvcr:22.05"}
  bad:  {base: cuda, torch: 2.1.2}
axes:
  # host: [local, rtx4090]
  set.cudnn_benchmark: [default, on]
benchmarks:
  - builtin:large_filter
