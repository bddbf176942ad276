"""The stages that a net is cut into. Each reads blobs from a workspace, and writes results back."""

from __future__ import annotations

import os
import threading
import zlib
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from c2conv.backend.options import Options
from c2conv.backend.planner import Planner
from c2conv.backend.planners import Planners
from c2conv.compat.execution.children import ChildStore
from c2conv.compat.execution.host_operators import (
    HOST_OPERATORS,
    HOST_TYPES,
    PYTHON_OPERATORS,
    run_python,
)
from c2conv.compat.execution.state import Deferred, Store
from c2conv.compat.execution.statistics import count_iteration
from c2conv.errors import InvalidError
from c2conv.netdef.blobs import Array, Blob, Mutex, stored
from c2conv.netdef.dataflow import Graph, free_blobs, to_ssa, unread_outputs
from c2conv.netdef.net import Op
from c2conv.ops.core.roles import weight_values
from c2conv.runtime.context import Context
from c2conv.runtime.executor import call
from c2conv.runtime.kernels.data.collectors import ROW_COLLECTORS
from c2conv.runtime.kernels.tensor.load_save import load_blobs
from c2conv.runtime.registry import KERNELS
from c2conv.runtime.threads.budget import within_budget

_NATIVE = Options("native")
_RUNS_BEFORE_FREEZING = 16


class Stage(Protocol):
    def run(self, store: Store, context: NetContext) -> None: ...


@dataclass
class Seeds:
    """A net's random generators. As in Caffe2, each operator keeps its own across runs."""

    of_net: int | None
    generators: dict[int, np.random.Generator] = field(default_factory=dict)


class NetContext(Context):
    """The kernels' context for one run of a net in a workspace."""

    def __init__(self, seeds: Seeds, store: Store, stop: threading.Event) -> None:
        super().__init__()
        self._seeds, self.store, self.stop = seeds, store, stop
        self.overwritable: dict[int, Array] = {}
        """The inputs that an update may change in place, by the address of their data."""

    def generator(self, op: Op) -> np.random.Generator:
        key, device = id(op.proto), op.proto.device_option
        if key not in self._seeds.generators:
            seed = device.random_seed if device.HasField("random_seed") else self._seeds.of_net
            self._seeds.generators[key] = np.random.default_rng(seed)
        return self._seeds.generators[key]

    def check_running(self) -> None:
        """A loop calls this at each turn, so that it ends once its plan has failed."""
        if self.stop.is_set():
            raise InvalidError("it was stopped before its loop ended")

    def nested(self) -> Context:
        self.check_running()
        return self

    def host_kernel(self, op: Op) -> Callable[..., list[Blob]] | None:
        # Accumulate needs its last output, which a nested net's graph does not keep.
        return _run_nested_host if op.type in HOST_TYPES - {"Accumulate"} else None

    def writable(self, array: Array) -> Array:
        """Skip the copy where possible, so a sparse update does not copy its whole table."""
        original = self.overwritable.pop(array.ctypes.data, None)
        if (
            original is not None
            and original.strides == array.strides
            and original.size == array.size
        ):
            return original
        return super().writable(array)


def threads() -> int | None:
    """Return OMP_NUM_THREADS, which scripts set to limit Caffe2, or None for all cores."""
    stated = os.environ.get("OMP_NUM_THREADS", "")
    return int(stated) or None if stated.isdecimal() else None


def written_blobs(ops: Sequence[Op]) -> tuple[str, ...]:
    def written(op: Op) -> Sequence[str]:
        leaves_mask_unset = op.type == "Dropout" and op.get_bool("is_test")
        return op.outputs[:1] if leaves_mask_unset else op.outputs

    return tuple(dict.fromkeys(name for op in ops for name in written(op)))


def _lock_for(store: Store, updates: Collection[str]) -> AbstractContextManager[object]:
    """Return the workspace's lock if the stage updates blobs, since threads may share them."""
    return store.updating if updates else nullcontext()


