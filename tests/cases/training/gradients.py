from caffe2.python import core, workspace

from tests.support.differentiable import HIERARCHY, examples
from tests.support.recipes import Recipe, f32, floats, i32, i64, native, op, positive, subnet

ONLY_TRAINING = ("Loss", "Entropy", "Criterion", "JSD", "BatchMoments", "Gradient", "Grad")


def gradients():
    for example in (each for each in examples() if each.is_recordable):
        inputs = dict(zip(example.names, example.inputs))
        forward = op(example.type, example.names, example.outputs, **example.arguments)
        for name, array in inputs.items():
            workspace.FeedBlob(name, array)
        workspace.RunOperatorOnce(forward)
        upstream = {f"d{y}": floats(*workspace.FetchBlob(y).shape) for y in example.targets}
        net = core.Net(subnet([forward]))
        found = net.AddGradientOperators({y: core.BlobReference(f"d{y}") for y in example.targets})
        ops = list(net.Proto().op)
        if any(part in each.type for each in ops for part in ONLY_TRAINING):
            results = [found[name] for name in example.names if name in found]
            names = [str(getattr(result, "values", result)) for result in results]
            outputs = example.targets + names
            yield Recipe(example.type, ops, {**inputs, **upstream}, outputs, refused=["export"])


def cases():
    yield from gradients()
    yield native("ChannelStats", floats(2, 3, 2, 2), outputs=2)
    x = floats(2, 3, 2, 2)
    yield native("ChannelBackpropStats", x, floats(3), positive(3), floats(2, 3, 2, 2), outputs=2)
    yield native("NegateGradient", floats(3))
    ops = [op("ZeroGradient", ["x"], []), op("NegateGradient", "x", "y")]
    yield Recipe("ZeroGradient", ops, {"x": floats(2)}, ["y"], refused=["export"])
    yield native("IntegralImageGradient", floats(1, 1, 2, 3), floats(1, 1, 3, 4))
    yield native("DivGradient", positive(3), floats(2, 3), floats(2, 3), outputs=2)
    yield native("ReduceFrontMeanGradient", floats(3), i64([2, 3]))
    yield native(
        "MaxPoolGradient", f32([[[[1, 1], [0, 1]]]]), f32([[[[1]]]]), f32([[[[2]]]]), kernel=2
    )
    for linear in (0, 1):
        scores, lengths = floats(7), i32([4, 2, 1])
        how = {"use_ndcg_as_loss": linear, "use_exp_gain": 0, "use_idcg_normalization": 1 - linear}
        inputs = scores, f32([2, 0, 1, 1, 0, 0, 3]), lengths
        yield native("LambdaRankNdcg", *inputs, outputs=2, **how)
    yield native("LambdaRankNdcgGradient", scores, lengths, floats(7), floats(3))
    yield native("APMeter", floats(6, 2), i32(floats(6, 2) > 0), buffer_size=5)
    for counts in ([1, 2, 3, 4, 5, 6], [2, 0, 2, 2, 0, 1, 4, 2, 0], [3]):
        labels = i64([label for label, count in enumerate(counts) for _ in range(count)])
        yield native("HuffmanTreeHierarchy", labels, num_classes=len(counts))
    lookup = floats(3), floats(2, 2), i32([1, 2])
    yield native("SparseLengthsWeightedSumGradient", *lookup)
    name = "SparseLengthsWeightedSumWithMainInputGradient"
    yield native(name, *lookup, floats(3, 2), i32([2, 0, 2]), outputs=2)
    given = {"x": floats(4, 2), "w": floats(4, 2), "b": floats(4), "labels": i32([1, 2, 0, 1])}
    results = ["dx", "dw", "db", "dsaved"]
    ops = [
        op("HSoftmax", list(given), ["y", "saved"], hierarchy=HIERARCHY),
        op("HSoftmaxGradient", [*given, "saved", "dy"], results, hierarchy=HIERARCHY),
    ]
    given["dy"] = floats(4)
    yield Recipe("HSoftmax", ops, given, ["y", "saved", *results], refused=["export"])
