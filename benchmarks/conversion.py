"""Time `c2conv caffe2-to-onnx`: `conversion.py [MODEL_FOLDER]`, by default a seeded VGG-16.

The floor is a process that reads the init net and writes as many bytes as the result has. Chains
of growing length then show that time is linear in the number of operators.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from c2conv.netdef.build import make_net, make_op

ROUNDS = 3
BUILD = """
import pathlib, sys, c2conv.models.seeded
c2conv.models.seeded.build("vgg16").save(pathlib.Path(sys.argv[1]))
"""
FLOOR = """
import os, sys
data = memoryview(open(sys.argv[1], "rb").read())
open(sys.argv[3], "wb").write(data[: os.path.getsize(sys.argv[2])])
"""


def measure(*arguments):
    """The seconds and the peak bytes of a Python process."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def convert(*arguments):
    return measure("-m", "c2conv", "caffe2-to-onnx", *arguments)


def large_model(folder, work):
    result, copy = work / "model.onnx", work / "copy"
    ours, floor = [], []
    for _ in range(ROUNDS):
        result.unlink(missing_ok=True)
        copy.unlink(missing_ok=True)
        ours.append(convert(folder, "-o", result))
        floor.append(measure("-c", FLOOR, folder / "init_net.pb", result, copy))
    (seconds, peak), (least, _), size = min(ours), min(floor), result.stat().st_size
    print(f"{size / 1e6:.0f} MB of weights: {seconds:.2f} s, {seconds / least:.1f} x the floor")
    print(f"peak memory: {peak / 1e6:.0f} MB, {peak / size:.1f} x the weights")


def chains(work):
    for length in 10_000, 100_000:
        net = make_net([make_op("Tanh", ["x"], ["x"])] * length, ["x"], ["x"])
        (work / "chain.pb").write_bytes(net.SerializeToString())
        seconds, _ = convert(work / "chain.pb", "--input", "x:[N,8]", "-o", work / "chain.onnx")
        print(f"a chain of {length:,} operators: {seconds:.1f} s")


def main(folder=None):
    with tempfile.TemporaryDirectory() as work:
        if folder is None:
            measure("-c", BUILD, folder := Path(work, "vgg16"))
        large_model(Path(folder), Path(work))
        chains(Path(work))


if __name__ == "__main__":
    main(*sys.argv[1:])
