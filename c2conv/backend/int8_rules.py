"""Export rules that give Caffe2's very bytes, for the backends that promise them.

The usual rules write ONNX's QDQ form, which may be a step off at each layer. These write the
compiler's own nodes, or standard nodes that are exact. An operator with neither stays native.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from c2conv.compiler.int8_nodes import INT8_DOMAIN
from c2conv.converters.to_onnx.builder import Builder
from c2conv.converters.to_onnx.registry import EXPORT_RULES, ExportRule
from c2conv.converters.to_onnx.rules.math.elementwise import aligned
from c2conv.converters.to_onnx.rules.quantized.quantize import export_twin, quantization
from c2conv.converters.to_onnx.values import Value
from c2conv.errors import UnsupportedError
from c2conv.netdef.blobs import (
    FLOAT32,
    INT32,
    INT64,
    PER_BATCH,
    UINT8,
    Blob,
    DType,
    Quantization,
    Quantized,
    stored,
)
from c2conv.netdef.net import Op
from c2conv.ops.core import dims
from c2conv.ops.core.int8_engines import float_type, is_dnnlowp, is_int8_op, storage_of
from c2conv.ops.core.layout import is_nhwc
from c2conv.ops.core.quantization import Output, kept_output, output_of
from c2conv.ops.core.windows import Window, window_of
from c2conv.ops.math import matmul
from c2conv.ops.nn import conv
from c2conv.ops.nn.pool import pool_window
from c2conv.ops.quantized import conv_fc, elementwise, tensor
from c2conv.ops.quantized.quantize import FILLS
from c2conv.runtime.executor import evaluate
from c2conv.runtime.kernels.quantized.elementwise import exponentials, fixed_point_factors

_EXACT_AS_EXPORTED = (*FILLS, *tensor.MOVES, "Relu")


def exact_rule(op: Op) -> ExportRule:
    """Return the rule for any operator. Raise UnsupportedError if it has no exact one."""
    rule, name = EXPORT_RULES.require(op), float_type(op)
    if not is_int8_op(op) or name in _EXACT_AS_EXPORTED:
        return rule
    if name not in _RULES or storage_of(op) != UINT8:
        raise _only_native()
    return replace(rule, function=partial(_with_fixed_scales, _RULES[name]))


def _with_fixed_scales(rule: Callable[..., Any], g: Builder, op: Op, *inputs: Value) -> Any:
    """Apply a rule, unless the operator chooses or reads a scale for each batch."""
    activations = inputs[:1] if rule is _layer else () if rule is _quantize else inputs
    scales = [x.quantization for x in inputs] + [t.quantization for t in g.results if t]
    if PER_BATCH in scales or any(x.quantization is None for x in activations):
        raise _only_native()
    return rule(g, op, *inputs)


def _only_native() -> UnsupportedError:
    return UnsupportedError("only its native kernel rounds as Caffe2 does")


def _node(g: Builder, name: str, *inputs: Value, dtype: DType = UINT8, **attributes: Any) -> Value:
    return g.add_node(INT8_DOMAIN, f"Int8{name}", inputs, attributes, [dtype])[0]


def _rounding(op: Op, output: Output) -> dict[str, Any]:
    zero_point = output.quantization.zero_point
    return {"zero_point": zero_point, "least": output.least, "dnnlowp": int(is_dnnlowp(op))}


def _pointwise(g: Builder, name: str, x: Value, **attributes: Any) -> Value:
    """Work before a change of layout, so that the next layer's can still cancel it."""
    if not x.transposes:
        return _node(g, name, x, **attributes)
    source, order = x.transposes
    return g.transpose(_node(g, name, source, **attributes), order, is_layout=True)


def _dequantize(g: Builder, op: Op, x: Value, source: Value | None = None) -> Value:
    """Pass the `source` of a value that was reshaped, and so lost its quantization."""
    steps = quantization(source or x)
    y = _pointwise(
        g, "Dequantize", x, dtype=FLOAT32, scale=steps.scale, zero_point=steps.zero_point
    )
    return y.shaped(x.shape) if x.type else y


