"""Write one small file in each of c2conv's own formats, with a released version of c2conv.

    git worktree add ../release fc0a390
    python tools/record_released.py ../release tests/data/released

`tests/test_released_files.py` checks that these files still open. They stand for what users have
stored, so never write them again with a later version: add that version's files beside them.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np

RELEASE, OUTPUT = (Path(argument).resolve() for argument in sys.argv[1:])
sys.path.insert(0, str(RELEASE))

import c2conv.cli  # noqa: E402
import c2conv.compat  # noqa: E402

assert Path(c2conv.__file__).is_relative_to(RELEASE), f"imported {c2conv.__file__}"
c2conv.compat.install()

from caffe2.python import core, model_helper, rnn_cell, workspace  # noqa: E402

DIGITS = RELEASE / "c2conv" / "models" / "digits"


def cli(*arguments):
    c2conv.cli.main([str(argument) for argument in arguments], standalone_mode=False)


def save(net, path):
    Path(path).write_bytes(net.Proto().SerializeToString())


def digits():
    """The demo model, compiled and partitioned. Its pools stay operators in both files."""
    with np.load(DIGITS / "held_out.npz") as held_out:  # real Caffe2 computed these
        image, probabilities = held_out["image"][:4], held_out["probabilities"][:4]
    np.savez(OUTPUT / "digits.npz", image=image.astype(np.float32), probabilities=probabilities)
    flags = "--input", "image:float32[4,1,8,8]", "--keep-native", "MaxPool"
    cli("compile", DIGITS, *flags, "--target", "sse4", "--threads", 2, "-o", OUTPUT / "digits.c2m")
    cli("partition", DIGITS, *flags, "-o", OUTPUT / "digits_partitioned.pb")


def custom_nodes():
    """Gradient operators have no ONNX form. The one in place needs the attribute `caffe2_net`."""
    net = core.Net("custom_nodes")
    net.LeakyReluGradient(["x", "dy"], "leaky", alpha=0.25)
    net.Scale("leaky", "gated", scale=2.0)
    net.ReluGradient(["gate", "gated"], "gated")
    net.AddExternalOutput("leaky", "gated")
    model = c2conv.caffe2_to_onnx(
        net.Proto(),
        {"gate": np.float32([1, 1, 0, 1])},
        {"x": ("float32", [4]), "dy": ("float32", [4])},
        allow_custom_ops=True,
    )
    (OUTPUT / "custom_nodes.onnx").write_bytes(model.SerializeToString())


def weights():
    """Each kind of blob, as .npz, as safetensors, and as a minidb that a script saved."""
    init = core.Net("init")
    values = bytes([130, 126, 128, 129, 132, 127])
    init.Int8GivenTensorFill([], "w", shape=[2, 3], values=values, Y_scale=0.5, Y_zero_point=128)
    init.Int8GivenIntTensorFill([], "b", shape=[2], values=[4, -8], Y_scale=0.125, Y_zero_point=0)
    init.GivenTensorFill([], "floats", shape=[2, 3], values=[0.5, -1.0, 2.0, 3.0, 4.0, 5.0])
    init.FloatToHalf("floats", "halves")
    init.GivenTensorInt64Fill([], "keys", shape=[2], values=[2**40, -7])
    init.GivenTensorStringFill([], "words", shape=[3], values=[b"a\0", b"", b"\xff"])
    init.CreateCounter([], "counter", init_count=5)

    workspace.RunNetOnce(init)
    path = str(OUTPUT / "weights.minidb")
    options = {"db": path, "db_type": "minidb", "absolute_path": 1, "chunk_size": 4}
    workspace.RunOperatorOnce(core.CreateOperator("Save", workspace.Blobs(), [], **options))

    # The release leaves the strings and the counter out of these two, with a warning.
    save(init, "init_net.pb")
    for suffix in "npz", "safetensors":
        cli("weights", "init_net.pb", "-o", OUTPUT / f"weights.{suffix}")


def lstm_training():
    """The release had a recurrent gradient operator of its own."""
    model = model_helper.ModelHelper()
    states = rnn_cell.LSTM(
        model, "x", "lengths", None, 2, [3, 2], "lstm", outputs_with_grads=(0, 3)
    )
    model.AddGradientOperators({states[0]: "d_all", states[3]: "d_last"})
    save(model.net, OUTPUT / "lstm_training.pb")


with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    os.environ["C2CONV_CACHE"] = scratch
    digits()
    custom_nodes()
    weights()
    lstm_training()
