"""What differs between two cells, and the values that lie between."""
