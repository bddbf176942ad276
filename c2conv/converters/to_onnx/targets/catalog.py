"""The runtimes that a model can be exported for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import onnx_ir as ir

from c2conv.converters.to_onnx.registry import DEFAULT_OPSET
from c2conv.converters.to_onnx.targets import (
    onnxruntime,
    opencv,
    openvino,
    portable,
    regions,
    tensorrt,
    tract,
)
from c2conv.converters.to_onnx.targets.workarounds import Fault
from c2conv.errors import ModelError


@dataclass(frozen=True)
class Target:
    """What a runtime needs of an ONNX model."""

    faults: Sequence[Fault]
    """What it gets wrong or lacks, in the order in which the rewrites apply."""
    opset: int = DEFAULT_OPSET
    needs_simplifying: bool = True
    """Whether shapes and constants must be worked out for it, as `simplifying.py` does."""
    last_passes: Sequence[Callable[[ir.Model], None]] = ()


DEFAULT = Target(
    (*onnxruntime.CPU_FAULTS, *portable.FAULTS),
    needs_simplifying=False,
    last_passes=[
        regions.keep_heads_from_no_regions,
        partial(portable.give_branches_one_rank, only_placeholders=True),
        portable.name_every_output,
    ],
)
TARGETS = {
    "onnxruntime": Target(onnxruntime.CPU_FAULTS, needs_simplifying=False),
    "openvino": Target(
        openvino.FAULTS,
        last_passes=[
            regions.keep_heads_from_no_regions,
            portable.give_branches_one_rank,
            openvino.compute_empty_constants,
        ],
    ),
    "opencv": Target(
        opencv.FAULTS, last_passes=[opencv.convolve_pointwise_in_2d, portable.name_every_output]
    ),
    "tract": Target(tract.FAULTS, last_passes=[portable.name_every_output]),
    "tensorrt": Target(tensorrt.FAULTS),
}


def target_named(name: str | None) -> Target:
    """Return the target of that name, or the default one for None."""
    if name is not None and name not in TARGETS:
        raise ModelError(f"the target must be one of {', '.join(TARGETS)}, not {name!r}")
    return DEFAULT if name is None else TARGETS[name]
