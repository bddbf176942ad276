"""`prepare` and `run_model`."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from google.protobuf.message import Message

from c2conv.backend.feeds import Feeds, Outputs
from c2conv.backend.net_plans import NetPlans
from c2conv.backend.options import TUNE_SECONDS, Options
from c2conv.backend.prepared import Plans, PreparedModel
from c2conv.budget import one_budget
from c2conv.errors import ModelError
from c2conv.formats.files import keeping_pipes
from c2conv.formats.nets import NetSource, is_compiled, is_onnx
from c2conv.loading.sources import WeightSource, load_model
from c2conv.loading.value_info import ValueInfo
from c2conv.netdef.blobs import Blob, Quantized

PlansMaker: TypeAlias = Callable[[Options], Plans]


@keeping_pipes()
@one_budget()
def prepare(
    model: NetSource,
    init_net: WeightSource | None = None,
    backend: str = "auto",
    device: str = "cpu",
    threads: int | None = None,
    fallback: bool = True,
    *,
    value_info: ValueInfo | None = None,
    outputs: Sequence[str] | None = None,
    keep_native: Collection[str | int] = (),
    min_region_size: int = 1,
    tf32: bool = False,
    tune_seconds: float = TUNE_SECONDS,
    allow_machine_code: bool = False,
    carry_state: bool = True,
    runs_once: bool = False,
) -> PreparedModel:
    """Load a model, to run it many times. Engines compile at the first run.

    Args:
        model: A Caffe2 net or an ONNX model, as a message, a file's bytes or a path; or a folder.
        init_net: The net that fills a Caffe2 model's weights; or arrays by name.
        backend: "auto", "native", "onnxruntime", "tvm", or "tuned", which times them.
        device: "cpu", "cuda" or "cuda:1".
        threads: How many threads one run may use; all cores by default.
        fallback: Whether what the engine cannot take runs natively, or is an error.
        value_info: Declares a Caffe2 net's inputs, as for `caffe2_to_onnx`.
        outputs: The blobs to return, in the place of the model's own outputs.
        keep_native: Operator types, or positions in the net, to keep off the engine.
        min_region_size: A region of fewer operators runs natively.
        tf32: Let CUDA multiply in TF32, which is faster and has 10 bits of precision.
        tune_seconds: How long "tuned" may spend on trying other schedules.
        allow_machine_code: Load a file from `compile_model`, which can do all that a program can.
        carry_state: Keep the stored blobs that a net overwrites for its next run, as Caffe2 does.
            Otherwise they are its last inputs and outputs, and runs are independent.
        runs_once: Have "auto" compile no machine code, which would take longer than it saves.
    """
    model = _detached(model)
    init_net = init_net if isinstance(init_net, Message) else _detached(init_net)
    options = Options(
        backend,
        device,
        threads,
        fallback,
        keep_native,
        min_region_size,
        tf32,
        tune_seconds,
        runs_once,
    )
    make_plans = read_model(model, init_net, value_info, outputs, allow_machine_code)
    return PreparedModel(make_plans(options), carry_state)


@keeping_pipes()
@one_budget()
def read_model(
    model: NetSource,
    init_net: WeightSource | None,
    value_info: ValueInfo | None,
    outputs: Sequence[str] | None,
    allow_machine_code: bool,
) -> PlansMaker:
    """Do the part of `prepare` that reads files. Its result can be pickled, to go on elsewhere."""
    if is_compiled(model):
        if not allow_machine_code:
            raise ModelError(
                "this is a compiled model, and its machine code can do all that a program can. "
                "If you trust it, pass allow_machine_code=True (--allow-machine-code)"
            )
        if init_net is not None or value_info or outputs:
            raise ModelError(
                "a compiled model holds its weights, and its inputs and outputs are fixed. "
                "Give the init net, input declarations and outputs when you compile it"
            )
        from c2conv.backend.compiled_plans import CompiledPlans
        from c2conv.compiler.compiled_file import read_compiled

        return partial(CompiledPlans, read_compiled(model))
    if is_onnx(model):
        if init_net is not None or value_info:
            raise ModelError(
                "this is an ONNX model, which holds its own weights and input types. "
                "Leave out the init net and the input declarations"
            )
        return _read_onnx(model, outputs)
    loaded = load_model(model, init_net, value_info, outputs)
    if isinstance(init_net, Mapping):  # only the arrays that the net reads are worth a copy
        stored = {name: _copied(blob) for name, blob in loaded.stored.items()}
        loaded = replace(loaded, stored=stored)
    return partial(NetPlans, loaded)


def _detached(source: Any) -> Any:
    """Engines compile later, so a message or a buffer that the caller can change is copied."""
    if isinstance(source, bytearray | memoryview):
        return bytes(source)
    return copy.deepcopy(source) if isinstance(source, Message) else source


def _copied(blob: Blob) -> Blob:
    if isinstance(blob, Quantized):
        return replace(blob, values=blob.values.copy())
    return blob.copy() if isinstance(blob, np.ndarray) else blob


def _read_onnx(source: Any, outputs: Sequence[str] | None) -> PlansMaker:
    from c2conv.backend.onnx_plans import OnnxPlans
    from c2conv.formats.onnx_reader import load_onnx
    from c2conv.loading.onnx_model import with_outputs

    model = load_onnx(source)
    if outputs:
        model = with_outputs(model, [outputs] if isinstance(outputs, str) else outputs)
    return partial(OnnxPlans, model)


def run_model(model: NetSource, inputs: Feeds, **options: Any) -> Outputs:
    """Prepare a model with the options of `prepare`, and run it once."""
    return prepare(model, **{"runs_once": True, **options}).run(inputs)
