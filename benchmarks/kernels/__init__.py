"""The speed of single stock kernels."""
