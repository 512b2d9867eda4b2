"""matrix.yaml -> cells and tasks; what can and can't work. Pure, but for its own tables."""
