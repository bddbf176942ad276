"""The registry of native kernels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from c2conv.netdef.net import Op
from c2conv.netdef.registry import Registry, Rule

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Kernel(Rule):
    """A kernel function and what its registration declares. `kernel` describes the fields."""

    aliases: bool = False
    mutates: bool = False
    stateful: bool = False
    random: bool | Callable[[Op], bool] = False
    beats_engines: bool | Callable[[Op, int], bool] = False
    limits: str = ""
    droppable: bool = False

    def is_random(self, op: Op) -> bool:
        return self.random(op) if callable(self.random) else self.random

    def is_faster(self, op: Op, threads: int) -> bool:
        beats = self.beats_engines
        return beats(op, threads) if callable(beats) else beats

    def is_pure(self, op: Op) -> bool:
        """Whether equal inputs give equal outputs, and nothing else happens."""
        return not any(rule.stateful or rule.is_random(o) for rule, o in _with_nested(self, op))


KERNELS: Registry[Kernel] = Registry("native kernel", "c2conv.runtime.kernels")


def kernel(
    *op_types: str,
    engine: str = "",
    aliases: bool = False,
    mutates: bool = False,
    stateful: bool = False,
    random: bool | Callable[[Op], bool] = False,
    beats_engines: bool | Callable[[Op, int], bool] = False,
    limits: str = "",
    override: bool = False,
    droppable: bool = False,
) -> Callable[[F], F]:
    """Register `kernel(ctx, op, *inputs)`, which returns the operator's outputs.

    Inputs are read-only. Results beyond the outputs that the operator lists are dropped.

    Args:
        engine: For an engine that changes the operator's meaning, such as DNNLOWP.
        aliases: An output may be an input, or a view of one.
        mutates: It updates an input, through `ctx.writable`.
        stateful: It has an effect beyond its outputs, so it runs even if nothing reads them.
        random: Its outputs differ from run to run; or a function of the operator that says so.
        beats_engines: It is faster on a CPU than the operator's ONNX form, so `auto` keeps it;
            or a function of the operator and the engine's number of threads that says so.
        limits: What it does not cover, for the operator table.
        droppable: It is stateful, but no other operator misses it unless that reads its outputs.
            A model that only collects or checks values with it can then still be exported.
    """

    def register(function: F) -> F:
        rule = Kernel(
            function, aliases, mutates, stateful, random, beats_engines, limits, droppable
        )
        KERNELS.add(op_types, engine, rule, override)
        return function

    return register


def has_effect(op: Op) -> bool:
    """Whether the operator, or one nested in it, must run even if nothing reads its outputs."""
    rule = KERNELS.get(op)
    return rule is not None and any(
        each.stateful and not each.droppable for each, _ in _with_nested(rule, op)
    )


def _with_nested(rule: Kernel, op: Op) -> list[tuple[Kernel, Op]]:
    nested = [(KERNELS.get(inner), inner) for inner in op.nested_ops()]
    return [(rule, op), *((each, inner) for each, inner in nested if each)]
