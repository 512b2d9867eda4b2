"""torch-matrix. These modules are internal: the interface is the `matrix` command."""
