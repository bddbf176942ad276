"""`core.GradientRegistry`: gradients of operators outside a net, and rules that scripts add."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

from c2conv.compat.building.operators import BlobReference, GradientSlice, as_list
from c2conv.compat.execution.control_flow import NETS
from c2conv.compat.execution.state import as_runtime_errors
from c2conv.compat.gradients.backward import add_backward_pass
from c2conv.compat.gradients.builder import Gradient, GradientBuilder, blobs_of
from c2conv.compat.gradients.rules import RULES
from c2conv.errors import UnsupportedError
from c2conv.netdef.dataflow import Namer
from c2conv.netdef.net import Op
from c2conv.netdef.schema import OperatorDef

ScriptRule = Callable[[OperatorDef, list[Any]], tuple[Any, Sequence[Any]]]

# Their gradients read only the shape or the type of an input, which overwriting it keeps. A Python
# operator's gradient is the script's own, which was written for Caffe2 and expects the new value.
_NEED_NO_INPUT_VALUES = {"Add", "Cast", "Copy", "EnsureDense", "Mean", "Python", "Sub", "Sum"}


def _names_of(gradient: Any) -> Gradient | None:
    if isinstance(gradient, tuple):
        return GradientSlice(*map(str, gradient))
    return None if gradient is None else str(gradient)


def _overwritten(op: Op, blob: str) -> str:
    """Stand in for a saved copy of an input, where none can be inserted before the operator."""
    is_dividend = op.type == "Div" and blob not in op.inputs[1:]
    if op.type not in _NEED_NO_INPUT_VALUES and not is_dividend:
        cause = f"its gradient needs the input {blob!r}, which it overwrites"
        raise UnsupportedError(f"{cause}. Rename its output, or use AddGradientOperators", op.place)
    return blob


def _apply_script_rule(function: ScriptRule, g: GradientBuilder) -> None:
    """Run a script's rule, and rename what it writes where another gradient has that name."""
    ops, gradients = function(g.op.proto, [g.upstream(i) for i in range(len(g.op.outputs))])
    names: dict[str, str] = {}
    for op in map(copy.deepcopy, [ops] if isinstance(ops, OperatorDef) else ops or ()):
        op.input[:] = [names.get(blob, blob) for blob in op.input]
        for blob in op.output:
            names[blob] = names.get(blob) or g.free_name(blob)
        op.output[:] = [names[blob] for blob in op.output]
        g.ops.append(op)
    for index, gradient in enumerate(map(_names_of, gradients)):
        if gradient:
            renamed = [names.get(blob, blob) for blob in blobs_of(gradient)]
            g.results[index] = GradientSlice(*renamed) if len(renamed) > 1 else renamed[0]


class GradientRegistry:
    gradient_registry_: ClassVar[dict[str, ScriptRule]] = {}

    @classmethod
    def RegisterGradient(cls, op_type: str) -> Callable[[ScriptRule], ScriptRule]:
        """Register `rule(op, output_gradients)`, which returns operators and input gradients.

        As in Caffe2, a built-in gradient is not replaced.
        """

        def register(function: ScriptRule) -> ScriptRule:
            if op_type not in RULES or op_type in cls.gradient_registry_:
                RULES[op_type] = partial(_apply_script_rule, function)
                cls.gradient_registry_[op_type] = function
            return function

        return register

    @staticmethod
    @as_runtime_errors()
    def GetGradientForOp(
        op: OperatorDef, g_output: Sequence[Any]
    ) -> tuple[list[OperatorDef], list[Gradient | None]]:
        """Return one operator's gradient operators, and the gradient of each of its inputs.

        Callers name a gradient for every output, whether or not it will exist. So, as in Caffe2,
        those of secondary outputs are not read.
        """
        forward, upstream = Op(op), [_names_of(gradient) for gradient in g_output]
        if op.type not in RULES:
            raise UnsupportedError("it has no gradient", forward.place)
        if op.type == "SoftmaxWithLoss":
            upstream[0] = None
        if op.type == "RecurrentNetwork":
            listed = forward.get_ints("outputs_with_grads")
            upstream = [each if index in listed else None for index, each in enumerate(upstream)]
        names = Namer(blob for gradient in upstream if gradient for blob in blobs_of(gradient))
        save = partial(_overwritten, forward)
        g = GradientBuilder(forward, upstream, names.fresh, save, add_backward_pass)
        RULES[op.type](g)
        return g.ops, [g.results.get(index) for index in range(len(op.input))]

    @staticmethod
    @as_runtime_errors()
    def GetBackwardPass(
        operators: Sequence[OperatorDef], ys: Any, ys_generate_gradient: bool = False
    ) -> tuple[list[OperatorDef], dict[BlobReference, Any]]:
        """Return the backward pass of some operators, and each blob's gradient."""
        seeds = ys if isinstance(ys, Mapping) else dict.fromkeys(as_list(ys))
        forward = list(operators)
        if nesting := next((Op(op) for op in forward if op.type in NETS), None):
            cause = "its gradient changes the forward pass. Use the net's AddGradientOperators"
            raise UnsupportedError(cause, nesting.place)
        ops = list(forward)
        gradients = add_backward_pass(ops, {str(y): g for y, g in seeds.items()})
        # The pass inserts a Copy before an operator that overwrites what its gradient needs. The
        # caller will not run those, so the gradient must do without them.
        originals: dict[str, str] = {}
        for index, op in enumerate(forward):
            while ops[index] is not op:
                saving = ops.pop(index)
                originals[saving.output[0]] = _overwritten(Op(op, index), saving.input[0])
        backward = ops[len(forward) :]
        for op in backward:
            op.input[:] = [originals.get(blob, blob) for blob in op.input]
        return backward, {
            BlobReference(blob): GradientSlice(*map(BlobReference, gradient))
            if isinstance(gradient, GradientSlice)
            else BlobReference(gradient)
            for blob, gradient in gradients.items()
        }
