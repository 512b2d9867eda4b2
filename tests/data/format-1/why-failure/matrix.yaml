# Worked out by `matrix why`. Any other command takes it with -f.
setups:
  good:
    python: /tmp/example/popen-gw1/test_a_crash_is_followed_by_it0/old/bin/python
    pip.lib: '1'
  bad:
    python: /tmp/example/popen-gw1/test_a_crash_is_followed_by_it0/new/bin/python
    pip.lib: '6'
axes:
  install: preinstalled
folder: /tmp/example/popen-gw1/test_a_crash_is_followed_by_it0/project
whole_folder: true
benchmarks:
- command: python train.py
borrow_from:
- /tmp/example/popen-gw1/test_a_crash_is_followed_by_it0/old/bin/python
- /tmp/example/popen-gw1/test_a_crash_is_followed_by_it0/new/bin/python
