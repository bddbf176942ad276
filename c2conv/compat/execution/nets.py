"""Run a net in a workspace. The net is cut into stages at each operator with side effects."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import partial
from itertools import groupby

import numpy as np

from c2conv.backend.options import Options
from c2conv.compat.execution.control_flow import CONTROL_TYPES, ControlStage, written_in_workspace
from c2conv.compat.execution.devices import device_of, gpu_of, with_preferred_engines
from c2conv.compat.execution.host_operators import HOST_TYPES, PYTHON_OPERATORS, bind_python
from c2conv.compat.execution.stages import (
    EffectStage,
    EngineStage,
    FrozenWeightCheck,
    NativeStage,
    NetContext,
    Seeds,
    Stage,
    threads,
)
from c2conv.compat.execution.state import Store
from c2conv.errors import InvalidError, ModelError, listed
from c2conv.netdef.dataflow import Node, to_ssa
from c2conv.netdef.net import Net, Op
from c2conv.ops.core.arguments import warn_of_unread_arguments
from c2conv.ops.core.inference import closed
from c2conv.ops.core.roles import weight_values
from c2conv.ops.onnxifi import ONNXIFI
from c2conv.runtime.executor import require_kernels
from c2conv.runtime.file_access import allow_files
from c2conv.runtime.kernels.training.queues import waiting_until
from c2conv.runtime.registry import KERNELS, has_effect

NEVER = threading.Event()


class CreatedNet:
    """A net that is bound to a workspace.

    Its operators run one after another, which is also a valid order for `dag` and `async` nets.
    """

    def __init__(self, net: Net, store: Store, compiles: bool = True) -> None:
        """Pass `compiles=False` for a net that runs once, where compiling does not pay."""
        net = with_preferred_engines(net)
        self.net, self._store, self._compiles = net, store, compiles
        own_types = {*HOST_TYPES, *CONTROL_TYPES, "Iter"}
        require_kernels([Node(op, (), ()) for op in net.ops if op.type not in own_types])
        nested = partial(CreatedNet, store=store, compiles=compiles and not _trains(net.ops))
        self._control = {op: ControlStage(op, nested) for op in net.ops if op.type in CONTROL_TYPES}
        self._gpus = {op.index: gpu_of(device_of(op, net)) for op in net.ops}
        device = net.header.device_option
        self._seeds = Seeds(device.random_seed if device.HasField("random_seed") else None)
        self._stages: list[Stage] | None = None
        self._cancelled = threading.Event()
        for op in net.ops:
            if op.type in PYTHON_OPERATORS:
                op.decoded(bind_python)

    def check_blobs(self) -> None:
        """Check that each input is in the workspace, or is written by an earlier operator."""
        written: set[str] = set()
        for op in self.net.ops:
            for name in op.inputs:
                if name not in written and name not in self._store.blobs:
                    cause = f"its input {name!r} is not in the workspace. Feed or create it first"
                    raise InvalidError(cause, op.place)
            written.update(written_in_workspace(op))
        known = written.union(self._store.blobs, self.net.external_inputs)
        if unwritten := [name for name in self.net.external_outputs if name not in known]:
            raise ModelError(f"no operator writes the external output {listed(unwritten)}")

    def declare_outputs(self) -> None:
        self._store.declare(name for op in self.net.ops for name in written_in_workspace(op))

    def cancel(self) -> None:
        """From another thread, make a run that waits on a queue raise an error."""
        self._cancelled.set()

    def run(self, stop: threading.Event | None = None) -> None:
        """Run the net. A plan passes `stop`, which ends a wait on a queue when it is set."""
        if stop is None:
            stop = self._cancelled = threading.Event()
        self.run_in(self._store, stop)

    def run_in(self, store: Store, stop: threading.Event) -> None:
        """Run in any workspace. The net of a Do gets a new one each time."""
        if is_first := self._stages is None:
            self._stages = self.stages(store, by_operator=False)
        self.run_stages(self._stages or (), store, stop)
        if is_first:
            warn_of_unread_arguments(op for op in self.net.ops if not _is_effect(op))

    def run_stages(
        self, stages: Sequence[Stage], store: Store, stop: threading.Event = NEVER
    ) -> None:
        context = NetContext(self._seeds, store, stop)
        with allow_files(store.root), waiting_until(stop):
            for stage in stages:
                stage.run(store, context)

    def _closed_ops(self, store: Store) -> list[Op]:
        """Return the operators, where each kernel lists the blobs that its nested nets use."""
        defined = [name for name, blob in list(store.blobs.items()) if blob is not None]
        defined += [name for op in self._control for name in written_in_workspace(op)]
        others = iter(closed((op for op in self.net.ops if op not in self._control), defined))
        return [
            op if op in self._control else _with_iter_input(next(others), store)
            for op in self.net.ops
        ]

    def _stage_of(self, op: Op) -> Stage:
        return self._control.get(op) or (EffectStage(op) if _is_effect(op) else NativeStage([op]))

    def stages(self, store: Store, by_operator: bool) -> list[Stage]:
        """Cut the net into stages. `by_operator` gives each operator its own, for timing it."""
        ops = self._closed_ops(store)
        if by_operator:
            return list(map(self._stage_of, ops))
        stages: list[Stage] = [FrozenWeightCheck(op) for op in ops if op.type == ONNXIFI]
        for (is_effect, gpu), group in groupby(ops, lambda o: (_is_effect(o), self._gpus[o.index])):
            stage_ops = list(group)
            if is_effect:
                stages += map(self._stage_of, stage_ops)
            elif self._compiles and not _trains(ops) and _suits_an_engine(stage_ops):
                rest = (o for op in ops[stage_ops[-1].index + 1 :] for o in (op, *op.nested_ops()))
                later = (name for op in rest for name in op.inputs)
                options = Options("auto", "cpu" if gpu is None else f"cuda:{gpu}", threads())
                stages.append(EngineStage(stage_ops, {*later, *self.net.external_outputs}, options))
            else:
                stages.append(NativeStage(stage_ops))
        return stages


def _with_iter_input(op: Op, store: Store) -> Op:
    """Rewrite an old Iter, which has no input and counts from 0, to read its own output."""
    if op.type != "Iter" or op.inputs or not op.outputs:
        return op
    if store.blobs.get(op.outputs[0]) is None:
        store.write(op.outputs, [np.zeros(1, np.int64)])
    return op.with_blobs(op.outputs, op.outputs)


def _is_effect(op: Op) -> bool:
    calls_host = any(each.type in HOST_TYPES for each in (op, *op.nested_ops()))
    is_stateful = (rule := KERNELS.get(op)) is not None and rule.stateful
    return calls_host or op.type in CONTROL_TYPES or is_stateful or has_effect(op)


def _trains(ops: Sequence[Op]) -> bool:
    """Whether the net trains. An engine is then no use, since every weight changes at each run."""
    return any(
        op.proto.is_gradient_op or op.type.endswith("Gradient")
        for op in ops
        if op.type != "StopGradient"
    )


def _suits_an_engine(ops: Sequence[Op]) -> bool:
    """Whether the operators have weights, and can safely be run again to fetch a hidden blob."""
    rules = [(op, KERNELS.require(op)) for op in ops]
    is_repeatable = all(rule.is_pure(op) and not rule.mutates for op, rule in rules)
    return is_repeatable and bool(weight_values(to_ssa(ops, ())))
