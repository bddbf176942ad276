"""Any operator that has a rule, as plain loops over tensors in ONNX's own layout."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING

from c2conv.backend.tvm.graph import Type
from c2conv.backend.tvm.kernels.base import Expr
from c2conv.backend.tvm.operators import Call, Site, Tensor
from c2conv.backend.tvm.operators.registry import Element, Index, ravel

if TYPE_CHECKING:
    from c2conv.backend.tvm.kernels.builder import Builder


@dataclass(frozen=True)
class Loops:
    """A call, then elementwise calls that each take the result before as the operand `fed`.

    Arguments: the fault flag, all other operands in order, the results.
    """

    first: Call
    rest: tuple[tuple[int, Call], ...] = ()

    def write(self, b: Builder) -> int:
        emitter = _Emitter(b)
        operands = [emitter.argument(kind) for kind in self.first.inputs if kind]
        results = Site(self.first, operands, emitter).results()
        for fed, call in self.rest:
            kinds = [kind for kind in call.inputs if kind]
            operands = [
                emitter.once(results[0]) if i == fed else emitter.argument(kind)
                for i, kind in enumerate(kinds)
            ]
            results = Site(call, operands, emitter).results()
        for result in results:
            emitter.store(result)
        return 1


class _Emitter:
    def __init__(self, b: Builder) -> None:
        self._b, self.tir = b, b.tir
        self._fault = b.argument("int32")

    def argument(self, kind: Type) -> Tensor:
        if kind.dtype == "bool":
            raw = self.argument(Type(kind.shape, "uint8"))
            return Tensor(*kind, lambda i: self.tir.NE(raw[i], self.tir.const(0, "uint8")))
        memory = self._b.argument(kind.dtype)
        return Tensor(*kind, lambda i: memory[ravel(i, kind.shape)])

    def once(self, tensor: Tensor) -> Tensor:
        return Tensor(tensor.shape, tensor.dtype, lambda i: self._b.let(tensor[i]))

    def store(self, tensor: Tensor) -> None:
        stored = "uint8" if tensor.dtype == "bool" else tensor.dtype
        memory = self._b.argument(stored)
        if 0 not in tensor.shape:
            with self._nest(tensor.shape) as i:
                value = tensor[i]
                value = self.tir.Cast(stored, value) if tensor.dtype == "bool" else value
                memory[ravel(i, tensor.shape)] = value

    def reduce(
        self,
        shape: tuple[int, ...],
        extents: Sequence[int],
        term: Callable[[Index, Index], Expr],
        join: Callable[[Expr, Expr], Expr],
        start: Expr,
        innermost: bool,
    ) -> Element:
        b, dtype = self._b, str(start.ty.dtype)
        totals = b.scratch(prod(shape), dtype)
        if innermost or prod(shape[-1:]) == 1:
            total = b.local(1, dtype)
            with self._nest(shape) as i:
                total[0] = start
                with self._nest(extents) as k:
                    total[0] = join(b.let(term(i, k)), total[0])
                totals[ravel(i, shape)] = total[0]
        else:  # the last axis goes inside the sum, where LLVM can vectorize it
            with self._nest(shape[:-1]) as outer:
                with b.loop(shape[-1]) as last:
                    totals[ravel([*outer, last], shape)] = start
                with self._nest(extents) as k, b.loop(shape[-1]) as last:
                    at = ravel([*outer, last], shape)
                    totals[at] = join(b.let(term([*outer, last], k)), totals[at])
        return lambda i: totals[ravel(i, shape)]

    def forbid(self, flag: Expr, message: str) -> None:
        self._b.fault = message
        self._fault[0] = flag

    @contextmanager
    def _nest(self, extents: Sequence[int]) -> Iterator[Index]:
        with ExitStack() as stack:
            yield [stack.enter_context(self._b.loop(extent)) for extent in extents]
