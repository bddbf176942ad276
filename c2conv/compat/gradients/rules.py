"""The gradient rule of each operator."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from c2conv.compat.building.operators import GradientSlice
from c2conv.compat.execution.control_flow import NETS
from c2conv.compat.gradients.builder import GradientBuilder
from c2conv.compat.gradients.control_flow import control_flow_gradient
from c2conv.compat.gradients.recurrent import differentiate_recurrence
from c2conv.errors import UnsupportedError
from c2conv.netdef.blobs import DATA_TYPES, FLOAT32
from c2conv.ops.math import elementwise
from c2conv.ops.sparse.merge_features import MERGES
from c2conv.ops.sparse.segment_reduce import REDUCTIONS
from c2conv.ops.tensor import fill
from c2conv.ops.training.gradients import CONVOLUTIONS, SIGNATURES
from c2conv.runtime.registry import KERNELS

Rule = Callable[[GradientBuilder], None]

# The gradient is another stock operator with the same arguments. `emit_signature` reads the text.
_BY_OTHER_OPERATOR = {
    "BatchToSpace": ("g0 > x0", "SpaceToBatch"),
    "Col2Im": ("g0 > x0", "Im2Col"),
    "Copy": ("g0 x0 > x0", "CopyOnDeviceLike"),
    "Dropout": ("g0 y1? > x0", "DropoutGrad"),
    "Exp": ("y0 g0 > x0", "Mul"),
    "ExpandDims": ("g0 > x0", "Squeeze"),
    "Flatten": ("g0 x0 > x0", "ResizeLike"),
    "FlattenToVec": ("g0 x0 > x0", "ResizeLike"),
    "FloatToHalf": ("g0 > x0", "HalfToFloat"),
    "HalfToFloat": ("g0 > x0", "FloatToHalf"),
    "Im2Col": ("g0 x0 > x0", "Col2Im"),
    "LengthsMax": ("y0 g0 x1 x0 > x0", "LengthsMaxWithMainInputAndForwardOutputGradient"),
    "LengthsMean": ("g0 x1 x0 > x0", "LengthsIndicesInGradientMeanGradient"),
    "LengthsSum": ("g0 x1 x0 > x0", "LengthsIndicesInGradientSumGradient"),
    "LengthsTile": ("g0 x1 > x0", "LengthsSum"),
    "Log": ("g0 x0 > x0", "Div"),
    "NCHW2NHWC": ("g0 > x0", "NHWC2NCHW"),
    "NHWC2NCHW": ("g0 > x0", "NCHW2NHWC"),
    "NanCheck": ("g0 > x0", "NanCheck"),
    "NegateGradient": ("g0 > x0", "Negative"),
    "Negative": ("g0 > x0", "Negative"),
    "PackRNNSequence": ("g0 x1 > x0", "UnpackRNNSequence"),
    "PackSegments": ("x0 g0 > x1", "UnpackSegments"),
    "PrependDim": ("g0 > x0", "MergeDim"),
    "ReversePackedSegs": ("g0 x1 > x0", "ReversePackedSegs"),
    "Scale": ("g0 > x0", "Scale"),
    "SpaceToBatch": ("g0 > x0", "BatchToSpace"),
    "SparseToDense": ("g0 x0 > x1", "Gather"),
    "SquareRootDivide": ("g0 x1 > x0", "SquareRootDivide"),
    "Squeeze": ("g0 > x0", "ExpandDims"),
    "UnpackRNNSequence": ("g0 x1 > x0", "PackRNNSequence"),
    "UnpackSegments": ("x0 g0 > x1", "PackSegments"),
}
# Caffe2 counts the outputs of these as constants, as it does those of quantized tables.
_CONSTANT = """ArgMax ArgMin AtomicIter BatchBucketize BatchOneHot BisectPercentile
    BooleanMaskLengths BooleanUnmask Ceil Conditional ConstantFill DenseVectorToIdList
    DequeueBlobs DiagonalFill EnsureCPUOutput Float16ConstantFill Floor GatherRangesToDense
    ImageInput InferenceLSTM Iter LearningRate LearningRateAdaption LengthsPad LengthsPartition
    LengthsRangeFill Load MergeIdLists NGramFromCategorical Not OneHot Partition Percentile Range
    RangeFill SafeDequeueBlobs SegmentOneHot Shape Sign Size SparseLengthsSumSparseLookup
    StopGradient StumpFunc StumpFuncIndex SwapBestPath TensorProtosDBInput
    SparseDropoutWithReplacement SparseItemwiseDropoutWithReplacement UniqueUniformFill
    ViterbiPath""".split()  # noqa: SIM905
_CONSTANT += [name for name, _ in KERNELS.all() if "Rowwise" in name and name != "RowwiseMax"]


def no_gradient(g: GradientBuilder) -> None:
    """Emit nothing, so that the operator's outputs count as constants."""


