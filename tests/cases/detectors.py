"""Whole detectors in miniature, in which the number of boxes is known only at run time."""

from tests.support.recipes import Recipe, f32, floats, op, subnet

CHANNELS, CLASSES = 4, 3
ANCHORS = f32([[-4, -4, 7, 7], [-10, -3, 13, 6]])


class Layers:
    def __init__(self):
        self.ops, self.weights = [], {}

    def add(self, op_type, inputs, outputs, **arguments):
        self.ops.append(op(op_type, inputs, outputs, **arguments))
        return outputs

    def trained(self, op_type, x, y, shape, **arguments):
        self.weights[f"{y}_w"] = floats(*shape, low=-0.4, high=0.4)
        self.weights[f"{y}_b"] = floats(shape[0], low=-0.4, high=0.4)
        return self.add(op_type, [x, f"{y}_w", f"{y}_b"], y, **arguments)

    def conv(self, x, y, channels=CHANNELS, **arguments):
        return self.trained("Conv", x, y, (channels, CHANNELS, 1, 1), kernel=1, **arguments)

    def propose(self, level, min_size):
        x, self.weights[f"anchors{level}"] = f"p{level}", ANCHORS * (level - 1)
        maps = [self.conv(x, f"logits{level}", 2), self.conv(x, f"deltas{level}", 8)]
        return self.add(
            "GenerateProposals",
            [*maps, "im_info", f"anchors{level}"],
            [f"rpn_rois{level}", f"rpn_scores{level}"],
            spatial_scale=0.5**level,
            min_size=min_size,
            post_nms_topN=6,
        )

    def align(self, level, rois, y, side=2):
        tile = {"pooled_h": side, "pooled_w": side, "spatial_scale": 0.5**level}
        return self.add("RoIAlign", [f"p{level}", rois], y, **tile)

    def detect(self, tiles, rois, **arguments):
        self.trained("FC", tiles, "logits", (CLASSES, CHANNELS * 4))
        self.trained("FC", tiles, "deltas", (CLASSES * 4, CHANNELS * 4))
        self.add("Softmax", "logits", "probs")
        self.add("BBoxTransform", [rois, "deltas", "im_info"], ["moved", "splits"])
        outputs = ["scores", "boxes", "classes", "counts"]
        return self.add("BoxWithNMSLimit", ["probs", "moved", "splits"], outputs, **arguments)

    def recipe(self, name, images, outputs):
        inputs = {"data": floats(images, CHANNELS, 6, 8), "im_info": f32([[24, 32, 1]] * images)}
        return Recipe(name, self.ops, inputs, outputs, self.weights, refused=["newest"], atol=1e-4)


def pyramid(min_size=1.0, **arguments):
    net = Layers()
    net.conv(net.conv("data", "p2"), "p3", stride=2)
    rois, scores = zip(*(net.propose(level, min_size) for level in (2, 3)))
    net.add(
        "CollectAndDistributeFpnRpnProposals",
        [*rois, *scores],
        ["rois", "rois2", "rois3", "order"],
        rpn_max_level=3,
        roi_max_level=3,
        roi_canonical_scale=32,
    )
    tiles = [net.align(level, f"rois{level}", f"tiles{level}") for level in (2, 3)]
    net.add("Concat", tiles, ["shuffled", "sizes"], axis=0)
    net.add("BatchPermutation", ["shuffled", "order"], "tiles")
    outputs = net.detect("tiles", "rois", **arguments)
    net.conv(net.align(2, "boxes", "details", side=3), "heatmaps", 2)
    net.add("HeatmapMaxKeypoint", ["heatmaps", "boxes"], "keypoints", should_output_softmax=1)
    return net.recipe("pyramid", 1, [*outputs, "keypoints"])


def single_level(min_size=1.0, **arguments):
    """Its head starts as a ResNet's last stage does, with strided 1 x 1 convolutions."""
    net = Layers()
    net.conv("data", "p2")
    rois, _ = net.propose(2, min_size)
    net.align(2, rois, "pooled", side=4)
    branches = [net.conv("pooled", name, stride=2) for name in ("left", "right")]
    net.add("Sum", [net.add("Relu", "left", "left"), branches[1]], "tiles")
    return net.recipe("single_level", 2, net.detect("tiles", rois, **arguments))


def masks(**arguments):
    """As in Mask R-CNN2Go, a placeholder stands for the masks of an image with no detections."""
    net = Layers()
    net.conv("data", "p2")
    rois, _ = net.propose(2, 1.0)
    outputs = net.detect(net.align(2, rois, "tiles"), rois, **arguments)
    trunk, net.ops = net.ops, []
    net.add("Sigmoid", net.conv(net.align(2, "boxes", "details", side=3), "pixels"), "masks")
    head, net.ops = net.ops, trunk
    net.add("ConstantFill", [], "masks", shape=[1])
    net.add("IsEmpty", "boxes", "is_empty")
    net.add("If", "is_empty", [], then_net=subnet([]), else_net=subnet(head, name="head"))
    return net.recipe("masks", 1, [*outputs, "masks"])


def cases():
    for build in (pyramid, single_level):
        yield build(detections_per_im=4)
        yield build(soft_nms_enabled=1)
        yield build(score_thresh=2.0)  # no detections
        yield build(min_size=500.0)  # no proposals
        yield build(min_size=500.0, soft_nms_enabled=1)
    yield masks()
    yield masks(score_thresh=2.0)
