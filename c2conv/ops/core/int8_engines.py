"""Which engine runs an int8 operator, under which names, and which float operator it mirrors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from c2conv.netdef.blobs import UINT8, UINT16, DType
from c2conv.netdef.net import Op
from c2conv.netdef.registry import as_results, engine_of
from c2conv.ops.core.registry import SHAPE_RULES, shape_rule

F = TypeVar("F", bound=Callable[..., Any])

DNNLOWP = "DNNLOWP"
_IN_BOTH = {
    *("Quantize", "Dequantize", "Add", "Sum", "SumRelu", "Relu", "Sigmoid"),
    *("Conv", "ConvRelu", "FC", "AveragePool", "MaxPool", "Concat", "ChannelShuffle"),
}
_ONLY_IN_DNNLOWP = {"Mul", "Tanh", "FCRelu", "SpatialBN", "SpatialBNRelu", "ConvPackWeight"}
_ONLY_PREFIXED = {"FCRelu", "SpatialBNRelu", "ConvPackWeight"}
# DNNLOWP's variants, with the types that each has. ACC16 sums in 16 bits where that is faster, and
# means the same as DNNLOWP. ROWWISE gives each filter its own scale, and _16 stores 16 bits.
_VARIANTS = {
    "DNNLOWP_ACC16": {
        *("Conv", "ConvRelu", "FC", "Int8Conv", "Int8ConvRelu", "Int8FC"),
        *("Int8ConvPackWeight", "Int8FCPackWeight"),
    },
    "DNNLOWP_ROWWISE": {
        *("Quantize", "Dequantize", "FC", "Int8Quantize", "Int8Dequantize", "Int8FC"),
        *("Int8FCRelu", "Int8FCPackWeight"),
    },
    "DNNLOWP_16": {
        *("Quantize", "Dequantize", "Conv", "ConvRelu", "FC", "Sum", "SumRelu", "Relu"),
        *("AveragePool", "MaxPool", "ChannelShuffle"),
    },
    "DNNLOWP_ROWWISE_16": {"Quantize", "Dequantize", "FC"},
}

# Settings of DNNLOWP's diagnostics and speed, and of its choice of scales, which tools put on all
# operators. Those that choose a scale read them.
_CALIBRATION = (
    *("activation_quantization_kind", "activation_p99_threshold", "weight_p99_threshold"),
    *("preserve_activation_sparsity", "preserve_weight_sparsity", "weight_quantization_kind"),
    *("measure_quantization_error", "constant_weight", "nbits_in_non_outlier"),
    *("copy_to_32bit_frequency", "activation_precision", "weight_precision"),
)


def name_of(op: Op) -> str:
    """Return the type without the prefix Int8, which is optional in the engine DNNLOWP."""
    return op.type.removeprefix("Int8")


def is_dnnlowp(op: Op) -> bool:
    """Whether DNNLOWP runs the operator. Caffe2 uses its default engine for those DNNLOWP lacks."""
    return op.decoded(_runs_in_dnnlowp)


def _runs_in_dnnlowp(op: Op) -> bool:
    if engine_of(op) == DNNLOWP:
        return name_of(op) in _IN_BOTH or name_of(op) in _ONLY_IN_DNNLOWP
    return op.type in _VARIANTS.get(engine_of(op), ())


def storage_of(op: Op) -> DType:
    """Return the dtype of the operator's quantized inputs and outputs."""
    return UINT16 if engine_of(op).endswith("_16") else UINT8


def is_int8_op(op: Op) -> bool:
    return op.type.startswith("Int8") or is_dnnlowp(op)


def has_fused_relu(op: Op) -> bool:
    return name_of(op).endswith("Relu") and name_of(op) not in ("Relu", "LeakyRelu")


def float_type(op: Op) -> str:
    return name_of(op).removesuffix("Relu") if has_fused_relu(op) else name_of(op)


def float_twin(op: Op) -> Op:
    """Return the operator's twin: the float operator of the same name, with the same arguments."""
    return op.recast(float_type(op))


def twin_results(twin: Op, *inputs: Any) -> tuple[Any, ...]:
    """Call the shape rule of `twin`, and return its output types."""
    return as_results(SHAPE_RULES.require(twin).function(twin, *inputs))


def _spellings(name: str) -> list[tuple[str, str]]:
    spellings = [(f"Int8{name}", DNNLOWP)]
    if name not in _ONLY_IN_DNNLOWP:
        spellings.append((f"Int8{name}", ""))
    if name in (_IN_BOTH | _ONLY_IN_DNNLOWP) - _ONLY_PREFIXED:
        spellings.append((name, DNNLOWP))
    for engine, op_types in _VARIANTS.items():
        spellings += [(each, engine) for each in (name, f"Int8{name}") if each in op_types]
    return spellings


def int8(register: Callable[..., Any], *names: str, **options: Any) -> Callable[[F], F]:
    """Apply `kernel` or `export_rule` to each type and engine under which Caffe2 knows `names`."""

    def register_all(function: F) -> F:
        for name in names:
            for op_type, engine in _spellings(name):
                register(op_type, engine=engine, **options)(function)
        return function

    return register_all


def int8_shape_rule(*names: str, ignores: tuple[str, ...] = (), **options: Any) -> Callable[[F], F]:
    return int8(shape_rule, *names, quantized=True, ignores=ignores + _CALIBRATION, **options)
