"""Import a real transformer, and compare its embeddings with onnxruntime's.

    pip install huggingface_hub
    python tools/check_transformer.py [--caffe2-python PYTHON]

It downloads Xenova/all-MiniLM-L6-v2 (90 MB). The imported nets run on the native executor and,
given a Python that has Caffe2, there too. The exit status is 1 where a result differs.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import c2conv

SHAPES = [(1, 9), (3, 40)]
TOLERANCE = 1e-4
IN_CAFFE2 = """
import numpy as np
from caffe2.proto.caffe2_pb2 import NetDef
from caffe2.python import workspace

init, net = (NetDef.FromString(open(name, "rb").read()) for name in ("init.pb", "predict.pb"))
workspace.RunNetOnce(init)
for name, array in np.load("feeds.npz").items():
    workspace.FeedBlob(name, array)
workspace.RunNetOnce(net)
np.save("result.npy", workspace.FetchBlob(net.external_output[0]))
"""


def sentences(rng, batch, length):
    """Random tokens, where every row but the first ends in padding."""
    lengths = np.r_[length, rng.integers(2, length, batch - 1)]
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    tokens = rng.integers(1000, 30000, mask.shape) * mask
    return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": tokens % 2}


def in_caffe2(python, nets, feeds):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, net in zip(("init.pb", "predict.pb"), nets):
            (folder / file).write_bytes(net.SerializeToString())
        np.savez(folder / "feeds.npz", **feeds)
        subprocess.run([python, "-c", IN_CAFFE2], cwd=folder, check=True)
        return np.load(folder / "result.npy")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--caffe2-python", help="a Python that has Caffe2")
    python = parser.parse_args().caffe2_python
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    start = time.perf_counter()
    init_net, net = nets = c2conv.onnx_to_caffe2(path)
    print(f"imported as {len(net.op)} operators in {time.perf_counter() - start:.1f} s")
    reference = c2conv.prepare(path, backend="onnxruntime", fallback=False)
    native = c2conv.prepare(net, init_net, backend="native")
    rng, passed = np.random.default_rng(0), True
    for shape in SHAPES:
        feeds = sentences(rng, *shape)
        expected, results = reference.run(feeds)[0], {"native": native.run(feeds)[0]}
        if python:
            results["Caffe2"] = in_caffe2(python, nets, feeds)
        for name, result in results.items():
            error = np.abs(result - expected).max()
            passed &= result.shape == expected.shape and bool(error <= TOLERANCE)
            print(f"batch {shape[0]}, length {shape[1]}, {name}: largest difference {error:.1e}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