RULES: dict[str, Rule] = {
    **dict.fromkeys(NETS, control_flow_gradient),
    **{
        name: partial(GradientBuilder.emit_signature, signature=text)
        for name, text in SIGNATURES.items()
    },
    **{
        name: partial(GradientBuilder.emit_signature, signature=s, op_type=t)
        for name, (s, t) in _BY_OTHER_OPERATOR.items()
    },
    **dict.fromkeys(
        [*_CONSTANT, *fill.GIVEN_DTYPES, *fill.RANDOM_DTYPES, *elementwise.COMPARISONS],
        no_gradient,
    ),
}


def _rule(*op_types: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(op_types, function))
        return function

    return register


def _all_dx(g: GradientBuilder) -> list[str]:
    return [g.dx(index) for index in range(len(g.op.inputs))]


@_rule("Sum", "Alias")
def _identity(g: GradientBuilder) -> None:
    g.results = dict.fromkeys(range(len(g.op.inputs)), g.dy())


@_rule("Mean")
def _mean(g: GradientBuilder) -> None:
    g.emit("MeanGradient", [g.dy()], _all_dx(g))


@_rule("Max", "Min")
def _extremum(g: GradientBuilder) -> None:
    g.emit(f"{g.op.type}Gradient", [g.y(), g.dy(), *g.xs()], _all_dx(g))


@_rule("WeightedSum")
def _weighted_sum(g: GradientBuilder) -> None:
    count = len(g.op.inputs)
    wanted = [*range(0, count, 2), *(range(1, count, 2) if g.op.get_bool("grad_on_w") else ())]
    g.emit_with_arguments("WeightedSumGradient", [g.dy(), *g.xs()], list(map(g.dx, wanted)))


@_rule("Sqr", "Pow")
def _power(g: GradientBuilder) -> None:
    if len(g.op.inputs) > 1:
        _power_of_two_inputs(g)
        return
    exponent = 2.0 if g.op.type == "Sqr" else g.op.get_float("exponent")
    dy, slope = g.dy(), g.free_name(f"_{g.op.inputs[0]}_grad_slope")
    g.emit("Pow", [g.x()], [slope], exponent=exponent - 1 if exponent else 0.0)
    g.emit("Scale", [slope], [slope], scale=exponent)
    g.emit("Mul", [dy, slope], [g.dx()])


def _power_of_two_inputs(g: GradientBuilder) -> None:
    (base, exponent), dy = g.xs(), g.dy()
    less, by_base, by_exponent, unused = (
        g.free_name(f"_{g.y()}_grad_{name}") for name in ("less", "base", "exponent", "unused")
    )
    g.emit("ConstantFill", [exponent], [less], value=-1.0)
    g.emit("Add", [less, exponent], [less])
    g.emit_with_arguments("Pow", [base, less], [by_base])
    g.emit_with_arguments("Mul", [by_base, exponent], [by_base])
    g.emit("Mul", [by_base, dy], [by_base])
    g.emit("Log", [base], [by_exponent])
    g.emit("Mul", [by_exponent, g.y()], [by_exponent])
    g.emit("Mul", [by_exponent, dy], [by_exponent])
    # AddGradient sums over the axes along which an input was broadcast.
    g.emit_with_arguments("AddGradient", [by_base, base, exponent], [g.dx(0), unused])
    g.emit_with_arguments("AddGradient", [by_exponent, base, exponent], [unused, g.dx(1)])


