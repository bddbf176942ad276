"""Each net quantizes its inputs, runs int8 operators, and dequantizes the result.

Engines may round a result one step away from Caffe2's. tests/runtime/test_quantized.py holds the
native kernels to the exact bytes.
"""

import numpy as np

from tests.support.recipes import Recipe, f32, floats, i32, i64, integers, op, positive

DNNLOWP = "DNNLOWP"
ENGINES = ("", DNNLOWP)
NHWC = {"order": "NHWC"}


def steps(scale, zero_point):
    return {"Y_scale": float(np.float32(scale)), "Y_zero_point": zero_point}


INPUTS = [steps(0.0161, 123), steps(0.0207, 98), steps(0.0113, 171)]
SAME = INPUTS[0]
# With larger bytes, DNNLOWP's 16-bit sums saturate, in ways that depend on the CPU.
SEVEN_BITS = steps(0.0322, 63)
PROBABILITIES = steps(1 / 256, 0)


def byte_fill(name, shape, scale=0.0071, zero_point=131, low=0):
    values = integers(*shape, low=low, high=256, dtype="uint8").tobytes()
    arguments = steps(scale, zero_point)
    return op("Int8GivenTensorFill", [], [name], shape=shape, values=values, **arguments)


def bias_fill(name, count, scale=0.0322 * 0.0071):
    values = integers(count, low=-6000, high=6000).tolist()
    return op("Int8GivenIntTensorFill", [], [name], shape=[count], values=values, **steps(scale, 0))


def case(op_type, *shapes, engine="", fills=(), weights=None, fed=None, name=None, **arguments):
    """Inputs of these shapes are quantized; `fills`, `weights` and `fed` follow as they are."""
    weights, fed = weights or {}, fed or {}
    refused, extra = arguments.pop("refused", []), arguments.pop("extra", [])
    prefix = "Int8" if op_type.startswith("Int8") else ""
    inputs = {f"x{index}": floats(*shape) for index, shape in enumerate(shapes)}
    is_layer = engine and ("Conv" in op_type or "FC" in op_type)
    ops = [
        op(f"{prefix}Quantize", [x], [f"{x}_q"], engine=engine, **given)
        for x, given in zip(inputs, [SEVEN_BITS] if is_layer else INPUTS)
    ]
    reads = [*(o.output[0] for o in [*ops, *fills]), *weights, *fed]
    is_float = arguments.get("dequantize_output")
    writes = ["y" if is_float else "y_q", *extra]
    ops.append(op(op_type, reads, writes, engine=engine, **arguments))
    if not is_float:
        ops.append(op(f"{prefix}Dequantize", ["y_q"], ["y"], engine=engine))
    return Recipe(
        name or op_type + (f"@{engine}" if engine else ""),
        ops,
        {**inputs, **fed},
        ["y", *extra],
        weights,
        list(fills),
        refused,
        rtol=0,
        atol=1.01 * arguments.get("Y_scale", 1e-5),
    )


def spellings(name, in_mobile=True, bare=True):
    yield from [(f"Int8{name}", "")] if in_mobile else []
    yield f"Int8{name}", DNNLOWP
    yield from [(name, DNNLOWP)] if bare else []


def casts():
    halves = f32((np.arange(-45, 225) + 0.5) * 0.25)
    near_halves = f32((np.arange(-45, 225) + 0.5) * 0.05)
    for engine in ENGINES:
        for x, given in ((halves, steps(0.25, 37)), (near_halves, steps(0.05, 37))):
            ops = [
                op("Int8Quantize", ["x"], ["q"], engine=engine, **given),
                op("Int8Dequantize", ["q"], ["y"], engine=engine),
            ]
            tolerance = 1.01 * given["Y_scale"] if engine else 0
            yield Recipe("Int8Quantize", ops, {"x": x}, ["y"], rtol=0, atol=tolerance)
        fills = [byte_fill("w", [2, 3]), bias_fill("b", 2)]
        for fill in fills:
            fill.engine = engine
        ops = [
            *fills,
            op("Int8Dequantize", ["w"], ["y"]),
            op("Int8FC", ["w", "w", "b"], ["q"], **SAME),
            op("Int8Dequantize", ["q"], ["z"]),
        ]
        yield Recipe("fills", ops, {}, ["y", "z"], rtol=0, atol=0)


