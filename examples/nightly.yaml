# Moving values: `matrix nightly` pins them anew, and compares each cell with its accepted self.
runtime: docker
device: cuda
check: [time, memory]
setups:
  release: {torch: latest}
  nightly: {torch: nightly}
  nvidia:  {base: "nvcr:latest"}
benchmarks:
  - builtin:full
