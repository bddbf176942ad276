"""The Workspace class: blobs and nets, with the method names of Caffe2's own class."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

from google.protobuf.message import DecodeError

from c2conv.compat.execution.children import ChildStore
from c2conv.compat.execution.handles import BlobHandle, BlobHandles
from c2conv.compat.execution.nets import CreatedNet
from c2conv.compat.execution.plans import PlanRun, check_step
from c2conv.compat.execution.state import Store, as_runtime_errors
from c2conv.errors import ModelError
from c2conv.formats.nets import parse_binary_net
from c2conv.netdef.net import Net
from c2conv.netdef.schema import DeviceOption, ExecutionStep, NetDef, OperatorDef, PlanDef


def proto_of(thing: Any) -> Any:
    """Return the message of a net, model, step or plan. Messages and bytes pass through."""
    return thing.Proto() if hasattr(thing, "Proto") else thing


def net_of(thing: Any) -> Net:
    """Return a copy of a net, so that the script's later edits do not change it."""
    source = proto_of(thing)
    if isinstance(source, Net):
        return source
    if not isinstance(source, bytes) and not hasattr(source, "SerializeToString"):
        raise TypeError(f"expected a net, a NetDef or its bytes, not {type(source).__name__}")
    data = source if isinstance(source, bytes) else source.SerializeToString()
    try:
        return parse_binary_net(memoryview(data))
    except DecodeError:
        raise ModelError("these bytes are not a serialized NetDef") from None


def plan_of(thing: Any) -> PlanDef:
    """Return a copy of a plan. A single step is wrapped in a plan."""
    source = proto_of(thing)
    if isinstance(source, ExecutionStep):
        return PlanDef(execution_step=[source], network=map(proto_of, thing.Nets()))
    return PlanDef.FromString(source if isinstance(source, bytes) else source.SerializeToString())


class Workspace:
    current: ClassVar[Workspace]

    def __init__(self, parent: Workspace | None = None, *, store: Store | None = None) -> None:
        """A child shares the blobs that its `parent` has, and keeps new ones to itself."""
        self.store: Store = ChildStore(parent.store) if parent else store or Store()
        self.blobs = BlobHandles(self.store)
        self.nets: dict[str, CreatedNet] = {}

    def create_blob(self, name: object) -> BlobHandle:
        self.store.declare([str(name)])
        return self.blobs[name]

    def feed_blob(
        self, name: object, value: Any, device_option: DeviceOption | None = None
    ) -> bool:
        return BlobHandle(self.store, str(name)).feed(value, device_option)

    def fetch_blob(self, name: object) -> Any:
        return BlobHandle(self.store, str(name)).fetch()

    def has_blob(self, name: object) -> bool:
        return str(name) in self.store.blobs

    def remove_blob(self, name: object) -> None:
        self.store.blobs.pop(str(name), None)

    @as_runtime_errors()
    def create_net(self, net: Any, overwrite: bool = False) -> CreatedNet:
        snapshot = net_of(net)
        if not snapshot.header.HasField("name"):
            raise ModelError("a net needs a name to be created. Set its `name`")
        if snapshot.name in self.nets and not overwrite:
            raise ModelError(f"there is a net {snapshot.name!r} already. Pass overwrite=True")
        created = self.nets[snapshot.name] = self._checked(snapshot, compiles=True)
        return created

    def _checked(self, net: Net, compiles: bool) -> CreatedNet:
        created = CreatedNet(net, self.store, compiles)
        created.check_blobs()
        created.declare_outputs()
        return created

    def net(self, name: str) -> CreatedNet:
        if name not in self.nets:
            raise ModelError(f"there is no net {name!r} in this workspace. Call CreateNet first")
        return self.nets[name]

    @as_runtime_errors()
    def run(self, thing: Any) -> None:
        """Run an operator, a net, a step or a plan, once."""
        source = proto_of(thing)
        if isinstance(source, ExecutionStep | PlanDef):
            self.run_plan(plan_of(thing))
        else:
            net = net_of(NetDef(op=[source]) if isinstance(source, OperatorDef) else source)
            self._checked(net, compiles=False).run()

    @as_runtime_errors()
    def run_plan(self, plan: PlanDef) -> None:
        protos = {net.name: net for net in plan.network}
        for step in plan.execution_step:
            check_step(step)

        def create(name: str, store: Store) -> CreatedNet:
            if store is not self.store:
                return CreatedNet(net_of(protos.get(name) or self.net(name).net), store)
            if name in protos:
                self.nets[name] = CreatedNet(net_of(protos[name]), store)
            return self.net(name)

        PlanRun(create).run(plan.execution_step, self.store)

    @as_runtime_errors()
    def benchmark(self, name: str, warmups: int, runs: int, by_operator: bool) -> list[float]:
        """Return the mean milliseconds of the whole net, followed by those of each operator.

        Operators are timed on native kernels, and only with `by_operator`. Otherwise their times
        are 0.
        """
        net = self.net(name)
        for _ in range(warmups):
            net.run()
        work: list[Callable[[], None]] = [net.run]
        if by_operator:
            stages = net.stages(self.store, by_operator=True)
            work += [partial(net.run_stages, [stage], self.store) for stage in stages]
        seconds = [0.0] * (1 + len(net.net.ops))
        for index in [0] * runs + [*range(1, len(work))] * runs:
            start = time.perf_counter()
            work[index]()
            seconds[index] += time.perf_counter() - start
        return [1000 * total / max(runs, 1) for total in seconds]


Workspace.current = Workspace()
