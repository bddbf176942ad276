"""NumPy kernels, a module for each family of operators."""
