"""Edit the gradient of an If. `AddGradientOperators` makes the gradients of If, While and Do."""

from c2conv.compat import missing_from
from c2conv.netdef.schema import OperatorDef

__getattr__ = missing_from(__name__)


def disambiguate_grad_if_op_output(grad_op: OperatorDef, idx: int, new_grad_output: str) -> None:
    """Rename one output of an If, also where its branches write it."""
    old = grad_op.output[idx]
    for op in (grad_op, *(inner for argument in grad_op.arg for inner in argument.n.op)):
        op.output[:] = [new_grad_output if name == old else name for name in op.output]