@_rule("Sqrt")
def _root(g: GradientBuilder) -> None:
    g.emit("Scale", [g.dy()], [dx := g.dx()], scale=0.5)
    g.emit("Div", [dx, g.y()], [dx])


@_rule("RowMul")
def _row_mul(g: GradientBuilder) -> None:
    products = g.free_name(f"_{g.x(1)}_grad_terms")
    g.emit("Mul", [g.dy(), g.x()], [products])
    g.emit("ReduceTailSum", [products], [g.dx(1)])
    g.emit_signature("g0 x1 > x0", "RowMul")


@_rule("Cast")
def _cast(g: GradientBuilder) -> None:
    """Caffe2 needs `from_type`. Without it the input is taken to be float32."""
    source = fill.data_type_argument(g.op, "from_type", FLOAT32)
    g.emit("Cast", [g.dy()], [g.dx()], to=DATA_TYPES[source])


@_rule("ZeroGradient")
def _zero(g: GradientBuilder) -> None:
    g.emit("ConstantFill", [g.x()], [g.dx()], value=0.0)


@_rule("EnsureDense")
def _ensure_dense(g: GradientBuilder) -> None:
    if isinstance(rows := g.upstream(), GradientSlice):
        g.emit("SparseToDense", [*rows, g.op.inputs[0]], [g.dx()])
    else:
        _identity(g)


@_rule("CopyCPUToGPU", "CopyGPUToCPU")
def _device_copy(g: GradientBuilder) -> None:
    back = "CopyGPUToCPU" if g.op.type == "CopyCPUToGPU" else "CopyCPUToGPU"
    if isinstance(rows := g.upstream(), GradientSlice):
        indices = g.free_name(f"{g.op.inputs[0]}_grad_indices")
        g.emit(back, [rows.indices], [indices])
        g.emit(back, [rows.values], [g.dx_rows(indices)])
    else:
        g.emit_signature("g0 > x0", back)


@_rule(*CONVOLUTIONS)
def _convolution(g: GradientBuilder) -> None:
    signature = "x0 x1 g0 > x1 x2?" + " x0" * (not g.op.get_bool("no_gradient_to_input"))
    g.emit_signature(signature, no_bias=1 if len(g.op.inputs) < 3 else None)


@_rule("SpatialBN")
def _batch_norm(g: GradientBuilder) -> None:
    if g.op.get_bool("is_test") or g.op.get_int("num_batches", 1) > 1:
        raise UnsupportedError(
            "it has a gradient only in training, on one batch. Freeze it as an AffineChannel"
        )
    g.emit_signature(SIGNATURES["SpatialBN"])


@_rule("SoftmaxWithLoss")
def _softmax_with_loss(g: GradientBuilder) -> None:
    g.emit_signature(SIGNATURES["SoftmaxWithLoss"])
    if g.upstream(0):  # a loss uses the probabilities too
        dx = g.ops[-1].output[0]
        share, axis = g.free_name(f"_{dx}_softmax"), g.op.get_int("axis", 1)
        g.emit("SoftmaxGradient", [g.y(), g.dy()], [share], axis=axis)
        g.emit("Sum", [dx, share], [dx])


@_rule("AffineChannel")
def _affine_channel(g: GradientBuilder) -> None:
    g.emit_signature("g0 x0 x1 > x0 x1 x2" if g.op.get_bool("is_learnable") else "g0 x1 > x0")


@_rule("AffineNd")
def _affine_nd(g: GradientBuilder) -> None:
    """In video-nonlocal-net, which defines this operator, the scale and the bias do not train."""
    g.emit_signature("g0 x1 > x0", "AffineChannelGradient")


