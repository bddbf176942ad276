"""The native executor and its kernels."""
