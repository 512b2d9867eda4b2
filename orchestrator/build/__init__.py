"""Requests -> recipes -> environments."""
