"""Train the demo model in real Caffe2, and write it to c2conv/models/digits.

Use a Python that has Caffe2 and scikit-learn; docs/development.md says how to get one. The data
is scikit-learn's copy of the UCI handwritten digits: see c2conv/models/digits/README.md.
"""

from pathlib import Path

import numpy as np
from caffe2.python import brew, core, model_helper, optimizer, workspace
from caffe2.python.predictor import mobile_exporter
from sklearn.datasets import load_digits

FOLDER = Path(__file__).resolve().parent.parent / "c2conv" / "models" / "digits"
HELD_OUT = 360
EPOCHS = 40
BATCH = 32


def add_layers(model, is_test):
    blob = model.net.Scale("image", "scaled", scale=1 / 255)
    for layer, (inputs, outputs) in enumerate([(1, 16), (16, 32)], 1):
        blob = brew.conv(model, blob, f"conv{layer}", inputs, outputs, kernel=3, pad=1)
        blob = brew.spatial_bn(model, blob, f"norm{layer}", outputs, is_test=is_test)
        blob = brew.relu(model, blob, blob)
        blob = brew.max_pool(model, blob, f"pool{layer}", kernel=2, stride=2)
    blob = brew.dropout(model, blob, "dropped", ratio=0.25, is_test=is_test)
    return brew.fc(model, blob, "scores", 32 * 2 * 2, 10)


def train(images, labels):
    model = model_helper.ModelHelper("train")
    _, loss = model.net.SoftmaxWithLoss([add_layers(model, False), "label"], ["softmax", "loss"])
    model.AddGradientOperators([loss])
    optimizer.build_adam(model, 0.002)
    workspace.RunNetOnce(model.param_init_net)
    rng = np.random.default_rng(0)
    for _ in range(EPOCHS):
        for rows in np.array_split(rng.permutation(len(images)), len(images) // BATCH):
            workspace.FeedBlob("image", images[rows])
            workspace.FeedBlob("label", labels[rows])
            workspace.RunNetOnce(model.net)


def main():
    digits = load_digits()
    pixels = (digits.images[:, None] * 255 / 16).round().astype(np.uint8)
    images, labels = pixels.astype(np.float32), digits.target.astype(np.int32)
    with core.DeviceScope(core.DeviceOption(0, random_seed=0)):
        train(images[:-HELD_OUT], labels[:-HELD_OUT])

    model = model_helper.ModelHelper("digits", init_params=False)
    model.net.AddExternalOutput(brew.softmax(model, add_layers(model, True), "probabilities"))
    workspace.FeedBlob("image", images[-HELD_OUT:])
    workspace.RunNetOnce(model.net)
    expected = workspace.FetchBlob("probabilities")
    weights = [name for name in model.net.Proto().external_input if name != "image"]
    workspace.FeedBlob("image", images[:1])
    init, predict = mobile_exporter.Export(workspace, model.net, weights)
    predict.external_output[:] = ["probabilities"]

    (FOLDER / "init_net.pb").write_bytes(init.SerializeToString())
    (FOLDER / "predict_net.pb").write_bytes(predict.SerializeToString())
    np.savez_compressed(
        FOLDER / "held_out.npz",
        image=pixels[-HELD_OUT:],
        label=labels[-HELD_OUT:],
        probabilities=expected,
    )
    print(f"accuracy on held-out digits: {(expected.argmax(1) == labels[-HELD_OUT:]).mean():.3f}")


if __name__ == "__main__":
    main()