def elementwise():
    result = steps(0.029, 117)
    for name in ("Add", "AddRelu", "Sum", "SumRelu"):
        for op_type, engine in spellings(name, bare=name != "AddRelu"):
            yield case(op_type, (2, 5, 7), (2, 5, 7), engine=engine, **result)
    yield case("Int8Sum", (70,), (70,), (70,), engine=DNNLOWP, **result)
    yield case("Int8Sum", (70,), engine=DNNLOWP, **result)
    yield case("Int8Sum", (9,), (9,), engine=DNNLOWP, dequantize_output=1, **result)
    yield case("Int8Sum", (30,), (30,), engine=DNNLOWP, followed_by="Relu", **result)
    yield case("Add", (2, 3, 4), (3,), engine=DNNLOWP, broadcast=1, axis=1, **result)
    yield case("Mul", (2, 3, 4), (4,), engine=DNNLOWP, broadcast=1, **result)
    yield case("Int8Mul", (3, 20), (3, 20), engine=DNNLOWP, **result)
    for op_type, engine in spellings("Relu"):
        yield case(op_type, (3, 9), engine=engine, **SAME)
    for engine in ENGINES:
        yield case("Int8LeakyRelu", (90,), engine=engine, alpha=0.3, **steps(0.011, 60))
        yield case("Int8Softmax", (3, 2, 5), engine=engine, **PROBABILITIES)
    yield case("Int8LeakyRelu", (90,), **result)
    yield case("Int8Softmax", (4, 3), **PROBABILITIES)
    yield case("Int8Sigmoid", (90,), **PROBABILITIES)
    for name in ("Sigmoid", "Tanh"):
        for op_type, engine in spellings(name, in_mobile=False):
            ops = [
                op("Quantize", ["x"], ["q"], engine=engine, followed_by=name),
                op(op_type, ["q"], ["y_q"], engine=engine),
                op("Dequantize", ["y_q"], ["y"], engine=engine),
            ]
            x = f32(np.arange(-130, 130) * (3 if name == "Tanh" else 6) / 127)
            yield Recipe(f"{op_type}@{engine}", ops, {"x": x}, ["y"], rtol=0, atol=0)
    for op_type, order in (
        ("SpatialBN", "NCHW"),
        ("Int8SpatialBN", "NHWC"),
        ("Int8SpatialBNRelu", "NHWC"),
    ):
        weights = {"scale": floats(3), "bias": floats(3), "mean": floats(3), "var": positive(3)}
        options = {"engine": DNNLOWP, "weights": weights, "is_test": 1, "order": order}
        yield case(op_type, (2, 3, 4, 3), **options, **result)


def movement():
    image = (2, 3, 2, 6)
    for engine in ENGINES:
        same = {"engine": engine, **SAME}
        yield case("Int8Flatten", image, axis=2, **same)
        yield case("Int8Reshape", image, shape=[0, -1, 4], extra=["old"], **same)
        yield case("Int8Transpose", image, axes=[0, 3, 1, 2], **same)
        yield case("Int8Slice", (4, 5), starts=[0, 1], ends=[-1, -2], **same)
        yield case("Int8ResizeNearest", image, height_scale=2.0, width_scale=1.5, **same)
        yield case("Int8ChannelShuffle", image, group=2, kernel=1, **NHWC, **same)
    yield case("Int8Reshape", image, weights={"shape": i64([-1, 9])}, extra=["old"], **SAME)
    yield case("Int8Slice", (4, 5), weights={"starts": i32([1, 0]), "ends": i32([3, -1])}, **SAME)
    yield case("Int8Slice", image, dim=3, start_idx=1, end_idx=4, **SAME)
    yield case("ChannelShuffle", (1, 6, 2, 2), engine=DNNLOWP, group=3)
    yield case("Int8Concat", (2, 3), (1, 3), **SAME)
    yield case("Int8Concat", image, (2, 3, 2, 1), **NHWC, **SAME)
    yield case("Int8Concat", (2, 3), (2, 4), engine=DNNLOWP, extra=["sizes"], **steps(0.02, 90))
    yield case(
        "Concat", (2, 3), (2, 3), engine=DNNLOWP, axis=2, add_axis=1, extra=["sizes"], **SAME
    )


