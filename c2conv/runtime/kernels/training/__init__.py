"""Kernels that only training needs: gradients, losses and updates. None has an ONNX form."""
