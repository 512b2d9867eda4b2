# A script says that inference got slower, but it times inside the profiler.
# Its figure comes out as unclear, and the same work without a profiler gives the answer.
axes:
  torch: [2.6.0, 2.7.0]
benchmarks:
  - builtin:feature_extractor
  - {name: reported, command: python profiled.py, metric: 'batch took (\S+) ms', unit: ms}