def _quantize(g: Builder, op: Op, x: Value) -> Value:
    output = output_of(op)
    if output.is_dequantized:
        raise _only_native()
    return _pointwise(g, "Quantize", x, scale=output.quantization.scale, **_rounding(op, output))


def _window(window: Window, image: Value) -> dict[str, Any]:
    pads = [
        window.extent(axis, size)[1:] if isinstance(size, int) else window.fixed_pads(axis)
        for axis, size in enumerate(image.shape[1:-1])
    ]
    if len(pads) != 2 or None in pads:
        raise _only_native()
    heads, tails = zip(*filter(None, pads))
    return {
        "kernel_shape": window.kernel,
        "strides": window.strides,
        "dilations": window.dilations,
        "pads": heads + tails,
    }


def _constant(value: Value) -> Blob:
    if value.type is None or value.const is None:
        raise _only_native()
    return value.type.holding(value.const)


def _layer(g: Builder, op: Op, x: Value, w: Value, bias: Value | None = None) -> Value:
    output, weights = output_of(op), conv_fc.integer_weights(op, _constant(w))
    if output.is_dequantized or not weights.values.size:
        raise _only_native()
    count, given = conv_fc.filter_count(op, w.shape), quantization(x)
    steps = conv_fc.Steps.of(weights.quantization, count)
    scales = steps.of_sums(given)
    if (offsets := conv_fc.packed_bias(weights.quantization)) is None:
        offsets = conv_fc.integer_bias(_constant(bias) if bias else np.zeros(count), scales)
    vectors = steps.zero_points, offsets, scales / np.float32(output.quantization.scale)

    def emit(name: str, image: Value, filters: Any, **attributes: Any) -> Value:
        arrays = filters, *(np.broadcast_to(vector, count) for vector in vectors)
        constants = [g.constant(array, name=f"{w.onnx.name}/int8") for array in arrays]
        attributes |= {"input_zero_point": given.zero_point, **_rounding(op, output)}
        return _node(g, name, image, *constants, **attributes)

    if float_type(op) == "FC":
        axis = matmul.flatten_axis(op, "axis", x.ndim)
        y = emit("Conv", g.flatten(x, axis), weights.values.reshape(count, 1, 1, -1))
        return y if axis == 1 else g.reshape(y, [*g.sizes(x, 0, axis), count])
    if float_type(op) == "ConvTranspose":
        spread, filters = conv.spread_of(op), weights.values.swapaxes(0, 3)
        window = _window(spread.window, x.shaped((None,) * 4))
        return emit("ConvTranspose", x, filters, output_padding=spread.extras, **window)
    image = g.channels_last(x, not is_nhwc(op))
    filters = weights.values if is_nhwc(op) else np.moveaxis(weights.values, 1, -1)
    window = _window(window_of(op, x.ndim - 2), image)
    y = emit("Conv", image, filters, group=conv.groups(op), **window)
    return g.channels_first(y, not is_nhwc(op), 4)


def _pool(g: Builder, op: Op, x: Value) -> Value:
    if x.ndim != 4:
        raise _only_native()
    image, window = g.channels_last(x, not is_nhwc(op)), pool_window(op, 2)
    attributes = _window(window, image) if window else {}
    if window and any(pad >= size for pad, size in zip(attributes["pads"], window.kernel * 2)):
        raise _only_native()  # a window may be empty at some sizes
    given = quantization(x)
    output = kept_output(op, given) if float_type(op) == "MaxPool" else output_of(op)
    attributes |= {"input_zero_point": given.zero_point, **_rounding(op, output)}
    scales = given.scale, output.quantization.scale
    y = _node(g, float_type(op), image, scales=scales, **attributes)
    return g.channels_first(y, not is_nhwc(op), 4)


