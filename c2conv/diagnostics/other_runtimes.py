"""Run an ONNX model on OpenVINO, OpenCV or tract, for `verify`.

Each model gets a process of its own, since these runtimes abort on some models. That process
runs this module, and exchanges pickles with its parent over its standard input and output.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from c2conv.errors import EngineError, printable
from c2conv.processes import child_environment

if TYPE_CHECKING:
    import onnx_ir as ir

    from c2conv.netdef.blobs import Array

_Run: TypeAlias = "Callable[[Mapping[str, Array]], Sequence[Array]]"


def _on_openvino(openvino: Any, path: str, outputs: Sequence[str]) -> _Run:
    # By default OpenVINO computes in 16 bits, on the CPUs that can.
    compiled = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})

    def run(feeds: Mapping[str, Array]) -> Sequence[Array]:
        request = compiled.create_infer_request()
        request.start_async(list(feeds.values()))  # on one core, a plain call hides errors
        request.wait()
        return [tensor.data.copy() for tensor in request.output_tensors]

    return run


def _on_opencv(cv2: Any, path: str, outputs: Sequence[str]) -> _Run:
    net = cv2.dnn.readNetFromONNX(path)
    net.enableWinograd(False)

    def run(feeds: Mapping[str, Array]) -> Sequence[Array]:
        for name, array in feeds.items():
            net.setInput(array, name)
        return list(net.forward(outputs))

    return run


def _on_tract(tract: Any, path: str, outputs: Sequence[str]) -> _Run:
    model = tract.onnx().load(path).into_model().into_runnable()
    return lambda feeds: [value.to_numpy() for value in model.run(list(feeds.values()))]


class _Runtime(NamedTuple):
    module: str
    package: str
    load: Callable[[Any, str, Sequence[str]], _Run]


RUNTIMES = {
    "openvino": _Runtime("openvino", "openvino", _on_openvino),
    "opencv": _Runtime("cv2", "opencv-python-headless", _on_opencv),
    "tract": _Runtime("tract", "tract", _on_tract),
}


def require_runtime(name: str) -> None:
    if find_spec(RUNTIMES[name].module) is None:
        raise EngineError(
            f"{name} is not installed. Run: pip install --no-deps {RUNTIMES[name].package}"
        )


class OtherSession:
    """A model that one of the RUNTIMES has loaded. It takes its feeds in the model's order."""

    def __init__(self, runtime: str, model: ir.Model) -> None:
        from c2conv.formats.onnx_writer import write_onnx

        require_runtime(runtime)
        self._runtime, self._folder = runtime, tempfile.TemporaryDirectory()
        write_onnx(model, path := os.path.join(self._folder.name, "model.onnx"))
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=child_environment(RUST_BACKTRACE="0"),
        )
        weakref.finalize(self, _end, self._process, self._folder)
        self._inputs = [value.name for value in model.graph.inputs]
        self._outputs = [
            (v.dtype, None if v.shape is None else len(v.shape)) for v in model.graph.outputs
        ]
        self._ask((runtime, path, [value.name for value in model.graph.outputs]))

    def __call__(self, feeds: Sequence[Array]) -> list[Array]:
        """Runtimes differ on the width of integers and on whether a scalar has an axis."""
        results = []
        for array, (dtype, rank) in zip(self._ask(dict(zip(self._inputs, feeds))), self._outputs):
            if dtype is not None and array.dtype.kind != "f":
                array = array.astype(dtype.numpy())
            results.append(array.reshape(()) if rank == 0 and array.size == 1 else array)
        return results

    def _ask(self, request: object) -> Any:
        assert self._process.stdin
        assert self._process.stdout
        try:
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()
            answer = pickle.load(self._process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            answer = "its process crashed"
        if isinstance(answer, str):
            cause = printable(" ".join(answer.split()))[-400:]
            raise EngineError(f"{self._runtime} cannot run the model: {cause}")
        return answer


def _end(process: subprocess.Popen[bytes], folder: tempfile.TemporaryDirectory[str]) -> None:
    process.kill()
    with suppress(OSError):
        process.communicate()
    folder.cleanup()


def _serve() -> None:
    """Load the model that the first request names, and run it on each further one."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a runtime prints must not mix with the answers
    # OpenVINO sends usage reports through this package, unless importing it fails.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    run: _Run | None = None
    requests = os.fdopen(0, "rb")
    while requests.peek(1):
        request = pickle.load(requests)
        answer: object = None
        try:
            if run is None:
                runtime = RUNTIMES[request[0]]
                run = runtime.load(import_module(runtime.module), *request[1:])
            else:
                answer = run(request)
        except Exception as error:  # each runtime raises its own kinds
            answer = str(error)
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