class EffectStage:
    """Runs one operator that has side effects, with the workspace up to date around it."""

    def __init__(self, op: Op) -> None:
        self._op = op

    def run(self, store: Store, context: NetContext) -> None:
        op = self._op
        collects = op.type in ROW_COLLECTORS
        held = map(store.blobs.get, op.inputs) if collects or op.type.startswith("Atomic") else ()
        with next((blob for blob in held if isinstance(blob, Mutex)), nullcontext()):
            starts_empty = collects and store.blobs.get(op.inputs[0]) is None
            inputs = [None] * starts_empty + [store.read(n) for n in op.inputs[starts_empty:]]
            if op.type in PYTHON_OPERATORS:  # outside `call`, so its exceptions are not wrapped
                run_python(store, op, inputs)
                return
            with np.errstate(all="ignore"):
                results = call(self._kernel_on(store), context, op, inputs)
            store.write(op.outputs, results)
            store.shared.update(op.inputs, op.outputs)  # the results may be views of the inputs
        if op.type == "AtomicIter":
            count_iteration(op)

    def _kernel_on(self, store: Store) -> Callable[..., object]:
        def load(context: Context, op: Op, *readers: Blob) -> list[None]:
            loaded = load_blobs(op, *readers)  # load_all gives more blobs than the outputs
            store.write(loaded, loaded.values())
            return [None] * len(op.outputs)

        if host := HOST_OPERATORS.get(self._op.type):
            return lambda context, op, *inputs: host(store, op, *inputs)
        return load if self._op.type == "Load" else KERNELS.require(self._op).function


def _run_nested_host(context: NetContext, op: Op, *inputs: Blob) -> list[Blob]:
    """Run a host operator inside a kernel's nested net, whose blobs are in no workspace."""
    store = ChildStore(context.store)
    store.own.declare(op.outputs)
    store.own.write(op.inputs, inputs)
    EffectStage(op).run(store, context)
    return [store.blobs[name] for name in op.outputs]


def checksum(blob: Blob) -> int:
    array = np.ascontiguousarray(stored(blob))
    return zlib.crc32(repr(array.tolist()).encode() if array.dtype.hasobject else array.data)


class FrozenWeightCheck:
    """Raises an error if a weight in the workspace differs from an Onnxifi operator's copy.

    The operator would otherwise go on using its old value without a word.
    """

    def __init__(self, op: Op) -> None:
        self._op = op
        self._checksums = dict(zip(op.get_names("frozen"), op.get_ints("frozen_checksums")))
        self._seen: dict[str, Blob] = {}

    def run(self, store: Store, context: NetContext) -> None:
        for name, expected in self._checksums.items():
            if (blob := store.blobs.get(name)) is not self._seen.get(name):
                if blob is not None and checksum(store.read(name)) != expected:
                    cause = f"it holds an earlier value of {name!r}. Call onnxifi_caffe2_net again"
                    raise InvalidError(cause, self._op.place)
                self._seen[name] = blob
                store.shared.add(name)


class NativeStage:
    """Runs operators on native kernels, and stores every blob that they write."""

    def __init__(self, ops: Sequence[Op]) -> None:
        self._written = written_blobs(ops)
        self._planner = Planner(to_ssa(ops, self._written), {}, (), _NATIVE)
        self._updated = set(self._planner.inputs).intersection(self._written)
        self._in_place = self._updated & _last_read_by_updates(self._planner.graph)

    def run(self, store: Store, context: NetContext) -> None:
        with _lock_for(store, self._updated):
            inputs = [store.read(name) for name in self._planner.inputs]
            tables = (store.blobs[name] for name in self._in_place - store.shared)
            context.overwritable = {
                table.ctypes.data: table
                for table in tables
                if isinstance(table, np.ndarray) and table.flags.writeable
            }
            run = partial(self._planner.run, context=context)
            store.write(self._written, within_budget(run, threads(), threaded_blas=True)(inputs))


def _last_read_by_updates(graph: Graph) -> set[str]:
    """Find the values that an update may overwrite, as nothing reads them or a view after it."""
    may_overwrite: dict[str, bool] = {}
    may_be_aliased: set[str] = set()
    for node in graph.nodes:
        rule = KERNELS.get(node.op)
        for value, blob in zip(node.inputs, node.op.inputs):
            updates = bool(rule and rule.mutates)
            may_overwrite[value] = (
                updates and blob in node.op.outputs and value not in may_be_aliased
            )
            if not rule or rule.aliases or rule.mutates:
                may_be_aliased.add(value)
    return {value for value, free in may_overwrite.items() if free}


