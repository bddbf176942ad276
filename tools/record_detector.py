"""Export a tiny FPN detector as Detectron2 does, and record what Caffe2's operators give for it.

Run it with a Python that has torch 1.10, which still holds Caffe2:

    python tools/record_detector.py tests/data
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

C2 = torch.ops._caffe2
STRIDES = (4, 8, 16, 32)
CLASSES = 3


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 4, 4), nn.GroupNorm(2, 4), nn.ReLU())
        self.down = nn.Conv2d(4, 4, 2, 2)
        self.objectness, self.offsets = nn.Conv2d(4, 1, 1), nn.Conv2d(4, 4, 1)
        self.classes, self.boxes = nn.Linear(16, CLASSES), nn.Linear(16, 4 * CLASSES)
        self.masks = nn.ConvTranspose2d(4, 1, 2, 2)

    def proposals(self, features, im_info):
        levels = []
        for x, stride in zip(features, STRIDES):
            anchors = torch.tensor([[-3.0, -3.0, 3.0, 3.0]]) * stride
            inputs = self.objectness(x), self.offsets(x) / 4, im_info, anchors
            levels.append(
                C2.GenerateProposals(*inputs, 1 / stride, 30, 10, 0.7, 0, True, -180, 180, 1, False)
            )
        rois, scores = zip(*levels)
        return C2.CollectRpnProposals([*rois, *scores], 5, 2, 12)

    def pooled(self, features, rois):
        *parts, order = C2.DistributeFpnProposals(rois, 32, 3, 5, 2, False)
        pieces = [
            C2.RoIAlign(x, part, "NCHW", 1 / stride, 2, 2, 0, True)
            for x, part, stride in zip(features, parts, STRIDES)
        ]
        return C2.BatchPermutation(torch.cat(pieces), order)

    def forward(self, data, im_info):
        fine = self.stem(C2.AliasWithName(data, "data", True).float() / 64 - 2)
        coarse = self.down(fine)
        features = [fine + C2.ResizeNearest(coarse, "NCHW", 2.0, 2.0), coarse]
        features += [nn.functional.max_pool2d(coarse, size) for size in (2, 4)]
        rois = self.proposals(features, im_info)
        flat = self.pooled(features, rois).flatten(1)
        boxes, splits = C2.BBoxTransform(
            rois, self.boxes(flat), im_info, [10, 10, 5, 5], True, False, True, -180, 180, 1, False
        )
        inputs = self.classes(flat).softmax(-1), boxes, splits
        scores, boxes, classes, *_ = C2.BoxWithNMSLimit(
            *inputs, 0.05, 0.5, 6, False, "linear", 0.5, 0.001, False, False, True, False, False
        )
        rois = torch.cat([torch.full((boxes.shape[0], 1), 0.0), boxes], 1)
        masks = self.masks(self.pooled(features, rois)).sigmoid()
        return C2.AliasWithName(scores, "scores", False), boxes, classes, masks


def main(folder):
    torch.manual_seed(0)
    model, arrays = Detector().eval().requires_grad_(False), {}
    names = ["data", "im_info", "scores", "boxes", "classes", "masks"]
    for run, (height, width) in enumerate([(32, 64), (64, 32)]):
        data = torch.randint(256, (1, 3, height, width), dtype=torch.uint8)
        inputs = data, torch.tensor([[height, width, 1.0]])
        arrays.update({f"{n}{run}": t.numpy() for n, t in zip(names, [*inputs, *model(*inputs)])})
    np.savez_compressed(folder / "detector.npz", **arrays)
    for opset in (9, 11):
        torch.onnx.export(
            model,
            inputs,
            str(folder / f"detector{opset}.onnx"),
            input_names=names[:2],
            output_names=names[2:],
            dynamic_axes={"data": {2: "height", 3: "width"}},
            opset_version=opset,
            operator_export_type=torch.onnx.OperatorExportTypes.ONNX_ATEN_FALLBACK,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
