"""Kernels for the Int8 operators, which round as Caffe2's two engines do."""
