"""Keeps a benchmark from changing anything that outlasts it, by way of the kernel.

`choosing.py` is the way in. It picks `redirecting.py` where the machine allows overlays, and
else `denying.py`.
"""
