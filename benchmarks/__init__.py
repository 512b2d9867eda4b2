"""Benchmarks of torch-matrix itself. docs/figures.md holds their current results."""
