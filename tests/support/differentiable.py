"""An example of each operator that has a gradient. It needs only NumPy.

Real Caffe2 records its gradient operators for these, and ours are also checked numerically.
"""

from dataclasses import dataclass

import numpy as np


@dataclass
class Example:
    type: str
    inputs: list
    outputs: list
    arguments: dict
    is_recordable: bool = True
    """Whether Caffe2's AddGradientOperators gives this gradient on a CPU, and rightly."""

    @property
    def names(self):
        return [f"x{index}" for index in range(len(self.inputs))]

    @property
    def targets(self):
        """The outputs that a loss depends on."""
        if self.type.endswith("WithLoss"):
            return self.outputs[1:]
        if self.type.endswith("FeatureTensors"):
            return self.outputs[-1:]
        whole = "Split" in self.type or self.type in ("Moments", "BatchMoments", "LSTMUnit")
        return self.outputs if whole else self.outputs[:1]


def _example(op_type, *inputs, outputs=1, recorded=True, **arguments):
    names = [f"y{index}" for index in range(outputs)] if isinstance(outputs, int) else outputs
    return Example(op_type, list(inputs), names, arguments, recorded)


# A serialized HierarchyProto. Its root chooses between the word 2 and a node of the words 0 and 1.
HIERARCHY = b"".join(
    bytes([18, 2 + 8 * len(path), 8, word])
    + b"".join(bytes([18, 6, 8, index, 16, 2, 24, target]) for index, target in path)
    for word, path in enumerate([[(0, 0), (2, 0)], [(0, 0), (2, 1)], [(0, 1)]])
)


