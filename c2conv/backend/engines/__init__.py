"""onnxruntime on the CPU and on CUDA, and the tuner that races engines. TVM has its own package."""
