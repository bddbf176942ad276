"""Compiles ONNX graphs to machine code with TVM, on our own schedules."""
