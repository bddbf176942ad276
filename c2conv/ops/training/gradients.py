"""What each gradient operator reads and writes, from which its shape rule follows.

A signature speaks of the forward operator: `x1` is its input 1, `y0` its output 0, and `g0` the
gradient of that output. After `>` come the inputs whose gradients result. A blob with `?` is left
out where the forward operator lacks it.
"""

from __future__ import annotations

from c2conv.netdef.net import Op
from c2conv.ops.core import dims
from c2conv.ops.core.layout import is_nhwc
from c2conv.ops.core.registry import shape_rule
from c2conv.ops.core.types import TensorType, check_same_dtype
from c2conv.ops.math.matmul import matrix_shape


def _table(rows: dict[str, str]) -> dict[str, str]:
    return {op_type: signature for signature, types in rows.items() for op_type in types.split()}


ELEMENTWISE = _table(
    {
        "x0 g0 > x0": "Abs Acos Asin Atan Cos Erf Log1p Logit Sin Softsign Tan",
        "g0 x0 > x0": "Cosh Cube Gelu Sinh",
        "y0 g0 > x0": """Clip Elu HardSigmoid LeakyRelu Reciprocal Relu ReluN Selu Sigmoid Softplus
            Tanh ThresholdedRelu""",
        "g0 y0 > x0": "Cbrt Rsqrt",
        "x0 y0 g0 > x0": "Mish Swish",
    }
)
CONVOLUTIONS = ("Conv", "Conv1D", "Conv2D", "Conv3D", "ConvTranspose", "LC", "LC1D", "LC2D", "LC3D")
SIGNATURES = ELEMENTWISE | _table(
    {
        "g0 > x0": "ChannelShuffle MakeTwoClass PadImage",
        "g0 x0 > x0": "Expand ResizeNearest3D",
        "g0 x1 > x0": """SortedSegmentMean SortedSegmentSum UnsortedSegmentMean
            UnsortedSegmentSum""",
        "g0 x0 x1 > x0": "BernoulliJSD SigmoidCrossEntropyWithLogits",
        "g0 x0 x1? > x0": """ReduceBackMean ReduceBackSum ReduceFrontMean ReduceFrontSum
            ResizeNearest UpsampleBilinear""",
        "g0 x0 x1 x2 > x0": "WeightedSigmoidCrossEntropyWithLogits",
        "g0 x0 x1 > x0 x1": "Add Mul Sub",
        "g0 x0 x1 > x0 x1 x2": "ElementwiseLinear",
        "g0 x0 x1 y0 > x0 x1": "Div",
        "g0 x0 x1 y1 > x0 x1 x2": "RMSNorm",
        "g0 x0 x1 x2 y1 y2 > x0 x1 x2": "GroupNorm",
        "g0 x0 y0 > x0": "ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum",
        "g0 x0 y0 x1? > x0": "ReduceBackMax ReduceFrontMax",
        "g0 x1? x2? > x0": "Tile",
        "g0 y0 y1 y2 x0 x1? > x0 x1? x2?": "LayerNorm",
        "g0 y1 x0 > x0": "TopK",
        "g0 g1 x0 > x0": "BatchMoments",
        "g0 g1 x0 y0 > x0": "Moments",
        "x0 g0 > x0": "AveragedLoss LpNorm Normalize SumElements UpsampleNearest",
        "x0 x1 g0 > x0": """BatchGather CosineEmbeddingCriterion CrossEntropy LabelCrossEntropy
            RoIAlign RoIAlignRotated SigmoidCrossEntropyLoss SpatialNarrowAs""",
        "x0 x1 g0 > x0 x1": """CosineSimilarity DotProduct DotProductWithPadding L1Distance
            SquaredL2Distance""",
        "x0 x1 g0 > x1 x2 x0": "FC FCTransposed",
        "x0 x1 g0 x2? > x0": "PairWiseLoss",
        "x0 x1 g0 y1 > x0": "FlexibleTopK",
        "x0 x1 g0 y3 y4 > x0 x1 x2": "SpatialBN",
        "x0 x1 x2 g0 > x0": "SigmoidFocalLoss",
        "x0 x1 x2 x3 g0 > x0": "SelectSmoothL1Loss SmoothL1Loss",
        "x0 x1 x2 y1 g0 > x0": "SoftmaxFocalLoss",
        "x0 x1 x2 g0 > x0 x1": "MarginRankingCriterion",
        "x0 x1 x2 g0 y1? y2? > x0 x1 x2": "InstanceNorm",
        "x0 x1 x2? y0 g1 > x0": "SoftmaxWithLoss SpatialSoftmaxWithLoss",
        "x0 x1? x2? g0 > x0": "Slice",
        "x0 x1 x2 x3? y0 g0 > x0 x1": "GRUUnit",
        "x0 x1 x2 x3 x4? y0 y1 g0 g1 > x0 x1 x2": "LSTMUnit",
        "x0 y0 g0 > x0": """AveragePool AveragePool1D AveragePool2D AveragePool3D LpPool LRN MaxPool
            MaxPool1D MaxPool2D MaxPool3D ColwiseMax RowwiseMax""",
        "x0 y0 g0 x1 > x0": """SortedSegmentRangeLogMeanExp SortedSegmentRangeLogSumExp
            SortedSegmentRangeMax SortedSegmentRangeMean SortedSegmentRangeSum""",
        "x0 g0 y1 > x0": "MaxPoolWithIndex",
        "x0 g0 x3? > x1": "SparseToDenseMask",
        "x0 x1 y1 g0 > x0": "PSRoIPool RoIPool RoIPoolF",
        "x0 x1 x2 x4 y1 y2 y3 g0 > x0 x1 x2": "TTSparseLengthsSum",
        "x0 x2 y1 g0 > x0": "LambdaRankNdcg",
        "x1 g0 > x0": "BatchPermutation BooleanMask",
        "x1 g0 x2 > x0": "LengthsWeightedSum SortedSegmentWeightedSum UnsortedSegmentWeightedSum",
        "x1 y1 g0 > x0": "LengthsTopK",
        "y0 g0 > x0": "GroupSpatialSoftmax Softmax",
        "y0 g0 x0 x1 > x0 x1": "PRelu",
    }
)
"""The signatures, by forward type. A gradient operator's type adds "Gradient" to that."""


