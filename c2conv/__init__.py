"""Convert Caffe2 models to and from ONNX, and run them, with no Caffe2 installed."""

__version__ = "0.1.0"