@dataclass(frozen=True)
class _Compilation:
    """A stage, planned for one choice of frozen weights and of outputs."""

    inputs: tuple[str, ...]
    run: Callable[[list[Blob]], list[Blob]]
    frozen: dict[str, Blob]
    outputs: tuple[str, ...]
    hidden: tuple[str, ...]  # the blobs that the engine computes and does not return


class EngineStage:
    """Runs operators without side effects through the partitioner and its engines.

    Weights are frozen into the engine as constants, for as long as the workspace holds the same
    arrays. Intermediate blobs stay inside the engine. If a script fetches one, native kernels
    compute it again from that run's inputs.
    """

    def __init__(self, ops: Sequence[Op], wanted: Collection[str], options: Options) -> None:
        self._ops, self._planners = ops, Planners(options)
        self._written, self._sources = written_blobs(ops), free_blobs(ops)
        self._updated = set(self._sources).intersection(self._written)
        self._wanted = {*wanted, *unread_outputs(ops), *self._updated}
        self._weights = weight_values(to_ssa(ops, ())).intersection(self._sources) - self._updated
        self._fetched_before: set[str] = set()
        self._changing: dict[str, Blob] = {}
        """The weights that have changed, and so are inputs for now, with their last values."""
        self._stable_runs, self._runs_to_freeze = 0, _RUNS_BEFORE_FREEZING
        self._compiled: _Compilation | None = None

    def run(self, store: Store, context: NetContext) -> None:
        with _lock_for(store, self._updated):
            with store.updating:  # another thread may be changing a weight in place
                sources = {name: store.read(name) for name in self._sources}
                store.shared.update(sources)
            compiled = self._compile_if_needed(sources)
            results = compiled.run([sources[name] for name in compiled.inputs])
            store.write(compiled.outputs, results)
            store.blobs.update(dict.fromkeys(compiled.hidden, self._recomputed(sources)))
            store.shared.update(compiled.hidden)

    def _compile_if_needed(self, sources: dict[str, Blob]) -> _Compilation:
        """Compile again if a frozen weight changed, weights settled, or a hidden blob is wanted."""
        compiled = self._compiled
        known = self._changing | (compiled.frozen if compiled else {})
        if changed := [name for name, blob in known.items() if sources[name] is not blob]:
            self._changing |= {name: sources[name] for name in changed}
            self._stable_runs = 0
            compiled = compiled if compiled and compiled.frozen.keys().isdisjoint(changed) else None
        elif self._changing:
            self._stable_runs += 1
            if self._stable_runs > self._runs_to_freeze:
                self._changing, compiled = {}, None
                self._runs_to_freeze *= 4  # freezing compiles, so wait longer the next time
        if compiled is None or not self._wanted.isdisjoint(compiled.hidden):
            frozen = {name: sources[name] for name in self._weights - self._changing.keys()}
            outputs = tuple(name for name in self._written if name in self._wanted)
            hidden = tuple(name for name in self._written if name not in self._wanted)
            planner = self._planners.make(to_ssa(self._ops, outputs), frozen)
            run = within_budget(planner.run, self._planners.options.threads, threaded_blas=False)
            compiled = self._compiled = _Compilation(planner.inputs, run, frozen, outputs, hidden)
        return compiled

    @cached_property
    def _native_planner(self) -> Planner:
        return Planner(to_ssa(self._ops, self._written), {}, (), _NATIVE)

    def _recomputed(self, sources: dict[str, Blob]) -> Deferred:
        """Return the placeholder for the hidden blobs of the run on `sources`."""
        values: dict[str, Blob] = {}
        fetched: set[str] = set()

        def compute(name: str) -> Blob:
            if not values:
                inputs = [sources[source] for source in self._native_planner.inputs]
                values.update(zip(self._written, self._native_planner.run(inputs, Context())))
            # A blob that is read after two different runs will probably be read again, so the
            # engine returns it from now on.
            if name not in fetched and name in self._fetched_before:
                self._wanted.add(name)
            fetched.add(name)
            self._fetched_before.add(name)
            return values[name]

        return Deferred(compute)