def pools():
    image, result = (2, 6, 7, 4), steps(0.009, 111)
    for name, given in (("MaxPool", SAME), ("AveragePool", result)):
        for op_type, engine in [*spellings(name), *spellings(f"{name}Relu", bare=False)]:
            yield case(op_type, image, engine=engine, kernel=3, stride=2, pad=1, **NHWC, **given)
        for engine in ENGINES:
            options = {"engine": engine, **NHWC, **given}
            yield case(f"Int8{name}", image, global_pooling=1, **options)
            yield case(f"Int8{name}", image, kernel=3, stride=2, legacy_pad=3, **options)
            yield case(f"Int8{name}", image, kernels=[2, 2], **options)
        yield case(name, image, engine=DNNLOWP, kernel=3, pad=1, **given)
        yield case(name, (1, 3, 4, 4, 2), engine=DNNLOWP, kernels=[2, 2, 3], **NHWC, **given)

    boxes = f32([[0, 1, 2, 30, 21], [1, -9, -7, 12, 40], [1, 5, 5, 5.5, 6], [0, 20, 9, 44, 30]])
    tile = {"pooled_h": 3, "pooled_w": 2, "spatial_scale": 0.25, "refused": ["open"], **INPUTS[1]}
    for engine in ENGINES:
        yield case("Int8RoIAlign", image, engine=engine, fed={"rois": boxes}, **tile)
    yield case("Int8RoIAlign", image, fed={"rois": boxes}, aligned=1, **tile)
    yield case("Int8RoIAlign", image, fed={"rois": boxes[:, 1:]}, sampling_ratio=1, **tile)
    yield case("Int8RoIAlign", image, fed={"rois": boxes[:0]}, **tile)


def stored(shape, filters=None):
    return {"fills": [byte_fill("w", shape), bias_fill("b", filters or shape[0])]}


def trained(*shape):
    """Filters of unlike ranges, so that each group gets its own scale and zero point."""
    per_filter = (shape[0],) + (1,) * (len(shape) - 1)
    w = floats(*shape) * floats(*per_filter, low=0.05, high=0.4) + floats(*per_filter) / 9
    return {"weights": {"w": w, "b": floats(shape[0])}}


def convolutions():
    image, result = (2, 6, 5, 8), {**NHWC, **steps(0.083, 119)}
    for name in ("Conv", "ConvRelu"):
        for engine in ENGINES:
            filters = stored([5, 3, 3, 8])
            yield case(f"Int8{name}", image, engine=engine, kernel=3, pad=1, **filters, **result)
        yield case(name, image, engine=DNNLOWP, kernel=1, **trained(6, 1, 1, 8), **result)
    for engine in ENGINES:
        for shape, window in (
            ([8, 3, 3, 1], {"kernel": 3, "pad": 1, "stride": 2, "group": 8}),
            ([6, 1, 1, 4], {"kernel": 1, "group": 2}),
            ([3, 2, 2, 8], {"kernel": 2, "dilation": 2}),
            ([3, 3, 2, 8], {"kernels": [3, 2], "strides": [2, 1], "pads": [0, 1, 1, 0]}),
        ):
            yield case("Int8Conv", image, engine=engine, **window, **stored(shape), **result)
    yield case(
        "Int8Conv", image, kernel=3, stride=2, legacy_pad=2, **stored([3, 3, 3, 8]), **result
    )
    yield case("Int8Conv", (0, 3, 3, 8), kernel=1, **stored([3, 1, 1, 8]), **result)
    odd_bias = [byte_fill("w", [3, 1, 1, 8]), bias_fill("b", 3, scale=0.5)]
    yield case("Int8Conv", image, kernel=1, fills=odd_bias, **result)

    options = {"engine": DNNLOWP, "kernel": 3, "pad": 1, **steps(0.047, 119)}
    yield case("Int8Conv", (1, 3, 4, 5), **stored([4, 3, 3, 3]), **options)
    yield case("Int8Conv", image, fills=[byte_fill("w", [2, 3, 3, 8])], **NHWC, **options)
    yield case("Conv", image, preserve_weight_sparsity=1, **trained(4, 3, 3, 8), **NHWC, **options)
    options["quantize_groupwise"] = 1
    yield case("Conv", image, group=8, **trained(8, 3, 3, 1), **NHWC, **options)
    yield case("ConvRelu", image, group=2, **trained(6, 3, 3, 4), **NHWC, **options)
    yield case("Conv", (1, 4, 3, 5), group=2, **trained(4, 2, 3, 3), **options)
    filters = trained(4, 2, 2, 2, 3)
    yield case("Conv", (1, 3, 3, 4, 3), engine=DNNLOWP, kernels=[2, 2, 2], **filters, **result)

    for engine, window in (
        ("", {"kernel": 2, "stride": 2}),
        (DNNLOWP, {"kernel": 3, "stride": 2, "pad": 1, "adj": 1}),
    ):
        filters = stored([4, window["kernel"], window["kernel"], 3], 3)
        yield case("Int8ConvTranspose", (2, 3, 2, 4), engine=engine, **window, **filters, **result)


