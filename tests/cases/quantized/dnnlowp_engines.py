"""DNNLOWP with scales that it chooses for each batch, and its variants."""

import numpy as np
from caffe2.python import workspace

from tests.support.int8_recipes import DNNLOWP, NHWC, bias_fill, byte_fill, steps, trained
from tests.support.recipes import Recipe, floats, op, positive

ACC16, ROWWISE, WIDE, WIDE_ROWWISE = (
    f"DNNLOWP_{n}" for n in ("ACC16", "ROWWISE", 16, "ROWWISE_16")
)
SYMMETRIC = {"preserve_activation_sparsity": 1}
# With larger weights, sums of 16 bits saturate on some CPUs.
SEVEN_BITS = {"weight_precision": 7}


def case(op_type, *arrays, engine=DNNLOWP, raw=(), given=None, weights=None, fills=(), **arguments):
    """The arrays are quantized with the arguments `given`, except those at the indices `raw`."""
    weights, refused = weights or {}, arguments.pop("refused", [])
    prefix, outer = "Int8" * op_type.startswith("Int8"), DNNLOWP if engine == ACC16 else engine
    shared = {k: v for k, v in arguments.items() if k == "activation_precision"}
    inputs = {f"x{index}": array for index, array in enumerate(arrays)}
    reads = [x if index in raw else f"{x}_q" for index, x in enumerate(inputs)]
    ops = [
        op(f"{prefix}Quantize", [x], [read], engine=outer, **shared, **(given or {}))
        for x, read in zip(inputs, reads)
        if read != x
    ]
    reads += [*(fill.output[0] for fill in fills), *weights]
    is_float = arguments.get("dequantize_output")
    writes = ["y" if is_float else "y_q", *["sizes"] * op_type.endswith("Concat")]
    ops.append(op(op_type, reads, writes, engine=engine, **arguments))
    if not is_float:
        ops.append(op(f"{prefix}Dequantize", ["y_q"], ["y"], engine=outer))

    # An export may be one step off, and only a run tells the size of a step.
    for name, array in {**inputs, **weights}.items():
        workspace.FeedBlob(name, array)
    workspace.RunOperatorsOnce([*fills, *ops])
    y = workspace.FetchBlob("y")
    step = (y.max(initial=0) - y.min(initial=0)) / 255
    step = float(step if is_float else workspace.FetchInt8Blob("y_q").scale)
    name = f"{op_type}@{engine}"
    return Recipe(name, ops, inputs, ["y"], weights, list(fills), refused, 0, 1.01 * step + 1e-6)


def packed(recipe, packer, engine, **arguments):
    recipe.init_ops.append(op(packer, ["w"], ["packed"], engine=engine, **arguments))
    recipe.name, recipe.ops[-2].input[1] = f"{packer}@{engine}", "packed"
    return recipe


def ranges():
    for x in (floats(5, 9), positive(40), -positive(3, 4), floats(9) / 999, floats(4) * 0):
        yield case("Relu", x)
        yield case("Sum", x, x[::-1] * 3, given=SYMMETRIC, **SYMMETRIC)
    yield case("Relu", floats(0, 3))
    yield case("Tanh", floats(3, 9))
    yield case("ChannelShuffle", floats(1, 6, 2, 2), group=2)
    mobile_tail = case("Int8Relu", floats(3, 9))
    mobile_tail.ops[-1].engine = ""
    yield mobile_tail


def elementwise():
    a, b, row = floats(6, 11), floats(6, 11, low=-0.3, high=5), floats(6)
    for raw in ((), (0, 1)):
        for name in ("Add", "Mul", "SumRelu"):
            yield case(name, a, b, raw=raw)
        yield case("Sum", a, b, a * b, raw=raw and (0, 1, 2), dequantize_output=1)
        yield case("Concat", a, b, raw=raw, axis=1)
        yield case("Add", a, row, raw=raw, broadcast=1, axis=0, dequantize_output=1)
    yield case("Add", a, b, raw=[1], followed_by="Relu")
    yield case("Mul", a, row, raw=[0], broadcast=1, axis=0, **steps(0.03, 120))
    # Fixed scales, at which many results lie halfway between two steps.
    fixed = {"given": steps(1 / 32, 64), **steps(1 / 16, 101)}
    yield case("Concat", a, b, axis=0, **fixed)
    yield case("Sum", a, b, a * b, **fixed)
    yield case("Add", a, row, broadcast=1, axis=0, **fixed)
    yield case("Mul", a, b, **fixed)


def images():
    image = floats(2, 5, 4, 4)
    moments = dict(zip("sbmv", (floats(4), floats(4), floats(4), positive(4))))
    for raw in ((), [0]):
        yield case("MaxPool", image, raw=raw, kernel=2, **NHWC)
        yield case("AveragePool", image, raw=raw, kernel=3, pad=1)
        yield case("SpatialBN", image, raw=raw, weights=moments, is_test=1, **NHWC)
    yield case("Int8SpatialBNRelu", image, weights=moments, is_test=1, **NHWC)
    window = {"kernel": 3, "pad": 1, **SEVEN_BITS}
    yield case("Conv", image, **trained(6, 5, 3, 3), **window)
    yield case("ConvRelu", image, **trained(6, 3, 3, 4), **window, **NHWC)
    yield case("Conv", image[:0], **trained(6, 3, 3, 4), **window, **NHWC)
    groupwise = {"group": 2, "quantize_groupwise": 1, **window, **NHWC}
    yield case("Conv", image, **trained(6, 3, 3, 2), **groupwise, **SYMMETRIC)
    yield case("Conv", image, **trained(6, 3, 3, 2), **groupwise, **steps(0.05, 130))


