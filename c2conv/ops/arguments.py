"""Report arguments that nothing read: they may be meant to change the result."""

from __future__ import annotations

from collections.abc import Iterable

from c2conv.errors import OperatorError, summarize, warn
from c2conv.netdef.net import Op
from c2conv.ops.registry import SHAPE_RULES

# Tuning and bookkeeping that Caffe2's builders put on operators of every type.
_HINTS = frozenset(
    """allow_broadcast_fastpath broadcast_fastpath convolution_transform_strategy cudnn_state
    cudnn_exhaustive_search deterministic enable_tensor_core exhaustive_search force_algo
    force_algo_dgrad force_algo_fwd force_algo_wgrad float16_compute grad_on_w is_test net_pos
    no_gradient_to_input order shared_buffer use_cudnn use_gpu_engine ws_nbytes_limit algo
    """.split()  # noqa: SIM905
)


def warn_of_unread_arguments(ops: Iterable[Op]) -> None:
    """Call this after the operators were converted or run."""
    unread = []
    for op in ops:
        if op.proto.is_gradient_op or op.type.endswith("Gradient"):
            continue  # it has a copy of all its forward operator's arguments
        rule = SHAPE_RULES.get(op)
        for name in sorted(op.unread.difference(_HINTS, rule.ignores if rule else ())):
            unread.append(OperatorError(f"the argument {name!r} was ignored", op.place))
    for line in summarize(unread):
        warn(line)
