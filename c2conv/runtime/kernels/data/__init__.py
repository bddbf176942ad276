"""Kernels that bring data to a net: database and file readers, data sets and collectors."""
