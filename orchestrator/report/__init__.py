"""One report model, and one small file for each output format."""
