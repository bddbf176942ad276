"""Run If, While and Do on the workspace, so that their nets may hold any operator.

The nets of If and While run in their operator's workspace. The net of a Do runs in a new child of
it, which is then kept in the Do's scope blob, so that a gradient Do can run in it later.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from c2conv.compat.execution.children import ChildStore, Scope
from c2conv.compat.execution.stages import NetContext
from c2conv.compat.execution.state import Store
from c2conv.errors import InvalidError, OperatorError
from c2conv.netdef.net import Net, Op
from c2conv.ops.sequence.control_flow import check_condition, inner_names

NETS = {"If": ("then_net", "else_net"), "While": ("loop_net", "cond_net"), "Do": ("net",)}
"""The arguments that hold each operator's nets. The first is required."""
CONTROL_TYPES = frozenset({*NETS, "CreateScope", "HasScope"})


class Body(Protocol):
    def run_in(self, store: Store, stop: threading.Event) -> None: ...


def written_in_workspace(op: Op) -> Iterator[str]:
    """Yield an operator's outputs, and what the nets of an If or a While write besides."""
    yield from op.outputs
    if op.type in ("If", "While"):
        for name in filter(op.has, NETS[op.type]):
            for inner in op.get_net(name).ops:
                yield from written_in_workspace(inner)


class ControlStage:
    def __init__(self, op: Op, create_net: Callable[[Net], Body]) -> None:
        self._op = op
        try:
            if not (op.outputs if op.type == "CreateScope" else op.inputs):
                raise InvalidError("it lacks its condition or its scope blob")
            self._bodies = {
                name: create_net(op.get_net(name))
                for index, name in enumerate(NETS.get(op.type, ()))
                if index == 0 or op.has(name)
            }
            names = inner_names(op) if op.type == "Do" else {}
        except OperatorError as error:
            raise error.at(op.place) from None
        self._links = {inner: outer for outer, inner in names.items()}

    def run(self, store: Store, context: NetContext) -> None:
        def run_net(name: str, where: Store = store) -> None:
            if name in self._bodies:
                self._bodies[name].run_in(where, context.stop)

        op = self._op
        try:
            match op.type:
                case "If":
                    run_net("then_net" if self._holds(store) else "else_net")
                case "While":
                    run_net("cond_net")
                    while self._holds(store):
                        context.check_running()
                        run_net("loop_net")
                        run_net("cond_net")
                case "Do":
                    run_net("net", child := self._workspace_of_do(store))
                    if op.get_bool("copy_external_blobs") and not op.proto.is_gradient_op:
                        child.keep_linked_values()
                case "CreateScope":
                    store.write(op.outputs, [Scope()])
                case "HasScope":
                    store.write(op.outputs, [np.array([bool(self._scope(store))])])
        except OperatorError as error:
            raise error.at(op.place) from None

    def _holds(self, store: Store) -> bool:
        condition = store.read(self._op.inputs[0])
        if not isinstance(condition, np.ndarray):
            raise InvalidError(f"its condition must be a tensor, not {type(condition).__name__}")
        check_condition(condition)
        return bool(condition.item())

    def _scope(self, store: Store) -> Scope:
        name = self._op.inputs[-1]
        if store.blobs.get(name) is None:
            store.write([name], [Scope()])
        if not isinstance(scope := store.read(name), Scope):
            raise InvalidError(f"its last input {name!r} must come from CreateScope")
        return scope

    def _workspace_of_do(self, store: Store) -> ChildStore:
        scope = self._scope(store)
        if self._op.proto.is_gradient_op:
            if not scope:
                raise InvalidError("its scope is empty. Run the forward pass before each gradient")
            child = scope.pop()
        elif scope and self._op.get_bool("reuse_workspace"):
            child = scope[-1]
        else:
            scope.append(child := ChildStore(store, {}))
        child.link(self._links)
        return child
