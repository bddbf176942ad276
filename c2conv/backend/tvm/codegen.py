"""Compiles kernels to object code with TVM, through a cache on disk."""

from __future__ import annotations

import functools
import hashlib
import importlib.metadata
import json
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path

from c2conv.backend import disk_cache
from c2conv.backend.tvm.cpu import Cpu
from c2conv.backend.tvm.kernels.base import Kernel
from c2conv.backend.tvm.kernels.loops import Loops
from c2conv.errors import EngineError

SYMBOL = "kernel"

_compiling = threading.Lock()  # LLVM's options are global


@dataclass(frozen=True)
class Code:
    object: bytes
    tasks: int
    scratch_bytes: int
    fault: str  # what it means when the kernel's first argument is set, if it can be


@functools.cache
def compiler_version() -> str:
    """Changes with TVM and with our own schedules. Raises EngineError where TVM is missing."""
    try:
        digest = hashlib.sha256(importlib.metadata.version("apache-tvm").encode())
    except importlib.metadata.PackageNotFoundError:
        raise EngineError("the tvm backend needs TVM: pip install 'c2conv[tvm]'") from None
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()


def code_for(kernel: Kernel, cpu: Cpu) -> Code:
    key = f"{compiler_version()} {cpu.triple} {cpu} {kernel}"
    if entry := disk_cache.read("kernels", key):
        header, _, body = entry.partition(b"\n")
        return Code(body, *json.loads(header))
    with _compiling:
        code = _compile(kernel, cpu)
    header = json.dumps([code.tasks, code.scratch_bytes, code.fault]).encode()
    disk_cache.write("kernels", key, header + b"\n" + code.object)
    return code


def _compile(kernel: Kernel, cpu: Cpu) -> Code:
    import tvm

    from c2conv.backend.tvm.kernels.builder import Builder

    options = {"kind": "llvm", "mtriple": cpu.triple, "mcpu": cpu.llvm_name}
    if not isinstance(
        kernel, Loops
    ):  # a schedule is unrolled and vectorized as far as it should be
        options |= {
            "opt-level": 2,
            "cl-opt": ["-unroll-threshold:uint=0", "-unroll-partial-threshold:uint=0"],
        }
    target, builder = tvm.target.Target(options), Builder(cpu)
    tasks = kernel.write(builder)
    function = builder.function().with_attr({"global_symbol": SYMBOL, "target": target})
    module = tvm.tirx.transform.LowerIntrin()(tvm.IRModule({SYMBOL: function}))
    built = tvm.get_global_func("target.build.llvm")(module, target)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.o")
        built.write_to_file(str(path))
        return Code(path.read_bytes(), tasks, builder.scratch_bytes, builder.fault)
