"""The wiring between stages."""
