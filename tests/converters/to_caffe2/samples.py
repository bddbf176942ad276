"""Seeded ONNX models, for each family of rules. onnxruntime gives the expected values."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

FAMILIES = {}


def family(make):
    FAMILIES[make.__name__] = make
    return make


@dataclass
class Constant:
    """An input that is stored in the model instead of being fed."""

    array: np.ndarray


@dataclass
class Sample:
    nodes: list
    inputs: dict
    outputs: list
    opset: int = 21

    @property
    def feeds(self):
        return {name: a for name, a in self.inputs.items() if not isinstance(a, Constant)}

    def model(self, symbolic=False):
        """With `symbolic`, fed floats and matrices have no fixed size at all."""

        def declared(name, array):
            free = symbolic and (array.dtype.kind == "f" or array.ndim > 1)
            shape = [f"{name}{i}" if free else size for i, size in enumerate(array.shape)]
            return helper.make_tensor_value_info(name, element_type(array), shape)

        graph = helper.make_graph(
            self.nodes,
            "sample",
            [declared(*item) for item in self.feeds.items()],
            [helper.make_empty_tensor_value_info(name) for name in self.outputs],
            [
                numpy_helper.from_array(np.asarray(value.array), name)
                for name, value in self.inputs.items()
                if isinstance(value, Constant)
            ],
        )
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def expected(self):
        return on_onnxruntime(self.model(), self.feeds)


def parsed(text, opset=18):
    domains = f'"": {opset}, "local": 1, "org.pytorch._caffe2": 1'
    header = f"<ir_version: 10, opset_import: [{domains}]>"
    return onnx.parser.parse_model(header + text)


def on_onnxruntime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return session.run(None, feeds)


def assert_same(got, expected, rtol=1e-4, atol=2e-5):
    got = list(got)
    assert len(got) == len(expected)
    for have, want in zip(got, expected):
        assert (have.dtype, have.shape) == (want.dtype, want.shape)
        if want.dtype.kind == "f":
            np.testing.assert_allclose(have, want, rtol=rtol, atol=atol)
        else:
            np.testing.assert_array_equal(have, want)


def element_type(array):
    return helper.np_dtype_to_tensor_dtype(array.dtype)


def one(op_type, *inputs, outputs=1, opset=21, **attributes):
    names = ["" if value is None else f"x{i}" for i, value in enumerate(inputs)]
    results = [f"y{i}" for i in range(outputs)]
    node = helper.make_node(op_type, names, results, **attributes)
    return Sample([node], {name: v for name, v in zip(names, inputs) if name}, results, opset)


def program(text, *inputs, opset=21):
    """A graph in ONNX's text syntax. Only the names of its inputs and outputs count."""
    graph = onnx.parser.parse_graph(text)
    given = {value.name: array for value, array in zip(graph.input, inputs, strict=True)}
    return Sample(list(graph.node), given, [value.name for value in graph.output], opset)


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def ints(self, low, high, count):
        return [self.int(low, high) for _ in range(count)]

    def pick(self, *options):
        return options[self.int(0, len(options) - 1)]

    def flag(self):
        return self.int(0, 1)

    def floats(self, *shape, dtype="f4"):
        return np.asarray(self.rng.standard_normal(shape), dtype)

    def whole(self, low, high, shape, dtype="i8"):
        return np.asarray(self.rng.integers(low, high + 1, shape), dtype)

    def tensor(self, shape, *dtypes):
        dtype = np.dtype(self.pick(*dtypes))
        if dtype.kind == "f":
            return self.floats(*shape, dtype=dtype)
        return self.whole(-9 if dtype.kind == "i" else 0, 1 if dtype == "?" else 9, shape, dtype)

    def weights(self, *shape):
        return Constant(self.floats(*shape) / 2)

    def setting(self, values, dtype="i8"):
        """Mostly a constant, and sometimes fed."""
        array = np.array(values, dtype)
        return Constant(array) if self.int(0, 2) else array

    def broadcastable(self, shape):
        return [self.pick(size, size, 1) for size in shape[self.int(0, len(shape)) :]]

    def padding(self, kernel):
        if self.int(0, 2):
            return {"pads": [self.int(0, size - 1) for size in kernel * 2]}
        return {"auto_pad": self.pick("SAME_UPPER", "SAME_LOWER", "VALID")}


def fixed(values, dtype="i8"):
    return Constant(np.array(values, dtype))


