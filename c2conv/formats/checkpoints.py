"""Weights that are stored as tensors, and not as an init net."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from google.protobuf.message import DecodeError

from c2conv.errors import FileError, listed, warn
from c2conv.formats.archives import read_npz, read_safetensors
from c2conv.formats.databases import DATABASES, read_database
from c2conv.formats.files import label_of
from c2conv.formats.minidb import parse_minidb
from c2conv.formats.nets import NetSource, bytes_of, parse_net, read_net
from c2conv.formats.pickles import PickledBlobs, read_pickle
from c2conv.formats.sniff import WEIGHTS_ONLY, Kind, sniff
from c2conv.netdef.blobs import Blob
from c2conv.netdef.net import Net, Op
from c2conv.netdef.schema import MetaNetDef, NetDef

READERS: dict[Kind, Callable[[memoryview, str], Mapping[str, Blob]]] = {
    Kind.MINIDB: parse_minidb,
    Kind.PICKLE: read_pickle,
    Kind.NPZ: read_npz,
    Kind.SAFETENSORS: read_safetensors,
}

_REPLICA = re.compile(r"(?:gpu|cpu|ideep)_[0-9]{1,6}/")
_META = "!!META_NET_DEF"
_PREDICT_NET = "PREDICT_NET_TYPE"
_INIT_NETS = ("GLOBAL_INIT_NET_TYPE", "PREDICT_INIT_NET_TYPE")


def replica_of(name: str) -> str:
    """Return the prefix that data-parallel training gave a blob, such as "gpu_0/", or ""."""
    return match[0] if (match := _REPLICA.match(name)) else ""


def first_replica(names: Iterable[str]) -> str:
    return min(filter(None, map(replica_of, names)), key=lambda p: (len(p), p), default="")


@dataclass(frozen=True)
class Predictor:
    """The nets and inputs that a predictor's database holds beside its weights."""

    net: Net
    init_net: Net
    """What runs after the weights are loaded."""
    inputs: tuple[str, ...]


class Checkpoint(Mapping[str, Blob]):
    """A file's weights. A name is found with or without the first replica's prefix."""

    def __init__(self, blobs: Mapping[str, Blob], label: str) -> None:
        self.label = label
        self.config = blobs.config if isinstance(blobs, PickledBlobs) else None
        self._blobs = blobs
        self._replica = first_replica(blobs)
        self.predictor = _predictor(blobs[_META], label) if _META in blobs else None

    def _key(self, name: str) -> str | None:
        prefix = replica_of(name)
        # Devices that have blobs of their own may hold different parts of the model.
        other = self._replica + name if not prefix else name.removeprefix(prefix)
        keys = (name,) if prefix and self._replica else (name, other)
        return next((key for key in keys if key in self._blobs), None)

    def __getitem__(self, name: str) -> Blob:
        if (key := self._key(name)) is None:
            raise KeyError(name)
        return self._blobs[key]

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._key(name) is not None

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._blobs if name != _META)

    def __len__(self) -> int:
        return len(self._blobs) - (_META in self._blobs)

    def require_net(self) -> Net:
        if self.predictor is None:
            raise FileError(f"{self.label} {WEIGHTS_ONLY}")
        return self.predictor.net


def _predictor(record: Blob, label: str) -> Predictor:
    try:
        meta = MetaNetDef.FromString(record)
    except (DecodeError, TypeError):
        raise FileError(f"the blob {_META!r} in {label} is damaged. Save it again") from None
    nets = {entry.key: entry.value for entry in meta.nets}
    names = {entry.key: entry.value for entry in meta.blobs}
    if _PREDICT_NET not in nets:
        raise FileError(
            f"{label} holds the nets {listed(nets) or 'of no predictor'}, and no {_PREDICT_NET}. "
            "Save one predictor in a file of its own"
        )
    net, inputs = nets[_PREDICT_NET], tuple(names.get("INPUTS_BLOB_TYPE", ()))
    outputs, ops = tuple(names.get("OUTPUTS_BLOB_TYPE", ())), Net.from_proto(net).ops
    known = {n for op in ops for o in (op, *op.nested_ops()) for n in (*o.inputs, *o.outputs)}
    if outputs and ops and known.isdisjoint(outputs):
        # Caffe2's own resnet50_trainer.py lists "[]_gpu/softmax", by a slip in a format string.
        warn(f"{label} lists the outputs {listed(outputs)}, which its net lacks. They are ignored")
        inputs, outputs = tuple(name for name in inputs if name in known), ()
    try:
        net.external_input[:] = list(dict.fromkeys([*inputs, *net.external_input]))
        net.external_output[:] = list(outputs or net.external_output)
    except ValueError:  # protobuf reads a name that is not UTF-8, but does not take it back
        raise FileError(f"a name in the predictor of {label} is damaged. Save it again") from None
    setup = [op for key in _INIT_NETS for op in nets.get(key, NetDef()).op if op.type != "Load"]
    init_net = Net(NetDef(), tuple(Op(op, index) for index, op in enumerate(setup)))
    return Predictor(Net.from_proto(net), init_net, inputs)


def read_net_or_checkpoint(source: NetSource, role: str) -> Net | Checkpoint:
    """Read a source that may hold either. It is read only once, since it may be a pipe."""
    if isinstance(source, Net) or hasattr(source, "DESCRIPTOR"):
        return read_net(source, role)
    data, label = bytes_of(source, role), label_of(source, role)
    if (kind := sniff(data)) in DATABASES and isinstance(source, str | os.PathLike):
        return Checkpoint(read_database(source), label)
    if reader := READERS.get(kind):
        return Checkpoint(reader(data, label), label)
    return parse_net(data, label)