@_rule("MatMul", "BatchMatMul")
def _product(g: GradientBuilder) -> None:
    op, dy = g.op, g.dy()
    if op.get_bool("broadcast"):
        raise UnsupportedError("with broadcast=1 it has no gradient, as in Caffe2")
    a = g.x(0), op.get_bool("trans_a"), op.get_int("axis_a", 1)
    b = g.x(1), op.get_bool("trans_b"), op.get_int("axis_b", 1)
    pairs: list[Sequence[Any]] = [
        (b, (dy, True, 1)) if a[1] else ((dy, False, 1), (b[0], not b[1], b[2])),
        ((dy, True, 1), a) if b[1] else ((a[0], not a[1], a[2]), (dy, False, 1)),
    ]
    for index, pair in enumerate(pairs):
        (blobs, flips, axes), dx = zip(*pair), g.dx(index)
        if op.type == "BatchMatMul":
            g.emit(op.type, blobs, [dx], trans_a=flips[0], trans_b=flips[1])
        else:  # it flattens its inputs to matrices
            settings = zip(("trans_a", "trans_b", "axis_a", "axis_b"), flips + axes)
            g.emit(op.type, blobs, [flat := g.free_name(f"_{dx}_flat")], **dict(settings))
            g.emit("ResizeLike", [flat, g.x(index)], [dx])


@_rule("Reshape")
def _reshape(g: GradientBuilder) -> None:
    g.emit("Reshape", [g.dy(), g.y(1)], [dx := g.dx(), f"_{dx}_dims"])


@_rule("Transpose")
def _transpose(g: GradientBuilder) -> None:
    axes = g.op.get_ints("axes")
    back = sorted(range(len(axes)), key=axes.__getitem__)
    g.emit_signature("g0 > x0", "Transpose", axes=back or None)


@_rule("Concat", "DepthConcat")
def _concat(g: GradientBuilder) -> None:
    g.emit_with_arguments("Split", [g.dy(), g.y(1)], _all_dx(g))


@_rule("Split", "DepthSplit", "SplitByLengths")
def _split(g: GradientBuilder) -> None:
    parts = [g.dy(index) for index in range(len(g.op.outputs))]
    outputs = [dx := g.dx(), f"_{dx}_dims"]
    g.emit_with_arguments("Concat", parts, outputs, split=None, use_scaling_lengths=None)


@_rule("SequenceMask")
def _sequence_mask(g: GradientBuilder) -> None:
    g.emit_signature("g0 x1? > x0", "SequenceMask", grad=1)


@_rule("AddPadding", "RemovePadding")
def _padding(g: GradientBuilder) -> None:
    inputs = [g.dy(), g.y(1)] if len(g.op.inputs) > 1 else [g.dy()]
    back = "RemovePadding" if g.op.type == "AddPadding" else "AddPadding"
    g.emit_with_arguments(back, inputs, [g.dx()])
    if paddings := [g.dx(index) for index in range(2, len(g.op.inputs))]:
        g.emit_with_arguments("GatherPadding", inputs, paddings)


@_rule("BatchSparseToDense")
def _batch_to_dense(g: GradientBuilder) -> None:
    g.emit("BatchDenseToSparse", [g.x(0), g.x(1), g.dy()], [g.dx(2)])


@_rule("BatchDenseToSparse")
def _batch_to_sparse(g: GradientBuilder) -> None:
    g.emit("BatchSparseToDense", [g.x(0), g.x(1), g.dy(), g.x(2)], [g.dx(2)])


@_rule("CopyRowsToTensor")
def _copy_rows(g: GradientBuilder) -> None:
    """Caffe2 hands on the gradients of the overwritten rows too, and gives the new row none."""
    dy, dx, scratch = g.dy(), g.dx(), g.free_name(f"_{g.y()}_grad_rows")
    g.emit("Copy", [dy], [dx])
    g.emit("ConstantFill", [g.x(2)], [scratch], value=0.0)
    g.emit("CopyRowsToTensor", [dx, g.x(1), scratch], [dx])
    g.emit("Sub", [dy, dx], [scratch])
    g.emit("ReduceFrontSum", [scratch], [g.dx(2)])


