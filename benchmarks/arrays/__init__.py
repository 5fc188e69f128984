"""NumPy code as it is written, against CuPy and JAX."""
