"""The builder through which a gradient rule emits its operators."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from c2conv.compat.building.operators import GradientSlice
from c2conv.errors import InvalidError, UnsupportedError
from c2conv.netdef.build import make_op
from c2conv.netdef.net import Op
from c2conv.netdef.schema import OperatorDef

Gradient: TypeAlias = str | GradientSlice

# Their outputs after the first are indices, sizes or masks, through which no gradient flows.
_DISCRETE_EXTRA_OUTPUTS = frozenset(
    """AddPadding BooleanMask Concat DepthConcat Dropout FlexibleTopK LengthsTopK MaxPoolWithIndex
    PackSegments PSRoIPool RemovePadding Reshape RoIPool RoIPoolF SparseToDenseMask
    TopK""".split()  # noqa: SIM905
)


def blobs_of(gradient: Gradient) -> Iterable[str]:
    return [gradient] if isinstance(gradient, str) else gradient


class GradientBuilder:
    """Builds the gradient of one operator, whose inputs are x and whose outputs are y.

    A rule reads the blobs `x`, `y` and `dy`, and emits operators that write the blobs `dx`.
    """

    def __init__(
        self,
        op: Op,
        upstream: Sequence[Gradient | None],
        free_name: Callable[[str], str],
        save: Callable[[str], str],
        add_backward_pass: Callable[..., dict[str, Gradient]],
    ) -> None:
        self.op = op
        self.free_name = free_name
        """Returns the name that it is given, or a similar one if that blob is still in use."""
        self.add_backward_pass = add_backward_pass
        """Differentiates a nested net."""
        self.ops: list[OperatorDef] = []
        self.results: dict[int, Gradient] = {}
        self.before: list[OperatorDef] = []
        """Operators to insert before the forward one. See `edit_forward_pass`."""
        self.unused_name: Callable[[str], str] | None = None
        self.edits_forward_pass = False
        self._save = save
        self._upstream = list(upstream)
        self._unused = {index for index, gradient in enumerate(upstream) if gradient}

    def edit_forward_pass(self) -> Callable[[str], str]:
        """Declare that the rule changes its operator, and return a maker of unused blob names.

        Such a rule runs only once, so it must read all `dy` before it writes any `dx`.
        """
        if self.unused_name is None:
            cause = "its gradient changes the forward pass. Use the net's AddGradientOperators"
            raise UnsupportedError(cause, self.op.place)
        self.edits_forward_pass = True
        return self.unused_name

    def x(self, index: int = 0) -> str:
        """Return an input's blob, or a saved copy of it if the operator overwrites that input."""
        if index >= len(self.op.inputs):
            raise InvalidError(f"its gradient needs an input {index}")
        name = self.op.inputs[index]
        return self._save(name) if name in self.op.outputs else name

    def xs(self, start: int = 0) -> list[str]:
        return [self.x(index) for index in range(start, len(self.op.inputs))]

    def y(self, index: int = 0) -> str:
        if index >= len(self.op.outputs):
            raise InvalidError(f"its gradient needs its output {index}, so list that")
        return self.op.outputs[index]

    def upstream(self, index: int = 0) -> Gradient | None:
        self._unused.discard(index)
        return self._upstream[index]

    def dy(self, index: int = 0) -> str:
        """Return an output's dense gradient, which is zeros if no loss depends on that output."""
        output, gradient = self.y(index), self.upstream(index)
        if gradient is None:
            gradient = self._upstream[index] = self.free_name(f"{output}_grad")
            self.emit("ConstantFill", [output], [gradient], value=0.0)
        if not isinstance(gradient, str):
            raise UnsupportedError("its output has a sparse gradient. Put an EnsureDense after it")
        return gradient

    def dx(self, index: int = 0) -> str:
        """Return the blob to which the rule must write an input's gradient."""
        name = self.results[index] = self.free_name(f"{self.op.inputs[index]}_grad")
        return name

    def dx_rows(self, indices: str) -> str:
        """Return the blob for a sparse gradient of the first input, in the rows `indices`."""
        values = self.free_name(f"{self.op.inputs[0]}_grad_values")
        self.results[0] = GradientSlice(indices, values)
        return values

    def emit(
        self, op_type: str, inputs: Sequence[str], outputs: Sequence[str], /, **arguments: Any
    ) -> OperatorDef:
        forward, op = self.op.proto, make_op(op_type, inputs, outputs, **arguments)
        op.is_gradient_op = True
        if forward.HasField("engine"):
            op.engine = forward.engine
        if forward.HasField("device_option"):
            op.device_option.CopyFrom(forward.device_option)
        self.ops.append(op)
        return op

    def emit_with_arguments(
        self, op_type: str, inputs: Sequence[str], outputs: Sequence[str], /, **changes: Any
    ) -> None:
        """Emit an operator with the forward one's arguments. A change to None removes one."""
        op = self.emit(op_type, inputs, outputs, **changes)
        op.arg.extend(argument for argument in self.op.proto.arg if argument.name not in changes)

    def emit_signature(self, signature: str, op_type: str | None = None, **changes: Any) -> None:
        """Emit one operator from a signature such as "x0 g0 > x0 x1?".

        Before the ">" stand the inputs (x), outputs (y) and output gradients (g) that it reads.
        After it stand the inputs whose gradients it writes. A "?" marks one that may be absent.
        """
        counts = {"x": len(self.op.inputs), "y": len(self.op.outputs), "g": len(self.op.outputs)}
        reads, writes = (
            [(w[0], int(w[1])) for w in side.split() if "?" not in w or int(w[1]) < counts[w[0]]]
            for side in signature.split(">")
        )
        getters = {"x": self.x, "y": self.y, "g": self.dy}
        inputs = [getters[kind](index) for kind, index in reads]
        outputs = [self.dx(index) for _, index in writes]
        self.emit_with_arguments(op_type or f"{self.op.type}Gradient", inputs, outputs, **changes)

    def check_gradients_used(self) -> None:
        """Raise an error if the rule ignored the gradient of an output that a loss depends on."""
        if self._unused and self.results and self.op.type not in _DISCRETE_EXTRA_OUTPUTS:
            name = self.op.outputs[min(self._unused)]
            raise UnsupportedError(
                f"a loss depends on its output {name!r}, for which it has no gradient. "
                "Put a StopGradient after that output to treat it as a constant"
            )
