# The keys and axis values that release 0.2.0 added.
runtime: venv
device: cpu
check: [time, output, host_memory, fresh_heap, device]
folder: .
whole_folder: true
borrow_from: []
axes:
  torch: [none, listed]
  requirements: requirements.txt
  project: .
  pip.numpy: none
benchmarks:
  - {pytest: test_speed.py, args: -k conv}
  - {command: python src/train.py, name: stepped, steps: auto}
  - {command: python src/train.py, name: printed, metric: 'took (\S+)', skip: 1, output: 'loss (\S+)'}