@family
def convolution(d):
    rank, group = d.int(1, 3), d.int(1, 2)
    kernel, padding = d.ints(1, 3, rank), d.padding([3] * rank)
    dilations = d.ints(1, 2, rank) if "pads" in padding and d.flag() else None
    x, bias = d.floats(2, 2 * group, *d.ints(5, 7, rank)), d.pick(None, d.weights(3 * group))
    settings = {"group": group, "strides": d.ints(1, 3, rank), "dilations": dilations, **padding}
    return one("Conv", x, d.weights(3 * group, 2, *kernel), bias, **settings)


@family
def transposed_convolution(d):
    rank, group = d.pick(1, 2, 2, 3), d.int(1, 2)
    strides = d.ints(1, 3, rank)
    kernel = [d.int(stride, 3) for stride in strides]
    x, bias = d.floats(2, 2 * group, *d.ints(5, 6, rank)), d.pick(None, d.weights(3 * group))
    settings = {"dilations": d.pick(None, None, d.ints(1, 2, rank)), **d.padding(kernel)}
    settings["output_padding"] = d.pick(None, [d.int(0, stride - 1) for stride in strides])
    weights = d.weights(2 * group, 3, *kernel)
    return one("ConvTranspose", x, weights, bias, group=group, strides=strides, **settings)


@family
def pooling(d):
    rank, op_type = (
        d.int(1, 3),
        d.pick("MaxPool", "MaxPool", "AveragePool", "AveragePool", "LpPool"),
    )
    kernel = d.ints(1, 3, rank)
    settings = d.padding(kernel)
    strides = [d.int(1, 3 if "pads" in settings else size) for size in kernel]
    if "pads" in settings:
        settings |= {"ceil_mode": d.flag(), "dilations": d.pick(None, None, d.ints(1, 2, rank))}
    if op_type == "AveragePool" and not (settings.get("dilations") and settings["ceil_mode"]):
        settings["count_include_pad"] = d.flag()
    outputs = d.int(1, 2) if op_type == "MaxPool" else 1
    x = d.floats(2, 2, *d.ints(5, 8, rank))
    return one(
        op_type, x, outputs=outputs, kernel_shape=kernel, strides=strides, opset=22, **settings
    )


@family
def resizing(d):
    x, mode = d.floats(1, 2, *d.ints(2, 7, 2)), d.pick("nearest", "linear", "cubic")
    scales = [1, 1, *(d.pick(0.5, 0.75, 1.5, 2, 2, 2, 3) for _ in "hw")]
    if mode != "cubic" and not d.int(0, 3):
        return one("Resize", x, fixed(scales, "f4"), mode=mode, opset=10)
    settings = {
        "mode": mode,
        "coordinate_transformation_mode": d.pick(
            "half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"
        ),
        "nearest_mode": d.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        "exclude_outside": d.flag() if mode == "cubic" else None,
    }
    if d.flag():
        return one("Resize", x, None, fixed(scales, "f4"), **settings)
    return one("Resize", x, None, None, d.setting([1, 2, *d.ints(1, 12, 2)]), **settings)


