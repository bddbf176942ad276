"""onnxruntime on a GPU. It falls back to the CPU without a word, so every step is checked."""

from __future__ import annotations

import contextlib
import ctypes
import io
import itertools
import logging
import math
import sys
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from c2conv.backend.engines.cuda_convs import convs_to_split, long_convs, with_split_convs
from c2conv.backend.engines.cuda_graphs import RECORDING, Replay, may_record
from c2conv.backend.engines.cuda_memory import download
from c2conv.backend.engines.engine import Compiled, Resident
from c2conv.backend.engines.ort import CPU_PROVIDER, OrtEngine, Session, brief, runtime, stoppable
from c2conv.caches import BoundedCache
from c2conv.converters.to_onnx.targets.onnxruntime import CUDA_FAULTS
from c2conv.errors import EngineError, Error, printable, warn
from c2conv.netdef.blobs import Array
from c2conv.runtime.cancellation import CANCELLATION, check_cancelled
from c2conv.runtime.cuda_driver import processors

CUDA_PROVIDER = "CUDAExecutionProvider"
_INSTALL = "pip install 'c2conv[cuda]'"
_NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE
_ERRORS_ONLY = 3
# On a GPU these wait for the host at every step.
_DATA_DEPENDENT = frozenset(
    {"Compress", "If", "Loop", "NonMaxSuppression", "NonZero", "Scan", "Unique"}
)
_INDEXED = ("Gather", "Scatter")
# A graph would repeat the random numbers of the run that it recorded.
_RANDOM = ("Bernoulli", "Dropout", "Multinomial", "Random")
# Recording takes as long as opening a session, and each graph has its own copy of the weights.
# With more weights or larger inputs than these, launching the kernels is a small part of a run.
_RUNS_BEFORE_RECORDING, _MOST_GRAPHS, _SHAPES_COUNTED = 10, 4, 64
_MOST_WEIGHT_BYTES, _MOST_ELEMENTS = 1 << 28, 1 << 21
_MOST_SPLITS, _OLDEST_OPSET = 4, 7  # from that opset on, Add broadcasts
_LOG = logging.getLogger(__name__)
_PROBE = """
<ir_version: 8, opset_import: ["" : 18]>
probe (float[1,1,2,2] x) => (float[1,1,2,2] y) {
    z = Conv <pads = [0, 0, 1, 1]> (x, x)
    y = MatMul(z, x)
}
"""


