"""Caffe2 to ONNX: the driver, the builder, and a module of rules for each family of operators."""
