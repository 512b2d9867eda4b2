"""The built-in benchmarks: ordinary benchmark files that serve torch 1.10 to the newest."""
