"""Time DNNLOWP's engines and the GREEDY quantizer beside real Caffe2."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np

TO_FLOATS = {"dequantize_output": 1}
FIXED = {"Y_scale": 0.03, "Y_zero_point": 128}
WINDOW = {"kernel": 3, "pad": 1, "order": "NHWC"}
IMAGE, FILTERS, DENSE = (1, 28, 28, 128), (128, 3, 3, 128), (1024, 1024)
# Each row has an operator, its engine, its arguments, and the shapes of its input and its weights.
LAYERS = {
    "FC, floats in and out, 1 row": ("FC", "DNNLOWP", TO_FLOATS, (1, 1024), DENSE),
    "FC, floats in and out, 64 rows": ("FC", "DNNLOWP", TO_FLOATS, (64, 1024), DENSE),
    "FC, `DNNLOWP_ROWWISE`, 64 rows": ("FC", "DNNLOWP_ROWWISE", FIXED, (64, 1024), DENSE),
    "Conv, scales for each batch": ("Conv", "DNNLOWP", WINDOW, IMAGE, FILTERS),
    "Conv, `DNNLOWP_ACC16` with outliers": (
        *("Conv", "DNNLOWP_ACC16", {**WINDOW, **FIXED, "nbits_in_non_outlier": 7}),
        *(IMAGE, FILTERS),
    ),
    "Conv, `DNNLOWP_16` with 12 bits": (
        *("Conv", "DNNLOWP_16", {**WINDOW, "activation_precision": 12, "weight_precision": 12}),
        *(IMAGE, FILTERS),
    ),
    "4-bit rows, `GREEDY`": ("FloatToFused4BitRowwiseQuantized", "GREEDY", {}, (1000, 64), None),
}


def best_time(run):
    run()
    count = max(1, int(0.02 / min(timeit.repeat(run, number=1, repeat=2))))
    return min(timeit.repeat(run, number=count, repeat=5)) / count


def build(op_type, engine, arguments, shape, filters):
    """Return the net, its init net and its input. Floats are quantized if the layer needs that."""
    from c2conv.netdef.build import make_net, make_op

    random = np.random.default_rng(0)
    x, fills = random.uniform(-2, 2, shape).astype(np.float32), []
    if filters:
        w = random.normal(0, np.prod(filters[1:]) ** -0.5, filters)
        fills = [
            make_op("GivenTensorFill", [], [name], shape=a.shape, values=a.ravel().tolist())
            for name, a in (("w", w), ("b", random.normal(0, 0.1, len(w))))
        ]
    weights = [fill.output[0] for fill in fills]
    ops = [make_op(op_type, ["x", *weights], ["y"], engine=engine, **arguments)]
    if filters and arguments != TO_FLOATS:
        outer = engine.removesuffix("_ACC16")
        shared = {k: v for k, v in arguments.items() if k in (*FIXED, "activation_precision")}
        ops = [
            make_op("Quantize", ["x"], ["x_q"], engine=outer, **shared),
            make_op(op_type, ["x_q", *weights], ["y_q"], engine=engine, **arguments),
            make_op("Dequantize", ["y_q"], ["y"], engine=outer),
        ]
    return make_net(ops, ["x", *weights], ["y"]), make_net(fills, [], weights), x


def time_in_caffe2(folder):
    """This part runs in the Python that has Caffe2."""
    from caffe2.proto import caffe2_pb2
    from caffe2.python import workspace

    times = []
    for index in range(len(LAYERS)):
        net, init = (
            caffe2_pb2.NetDef.FromString((folder / f"{name}{index}.pb").read_bytes())
            for name in ("net", "init")
        )
        net.name = "net"
        workspace.ResetWorkspace()
        workspace.RunNetOnce(init)
        workspace.FeedBlob("x", np.load(folder / f"x{index}.npy"))
        workspace.CreateNet(net)
        times.append(best_time(lambda: workspace.C.run_net("net", 1, False)))
        np.save(folder / f"y{index}.npy", workspace.FetchBlob("y"))
    print(json.dumps(times))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--caffe2", required=True, help="a Python that has Caffe2")
    python = parser.parse_args().caffe2
    import c2conv

    models = [build(*layer) for layer in LAYERS.values()]
    with tempfile.TemporaryDirectory() as work:
        for index, (net, init, x) in enumerate(models):
            Path(work, f"net{index}.pb").write_bytes(net.SerializeToString())
            Path(work, f"init{index}.pb").write_bytes(init.SerializeToString())
            np.save(Path(work, f"x{index}.npy"), x)
        one_thread = {**os.environ, "OMP_NUM_THREADS": "1"}
        command = [python, __file__, "--in-caffe2", work]
        done = subprocess.run(command, capture_output=True, text=True, env=one_thread)
        if done.returncode:
            sys.exit(f"Caffe2 failed:\n{done.stderr[-2000:]}")
        results = [np.load(Path(work, f"y{index}.npy")) for index in range(len(models))]
    times = json.loads(done.stdout.splitlines()[-1])
    print("| Operator | Caffe2, ms | c2conv, ms | On 2 threads | Values that differ |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for name, (net, init, x), theirs, expected in zip(LAYERS, models, times, results):
        row = [theirs]
        for threads in (1, 2):
            model = c2conv.prepare(net, init if init.op else None, threads=threads)
            row.append(best_time(lambda model=model, x=x: model.run(x)))
        differing = 1 - np.isclose(model.run(x)[0], expected, 1e-5, 1e-6).mean()
        cells = " | ".join(f"{seconds * 1e3:.3g}" for seconds in row)
        print(f"| {name} | {cells} | {differing:.2%} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--in-caffe2"]:
        time_in_caffe2(Path(sys.argv[2]))
    else:
        main()