@_rule("GatherByKey")
def _gather_by_key(g: GradientBuilder) -> None:
    shards = [g.dx(index) for index in range(1, len(g.op.inputs))]
    outputs = [name for dx in shards for name in (f"_{dx}_keys", dx)]
    g.emit("Partition", [g.x(), g.dy()], outputs)


@_rule(*MERGES)
def _merge(g: GradientBuilder) -> None:
    how, inputs, outputs = MERGES[g.op.type], [], []
    for group in how.groups(range(len(g.op.inputs))):
        values = how.values(group)
        lengths = list(values[:1]) if len(values) > 1 else []
        inputs += [*lengths, group[-1]] if how.is_single else [group[0], *lengths]
        outputs.append(g.dx(values[-1]))
    g.emit(f"{g.op.type}Gradient", [*map(g.x, inputs), g.dy(1 + how.value_inputs)], outputs)


@_rule("HSoftmax")
def _hierarchical_softmax(g: GradientBuilder) -> None:
    outputs = [*map(g.dx, range(3)), g.free_name(f"{g.y(1)}_grad")]
    g.emit_with_arguments("HSoftmaxGradient", [*g.xs(), g.y(1), g.dy()], outputs)


@_rule("Gather")
def _gather(g: GradientBuilder) -> None:
    if g.op.get_int("axis", 0):
        g.emit_signature("x0 x1 g0 > x0", "BatchGatherGradient")
    elif g.op.get_bool("dense_gradient"):
        g.emit_signature("x1 g0 x0 > x0", "SparseToDense")
    else:
        g.results[0] = GradientSlice(g.x(1), g.dy())


@_rule("SparseLengthsSum", "SparseLengthsMean", "SparseLengthsWeightedSum")
def _lookup(g: GradientBuilder) -> None:
    *weights, indices, lengths = g.xs(1)
    kind = g.op.type.replace("SparseLengths", "SparseLengthsIndicesInGradient")
    inputs, outputs = [*weights, g.dy(), lengths], [g.dx_rows(indices)]
    if g.op.get_bool("grad_on_weights"):
        kind, inputs, outputs = f"{kind}WithMainInput", [*inputs, g.x()], [*outputs, g.dx(1)]
    g.emit(f"{kind}Gradient", [*inputs, indices], outputs)


@_rule(*(name for name, how in REDUCTIONS.items() if how.gathers or how.weighted))
def _segments(g: GradientBuilder) -> None:
    if g.op.get_bool("grad_on_weights"):
        if g.op.type != "LengthsWeightedSum":
            raise UnsupportedError("only a sum over lengths has a gradient for its weights")
        g.emit_signature("x1 g0 x2 x0 > x0 x1", "LengthsWeightedSumWithMainInputGradient")
        return
    if not REDUCTIONS[g.op.type].gathers:
        g.emit_signature(SIGNATURES[g.op.type])
        return
    *weights, indices, ids = g.xs(1)
    kind = f"{g.op.type.removeprefix('Sparse')}Gradient"
    g.emit(kind, [*weights, g.dy(), ids], [g.dx_rows(indices)])


@_rule("Python")
def _python(g: GradientBuilder) -> None:
    op = g.op
    for index in range(len(op.outputs)):
        g.upstream(index)  # the script declares the outputs that it leaves out to be constant
    upstream = map(g.dy, op.get_ints("grad_output_indices") or range(len(op.outputs)))
    wanted = map(g.dx, op.get_ints("grad_input_indices") or range(len(op.inputs)))
    g.emit_with_arguments("PythonGradient", [*g.xs(), *op.outputs, *upstream], list(wanted))


_rule("RecurrentNetwork")(differentiate_recurrence)