def fully_connected():
    """Some sizes lie about the VNNI loops' panels of 64 filters, and tiles of 6, 2 and 1 rows."""
    x, to_floats = floats(9, 67), {"dequantize_output": 1, **SEVEN_BITS}
    yield case("FC", x, raw=[0], **trained(70, 67), **to_floats)
    yield case("FC", floats(101, 3), raw=[0], **trained(2, 3), **to_floats, **SYMMETRIC)
    x = floats(2, 3, 8)
    for name in ("FC", "Int8FCRelu"):
        yield case(name, x, raw=[0], axis=2, **trained(5, 8), **SEVEN_BITS)
        yield case(name, x, **trained(5, 24), **to_floats)
    yield case("FC", x, **trained(5, 24), **SEVEN_BITS, **steps(0.02, 119))
    yield case("FC", x[:0], raw=[0], **trained(5, 24), **to_floats)
    for name in ("FC", "Int8FC", "Int8FCRelu"):
        yield case(name, x, engine=ROWWISE, **trained(5, 24), **SEVEN_BITS)
    yield case("FC", x, engine=ROWWISE, raw=[0], **trained(5, 24), **to_floats)
    fixed = {"given": steps(0.0322, 63), **steps(0.02, 119)}
    yield packed(
        case("FC", x, engine=ROWWISE, **trained(5, 24), **fixed), "Int8FCPackWeight", ROWWISE
    )


def short_sums():
    """Inputs of a few steps, so that no sum of 16 bits saturates."""
    image, fixed = positive(1, 4, 4, 4), {"given": steps(0.3, 0), **steps(0.04, 119)}
    for bits, name in ((8, "Conv"), (6, "ConvRelu"), (1, "Int8Conv"), (0, "Int8ConvRelu")):
        options = {"kernel": 2, "nbits_in_non_outlier": bits, **NHWC}
        yield case(name, image, engine=ACC16, **trained(6, 2, 2, 4), **options, **fixed)
    layer = case("Conv", image, engine=ACC16, **trained(6, 2, 2, 4), kernel=2, **NHWC, **fixed)
    yield packed(layer, "Int8ConvPackWeight", ACC16, kernel=2)
    outliers = {"engine": ACC16, "nbits_in_non_outlier": 5, "copy_to_32bit_frequency": 8}
    yield case("Conv", image, kernel=2, **trained(6, 4, 2, 2), **outliers)
    fills = [byte_fill("w", [5, 16]), bias_fill("b", 5, 0.3 * 0.0071)]
    yield case(
        "Int8FC", positive(3, 16), fills=fills, **outliers, given=steps(0.3, 0), **steps(0.2, 119)
    )
    small = {"weight_precision": 6, **trained(5, 4)}
    yield case("FC", floats(3, 4), raw=[0], dequantize_output=1, **small, **outliers)
    layer = case("FC", positive(3, 8), **trained(5, 8), **outliers, **fixed)
    yield packed(layer, "Int8FCPackWeight", ACC16, nbits_in_non_outlier=5)


def wide_integers():
    image, x = floats(2, 4, 4, 4), floats(3, 8)
    for bits in ({}, {"activation_precision": 13}):
        options = {"engine": WIDE, **bits}
        layer = {**options, "weight_precision": 12 if bits else 8}
        yield case("Conv", image, kernel=3, pad=1, **trained(3, 4, 3, 3), **layer)
        yield case("ConvRelu", image, kernel=2, **trained(3, 2, 2, 4), **layer, **NHWC)
        yield case("FC", x, **trained(5, 8), **layer)
        yield case("FC", x, raw=[0], dequantize_output=1, **trained(5, 8), **layer)
        yield case("FC", x, **trained(5, 8), **{**layer, "engine": WIDE_ROWWISE})
        yield case("Sum", x, x * x, **options)
    options = {"engine": WIDE, "activation_precision": 16}
    yield case("SumRelu", x, x * x, given=steps(1e-4, 20000), **steps(2e-4, 300), **options)
    yield case("Relu", x, **options)
    yield case("ChannelShuffle", image, group=2, **options)
    yield case("MaxPool", image, raw=[0], kernel=2, **options)
    yield case("AveragePool", image, kernel=2, **NHWC, **options)
    weights = {"w": np.sign(floats(2, 8)), "b": floats(2)}
    overflowing = {"weights": weights, "weight_precision": 16, "refused": ["export"]}
    yield case("FC", x, dequantize_output=1, **overflowing, **options)


def cases():
    for family in (ranges, elementwise, images, fully_connected, short_sums, wide_integers):
        yield from family()
