# Worked out by `matrix why`. Any other command takes it with -f.
setups:
  good:
    python: /tmp/envs/old/bin/python
    torch: 2.5.1
    pip.setuptools: none
    pip.sympy: 1.13.1
    pip.numpy: 2.1.3
    pip.pyyaml: 6.0.2
    pip.tqdm: 4.67.0
    pip.typing-extensions: 4.12.2
  bad:
    python: /tmp/envs/new/bin/python
    torch: 2.8.0
    pip.setuptools: 84.2.1
    pip.sympy: 1.14.0
    pip.numpy: 2.4.6
    pip.pyyaml: 6.0.5
    pip.tqdm: 4.70.2
    pip.typing-extensions: 4.16.0
axes:
  install: overlay
folder: /tmp/w1
whole_folder: true
benchmarks:
- command: python train.py
  steps: auto
borrow_from:
- /tmp/envs/old/bin/python
- /tmp/envs/new/bin/python
check:
- time