def tiles():
    """Sizes about the compiled loops' panels of 16 filters and blocks of 96 pixels."""
    result = {**NHWC, **steps(0.11, 119)}
    for engine in ENGINES:
        for image, shape, window in (
            ((2, 7, 7, 19), [35, 1, 1, 19], {"kernel": 1}),
            ((1, 11, 9, 3), [16, 3, 3, 3], {"kernel": 3, "pad": 1}),
            ((3, 6, 6, 21), [21, 3, 3, 1], {"kernel": 3, "pad": 1, "group": 21}),
            ((1, 7, 6, 16), [16, 2, 2, 1], {"kernel": 2, "stride": 2, "dilation": 2, "group": 16}),
            # With pad=1, DNNLOWP takes this for one filter a channel, and gives noise.
            ((1, 4, 3, 16), [32, 3, 3, 1], {"kernel": 3, "group": 16}),
            ((1, 3, 2, 34), [36, 1, 1, 17], {"kernel": 1, "group": 2}),
        ):
            yield case("Int8Conv", image, engine=engine, **window, **stored(shape), **result)
    for image, filters, window in (
        ((2, 3, 4, 17), 18, {"kernel": 4, "stride": 2, "pad": 1}),
        ((1, 3, 2, 5), 3, {"kernel": 3, "stride": 1, "pad": 1}),
        ((1, 2, 3, 5), 3, {"kernel": 2, "stride": 3, "adj": 2}),
        ((1, 1, 1, 5), 3, {"kernel": 3, "stride": 3, "pad": 1}),
    ):
        fills = stored([image[3], window["kernel"], window["kernel"], filters], filters)
        yield case("Int8ConvTranspose", image, **window, **fills, **result)


def fully_connected():
    result, dnnlowp = steps(0.061, 109), {"engine": DNNLOWP}
    for engine in ENGINES:
        yield case("Int8FC", (9, 2, 2, 4), engine=engine, **stored([7, 16]), **result)
    yield case("Int8FC", (2, 3, 8), axis=2, **stored([5, 8]), **dnnlowp, **result)
    yield case("Int8FCRelu", (9, 8), **stored([5, 8]), **dnnlowp, **result)
    yield case("FC", (9, 8), **trained(5, 8), **dnnlowp, **result)
    yield case("FC", (3, 8), preserve_weight_sparsity=1, **trained(5, 8), **dnnlowp, **result)
    yield case("FC", (3, 8), dequantize_output=1, **trained(5, 8), **dnnlowp)
    yield case("Int8FCRelu", (3, 8), dequantize_output=1, **trained(5, 8), **dnnlowp)

    # Products near 255 * 255: pairs of them overflow 16 bits, and their sums float32's 24.
    fills = [byte_fill("w", [4, 600], zero_point=0, low=250), bias_fill("b", 4)]
    recipe = case("Int8FC", (3, 600), fills=fills, name="largest-products", **steps(19, 0))
    recipe.inputs["x0"] = floats(3, 600, low=1.9, high=2.2)
    yield recipe


