"""Schedules for NVIDIA GPUs, on tensors in ONNX's own layout.

They compile to PTX, which needs no CUDA toolkit to build and only the driver to run.
"""