def _add_or_mul(g: Builder, op: Op, first: Value, *others: Value) -> Value:
    if not is_dnnlowp(op):
        output, (second,) = output_of(op), others
        scale = output.quantization.scale
        factors = fixed_point_factors(quantization(first), quantization(second), scale)
        return _node(g, "Add", first, second, factors=factors, **_rounding(op, output))
    inputs, output = (first, *others), output_of(op)
    terms = (first, aligned(g, op, first, *others)) if elementwise.broadcasts(op) else inputs
    if float_type(op) == "Mul":
        a, b = (quantization(x) for x in inputs)
        product = _steps(g, terms[0], a) * _steps(g, terms[1], b)
        return _rescaled(g, product, a.scale * b.scale, output)
    if elementwise.adds_in_floats(op, inputs):
        left, right = (_dequantize(g, op, *pair) for pair in zip(terms, inputs))
        return _quantize(g, op, left + right)
    given = [quantization(x) for x in inputs]
    common = elementwise.common_quantization(op, given)
    bounds = float(-common.zero_point), float(elementwise.COMMON_TOP - common.zero_point)
    levels = [
        _nearest(g, _steps(g, term, steps), steps.scale, common).clamp(*bounds)
        for term, steps in zip(terms, given)
    ]
    return _rescaled(g, reduce(lambda a, b: a + b, levels), common.scale, output)


def _steps(g: Builder, x: Value, given: Quantization) -> Value:
    """Return the bytes minus their zero point, as floats."""
    y = _pointwise(g, "Dequantize", x, dtype=FLOAT32, scale=1.0, zero_point=given.zero_point)
    return y.shaped(x.shape) if x.type else y


def _nearest(g: Builder, steps: Value, scale: float, wanted: Quantization) -> Value:
    """Round multiples of `scale` to whole steps of another scale."""
    return g.emit("Round", steps * (np.float32(scale) / np.float32(wanted.scale)))


def _as_bytes(g: Builder, steps: Value, output: Output) -> Value:
    if output.is_dequantized:
        raise _only_native()
    zero_point = output.quantization.zero_point
    return _pointwise(g, "Quantize", steps, scale=1.0, zero_point=zero_point, least=0, dnnlowp=1)


def _rescaled(g: Builder, steps: Value, scale: float, output: Output) -> Value:
    return _as_bytes(g, _nearest(g, steps, scale, output.quantization), output)


def _concat(g: Builder, op: Op, *parts: Value) -> tuple[Value, ...]:
    twin = op.decoded(tensor.moving_twin)
    if not is_dnnlowp(op):
        return export_twin(g, twin, *parts)[:1]
    output, levels = output_of(op), []
    for part, given in zip(parts, map(quantization, parts)):
        level = _nearest(g, _steps(g, part, given), given.scale, output.quantization)
        levels.append(level.shaped(part.shape))
    y, *sizes = export_twin(g, twin, *levels)
    return _as_bytes(g, y, output), *sizes


def _look_up(g: Builder, op: Op, x: Value) -> Value:
    """Tabulate an activation, by running its native kernel on all 256 bytes."""
    results = evaluate(op, [Quantized(np.arange(256, dtype=UINT8), quantization(x))])
    assert results is not None
    return g.emit("Gather", stored(results[0]), x.cast(INT32))


def _softmax(g: Builder, op: Op, x: Value) -> Value:
    if not isinstance(length := dims.product(x.shape[1:]), int):
        raise _only_native()
    rows = g.flatten(x, 1).cast(INT32)
    distances = rows.reduce("ReduceMax", 1, keepdims=True) - rows
    powers = g.constant(exponentials(quantization(x).scale, length), INT64).take(distances)
    sums = powers.sum(1, keepdims=True)
    y = ((powers * 256 + sums / 2) / sums).minimum(255).cast(UINT8)
    return y if x.ndim == 2 else g.reshape(y, g.sizes(x))


_RULES: dict[str, Callable[..., Any]] = {
    "Concat": _concat,
    "Dequantize": _dequantize,
    "Quantize": _quantize,
    "Softmax": _softmax,
    **dict.fromkeys(("Add", "Mul", "Sum"), _add_or_mul),
    **dict.fromkeys(("AveragePool", "MaxPool"), _pool),
    **dict.fromkeys(("Conv", "ConvTranspose", "FC"), _layer),
    **dict.fromkeys(("LeakyRelu", "Sigmoid", "Tanh"), _look_up),
}
