"""Rounds, and when to stop."""
