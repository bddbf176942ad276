"""Net, which builds a NetDef one operator at a time."""

from __future__ import annotations

import copy
import itertools
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np

from c2conv.compat.building import rewriting
from c2conv.compat.building.operators import (
    BlobReference,
    CreateOperator,
    GradientSlice,
    ScopedName,
    as_list,
    full_names,
    python_token,
    require_operator,
)
from c2conv.compat.building.records import NetRecords
from c2conv.compat.execution.workspaces import proto_of
from c2conv.compat.gradients.backward import add_backward_pass
from c2conv.compat.proto import caffe2_pb2
from c2conv.compat.python import utils
from c2conv.netdef.build import make_fill
from c2conv.netdef.dataflow import Namer
from c2conv.netdef.schema import DeviceOption, NetDef, OperatorDef

_net_names = Namer()
NAME_PREFIX: ContextVar[str] = ContextVar("name_prefix", default="")
"""The name of the current NetBuilder, with which the names of new nets start."""


class Net(NetRecords):
    """`net.Relu(inputs, outputs, **arguments)` adds an operator, and returns its outputs."""

    def __init__(self, name_or_proto: str | NetDef, inplace: bool = False) -> None:
        if isinstance(name_or_proto, str):
            self._net = NetDef(name=name_or_proto)
        else:
            self._net = name_or_proto if inplace else copy.deepcopy(name_or_proto)
        self._net.name = _net_names.fresh("/".join(filter(None, [NAME_PREFIX.get(), self.Name()])))
        self._attributes: list[tuple[str, Any]] = []
        self._defined: set[str] | None = None
        self._next_number = 0
        self._reserved: set[str] = set()

    def __str__(self) -> str:
        return self._net.name

    def Name(self) -> str:
        return self._net.name

    def Proto(self) -> NetDef:
        self._defined = None  # the caller may edit it
        return self._net

    def _defined_blobs(self) -> set[str]:
        if self._defined is None:
            written = (name for op in self._net.op for name in op.output)
            self._defined = {*self._net.external_input, *written}
        return self._defined

    def BlobIsDefined(self, blob: object) -> bool:
        return str(blob) in self._defined_blobs()

    def UsedBlobNames(self) -> set[str]:
        read = (name for op in self._net.op for name in op.input)
        return {*read, *self._defined_blobs(), *self._net.external_output}

    def UsesBlob(self, blob: object) -> bool:
        return self.is_external_input(blob) or any(str(blob) in op.input for op in self._net.op)

    def is_external_input(self, blob: object) -> bool:
        return str(blob) in self._net.external_input

    def GetBlobRef(self, blob_name: object) -> BlobReference:
        if not self.BlobIsDefined(blob_name):
            raise KeyError(f"the net does not define the blob {str(blob_name)!r}")
        return BlobReference(blob_name, self)

    def _references(self, names: Iterable[object]) -> tuple[BlobReference, ...]:
        return tuple(BlobReference(name, self) for name in names)

    @property
    def external_inputs(self) -> list[BlobReference]:
        return list(self._references(self._net.external_input))

    @property
    def external_outputs(self) -> list[BlobReference]:
        return list(self._references(self._net.external_output))

    def AddExternalInputs(self, *inputs: object) -> Any:
        for name in map(str, inputs):
            if name in self._defined_blobs() and self.is_external_input(name):
                raise AssertionError(f"the net has an external input {name!r} already")
            self._net.external_input.append(name)
            self._defined_blobs().add(name)
        return _unwrapped(self._references(inputs))

    def AddExternalOutputs(self, *outputs: object) -> None:
        for name in map(str, outputs):
            if not self.BlobIsDefined(name):
                raise AssertionError(f"the net does not define the blob {name!r}")
            self._net.external_output.append(name)

    AddExternalInput, AddExternalOutput = AddExternalInputs, AddExternalOutputs

    def AddScopedExternalInputs(self, *inputs: object) -> list[BlobReference]:
        return [self.AddExternalInput(ScopedName(name)) for name in inputs]

    def AddScopedExternalOutputs(self, *outputs: object) -> None:
        self.AddExternalOutputs(*map(ScopedName, outputs))

    def add_attribute(self, name: str, obj: Any) -> None:
        """Attach any Python object to the net. That is how tasks find their setup code."""
        self._attributes.append((name, obj))

    def get_attributes(self, name: str) -> list[Any]:
        return [obj for key, obj in self._attributes if key == name]

    def copy_attributes(self, other: Net) -> None:
        self._attributes += other._attributes

    def LogInfo(self, *msg_or_blobs: Any) -> None:
        """Print texts and blobs when the net runs."""
        for item in msg_or_blobs:
            self.Print(item if isinstance(item, BlobReference) else self.Const(str(item)), [])

    def AddArgument(self, arg_name: str, arg_value: Any) -> None:
        self._net.arg.append(utils.MakeArgument(arg_name, arg_value))

    def NextName(self, prefix: str | None = None, output_id: int | None = None) -> str:
        if prefix:
            tail = "" if output_id is None else f":{output_id}"
            numbers = itertools.chain([""], (f"_{n}" for n in itertools.count(2)))
            names = (f"{self._net.name}/{prefix}{number}{tail}" for number in numbers)
            return next(name for name in names if not self.BlobIsDefined(ScopedName(name)))
        self._next_number += 1
        return f"{self._net.name}_blob_{self._next_number - 1}"

    def NextBlob(self, prefix: str = "unnamed") -> BlobReference:
        names = itertools.chain([prefix], (f"{prefix}_auto_{n}" for n in itertools.count()))
        name = next(
            name for name in names if not self.BlobIsDefined(name) and name not in self._reserved
        )
        self._reserved.add(name)
        return BlobReference(name)

    def NextScopedBlob(self, prefix: object = "unnamed") -> BlobReference:
        return self.NextBlob(ScopedName(prefix))

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        require_operator(op_type)
        return partial(self._add, op_type)

    def _add(self, op_type: str, /, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        """Add an operator. If `outputs` is a count, or None for one, the net makes up the names."""
        read = dict.fromkeys(full_names(inputs := as_list(inputs)))
        if new := [name for name in read if not self.BlobIsDefined(name)]:
            self.AddExternalInputs(*new)
        if outputs is None:
            outputs = self.NextName(op_type)
        elif isinstance(outputs, int):
            outputs = [self.NextName(op_type, index) for index in range(outputs)]
        op = CreateOperator(op_type, inputs, outputs, **kwargs)
        self.extend_ops([op])
        return _unwrapped(self._references(op.output))

    def extend_ops(self, new_ops: Iterable[OperatorDef]) -> None:
        for op in new_ops:
            self._net.op.append(op)
            self._defined_blobs().update(op.output)

    def Const(self, array: Any, blob_out: Any = None, dtype: Any = None) -> BlobReference:
        if isinstance(array, bool):
            outputs = blob_out or 1
            return self._add(
                "ConstantFill", [], outputs, dtype=caffe2_pb2.TensorProto.BOOL, value=array
            )
        array = np.array(array, dtype)
        if array.dtype.kind in "fSU":
            array = array.astype(np.float32 if array.dtype.kind == "f" else object)
        fill = make_fill("", array)
        return self._add(fill.type, [], blob_out or 1, arg=fill.arg)

    def Python(
        self,
        f: Any,
        grad_f: Any = None,
        python_func_type: Any = None,
        pass_workspace: bool = False,
        grad_output_indices: Sequence[int] | None = None,
        grad_input_indices: Sequence[int] | None = None,
    ) -> Callable[..., Any]:
        """Make an operator that calls `f(inputs, outputs)`.

        The inputs of `grad_f` are the operator's inputs, its outputs, and the outputs' gradients.
        """
        return partial(
            self._add,
            "Python",
            token=python_token(f, grad_f, pass_workspace, python_func_type),
            grad_output_indices=grad_output_indices,
            grad_input_indices=grad_input_indices,
        )

    def AddGradientOperators(self, ys: Any, skip: int = 0) -> dict[Any, Any]:
        """Add the backward pass, and return each blob's gradient.

        `ys` lists the losses, or maps blobs to their gradients, with None for a loss.
        """
        seeds = ys if isinstance(ys, Mapping) else dict.fromkeys(as_list(ys))
        gradients = add_backward_pass(self.Proto().op, {str(y): g for y, g in seeds.items()}, skip)
        return {
            BlobReference(name): GradientSlice(*self._references(found))
            if isinstance(found, GradientSlice)
            else BlobReference(found, self)
            for name, found in gradients.items()
        }

    def DeduplicateGradientSlices(self, g: GradientSlice, aggregator: str = "sum") -> GradientSlice:
        if aggregator.lower() not in ("sum", "mean"):
            raise ValueError(f"the aggregator must be sum or mean, not {aggregator!r}")
        unique, places = self._add("Unique", [g.indices], 2)
        reduction = f"UnsortedSegment{aggregator.capitalize()}"
        return GradientSlice(unique, self._add(reduction, [g.values, places], 1))

    def AppendNet(self, net: Net, device_option: DeviceOption | None = None) -> Net:
        other = copy.deepcopy(net.Proto())
        inputs = dict.fromkeys(other.external_input)
        self.AddExternalInputs(*(name for name in inputs if not self.BlobIsDefined(name)))
        known = set(self._net.external_output)
        self._net.external_output.extend(n for n in other.external_output if n not in known)
        if device_option is not None:
            for op in other.op:
                op.device_option.CopyFrom(device_option)
        self.extend_ops(other.op)
        return self

    def Clone(
        self,
        name: str,
        blob_remap: Mapping[Any, Any] | None = None,
        op_id_mask: Iterable[int] | None = None,
        remap_funcs: Mapping[str, rewriting.Remap] | None = None,
        keep_schema: bool = True,
        update_external_list: bool = False,
    ) -> Net:
        """Copy the net, or the operators at the indices `op_id_mask`, with some blobs renamed."""
        names = {str(old): str(new) for old, new in (blob_remap or {}).items()}
        proto = copy.deepcopy(self._net)
        proto.name = name
        if op_id_mask is not None:
            del proto.op[:]
            proto.op.extend(self._net.op[index] for index in op_id_mask)
        rewriting.rename_blobs(proto, names, name and f"{name}/", remap_funcs or {})
        if update_external_list:
            rewriting.list_externals(proto)
        clone = Net(proto, inplace=True)
        clone._attributes = list(self._attributes)
        return clone._with_records_of(self, names) if keep_schema else clone

    def ClonePartial(
        self,
        name: str,
        inputs: Any,
        outputs: Any,
        remap_funcs: Mapping[str, rewriting.Remap] | None = None,
    ) -> tuple[Net, list[BlobReference]]:
        """Copy the operators that lead from `inputs` to `outputs`, with their blobs under `name/`.

        `inputs` may be a dict, or a list of pairs, that gives each input's name in the clone.
        """
        pairs = inputs.items() if isinstance(inputs, Mapping) else inputs
        renames = (pair if isinstance(pair, tuple) else (pair, pair) for pair in pairs)
        given = {str(old): str(new) for old, new in renames}
        outputs = [str(self.GetBlobRef(blob)) for blob in outputs]
        ssa, versions = rewriting.get_ssa(self._net, dict.fromkeys(given, 0))
        path = rewriting.get_op_ids_in_path(ssa, versions, given, outputs)
        if both := set(path).intersection(rewriting.get_op_ids_in_path(ssa, versions, [], given)):
            raise AssertionError(
                f"operator {min(both)}, a {self._net.op[min(both)].type}, is needed for both the "
                "inputs and the outputs. List as inputs all of its outputs that the clone reads"
            )
        free = sorted(rewriting.get_undefined_blobs([ssa[index] for index in path]) - given.keys())
        names = {
            blob: f"{name}/{blob}" if name else blob for blob in versions.keys() - free
        } | given
        clone = self.Clone(name, names, path, remap_funcs)
        clone.Proto().external_input[:] = [*given.values(), *free]
        clone.Proto().external_output[:] = [names.get(blob, blob) for blob in outputs]
        return clone, clone.external_outputs

    def insert_op_at_idx(self, op: OperatorDef, op_idx: int) -> None:
        self.Proto().op.insert(op_idx, op)

    def reroute_tensor(
        self,
        tensor: Any,
        new_producer: OperatorDef,
        can_modify: Iterable[OperatorDef] | None = None,
    ) -> int:
        """Insert an operator that reads `tensor`, and give its output to the readers `can_modify`.

        Return the number of those readers.
        """
        chosen, new = list(can_modify or ()), new_producer.output[0]
        readers = [op for op in self._net.op if op in chosen]
        for op in readers:
            rewriting.remap_input(op, {tensor: new})
        writers = rewriting.get_output_producers(rewriting.get_ssa(self._net)[0])
        after = max(writers.get((blob, 1), -1) for blob in new_producer.input)
        self.insert_op_at_idx(new_producer, after + 1)
        self._net.external_output[:] = [
            new if b == tensor else b for b in self._net.external_output
        ]
        return len(readers)

    def _CheckLookupTables(self) -> None:
        """Check that no one has edited the proto since the net last listed its blobs."""
        cached, self._defined = self._defined, None
        if cached not in (None, self._defined_blobs()):
            raise AssertionError("the net's proto was edited without a call of Proto()")

    def set_rand_seed(
        self, seed: int = 100, sequence_seed: bool = True, seed_on_op_def: bool = False
    ) -> None:
        """Seed each operator: by its place, by its definition, or else all alike."""
        if sequence_seed and seed_on_op_def:
            raise AssertionError("seed_on_op_def needs sequence_seed=False")
        for index, op in enumerate(self._net.op):
            op.device_option.random_seed = seed + index * sequence_seed
            if seed_on_op_def:
                op.device_option.random_seed = zlib.crc32(op.SerializeToString())

    def RunAllOnGPU(self, gpu_id: int = 0, use_cudnn: bool = False) -> None:
        device = DeviceOption(device_type=caffe2_pb2.CUDA, device_id=gpu_id)
        _move(self._net, device, "CUDNN" if use_cudnn else "")

    def RunAllOnMKL(self) -> None:
        _move(self._net, DeviceOption(device_type=caffe2_pb2.MKLDNN))

    def RunAllOnIDEEP(self) -> None:
        _move(self._net, DeviceOption(device_type=caffe2_pb2.IDEEP))


def _move(net: NetDef, device: DeviceOption, engine: str = "") -> None:
    """Give a device to a net and to the nets in it, such as a recurrent operator's step net."""
    net.device_option.CopyFrom(device)
    for op in net.op:
        if engine:
            op.engine = engine
        for argument in op.arg:
            if argument.HasField("n"):
                _move(argument.n, device, engine)


def clone_and_bind_net(
    net: Net,
    name: str,
    prefix: str,
    blob_remap: dict[str, str] | None = None,
    inputs: Any = None,
    keep_schema: bool = True,
) -> tuple[Net, dict[str, str]]:
    """Clone a net so that it reads the record `inputs`, and writes blobs under `prefix`."""
    names = {} if blob_remap is None else blob_remap
    if inputs is not None:
        record, given = net.input_record(), dict(zip(inputs.field_names(), inputs.field_blobs()))
        if missing := [field for field in record.field_names() if field not in given]:
            raise AssertionError(f"the inputs lack the fields {missing}, which the net reads")
        pairs = zip(record.field_names(), record.field_blobs())
        names.update({str(blob): str(given[field]) for field, blob in pairs})
    ssa, versions = rewriting.get_ssa(net)
    free = rewriting.get_undefined_blobs(ssa)
    for blob in versions:
        names.setdefault(blob, blob if blob in free else prefix + blob)
    clone = net.Clone(name, names, keep_schema=keep_schema)
    if inputs is not None and not keep_schema:
        clone.set_input_record(inputs)
    return clone, names


def get_net_name(netlike: Any) -> str:
    return netlike if isinstance(netlike, str) else proto_of(netlike).name


def _unwrapped(blobs: tuple[BlobReference, ...]) -> Any:
    return blobs[0] if len(blobs) == 1 else blobs or None