def examples():
    random = np.random.RandomState(0)

    def x(*shape, low=-2.0, high=2.0):
        """Values that lie apart, so that a small step crosses no kink."""
        size = int(np.prod(shape))
        values = low + (high - low) * (random.permutation(size) + 0.37) / size
        return values.reshape(shape).astype("float32")

    def p(*shape):
        return x(*shape, low=0.1, high=0.9)

    def i(*values):
        return np.array(values, "int32")

    e = _example
    for (
        name
    ) in """Abs Atan Cos Cosh Cube Erf Exp Gelu Mish Negative Relu Selu Sigmoid Sin Sinh Softplus
        Softsign Sqr Swish Tanh Copy Alias Flatten FlattenToVec Transpose Softmax Normalize
        AveragedLoss SumElements MakeTwoClass NanCheck EnsureDense""".split():  # noqa: SIM905
        yield e(name, p(2, 3) if name == "MakeTwoClass" else x(2, 3))
    for name in (
        "Acos",
        "Asin",
        "Cbrt",
        "Log",
        "Log1p",
        "Logit",
        "Reciprocal",
        "Rsqrt",
        "Sqrt",
        "Tan",
    ):
        yield e(name, p(2, 3))
    for name in ("Elu", "LeakyRelu", "ThresholdedRelu", "HardSigmoid"):
        yield e(name, x(7), alpha=0.4)
    yield e("Gelu", x(5), fast_gelu=1)
    yield e("Clip", x(7), min=-0.5, max=1.0)
    yield e("ReluN", x(7), n=1.0)
    yield e("Scale", x(3), scale=-1.5)
    yield e("Pow", p(4), exponent=2.5)
    yield e("Pow", p(4), exponent=1.0)
    yield e("Dropout", x(4), is_test=1)
    yield e("Dropout", x(4), outputs=2, is_test=0, ratio=0.0)
    for name in ("Add", "Sub", "Mul", "Div"):
        yield e(name, x(2, 1, 3), p(2, 1))
        yield e(name, x(2, 3, 2), p(3), broadcast=1, axis=1)
    for name in ("Sum", "Mean", "Max", "Min"):
        yield e(name, x(4), x(4) + 0.1, x(4) - 0.2)
    yield e("WeightedSum", x(4), p(1), x(4), p(1))
    yield e("WeightedSum", x(4), p(1), x(4), p(1), grad_on_w=1)
    yield e("PRelu", x(2, 3, 2, 1), p(3))
    yield e("PRelu", x(2, 1, 2, 3), p(1), order="NHWC")

    yield e("FC", x(2, 2, 2), x(3, 4), x(3))
    yield e("FCTransposed", x(2, 2, 2), x(2, 3), x(3), axis=2)
    for a in (0, 1):
        for b in (0, 1):
            yield e(
                "MatMul", x(*(2, 3)[:: 1 - 2 * a]), x(*(3, 4)[:: 1 - 2 * b]), trans_a=a, trans_b=b
            )
            yield e("BatchMatMul", x(2, 2, 2), x(2, 2, 2), trans_a=a, trans_b=b)
    yield e("MatMul", x(2, 2, 3), x(3, 2), axis_a=2)
    yield e("ElementwiseLinear", x(2, 3), x(3), x(3))
    yield e("AffineChannel", x(2, 3, 2, 1), x(3), x(3))
    yield e("AffineNd", x(2, 3, 2, 1, 2), x(3), x(3))
    yield e("AffineChannel", x(2, 3, 2, 1), x(3), x(3), is_learnable=1)
    yield e("RowMul", x(2, 3), x(2))
    yield e("Conv", x(2, 2, 4, 3), x(2, 1, 2, 2), x(2), kernel=2, pad=1, stride=2, group=2)
    yield e("Conv", x(1, 1, 3, 3), x(1, 1, 2, 2), x(1), kernel=2, no_gradient_to_input=1)
    yield e("Conv2D", x(1, 4, 4, 2), x(2, 2, 2, 2), kernel=2, dilation=2, order="NHWC")
    yield e("Conv1D", x(1, 2, 5), x(2, 2, 2), x(2), kernels=[2], strides=[2], pads=[1, 0])
    yield e("Conv3D", x(1, 1, 3, 2, 2), x(2, 1, 2, 2, 1), kernels=[2, 2, 1])
    yield e("ConvTranspose", x(2, 2, 2, 2), x(2, 1, 3, 3), x(1), kernel=3, stride=2, pad=1, adj=1)
    yield e("ConvTranspose", x(1, 2, 2, 2), x(2, 2, 2, 3), kernel=2, order="NHWC")
    for name in ("LC", "LC2D"):
        yield e(name, x(2, 1, 3, 2), x(2, 1, 2, 1, 2, 2), x(2, 1, 2), kernel=2)
    yield e("LC1D", x(1, 2, 3), x(2, 1, 2, 2), kernels=[2])
    yield e("LC3D", x(1, 1, 2, 2, 2), x(1, 1, 1, 2, 1, 2, 2, 2), kernels=[2, 2, 2])
    for name in ("MaxPool", "AveragePool"):
        yield e(name, x(1, 2, 4, 4), kernel=3, stride=2, pad=1)
        yield e(name, x(1, 1, 5, 5), kernel=2, stride=2, legacy_pad=3)
        yield e(name, x(2, 2, 2, 2), global_pooling=1, order="NHWC")
        yield e(f"{name}1D", x(1, 2, 5), kernels=[2])
        yield e(f"{name}2D", x(1, 3, 3, 2), kernel=2, order="NHWC")
        yield e(f"{name}3D", x(1, 1, 3, 2, 2), kernels=[2, 2, 2])
    yield e("AveragePool", x(1, 1, 3, 3), kernel=2, pad=1, count_include_pad=1)
    yield e("LpPool", p(1, 1, 3, 3), kernel=2, p=3.0)

    statistics = ["y0", "x3", "x4", "y3", "y4"]
    yield e("SpatialBN", x(2, 2, 2, 2), x(2), x(2), x(2), p(2), outputs=statistics, is_test=0)
    yield e("InstanceNorm", x(2, 2, 2, 2), x(2), x(2))
    yield e("InstanceNorm", x(2, 2, 2, 3), x(3), x(3), outputs=3, order="NHWC")
    yield e("GroupNorm", x(2, 4, 2, 1), x(4), x(4), outputs=3, group=2)
    yield e("LayerNorm", x(2, 4), outputs=3)
    yield e("LayerNorm", x(2, 4), x(4), x(4), outputs=3, elementwise_affine=1)
    yield e("RMSNorm", x(2, 4), x(4), x(4), outputs=2)
    yield e("LRN", x(1, 4, 2, 1), outputs=2, size=3, alpha=0.5, beta=0.75, bias=2.0)
    yield e("BatchMoments", x(2, 2, 2, 1), outputs=2)
    yield e("Moments", x(2, 3), outputs=2, axes=[1])

    yield e("Reshape", x(2, 3), outputs=2, shape=[3, -1])
    yield e("Transpose", x(2, 3, 2), axes=[1, 2, 0])
    yield e("ExpandDims", x(2), dims=[1])
    yield e("Squeeze", x(2, 1), dims=[1])
    yield e("PrependDim", x(4, 2), dim_size=2)
    yield e("NCHW2NHWC", x(1, 2, 3, 2))
    yield e("NHWC2NCHW", x(1, 2, 3, 2))
    yield e("Concat", x(2, 1), x(2, 2), outputs=2, axis=1)
    yield e("Concat", x(2), x(2), outputs=2, axis=0, add_axis=1)
    yield e("Split", x(2, 3), outputs=2, axis=1, split=[1, 2])
    yield e("DepthConcat", x(1, 1, 1, 2), x(1, 2, 1, 2), outputs=2)
    yield e("DepthSplit", x(1, 2, 1, 2), outputs=2)
    yield e("Slice", x(3, 3), starts=[0, 1], ends=[-1, 3])
    yield e("Slice", x(3, 3), i(1, 0), i(2, -1))
    yield e("Tile", x(2, 2), tiles=2, axis=1)
    yield e("Expand", x(2, 1), np.array([2, 2, 3]))
    yield e("Gather", x(4, 2), i(3, 0, 3))
    yield e("Gather", x(2, 4), i(3, 0, 3), axis=1)
    yield e("BatchGather", x(2, 3), i(2, 2, 0))
    yield e("BooleanMask", x(3), np.array([True, False, True]))
    yield e("TopK", x(2, 4), outputs=2, k=2)
    yield e("FlexibleTopK", x(2, 3), np.array([1, 2]), outputs=2)
    yield e("LengthsTopK", x(4), i(1, 3), outputs=2, k=2)
    yield e("ChannelShuffle", x(1, 6, 1, 2), group=2)
    yield e("ResizeNearest", x(1, 1, 2, 3), height_scale=2.0, width_scale=1.5)
    yield e("UpsampleBilinear", x(1, 1, 2, 3), height_scale=2.0, width_scale=2.0)
    for mode in ("constant", "reflect", "edge"):
        yield e("PadImage", x(1, 1, 3, 3), pad=1, mode=mode, value=3.0)
    yield e("SpaceToBatch", x(1, 1, 2, 4), block_size=2, pad=0)
    yield e("BatchToSpace", x(4, 1, 1, 2), block_size=2, pad=0)
    yield e("Im2Col", x(1, 1, 3, 3), kernel=2)
    yield e("SparseToDense", i(2, 0), x(2, 2))
    yield e("SparseToDenseMask", i(5, 7, 5), x(3), np.array(0, "float32"), i(2, 1), mask=[7, 5, 1])
    yield e("PackSegments", i(1, 2), x(3, 2))
    yield e("UnpackSegments", i(1, 2), x(2, 2, 2))
    yield e("ReversePackedSegs", x(3, 2, 1), i(2, 3))

    for kind in ("Sum", "Mean", "Max", "Min", "L1", "L2"):
        yield e(f"Reduce{kind}", x(2, 3, 2), axes=[0, 2], keepdims=0)
    for kind in ("Sum", "Mean", "Max"):
        for end in ("Front", "Back"):
            yield e(f"Reduce{end}{kind}", x(2, 3, 2), num_reduce_dim=2)
            yield e(f"Reduce{end}{kind}", x(3, 3), i(1, 3, 2))
    yield e("SumElements", x(3), average=1)
    yield e("LpNorm", x(4), p=1)
    yield e("LpNorm", x(4), p=2, average=1)
    for name in ("L1Distance", "SquaredL2Distance", "CosineSimilarity", "DotProduct"):
        yield e(name, x(2, 3), p(2, 3))
    yield e("DotProductWithPadding", x(2, 2), x(2, 3), pad_value=0.5)
    yield e("DotProductWithPadding", x(2, 4), x(2, 2), replicate=1)
    for marks, values in (
        ("Lengths", i(1, 3)),
        ("SortedSegment", i(0, 1, 1, 1)),
        ("UnsortedSegment", i(1, 0, 1, 1)),
    ):
        for how in ("Sum", "Mean", "WeightedSum"):
            weights = [x(4)] * (how == "WeightedSum")
            yield e(f"{marks}{how}", x(4, 2), *weights, values)
            yield e(f"Sparse{marks}{how}", x(3, 2), *weights, i(2, 0, 2, 1), values)
    yield e("SparseLengthsWeightedSum", x(3, 2), x(3), i(2, 0, 2), i(1, 2), grad_on_weights=1)
    yield e("LengthsMax", x(4, 2), i(1, 3))
    yield e("LengthsTile", x(2, 2), i(1, 3))
    for how in ("Sum", "Mean", "Max", "LogSumExp", "LogMeanExp"):
        yield e(f"SortedSegmentRange{how}", x(4, 2), i(0, 0, 0, 1))

    soft = np.array([[0.25, 0.75, 0], [0.5, 0.25, 0.25]], "float32")
    yield e("SoftmaxWithLoss", x(2, 3), i(2, 0), outputs=2, scale=0.5)
    yield e("SoftmaxWithLoss", x(2, 3), i(2, 0), p(2), outputs=2)
    yield e("SoftmaxWithLoss", x(2, 3), i(2, 0), p(2), outputs=2, average_by_batch_size=1)
    yield e("SoftmaxWithLoss", x(2, 3), soft, outputs=2, label_prob=1)
    yield e("SpatialSoftmaxWithLoss", x(1, 3, 1, 3), i([[2, -1, 0]]), outputs=2)
    yield e("LabelCrossEntropy", p(2, 3), i(1, 2))
    yield e("CrossEntropy", p(2, 3), soft)
    for arguments in ({}, {"log_D_trick": 1}, {"unjoined_lr_loss": 1}):
        yield e("SigmoidCrossEntropyWithLogits", x(2, 3), soft, **arguments)
    yield e("WeightedSigmoidCrossEntropyWithLogits", x(2, 3), soft, p(2, 3))
    yield e("BernoulliJSD", p(4), p(4))
    yield e("CosineEmbeddingCriterion", x(4), i(1, -1, -1, -1), margin=0.1)
    yield e("MarginRankingCriterion", x(4), p(4), i(1, -1, 1, -1), margin=0.3)
    yield e("PairWiseLoss", x(5), np.array([1, 0, 0, 2, 1], "float32"), i(3, 2))
    for drop in (0, 1):
        state = x(1, 2, 2)
        yield e(
            "LSTMUnit",
            state,
            x(1, 2, 2),
            x(1, 2, 8),
            i(1, 2),
            i(1),
            outputs=2,
            drop_states=drop,
            forget_bias=0.5,
        )
        yield e("GRUUnit", state, x(1, 2, 6), i(1, 2), i(1), drop_states=drop)
    yield e("LSTMUnit", state, x(1, 2, 2), x(1, 2, 8), i(1), outputs=2, sequence_lengths=0)

    yield e("Pow", p(2, 3) + 1, x(2, 3))
    yield e("Pow", p(2, 3, 2) + 1, x(3), broadcast=1, axis=1)
    yield e("SquareRootDivide", x(3, 2), i(4, 0, 2))
    yield e("RowwiseMax", x(2, 3, 2))
    yield e("ColwiseMax", x(2, 3, 2))
    yield e("Col2Im", x(1, 4, 2, 2), x(1, 1, 3, 3), kernel=2)
    doubled = {"temporal_scale": 2.0, "height_scale": 2.0, "width_scale": 2.0}
    yield e("ResizeNearest3D", x(1, 1, 2, 1, 2), **doubled)
    yield e("SequenceMask", x(2, 3), i(1, 2), mode="sequence", fill_val=1.0)
    yield e("SequenceMask", x(3, 3), mode="upper", fill_val=0.0)
    yield e("SplitByLengths", x(4, 2), i(1, 0, 2, 1), outputs=2, axis=0)
    yield e("PackRNNSequence", x(3, 2), i(1, 2))
    yield e("UnpackRNNSequence", x(2, 2, 2), i(1, 2))
    widths = {"padding_width": 1, "end_padding_width": 2}
    yield e("AddPadding", x(3, 2), i(1, 2), x(2), x(2), outputs=2, **widths)
    yield e("AddPadding", x(3, 2), i(1, 2), x(2), outputs=2, **widths)
    yield e("RemovePadding", x(5, 2), **widths)
    yield e("BatchSparseToDense", i(2, 1), i(2, 0, 1), x(3), dense_last_dim=3)
    yield e("BatchDenseToSparse", i(2, 1), i(2, 0, 1), x(2, 3))
    yield e("GatherByKey", i(3, 0, 1), x(1, 2), x(2, 2))
    yield e("CopyRowsToTensor", x(3, 2), i(2, 0, 2), x(2), recorded=False)
    yield e("LengthsWeightedSum", x(3, 2), x(3), i(1, 2), grad_on_weights=1)
    inputs = x(4, 2), x(4, 2), x(4), i(1, 2, 0, 1)
    yield e("HSoftmax", *inputs, outputs=2, recorded=False, hierarchy=HIERARCHY)
    cores = x(2, 1, 2, 2) / 2, x(2, 2, 1, 3) / 2, x(2, 3, 2, 1) / 2
    shapes = {"factor_i": [2, 2, 2], "factor_j": [2, 1, 2], "ranks": [1, 2, 3, 1], "emb_size": 4}
    yield e("TTSparseLengthsSum", *cores, np.array([7, 2, 7]), i(1, 2), outputs=4, **shapes)
    for kind, count in (("Scalar", 3), ("List", 4), ("Map", 5)):

        def values(*lengths, kind=kind):
            keys = [np.arange(sum(lengths))] * (kind == "Map")
            return [x(len(lengths))] if kind == "Scalar" else [i(*lengths), *keys, x(sum(lengths))]

        inputs = *values(2, 1), np.array([True, True]), *values(1, 0), np.array([True, False])
        yield e(f"MergeSingle{kind}FeatureTensors", *inputs, outputs=count, feature_ids=[4, 9])
        inputs = i(1, 2), np.arange(3), *values(2, 0, 1), i(1, 1), np.arange(2), *values(1, 2)
        yield e(f"MergeMulti{kind}FeatureTensors", *inputs, outputs=count)

    rois = np.array([[1, 0.6, 1.2, 7, 5], [0, -4, -3, 3.3, 12], [1, 2, 2, 2.5, 2.1]], "float32")
    tile = {"pooled_h": 2, "pooled_w": 3, "spatial_scale": 0.5}
    yield e("RoIAlign", x(2, 2, 4, 5), rois, **tile)
    yield e("RoIAlign", x(1, 2, 4, 5), rois[:, 1:].copy(), sampling_ratio=2, aligned=1, **tile)
    yield e("RoIAlign", x(2, 4, 5, 2), rois, order="NHWC", recorded=False, **tile)
    turned = np.array([[0, 4, 3, 6, 3, 30], [1, 1, 6, 3, 7, -100]], "float32")
    yield e("RoIAlignRotated", x(2, 2, 4, 5), turned, recorded=False, **tile)
    for name in ("RoIPool", "RoIPoolF"):
        yield e(name, x(2, 2, 4, 5), rois, outputs=2, recorded=False, **tile)
    grid = {"group_size": 2, "output_dim": 2, "spatial_scale": 0.5}
    yield e("PSRoIPool", x(2, 8, 4, 5), rois, outputs=2, recorded=False, **grid)
    yield e("BatchPermutation", x(3, 2), i(2, 0, 1))
    yield e("UpsampleNearest", x(1, 2, 2, 3), scale=2, recorded=False)
    yield e("SpatialNarrowAs", x(1, 2, 3, 3), x(1, 2, 2, 1), recorded=False)
    yield e("MaxPoolWithIndex", x(1, 2, 3, 4), outputs=2, kernel=2, pad=1, recorded=False)
    labels, count = i(1, -1, 0, 2).reshape(1, 2, 1, 2), np.array([3], "float32")
    for name, inputs, arguments in [
        ("SigmoidCrossEntropyLoss", [x(2, 2), i(1, 0, -1, 1)], {}),
        ("SmoothL1Loss", [x(2, 3), x(2, 3) / 2, p(2, 3), p(2, 3)], {"beta": 0.7}),
        ("SelectSmoothL1Loss", [x(1, 5, 2, 2), x(1, 4), i([0, 1, 1, 0]).astype("f"), count], {}),
        ("SigmoidFocalLoss", [x(1, 4, 1, 2), labels, count], {"num_classes": 2, "gamma": 2.0}),
        ("SoftmaxFocalLoss", [x(1, 6, 1, 2), labels, count], {"num_classes": 3, "outputs": 2}),
    ]:
        yield e(name, *inputs, scale=5.0, recorded=False, **arguments)
    yield e("GroupSpatialSoftmax", x(1, 6, 1, 2), num_classes=3, recorded=False)
