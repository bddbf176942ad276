"""What each ONNX operator computes, as an expression for one element of its output.

The CPU runs these as plain loops wherever it has no schedule of its own, and CUDA builds on them.
"""

from c2conv.backend.tvm.operators import elementwise, indexing, neural, reductions
from c2conv.backend.tvm.operators.registry import RULES, Call, Emitter, Site, Tensor

__all__ = [
    "RULES",
    "Call",
    "Emitter",
    "Site",
    "Tensor",
    "elementwise",
    "indexing",
    "neural",
    "reductions",
]