def packed():
    """The init net rounds the weights, and the bias if it gets one, which the layer then takes."""
    window, result = {"kernel": 3, "group": 2, **NHWC}, steps(0.053, 119)
    groupwise, channelwise = {**window, "quantize_groupwise": 1}, {"quantize_channelwise": 1}
    for op_type, x, shape, shared, reads, own in (
        ("Conv", (1, 4, 5, 4), (6, 3, 3, 2), window, ["w"], {"preserve_weight_sparsity": 1}),
        ("ConvRelu", (1, 4, 5, 4), (6, 3, 3, 2), groupwise, ["w", "b"], {"in_scale": 0.05}),
        ("FC", (5, 8), (6, 8), {}, ["w", "b"], {"in_scale": 0.0322}),
        ("FC", (5, 8), (6, 8), channelwise, ["w"], {}),
    ):
        recipe = case(op_type, x, engine=DNNLOWP, **trained(*shape), **shared, **result)
        packer = f"Int8{op_type.replace('Relu', '')}PackWeight"
        engine = "" if op_type == "FC" and own else DNNLOWP
        recipe.init_ops = [op(packer, reads, ["packed"], engine=engine, **shared, **own)]
        recipe.name, recipe.ops[1].input[1] = packer, "packed"
        yield recipe
    yield case("FC", (9, 8), engine=DNNLOWP, **channelwise, **trained(5, 8), **result)
    yield case("FC", (9, 8), engine=DNNLOWP, dequantize_output=1, **channelwise, **trained(5, 8))


def nets():
    recipe = case("Int8Conv", (1, 8, 8, 8), kernel=1, **stored([8, 1, 1, 8]), **NHWC, **INPUTS[1])
    recipe.init_ops += [byte_fill("dw", [8, 3, 3, 1]), byte_fill("fw", [5, 8])]
    window = {"kernel": 3, "pad": 1, "group": 8, **NHWC}
    recipe.ops[2:] = [
        op("Int8ConvRelu", ["y_q", "dw", "b"], ["deep"], **window, **steps(0.04, 0)),
        op("Int8Sum", ["deep", "y_q"], ["sum"], **steps(0.05, 40)),
        op("Int8ConvRelu", ["sum", "w", "b"], ["wide"], kernel=1, **NHWC, **steps(0.06, 9)),
        op("Int8MaxPool", ["wide"], ["small"], kernel=2, stride=2, **NHWC, **steps(0.06, 9)),
        op("Int8Concat", ["small", "small"], ["both"], axis=1, **steps(0.06, 9)),
        op("Int8Conv", ["both", "dw", "b"], ["last"], **window, **steps(0.2, 128)),
        op("Int8AveragePool", ["last"], ["mean"], global_pooling=1, **NHWC, **steps(0.2, 128)),
        op("Int8FC", ["mean", "fw", "fb"], ["scores"], **steps(0.4, 128)),
        op("Int8Dequantize", ["scores"], ["y"]),
    ]
    recipe.init_ops.append(bias_fill("fb", 5))
    recipe.name, recipe.atol = "network", 0.404
    yield recipe

    recipe = case("Int8Relu", (60,), name="rounded-twice", **SAME)
    recipe.ops[1:] = [
        op("Int8Dequantize", ["x0_q"], ["real"]),
        op("Int8Quantize", ["real"], ["again"], **steps(0.05, 20)),
        op("Int8Dequantize", ["again"], ["y"]),
    ]
    recipe.atol = 0
    yield recipe

    # One large weight would leave the others no steps, if an optimizer quantized them.
    w = floats(3, 2, 1, 1) / 9
    w[0, 0] = 90
    recipe = case("Int8Relu", (1, 2, 4, 4), name="float-layer-between", **SAME)
    recipe.weights = {"w": w}
    recipe.ops[1:] = [
        op("Int8Dequantize", ["x0_q"], ["real"]),
        op("Conv", ["real", "w"], ["mixed"], kernel=1),
        op("Int8Quantize", ["mixed"], ["again"], **SAME),
        op("Int8Dequantize", ["again"], ["y"]),
    ]
    yield recipe


def cases():
    layers = convolutions, fully_connected, nets, tiles, packed
    for family in (casts, elementwise, movement, pools, *layers):
        yield from family()
