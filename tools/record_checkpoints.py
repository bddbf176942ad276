"""Train small nets in real Caffe2, and record their checkpoints and their test nets' outputs.

Run it with a Python that has Caffe2:

    python tools/record_checkpoints.py tests/data/checkpoints
"""

import os
import pickle
import sys
from pathlib import Path

import numpy as np
from caffe2.proto import caffe2_pb2
from caffe2.python import brew, core, data_parallel_model, optimizer, utils, workspace
from caffe2.python.model_helper import ModelHelper
from caffe2.python.predictor import predictor_exporter

RNG = np.random.RandomState(0)
IMAGES = RNG.randint(0, 256, (8, 3, 6, 6)).astype(np.uint8)
STEPS = 5


def run(op_type, inputs, outputs, **arguments):
    workspace.RunOperatorOnce(core.CreateOperator(op_type, inputs, outputs, **arguments))


def save(name, blobs, **arguments):
    run("Save", [str(blob) for blob in blobs], [], db=name, db_type="minidb", **arguments)


def write_net(name, net):
    Path(name).write_bytes(net.Proto().SerializeToString())


def write_data_set():
    database = core.C.create_db("minidb", "images.minidb", core.C.Mode.new)
    transaction = database.new_transaction()
    for index, image in enumerate(IMAGES):
        tensors = map(utils.NumpyArrayToCaffe2Tensor, (image, np.array(index % 3, np.int32)))
        transaction.put(str(index), caffe2_pb2.TensorProtos(protos=tensors).SerializeToString())
    del transaction  # it must end before the database closes


def read(model):
    reader = core.BlobReference("reader")
    pixels, _ = model.net.TensorProtosDBInput([reader], ["pixels", "label"], batch_size=4)
    return normalize(model, pixels)


def normalize(model, pixels):
    data = model.Cast(pixels, "data", to=core.DataType.FLOAT)
    return model.StopGradient(model.Scale(data, data, scale=1 / 256), data)


def classify(model, is_test):
    top = brew.conv(model, "data", "conv", 3, 4, 3)
    top = brew.spatial_bn(model, top, "bn", 4, is_test=is_test, momentum=0.5)
    top = brew.fc(model, brew.relu(model, top, top), "fc1", 64, 8)
    return brew.fc(model, brew.dropout(model, top, top, is_test=is_test), "scores", 8, 3)


def loss_of(model, scale=1.0):
    prob, loss = model.SoftmaxWithLoss([classify(model, False), "label"], ["prob", "loss"])
    brew.accuracy(model, [prob, "label"], "accuracy")
    return [model.Scale(loss, "scaled_loss", scale=scale)]


def sgd(model):
    return optimizer.build_sgd(model, 0.05, momentum=0.9)


def train(model):
    run("CreateDB", [], ["reader"], db="images.minidb", db_type="minidb")
    model.param_init_net.Proto().device_option.random_seed = 1
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net)
    workspace.RunNet(model.net, STEPS)


def run_test_net(scope=""):
    """What the test net gives, in the workspace that training left."""
    with core.NameScope(scope):
        model = ModelHelper("test", init_params=False)
        workspace.FeedBlob(core.ScopedName("pixels"), IMAGES[:3])
        normalize(model, "pixels")
        prob = brew.softmax(model, classify(model, True), "prob")
    workspace.RunNetOnce(model.net)
    return model, workspace.FetchBlob(prob)


def single():
    model = ModelHelper("train")
    read(model)
    model.AddGradientOperators(loss_of(model))
    sgd(model)
    train(model)
    write_net("train_net.pb", model.net)
    unsaved = ("reader", "bn_mean", "bn_var")
    save("checkpoint.minidb", [b for b in workspace.Blobs() if b not in unsaved], chunk_size=100)
    test, prob = run_test_net()
    write_net("test_net.pb", test.net)
    params = [str(param) for param in test.GetAllParams()]
    meta = predictor_exporter.PredictorExportMeta(
        test.net.Proto(), params, ["pixels"], ["prob"], shapes={"pixels": [1, 3, 6, 6]}
    )
    predictor_exporter.save_to_db("minidb", "predictor.mdl", meta)
    blobs = {name: workspace.FetchBlob(name) for name in [*params, "conv_w_momentum"]}
    Path("detectron.pkl").write_bytes(pickle.dumps({"blobs": blobs, "cfg": "MODEL: {}"}, 2))
    return prob


def replicated():
    """Saved as Caffe2's ResNet-50 trainer does: a predictor that holds the training net."""
    model = ModelHelper("train")
    data_parallel_model.Parallelize_CPU(
        model,
        input_builder_fun=read,
        forward_pass_builder_fun=loss_of,
        optimizer_builder_fun=sgd,
        devices=[0, 1],
        optimize_gradient_memory=True,
        combine_spatial_bn=True,
    )
    train(model)
    write_net("replicas_net.pb", model.net)
    params = data_parallel_model.GetCheckpointParams(model)
    meta = predictor_exporter.PredictorExportMeta(
        model.net.Proto(), params, ["cpu_0/data"], ["cpu_0/prob"]
    )
    predictor_exporter.save_to_db("minidb", "replicas.mdl", meta)
    return run_test_net("cpu_0")[1]


def every_type():
    for code in "f2 f4 f8 i1 i2 i4 i8 u1 u2 b1".split():  # noqa: SIM905
        workspace.FeedBlob(code, (np.arange(-3, 7) * 50).astype(code).reshape(2, 5))
    workspace.FeedBlob("strings", np.array([b"a", b"", b"\xff"], object))
    workspace.FeedBlob("text", b"hello")
    workspace.FeedBlob("scalar", np.array(2, np.float32))
    workspace.FeedBlob("empty", np.zeros((0, 3), np.float32))
    run("Int8Quantize", ["f4"], ["quantized"], Y_scale=2.0, Y_zero_point=100)
    run("CreateCounter", [], ["counter"], init_count=4)
    run("CreateMutex", [], ["mutex"])
    save("types.minidb", workspace.Blobs(), chunk_size=4)


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    write_data_set()
    expected = {"pixels": IMAGES[:3]}
    for record in (single, replicated):
        expected[record.__name__] = record()
        workspace.ResetWorkspace()
    np.savez_compressed("expected.npz", **expected)
    every_type()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
