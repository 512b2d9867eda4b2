"""A server as a benchmark."""
