"""Operators that reach into the script's process: its functions, its terminal or its workspace.

They are not registered as kernels, so a model that runs without compat can never call them.
"""

from __future__ import annotations

import copy
import itertools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from c2conv.compat.execution.children import Scope
from c2conv.compat.execution.collectives import COLLECTIVES
from c2conv.compat.execution.handles import Tensor
from c2conv.compat.execution.rendezvous import STORE_OPERATORS
from c2conv.compat.execution.state import Deferred, Store
from c2conv.compat.execution.statistics import STATISTICS_OPERATORS
from c2conv.errors import InvalidError, printable
from c2conv.netdef.blobs import FLOAT32, STRING, Array, Blob
from c2conv.netdef.net import Op
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.math.elementwise import nan_check
from c2conv.runtime.kernels.sequence.recurrent import Trace
from c2conv.runtime.kernels.tensor.load_save import saving_options
from c2conv.runtime.kernels.training.queues import sleep_until_stopped

_CHUNK_OVERHEAD = 50
_SAVED_WIDTHS = {"object": 50, "int8": 2, "uint8": 2, "int16": 3, "uint16": 3, "float16": 3}
"""The bytes that an element takes on average. Narrow numbers are saved as varints."""


@dataclass(frozen=True)
class PythonFunctions:
    """Each function may also be a tuple `(builder, args, kwargs)`, whose builder returns it."""

    forward: Any
    backward: Any
    extra_arguments: Callable[[Store], tuple[object, ...]]


_functions: dict[str, PythonFunctions] = {}
_tokens = itertools.count()


def register(functions: PythonFunctions) -> str:
    """Keep a Python operator's functions, and return the token by which a net names them."""
    token = f"{getattr(functions.forward, '__name__', 'function')}:{next(_tokens)}"
    _functions[token] = functions
    return token


def bind_python(op: Op) -> tuple[Callable[..., object], PythonFunctions]:
    """Find a Python operator's function. Through `op.decoded`, each created net builds its own."""
    functions = _functions.get(op.get_str("token", ""))
    function = functions and (functions.forward if op.type == "Python" else functions.backward)
    if not (functions and function):
        raise InvalidError(
            "this process has no function for it. Build it with net.Python", op.place
        )
    if isinstance(function, tuple):
        builder, args, kwargs = function
        function = builder(*copy.deepcopy(args), **copy.deepcopy(kwargs))
    return function, functions


def run_python(store: Store, op: Op, inputs: Sequence[Blob]) -> None:
    """Call the function of a Python or PythonGradient operator, and store what it wrote."""
    function, functions = op.decoded(bind_python)
    for name, blob in zip(op.inputs, inputs):
        if not isinstance(blob, np.ndarray):
            raise InvalidError(
                f"its input {name!r} is no tensor. Use pass_workspace=True", op.place
            )
    tensors = {name: Tensor(blob) for name, blob in zip(op.inputs, inputs)}
    for name in set(op.outputs) - tensors.keys():
        old = store.blobs.get(name)
        tensors[name] = Tensor(old if isinstance(old, np.ndarray) else None)
    sides = ([tensors[name] for name in names] for names in (op.inputs, op.outputs))
    function(*sides, *functions.extra_arguments(store))
    for name, blob in {**dict(zip(op.inputs, inputs)), **dict.fromkeys(op.outputs)}.items():
        array = tensors[name].array  # a function may also write to an input
        if array is not None and (blob is None or array.tobytes() != blob.tobytes()):
            store.feed(name, array)


def _log(store: Store, op: Op, suffix: str, line: str) -> None:
    if not op.get_bool("to_file"):
        print(line, file=sys.stderr)
        return
    # A blob's name comes from the net, so it must not choose the folder.
    name = printable(op.inputs[0]).replace("/", "_").replace("\\", "_")
    with Path(store.root, name + suffix).open("a") as file:
        print(line, file=file)


def _print(store: Store, op: Op, x: Blob) -> tuple[()]:
    if next(op.decoded(_run_numbers)) % op.get_int("every_n", 1) == 0:
        x = np.asarray(x)
        values = ",".join(map(str, x.flat[: op.get_int("limit", 0) or 1000]))
        _log(store, op, ".log", printable(f"{op.inputs[0]} {x.dtype}{list(x.shape)}: {values}"))
    return ()


def _run_numbers(op: Op) -> itertools.count[int]:
    """Make the counter of a Print's runs. `op.decoded` keeps one for each operator."""
    return itertools.count()


def _summarize(store: Store, op: Op, x: Array) -> Array:
    summary = np.array([x.min(), x.max(), x.mean(), x.std(ddof=int(x.size > 1))], FLOAT32)
    if op.get_bool("to_file"):
        _log(store, op, ".summary", " ".join(map(str, summary)))
    return summary


