"""The TVM engine for CPUs."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from c2conv.backend.tvm import support
from c2conv.backend.tvm.codegen import code_for, compiler_version
from c2conv.backend.tvm.cpu import Cpu, host_cpu
from c2conv.backend.tvm.graph import Graph, read_graph
from c2conv.backend.tvm.lowering.nodes import Lowering
from c2conv.backend.tvm.lowering.plan import Address
from c2conv.backend.tvm.program import Executable, Location, Program, pages
from c2conv.errors import EngineError

if TYPE_CHECKING:
    import onnx_ir as ir


class TvmEngine:
    name = "tvm"
    needs_static_shapes = True

    def __init__(self, threads: int | None = None, cpu: Cpu | None = None) -> None:
        compiler_version()
        self.threads = threads or os.cpu_count() or 1
        self.cpu = cpu or host_cpu()

    def rejects(self, nodes: Sequence[ir.Node]) -> str | None:
        return support.rejects(nodes)

    def compile(self, model: ir.Model) -> Executable:
        graph = checked_graph(model)
        return Executable(assemble(graph, self.lower(graph, {}), self.cpu), self.threads)

    def lower(self, graph: Graph, choices: Mapping[str, int]) -> Lowering:
        return Lowering(graph, self.cpu, self.threads, choices)


def checked_graph(model: ir.Model) -> Graph:
    if reason := support.rejects(list(model.graph), model.opset_imports[""]):
        raise EngineError(reason)
    return read_graph(model)


def assemble(graph: Graph, lowering: Lowering, cpu: Cpu) -> Program:
    plan = lowering.plan
    arena_bytes, constants = plan.place_arena(), pages(plan.place_constants())
    for buffer in plan.buffers:
        if (data := buffer.data) is not None:
            constants[buffer.offset :][: data.nbytes].view(data.dtype).reshape(data.shape)[...] = (
                data
            )

    def locate(address: Address) -> Location:
        return Location(address.buffer.data is not None, address.buffer.offset + address.offset)

    # By repr, because equality would mix up 0.0 with -0.0.
    kernels = {repr(step.kernel): step.kernel for step in plan.steps}
    numbers = {text: number for number, text in enumerate(kernels)}
    return Program(
        cpu,
        [code_for(kernel, cpu) for kernel in kernels.values()],
        [(numbers[repr(kernel)], [*map(locate, arguments)]) for kernel, arguments in plan.steps],
        [(graph.types[name], locate(at)) for name, at in zip(graph.inputs, lowering.inputs)],
        [(graph.types[name], locate(at)) for name, at in zip(graph.outputs, lowering.outputs)],
        arena_bytes,
        constants,
    )
