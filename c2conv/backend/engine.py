"""What the partitioner needs from an engine."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol, TypeAlias

from c2conv.netdef.blobs import Array

if TYPE_CHECKING:
    import onnx_ir as ir

Compiled: TypeAlias = Callable[[Sequence[Array]], list[Array]]
"""Maps a graph's inputs to its outputs, both in order.

It is thread-safe, never writes to an input, and returns arrays that are the caller's to keep.
"""


class Engine(Protocol):
    """Compiles and runs ONNX graphs."""

    name: str
    needs_static_shapes: bool

    def rejects(self, nodes: Sequence[ir.Node]) -> str | None:
        """Why the engine cannot run the nodes that stand for one operator, or None if it can.

        Every value has a dtype. Constants, and the operator's inputs and outputs, have shapes.
        """

    def compile(self, model: ir.Model) -> Compiled:
        """Compile a model, which the engine may change. Raises EngineError."""
