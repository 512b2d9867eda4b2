"""Samples -> comparisons -> findings. Pure. docs/method.md states the method."""