@family
def grid_sampling(d):
    mode, padding = d.pick("nearest", "linear", "cubic"), d.pick("zeros", "border", "reflection")
    x, grid = d.floats(2, 2, 3, 4), d.floats(2, 3, 2, 2)
    return one("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=d.flag())


@family
def slicing(d):
    x, axes = d.tensor(d.ints(1, 5, 3), "f4", "i8", "?", "f2"), d.pick([0], [-1], [2, 0], [1, 2])
    starts, ends = ([d.pick(d.int(-7, 7), d.int(0, 3), far) for _ in axes] for far in (0, 99))
    steps = [d.pick(1, 1, 1, 2, -1, -2) for _ in axes]
    ends = [d.pick(end, end, 2**63 - 1 if step > 0 else -(2**63)) for end, step in zip(ends, steps)]
    return one("Slice", x, d.setting(starts), d.setting(ends), fixed(axes), fixed(steps))


@family
def padding(d):
    rank, mode = d.pick(1, 3, 4, 4), d.pick("constant", "reflect", "edge", "wrap")
    x = d.tensor(d.ints(4, 5, rank), "f4", "f4", "i4", "f8")
    pads = [
        d.int(-1 if d.flag() else 0, 2) if axis > 1 or d.flag() else 0
        for axis in [*range(rank)] * 2
    ]
    return one("Pad", x, d.setting(pads), d.pick(None, d.setting(3, x.dtype)), mode=mode)


@family
def reduction(d):
    kind = d.pick(*["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "LogSumExp", "SumSquare"])
    x = d.tensor(d.ints(1, 5, 3), "f4", "f8", "f4" if kind == "LogSumExp" else "i4")
    x = x % 3 - 1 if kind == "Prod" else x
    axes = d.pick(None, fixed([1]), fixed([-1]), fixed([0, 2]), fixed([1, 0]))
    return one(f"Reduce{kind}", x, axes, keepdims=d.flag())


@family
def along_an_axis(d):
    x, axis = d.floats(*d.ints(2, 6, 3)), d.int(-3, 2)
    ties, last = d.whole(-2, 2, x.shape) * 2 ** d.pick(0, 30, 60), x.shape[axis] - 1
    return d.pick(
        one(d.pick("Softmax", "LogSoftmax", "Hardmax"), x * 9, axis=axis, opset=d.pick(11, 13)),
        one("CumSum", x, fixed(axis), exclusive=d.flag(), reverse=d.flag()),
        one("ArgMax", ties, axis=axis, keepdims=d.flag(), select_last_index=d.flag()),
        one("TopK", d.pick(x, ties), d.setting([2]), axis=axis, largest=d.flag(), outputs=2),
        one("Gather", x, d.setting(d.whole(-last - 1, last, d.pick((), (2, 2)))), axis=axis),
        one("GatherElements", x, d.whole(-last - 1, last, (2, 1, 2)), axis=axis),
        one("Split", x, axis=axis, num_outputs=2, outputs=2),
        one("Split", x, d.setting([1, last]), axis=axis, outputs=2),
        one("Compress", x, d.tensor([last + 1], "?"), axis=axis),
        one("LpNormalization", x, axis=axis, p=d.int(1, 2)),
        one("Unique", ties, sorted=d.flag(), outputs=4),
        one("Flatten", x, axis=axis),
        one("NonZero", ties),
    )


@family
def broadcasting(d):
    shape, dtype = d.ints(1, 3, 3), d.pick("f4", "f8", "i4", "i8")
    a, b, c = (d.tensor(d.broadcastable(shape), kind) for kind in (dtype, dtype, "?"))
    divisor = np.asarray(np.where(b == 0, 3, b), dtype if dtype != "f8" else "f4")
    return d.pick(
        one(d.pick("Add", "Sub", "Mul", "Max", "Min", "Less", "Equal"), a, d.pick(b, Constant(b))),
        one("Where", d.pick(c, Constant(c)), a, b),
        one("Expand", a, d.setting(shape)),
        one(
            "Mod",
            np.asarray(a * 1000, divisor.dtype),
            divisor,
            fmod=int(dtype[0] == "f" or d.flag()),
        ),
        one("Pow", np.asarray(abs(a) + 1, divisor.dtype), np.asarray(abs(divisor) % 4)),
        one(
            "Range",
            *(np.array(v, dtype) for v in (d.int(-9, 9), d.int(-9, 9), d.pick(1, 3, -1, -3))),
        ),
        one("Clip", a, d.pick(None, d.setting(-1, dtype)), d.pick(None, d.setting(1, dtype))),
    )


@family
def extremes(d):
    x = np.array([0, 1e-20, 1e-4, 0.5, 1, 1.5, 2.5, 30, 100, 1e20, np.inf], "f4")
    x = np.concatenate([x, -x])
    wide = np.concatenate([x, [1e-300, 1e300, 700, -700, 1 + 1e-9, np.nan]])
    return d.pick(
        one(d.pick("Softplus", "Round", "Asinh", "Acosh", "Atanh", "IsInf", "Elu", "Sigmoid"), x),
        one(d.pick("Log", "Tanh", "Floor", "Ceil", "Abs", "Relu"), wide),
        one("Exp", np.linspace(-700, 700, 57)),
        one("ReduceMax", np.full((2, 3, 2), -np.inf, "f4"), fixed([1])),
        one("Mul", np.ones(wide.shape), Constant(wide / 3)),
    )


@family
def products(d):
    batch, (m, k, n) = d.ints(1, 3, 2), d.ints(1, 4, 3)
    first, second, scale = d.flag(), d.flag(), d.pick(1.0, 1.0, 0.5)
    a, b = d.floats(*[m, k][:: -1 if first else 1]), d.floats(*[k, n][:: -1 if second else 1])
    c = d.pick(None, d.weights(n), d.weights(*d.broadcastable([m, n])))
    left = d.pick([k], [*d.broadcastable(batch), m, k])
    right = d.pick([k], [*d.broadcastable(batch), k, n])
    equation = d.pick("bij,bjk->bik", "aij,bjk->ba", "...ij,...jk", "bii,bjk->ijk", "bij,bji->")
    return d.pick(
        one(
            "Gemm",
            a,
            d.pick(b, Constant(b)),
            c,
            transA=first,
            transB=second,
            alpha=scale,
            beta=scale,
        ),
        one("MatMul", d.floats(*left), d.floats(*right)),
        one("Einsum", d.floats(m, k, k), d.floats(m, k, k), equation=equation),
        one(
            "MatMulInteger",
            d.whole(200, 255, (m, 900), "u1"),
            Constant(d.whole(200, 255, (900, n), "u1")),
            fixed(3, "u1"),
        ),
    )


@family
def normalization(d):
    x, axis = d.floats(2, 4, *d.ints(2, 3, d.int(1, 3))), d.pick(1, -1)
    scale, bias, variance = d.weights(4), d.weights(4), Constant(abs(d.floats(4)))
    affine = [d.weights(*x.shape[axis:]) for _ in range(d.int(1, 2))]
    return d.pick(
        one("BatchNormalization", x, scale, bias, d.weights(4), variance, epsilon=0.1),
        one("InstanceNormalization", x, scale, bias, epsilon=0.1),
        one("GroupNormalization", x, scale, bias, num_groups=2),
        one("LayerNormalization", x, *affine, axis=axis, epsilon=0.1, outputs=d.pick(1, 3)),
        one("LRN", d.floats(2, 4, 2, 2), size=d.pick(1, 3, 7), alpha=0.5),
        one("PRelu", x, d.weights(*d.broadcastable(x.shape))),
        one(d.pick("GlobalAveragePool", "GlobalMaxPool"), x),
    )


@family
def recurrence(d):
    op_type, gates = d.pick(("LSTM", 4), ("GRU", 3), ("RNN", 1))
    direction, sides = d.pick(("forward", 1), ("reverse", 1), ("bidirectional", 2))
    steps, batch, size = d.int(1, 4), d.int(1, 3), 3
    optional = [
        d.weights(sides, 2 * gates * size),
        d.whole(1, steps, batch, "i4"),
        d.floats(sides, batch, size),
    ]
    settings = {"direction": direction, "hidden_size": size}
    if op_type == "LSTM":
        optional += [d.floats(sides, batch, size), d.weights(sides, 3 * size)]
        settings |= {"input_forget": d.flag(), "clip": d.pick(None, 0.7)}
    elif op_type == "GRU":
        settings["linear_before_reset"] = d.flag()
    else:
        settings |= {"activations": ["LeakyRelu"] * sides, "activation_alpha": [0.3] * sides}
    weights = [d.weights(sides, gates * size, width) for width in (2, size)]
    inputs = [d.floats(steps, batch, 2), *weights, *(d.pick(None, v) for v in optional)]
    return one(op_type, *inputs, outputs=3 if op_type == "LSTM" else 2, **settings)


BRANCHES = """g (x, c) => (y, z) {
    y, z = If(c) <
        then_branch = t () => (float[] a, float[] b) { a = Relu(x) b = Identity(x) },
        else_branch = e () => (float[] a, float[] b) {
            a = Concat<axis = 0>(x, x) b = Constant<value = float[1, 1] {2}>()
        }>
}"""
GROWING_LOOP = """g (x, n, go) => (y, z) {
    y, z = Loop(n, go, x) <body = b (int64 i, bool c, float[] s) => (bool d, float[] t, float u) {
        t = Concat<axis = 0>(s, x)
        u = ReduceSum<keepdims = 0>(t)
        limit = Constant<value_int = 2>()
        d = Less(i, limit)
    }>
}"""
NESTED_LOOPS = """g (x, n) => (y, z) {
    y, z = Loop(n, , x, x) <body = b (int64 i, bool c, float[] p, float[] q)
            => (bool d, float[] r, float[] s) {
        d = Identity(c)
        r = Identity(q)
        s = Loop(i, , p) <body = inner (int64 j, bool e, float[] v) => (bool f, float[] w) {
            f = Identity(e)
            w = Add(v, x)
        }>
    }>
}"""
SCAN = """g (s, x) => (t, y) {
    t, y = Scan(s, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
        scan_output_axes = [-1], body = b (float[] p, float[] q) => (float[] r, float[] u) {
            r = Add(p, q) u = Mul(r, q)
        }>
}"""


@family
def control_flow(d):
    x, flag, trips = d.floats(2, 3), np.array(bool(d.int(0, 3))), np.array(d.int(0, 4))
    return d.pick(
        program(BRANCHES, x, d.setting(d.flag(), "?")),
        program(GROWING_LOOP, x, trips, flag),
        program(NESTED_LOOPS, x, trips),
        program(SCAN, d.floats(2), x),
    )


@family
def scattering(d):
    x, reduction = d.tensor([3, 4, 2], "f4", "i8"), d.pick("none", "add", "mul", "max")
    places = np.array([[0, -1], [2, 1]] if reduction == "none" else [[0, 1], [0, -3]])
    return d.pick(
        one("ScatterND", x, Constant(places), d.tensor([2, 2], x.dtype), reduction=reduction),
        one(
            "ScatterElements",
            x,
            places[..., None],
            d.tensor([2, 2, 1], x.dtype),
            axis=1,
            reduction=reduction,
        ),
        one("GatherND", x, Constant(places)),
        one("GatherND", x, Constant(d.whole(-4, 3, (3, 2, 1))), batch_dims=1),
        one("Trilu", x, d.setting(d.int(-2, 2)), upper=d.flag()),
        one("ReverseSequence", x, d.whole(1, 3, 4)),
    )


@family
def suppression(d):
    boxes, scores = abs(d.floats(2, 9, 4)), d.floats(2, 3, 9)
    limits = fixed([d.int(0, 9)]), fixed([0.2], "f4"), fixed([d.pick(-9, 0, 9)], "f4")
    return one("NonMaxSuppression", boxes, scores, *limits, center_point_box=d.flag())


@family
def random_graph(d):
    """Several nodes that read earlier results, some through shape arithmetic."""
    inputs = {"x": d.floats(2, 4, 4, 4)}
    nodes, names = [], ["x"]

    def add(op_type, *operands, **attributes):
        reads = []
        for operand in operands:
            if isinstance(operand, Constant):
                inputs[name := f"w{len(inputs)}"] = operand
            reads.append(name if isinstance(operand, Constant) else operand)
        nodes.append(helper.make_node(op_type, reads, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def through_matrix(x):
        rows = add("Gemm", add("Reshape", x, fixed([-1, 4])), d.weights(4, 4), d.weights(4))
        return add("Reshape", rows, add("Shape", x))

    def split_heads(x):
        batch = add("Unsqueeze", add("Gather", add("Shape", x), fixed(0)), fixed([0]))
        heads = add("Reshape", x, add("Concat", batch, fixed([2, -1]), axis=0))
        return add("Reshape", add("Softmax", heads, axis=1), fixed([0, 4, 4, 4]))

    steps = [
        lambda x: add(d.pick("Relu", "Tanh", "Sigmoid", "Abs", "Softplus", "HardSwish"), x),
        lambda x: add(d.pick("Add", "Sub", "Mul", "Max", "Sum"), x, d.pick(*names)),
        lambda x: add("Conv", x, d.weights(4, 2, 3, 3), d.weights(4), group=2, pads=[1] * 4),
        lambda x: add(
            d.pick("MaxPool", "AveragePool"), x, kernel_shape=[2, 2], auto_pad="SAME_LOWER"
        ),
        lambda x: add("Transpose", x, perm=[0, *(d.rng.permutation(3) + 1).tolist()]),
        lambda x: add("Add", add("MatMul", x, d.weights(4, 4)), d.weights(4)),
        lambda x: add("Sub", x, add("ReduceMean", x, fixed([d.int(1, 3)]))),
        lambda x: add(
            "Slice", add("Concat", x, d.pick(*names), axis=2), fixed([1]), fixed([5]), fixed([2])
        ),
        lambda x: add("Where", add("Greater", x, d.weights(4)), x, d.pick(*names)),
        through_matrix,
        split_heads,
    ]
    for _ in range(d.int(3, 7)):
        names.append(d.pick(*steps)(d.pick(names[-1], *names[-2:])))
    return Sample(nodes, inputs, names[-2:])
