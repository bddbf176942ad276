"""The half of memonger.py that runs in real Caffe2: `memonger_in_caffe2.py MODEL WORK`."""

import json
import sys
from pathlib import Path

import numpy as np
from caffe2.proto import caffe2_pb2
from caffe2.python import memonger, workspace


def activation_bytes(net):
    """Caffe2 never shrinks a blob, so each counts with the largest tensor that it held."""
    largest = {}
    for op in net.op:
        workspace.RunOperatorOnce(op)
        for name in op.output:
            size = getattr(workspace.FetchBlob(name), "nbytes", 0)
            largest[name] = max(largest.get(name, 0), size)
    return sum(largest.values())


def main(model, work):
    workspace.RunNetOnce((model / "init_net.pb").read_bytes())
    feeds = dict(np.load(model / "inputs.npz"))
    nets = {path.stem: caffe2_pb2.NetDef.FromString(path.read_bytes()) for path in work.iterdir()}
    names = list(nets["ours"].external_output)
    static = {*workspace.Blobs(), *feeds, *names}
    nets["theirs"] = memonger.optimize_inference_fast(nets["original"], static)

    outputs, sizes = {}, {}
    for label, net in nets.items():
        for name, array in feeds.items():
            workspace.FeedBlob(name, array)
        sizes[label] = activation_bytes(net)
        for name in names:
            workspace.FeedBlob(name, np.zeros(0, np.float32))
        for name, array in feeds.items():
            workspace.FeedBlob(name, array)
        workspace.RunNetOnce(net)  # on used blobs, and with the net's own executor
        outputs[label] = [workspace.FetchBlob(name) for name in names]
    result = {
        label: {
            "bytes": sizes[label],
            "same": all(map(np.array_equal, outputs[label], outputs["original"])),
        }
        for label in nets
    }
    (work / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
