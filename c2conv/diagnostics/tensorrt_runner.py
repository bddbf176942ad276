"""Build and run an ONNX model with TensorRT, whose Python module the caller passes in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from ctypes import c_size_t, c_void_p
from typing import Any

import numpy as np

from c2conv.errors import EngineError
from c2conv.netdef.blobs import Array
from c2conv.runtime import cuda_driver


class TensorRtModel:
    """An ONNX file on TensorRT, in float32. An engine is built for the sizes of each feed."""

    def __init__(self, trt: Any, path: str, outputs: Sequence[str]) -> None:
        self._trt, self._outputs = trt, outputs
        self._errors: list[str] = []
        self._logger = _logger(trt, self._errors)
        self._builder = trt.Builder(self._logger)
        typed = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        self._network = self._builder.create_network(typed)
        self._parser = trt.OnnxParser(self._network, self._logger)  # it owns the weights
        if not self._parser.parse_from_file(path):
            raise EngineError(str(self._parser.get_error(0)))

    def build(self, feeds: Mapping[str, Array], gpu: object = None) -> Any:
        """Return a serialized engine. Given a ComputeCapability, TensorRT-RTX needs no GPU."""
        config = self._builder.create_builder_config()
        config.clear_flag(self._trt.BuilderFlag.TF32)
        if gpu is not None:
            config.num_compute_capabilities = 1
            config.set_compute_capability(gpu, 0)
        profile = self._builder.create_optimization_profile()
        for tensor in map(self._network.get_input, range(self._network.num_inputs)):
            array = feeds[tensor.name]
            if tensor.is_shape_tensor:  # its values decide a size
                profile.set_shape_input(tensor.name, *[array.ravel().tolist()] * 3)
            else:
                profile.set_shape(tensor.name, *[array.shape] * 3)
        config.add_optimization_profile(profile)
        return self._checked(self._builder.build_serialized_network(self._network, config))

    def __call__(self, feeds: Mapping[str, Array]) -> list[Array]:
        trt = self._trt
        with cuda_driver.current(cuda_driver.primary_context(0)), ExitStack() as memory:
            runtime = trt.Runtime(self._logger)
            engine = self._checked(runtime.deserialize_cuda_engine(self.build(feeds)))
            context = self._checked(engine.create_execution_context())
            arrays = {name: np.array(array, order="C") for name, array in feeds.items()}
            for name, array in arrays.items():
                context.set_input_shape(name, array.shape)
                on_host = engine.get_tensor_location(name) == trt.TensorLocation.HOST
                address = array.ctypes.data if on_host else _upload(array, memory)
                context.set_tensor_address(name, address)
            results = _output_allocator(trt, memory)
            for name in self._outputs:
                context.set_output_allocator(name, results)
            self._checked(context.execute_async_v3(0) or None)
            cuda_driver.call("cuCtxSynchronize")
            return [
                results.download(name, trt.nptype(engine.get_tensor_dtype(name)))
                for name in self._outputs
            ]

    def _checked(self, result: Any) -> Any:
        """TensorRT reports a failure by returning nothing, and logs the cause."""
        if result is None:
            raise EngineError(self._errors[0] if self._errors else "it gave no cause")
        return result


def _logger(trt: Any, errors: list[str]) -> Any:
    class Logger(trt.ILogger):  # type: ignore[misc]
        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.ERROR):
                errors.append(message)

    return Logger()


def _allocate(size: int, memory: ExitStack) -> int:
    address = cuda_driver.create("cuMemAlloc_v2", c_size_t(max(size, 1)))
    memory.callback(cuda_driver.library().cuMemFree_v2, address)
    return address.value or 0


def _upload(array: Array, memory: ExitStack) -> int:
    address = _allocate(array.nbytes, memory)
    source = c_void_p(array.ctypes.data)
    cuda_driver.call("cuMemcpyHtoD_v2", c_void_p(address), source, c_size_t(array.nbytes))
    return address


def _output_allocator(trt: Any, memory: ExitStack) -> Any:
    """The size of an output may depend on the data, so TensorRT asks for memory as it runs."""
    addresses: dict[str, int] = {}
    shapes: dict[str, tuple[int, ...]] = {}

    class Allocator(trt.IOutputAllocator):  # type: ignore[misc]
        def reallocate_output_async(self, name: str, old: int, size: int, *rest: int) -> int:
            addresses[name] = _allocate(size, memory)
            return addresses[name]

        def notify_shape(self, name: str, shape: Sequence[int]) -> None:
            shapes[name] = tuple(shape)

        def download(self, name: str, dtype: type) -> Array:
            array: Array = np.empty(shapes[name], dtype)
            if array.size:
                ends = c_void_p(array.ctypes.data), c_void_p(addresses[name])
                cuda_driver.call("cuMemcpyDtoH_v2", *ends, c_size_t(array.nbytes))
            return array

    return Allocator()