def gpu_names() -> list[str]:
    """The GPUs that the driver shows. Raises EngineError where there is none."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        raise EngineError(
            "no NVIDIA driver is installed. Install it (in Docker, pass --gpus all), "
            "or use the device cpu"
        ) from None
    count = ctypes.c_int()
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    if status or not count.value:
        found = "sees no GPU" if status in (0, _NO_DEVICE) else f"fails with CUDA error {status}"
        raise EngineError(
            f"the NVIDIA driver {found}. Check nvidia-smi and CUDA_VISIBLE_DEVICES, "
            "or use the device cpu"
        )
    names = [ctypes.create_string_buffer(256) for _ in range(count.value)]
    for index, name in enumerate(names):
        driver.cuDeviceGetName(name, len(name), index)
    return [name.value.decode(errors="replace") for name in names]


@cache
def require_gpu(index: int) -> None:
    """Raise what is missing, unless a convolution and a product really run on this GPU."""
    try:
        if index >= (count := len(gpu_names())):
            raise EngineError(f"the last GPU is cuda:{count - 1}. Choose another device")
        ort = runtime()
        if CUDA_PROVIDER not in ort.get_available_providers():
            raise EngineError(
                "this onnxruntime is the build without CUDA. Run pip uninstall onnxruntime, "
                "then pip install --force-reinstall 'onnxruntime-gpu[cuda,cudnn]'"
            )
        ort.set_default_logger_severity(_ERRORS_ONLY)  # it warns of plugins at every session
        with contextlib.redirect_stdout(io.StringIO()):  # the probe reports what did not load
            ort.preload_dlls()
        try:
            probe = ir.from_proto(onnx.parser.parse_model(_PROBE))
            _CudaSession(probe, 1, index, False, [False], {})([np.ones((1, 1, 2, 2), np.float32)])
        except EngineError as error:
            raise EngineError(
                f"{error}. Install the libraries of CUDA and cuDNN with {_INSTALL}"
            ) from None
    except EngineError as error:
        raise EngineError(f"cannot use the device cuda:{index}: {error}") from None


class CudaEngine(OrtEngine):
    faults = CUDA_FAULTS

    def __init__(self, threads: int | None, gpu: int, tf32: bool) -> None:
        super().__init__(threads)
        require_gpu(gpu)
        self._gpu = gpu
        self._tf32 = tf32

    def rejects(self, nodes: Sequence[ir.Node]) -> str | None:
        for node in nodes:
            if node.op_type in _DATA_DEPENDENT:
                return f"it needs {node.op_type}, which suits the CPU"
            indices = node.inputs[1] if node.op_type.startswith(_INDEXED) else None
            if indices is not None and indices.const_value is None:
                return "on a GPU, checking that its indices are in range would wait for the host"
        return super().rejects(nodes)

    def compile(self, model: ir.Model) -> Compiled:
        return self.compile_resident(model, [False] * len(model.graph.outputs))

    def compile_resident(self, model: ir.Model, stays: Sequence[bool]) -> Compiled:
        self.avoid_faults(model)

        def open_session(model: ir.Model) -> _CudaSession:
            return _CudaSession(model, self._threads, self._gpu, self._tf32, stays, self._settings)

        session = open_session(model)
        if left := session.left_to_cpu(model):
            shown = ", ".join(f"{count} x {printable(kind)}" for kind, count in left.items())
            warn(f"onnxruntime runs {shown} on the CPU, and the rest on the GPU")
        # Split convolutions take more kernels, which only a graph launches fast enough.
        gets_graphs = session.is_recordable and may_record()
        is_old = model.opset_imports.get("", 0) < _OLDEST_OPSET
        if self._tf32 or is_old or not (gets_graphs and long_convs(model)):
            return session
        return _SplitForOneImage(model, session, open_session, processors(self._gpu))


class _SplitForOneImage:
    """Gives a single image to a session with split convolutions, and a batch to the plain one.

    The choice depends on the shapes alone, so an input gives the same bits in every run.
    """

    def __init__(
        self,
        model: ir.Model,
        plain: Compiled,
        open_session: Callable[[ir.Model], Compiled],
        processors: int,
    ) -> None:
        self._model, self._plain = model, plain
        self._open_session, self._processors = open_session, processors
        self._splits: BoundedCache[frozenset[str | None]] = BoundedCache(_SHAPES_COUNTED)
        self._sessions: BoundedCache[Compiled] = BoundedCache(_MOST_SPLITS)

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        shapes = tuple([getattr(x, "shape", None) for x in inputs])
        if any(shape is None or (len(shape) == 4 and shape[0] != 1) for shape in shapes):
            return self._plain(inputs)
        names = self._splits.get(shapes, partial(self._choose, shapes))
        if not names:
            return self._plain(inputs)
        return self._sessions.get(names, partial(self._open, names))(inputs)

    def _choose(self, shapes: Sequence[Any]) -> frozenset[str | None]:
        return convs_to_split(self._model, shapes, self._processors)

    def _open(self, names: frozenset[str | None]) -> Compiled:
        try:
            return self._open_session(with_split_convs(self._model, names))
        except Error:  # such as a GPU with no room for the weights a second time
            return self._plain


class _CudaSession(Session):
    """A session on a GPU. It replays a CUDA graph for the shapes that it gets often."""

    def __init__(
        self,
        model: ir.Model,
        threads: int | None,
        gpu: int,
        tf32: bool,
        stays: Sequence[bool],
        settings: Mapping[str, str],
    ) -> None:
        # An exhaustive search would be repeated for each new input shape.
        options = {"device_id": gpu, "use_tf32": int(tf32), "cudnn_conv_algo_search": "HEURISTIC"}
        if tf32 and _suits_channels_last(model):
            options |= {"prefer_nhwc": 1, "fuse_conv_bias": 1}
        settings = {**settings, "session.record_ep_graph_assignment_info": "1"}
        with RECORDING:
            super().__init__(model, threads, [(CUDA_PROVIDER, options), CPU_PROVIDER], settings)
        if CUDA_PROVIDER not in self.session.get_providers():
            raise EngineError("onnxruntime cannot load its CUDA provider")
        self._gpu, self._cuda_options = gpu, options
        self._stays = stays
        op_types = {node.op_type for node in model.graph.all_nodes()}
        parts = self.session.get_provider_graph_assignment_info()
        self._computes_on_host = bool(op_types & {"Shape", "Size"}) or any(
            part.ep_name == CPU_PROVIDER for part in parts
        )
        self.is_recordable = not (
            op_types & _DATA_DEPENDENT
            or any(op_type.startswith(_RANDOM) for op_type in op_types)
            or self.left_to_cpu(model)
            # A Range that was not folded fails while recording, and onnxruntime prints an error.
            or any(node.op_type == "Range" for part in parts for node in part.get_nodes())
            or sum(array.nbytes for array in self._weights) > _MOST_WEIGHT_BYTES
        )
        self._counters: BoundedCache[Iterator[int]] = BoundedCache(_SHAPES_COUNTED)
        self._replays: dict[Hashable, Replay | None] = {}  # None where recording failed
        self._lock = threading.Lock()

    def left_to_cpu(self, model: ir.Model) -> Counter[str]:
        """Nodes on floats only: onnxruntime keeps arithmetic on sizes there by design."""
        on_integers = {
            node.name
            for node in model.graph.all_nodes()
            if not any(v.dtype is not None and v.dtype.is_floating_point() for v in node.outputs)
        }
        return Counter(
            node.op_type
            for part in self.session.get_provider_graph_assignment_info()
            if part.ep_name == CPU_PROVIDER
            for node in part.get_nodes()
            if node.name not in on_integers
        )

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        key = self.is_recordable and _signature(inputs)
        replay = self._replays.get(key)
        # A thread that finds the graph in use makes a plain run beside it, with the same bits.
        if replay and replay.lock.acquire(blocking=False):
            try:
                return replay(inputs)
            finally:
                replay.lock.release()
        outputs = self._run(inputs)
        if key and key not in self._replays and len(self._replays) < _MOST_GRAPHS:
            runs = next(self._counters.get(key, lambda: itertools.count(1)))
            if runs >= _RUNS_BEFORE_RECORDING and may_record():
                self._record(key, inputs, outputs)
        return outputs

    def _record(self, key: Hashable, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        def open_session(stream: int) -> Any:
            options = {**self._cuda_options, "user_compute_stream": str(stream)}
            self._options.intra_op_num_threads = 1  # a graph has no work for the CPU
            with RECORDING:
                return self._open(providers=[(CUDA_PROVIDER, options), CPU_PROVIDER])

        with self._lock:
            if key in self._replays or len(self._replays) >= _MOST_GRAPHS:
                return
            self._replays[key] = None
        # Whatever goes wrong, from a step on the host to a lack of memory, plain runs still work.
        try:
            if _signature(outputs):
                replay = Replay(open_session, self._gpu, inputs, outputs, self._computes_on_host)
                self._replays[key] = replay
        except Exception as error:
            _LOG.debug("no CUDA graph for %s: %s", key, error)

    def _run(self, inputs: Sequence[Any]) -> list[Any]:
        if not (any(self._stays) or any(isinstance(x, Resident) for x in inputs)):
            return super().__call__(inputs)
        held: list[Array] = []  # a binding does not keep its arrays alive
        try:
            binding = self.session.io_binding()
            for name, x in zip(self.input_names, inputs):
                if isinstance(x, Resident):
                    binding.bind_ortvalue_input(name, x.handle)
                else:
                    held.append(np.asarray(x, order="C"))
                    binding.bind_cpu_input(name, held[-1])
            for name, stays in zip(self.output_names, self._stays):
                binding.bind_output(name, *(("cuda", self._gpu) if stays else ("cpu", 0)))
            cancellation = CANCELLATION.get()
            options = stoppable(cancellation) if cancellation else self.run_options
            self.session.run_with_iobinding(binding, options)
            return [
                Resident(tuple(value.shape()), value, partial(download, value, self._gpu))
                if stays
                else value.numpy().copy()
                for value, stays in zip(binding.get_outputs(), self._stays)
            ]
        except Exception as error:
            check_cancelled()
            raise EngineError(f"onnxruntime failed: {brief(error)}") from None


def _suits_channels_last(model: ir.Model) -> bool:
    """Tensor cores want the channels last, but cuDNN's grouped convolutions get slower that way."""
    groups = {n.attributes.get_int("group", 1) for n in model.graph if n.op_type == "Conv"}
    return groups == {1}


def _signature(tensors: Sequence[Any]) -> Hashable:
    """Return what a graph fixes about its inputs or outputs, or None if they do not suit one."""
    found = []
    for x in tensors:
        if isinstance(x, Resident):
            found.append((x.shape, None))
        elif isinstance(x, np.ndarray) and x.dtype.kind in "biuf":
            found.append((x.shape, x.dtype))
        else:
            return None
    sizes = [math.prod(shape) for shape, _ in found]
    return tuple(found) if all(sizes) and sum(sizes) <= _MOST_ELEMENTS else None
