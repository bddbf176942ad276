"""Converters between Caffe2 nets and ONNX graphs."""
