# Moving values: each `matrix build` pins them anew.
runtime: docker
device: cuda
check: [time, memory]
setups:
  release: {torch: latest}
  nightly: {torch: nightly}
  nvidia:  {base: "nvcr:latest"}
benchmarks:
  - builtin:full