def _assert(store: Store, op: Op, x: Array) -> tuple[()]:
    if not x.all():
        raise InvalidError(f"element {np.argmin(x != 0)} is false. {op.get_str('error_msg', '')}")
    return ()


def _enforce_finite(store: Store, op: Op, x: Array) -> tuple[()]:
    nan_check(Context(), op, x)
    return ()


def _fail(store: Store, op: Op) -> None:
    raise InvalidError("it always fails")


def _sleep(store: Store, op: Op, *inputs: Blob) -> list[Array]:
    sleep_until_stopped(op.get_int("ms", 1000) / 1000)
    return [np.zeros(0, FLOAT32) for _ in op.outputs]


def _free(store: Store, op: Op, *inputs: Array) -> list[Array]:
    return [np.zeros(0, x.dtype) for x in inputs]


def _accumulate(store: Store, op: Op, x: Array) -> Array:
    """Add `x` to gamma times the output's last value, if that has the same shape."""
    old = store.blobs.get(op.outputs[0])
    if not isinstance(old, np.ndarray) or old.shape != x.shape:
        return x.copy()
    return x + op.get_float("gamma", 1) * old


def _accumulate_histogram(store: Store, op: Op, x: Array) -> list[Array]:
    """Count this run's values by bucket, and those of all runs. The outer two buckets are open."""
    low, high = (
        np.float32(op.get_float("lower_bound", 0)),
        np.float32(op.get_float("upper_bound", 1)),
    )
    total, count = op.decoded(_empty_histogram), op.get_int("num_buckets", 1)
    if np.isnan(x).any():
        raise InvalidError("its input holds NaN, for which there is no bucket")
    inner = ((x.clip(low, high) - low) / ((high - low) / np.float32(count))).astype(np.int64) + 1
    buckets = np.where(x < low, 0, np.where(x >= high, count + 1, inner))
    total += (current := np.bincount(buckets.ravel(), minlength=len(total)))
    return [current, total.copy()]


def _empty_histogram(op: Op) -> Array:
    return np.zeros(op.get_int("num_buckets", 1) + 2, np.int64)


def _blob_names(store: Store, op: Op) -> Array:
    holder = store if op.get_bool("include_shared", True) else getattr(store, "own", store)
    left_out = Scope if op.get_bool("skip_scopes") else ()
    names = (name for name, blob in list(holder.blobs.items()) if not isinstance(blob, left_out))
    return np.array([name.encode() for name in names], STRING)


def _estimate_sizes(store: Store, op: Op) -> tuple[Array, Array]:
    """Return the name of each blob, and Caffe2's estimate of the bytes that Save would write."""
    names = _blob_names(store, op)
    listing = names, np.zeros(len(names), np.int64)
    own = dict(zip(op.outputs, listing))
    for index, name in enumerate(map(bytes.decode, names)):
        blob = own[name] if name in own else store.blobs[name]
        blob = store.read(name) if isinstance(blob, Deferred) else blob
        if isinstance(blob, np.ndarray):
            chunk_size, as_bfloat16 = saving_options(op, name)
            width = _SAVED_WIDTHS.get(blob.dtype.name, blob.itemsize)
            width = 2 if as_bfloat16 and blob.dtype == FLOAT32 else width
            chunks = -(-blob.size // chunk_size)
            listing[1][index] = chunks * (len(name) + _CHUNK_OVERHEAD) + blob.size * width
    return listing


def _fetch_steps(store: Store, op: Op, trace: Trace) -> Array:
    """Copy each step's blobs of a RecurrentNetwork's last run into the workspace, and list them."""
    rnn, found = trace.rnn, {}
    for step in range(trace.steps):
        blobs = trace.step_blobs(Context(), step, trace.intermediates)
        for name in (*sorted(rnn.own), *rnn.writes, *trace.intermediates):
            found[f"{op.get_str('prefix', 'rnn')}_{name}{step}"] = np.array(blobs[name])
    store.write(found, found.values())
    return np.array([name.encode() for name in found], object)


HOST_OPERATORS: dict[str, Callable[..., Any]] = {
    "Accumulate": _accumulate,
    "AccumulateHistogram": _accumulate_histogram,
    "Assert": _assert,
    "EnforceFinite": _enforce_finite,
    "EstimateAllBlobSizes": _estimate_sizes,
    "Fail": _fail,
    "Free": _free,
    "GetAllBlobNames": _blob_names,
    "Print": _print,
    "RecurrentNetworkBlobFetcher": _fetch_steps,
    "Sleep": _sleep,
    "Summarize": _summarize,
    **STATISTICS_OPERATORS,
    **COLLECTIVES,
    **STORE_OPERATORS,
}
PYTHON_OPERATORS = ("Python", "PythonGradient")
HOST_TYPES = frozenset({*HOST_OPERATORS, *PYTHON_OPERATORS})
