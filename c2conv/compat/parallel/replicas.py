"""The devices and shards that a model is replicated on, and the operators that join them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

from c2conv.compat.proto import caffe2_pb2
from c2conv.compat.python import core, workspace
from c2conv.compat.python.core import BlobReference, GradientSlice, Net

Copies: TypeAlias = dict[int, BlobReference]
"""One blob's copies, by device."""

_PREFIXES = {caffe2_pb2.CPU: "cpu", caffe2_pb2.IDEEP: "ideep"}


def prefix_of(device_type: int) -> str:
    return _PREFIXES.get(device_type, "gpu")


@dataclass
class Replicas:
    """Each device has its blobs under a name scope such as `gpu_0/`. The first is the master."""

    device_type: int
    devices: Sequence[int]
    init_net: Net
    rendezvous: Mapping[str, Any] | None
    timeout_seconds: float

    @property
    def shards(self) -> int:
        return self.rendezvous["num_shards"] if self.rendezvous else 1

    @property
    def count(self) -> int:
        return len(self.devices) * self.shards

    def scope_of(self, device: int) -> str:
        return f"{prefix_of(self.device_type)}_{device}/"

    def option_of(self, device: int) -> caffe2_pb2.DeviceOption:
        return core.DeviceOption(self.device_type, device)

    @contextmanager
    def on(self, device: int) -> Iterator[None]:
        with core.DeviceScope(self.option_of(device)), core.NameScope(self.scope_of(device)[:-1]):
            yield

    def split(self, blob: object) -> tuple[int | None, str]:
        """Return a blob's device and its name there. One that all devices share has no device."""
        for device in self.devices:
            if str(blob).startswith(scope := self.scope_of(device)):
                return device, str(blob).removeprefix(scope)
        return None, str(blob)

    def copies_of(self, name: object) -> Copies:
        return {device: BlobReference(f"{self.scope_of(device)}{name}") for device in self.devices}

    def grouped(self, blobs: Iterable[object]) -> list[Copies]:
        """Put the copies of each blob together. A shared blob counts as the master's only copy."""
        groups: dict[tuple[bool, str], Copies] = {}
        for blob in blobs:
            device, name = self.split(blob)
            owner = self.devices[0] if device is None else device
            groups.setdefault((device is None, name), {})[owner] = BlobReference(blob)
        return [{d: group[d] for d in self.devices if d in group} for group in groups.values()]

    def copy_first(self, net: Net, copies: Copies) -> None:
        """Give every device of this shard the value of the first copy."""
        (_, source), *others = copies.items()
        for device, target in others:
            net.Copy(source, target, device_option=self.option_of(device))

    def broadcast(self, net: Net, copies: Copies) -> None:
        """Give every device of every shard the value of the first copy on shard 0."""
        self._across_shards(net, "Broadcast", copies)
        self.copy_first(net, copies)

    def sum_into_first(self, net: Net, copies: Copies) -> None:
        """Add up the copies of all devices and shards. Each shard's first copy gets the sum."""
        device, first = next(iter(copies.items()))
        if len(copies) > 1:
            net.Sum(list(copies.values()), first, device_option=self.option_of(device))
        self._across_shards(net, "Allreduce", copies)

    def gather(self, net: Net, slices: Sequence[GradientSlice], param: object) -> GradientSlice:
        """Concatenate the sparse gradients of all devices and shards."""
        option = self.option_of(self.devices[0])
        joined = GradientSlice(*(BlobReference(f"{param}_all_{f}") for f in GradientSlice._fields))
        for blob, parts in zip(joined, zip(*slices)):
            net.Concat(list(parts), [blob, blob + "_sizes"], axis=0, device_option=option)
            self._across_shards(net, "AllgatherRows", {self.devices[0]: blob})
        return joined

    def barrier(self, net: Net, seconds: float) -> None:
        net.Barrier(self._world(), [], engine="GLOO", timeout_ms=int(1000 * seconds))

    def _across_shards(self, net: Net, op_type: str, copies: Copies) -> None:
        if self.shards > 1:
            device, blob = next(iter(copies.items()))
            # The shards compare the operator's name, so they cannot mix up two blobs of one shape.
            name, option = self.split(blob)[1], self.option_of(device)
            add = getattr(net, op_type)
            add([self._world(), blob], blob, name=name, engine="GLOO", device_option=option)

    @property
    def _world_blob(self) -> BlobReference:
        return BlobReference(f"{self.init_net.Name()}_common_world")

    def _world(self) -> BlobReference:
        """Return the connection to the other shards, which the init net makes if it is used."""
        if not self.init_net.BlobIsDefined(self._world_blob):
            self._connect(self.init_net)
        return self._world_blob

    def _connect(self, net: Net) -> None:
        settings = self.rendezvous or {}
        handler = settings.get("kv_handler")
        net.CreateCommonWorld(
            [BlobReference(handler)] if handler else [],
            self._world_blob,
            size=self.shards,
            rank=settings["shard_id"],
            engine=settings.get("engine", "GLOO"),
            timeout_ms=int(1000 * settings.get("timeout_sec", self.timeout_seconds)),
            **{key: settings.get(key) for key in ("transport", "interface", "mpi_rendezvous")},
        )

    def run_now(self, net: Net) -> None:
        """Run a net of collectives, also where the init net has not connected the shards."""
        if self.shards > 1 and not workspace.HasBlob(self._world_blob):
            self._connect(connecting := Net("connect_shards"))
            workspace.RunNetOnce(connecting)
        workspace.RunNetOnce(net)