def gradient_types(*forward_types: str) -> list[str]:
    return [f"{op_type}Gradient" for op_type in forward_types]


def _forward(op: Op) -> Op:
    return op.recast(op.type.removesuffix("Gradient"))


def forward_of(op: Op) -> Op:
    """Return the forward operator, whose arguments a gradient operator carries."""
    return op.decoded(_forward)


@shape_rule(*gradient_types(*ELEMENTWISE, "Softmax", "ChannelShuffle"))
def like_all_inputs(op: Op, first: TensorType, *others: TensorType) -> TensorType:
    check_same_dtype(first, *others)
    for other in others:
        dims.same(first.size, other.size, "the sizes of its inputs")
    return first.like()


# Old nets give these other inputs than today's: a shape for x0, or no x0.
_TWO_FORMS = ("Div", "ReduceBackMean", "ReduceBackSum", "ReduceFrontMean", "ReduceFrontSum")
_OWN_RULES = {*ELEMENTWISE, *_TWO_FORMS, "Softmax", "ChannelShuffle", "FC", "FCTransposed"}


@shape_rule(*gradient_types(*sorted(SIGNATURES.keys() - _OWN_RULES)))
def like_forward_inputs(op: Op, *inputs: TensorType) -> list[TensorType | None]:
    reads, writes = (side.split() for side in SIGNATURES[forward_of(op).type].split(">"))
    types = dict(zip(reads, inputs))
    types.setdefault("x2", types.get("x1"))  # type: ignore[arg-type]  # a bias is like its scale
    return [tensor and tensor.like() for tensor in map(types.get, writes)]


def weight_results(op: Op) -> list[str]:
    """Return which gradients (of w, b and x) a layer's gradient operator gives, in order."""
    return ["w", "x"] if op.get_bool("no_bias") else ["w", "b", "x"]


@shape_rule(*gradient_types(*CONVOLUTIONS, "FC", "FCTransposed"))
def weighted_layer(op: Op, x: TensorType, w: TensorType, dy: TensorType) -> list[TensorType]:
    check_same_dtype(x, w, dy)
    if op.type.startswith("FC"):
        width = matrix_shape(op, "axis_w", w, op.type != "FCGradient")[0]
        return [w.like(), w.like((width,)), x.like()]
    is_local = op.type.startswith("LC")
    bias = w.shape[: x.ndim - 1] if is_local else (dy.shape[-1 if is_nhwc(op) else 1],)
    types = {"w": w.like(), "b": w.like(bias), "x": x.like()}
    return [types[name] for name in weight_results(op)]


@shape_rule("DropoutGrad", "NegateGradient", "MeanGradient")
def like_upstream(op: Op, dy: TensorType, mask: TensorType | None = None) -> list[TensorType]:
    return [dy.like()] * len(op.outputs)
