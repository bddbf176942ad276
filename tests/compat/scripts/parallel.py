"""data_parallel_model on the devices of one process, and ShuffleNet's layers."""

import json
import zlib

import numpy as np
from caffe2.proto import caffe2_pb2
from caffe2.python import brew, core, model_helper, optimizer, workspace
from caffe2.python import data_parallel_model as dpm
from caffe2.python.models import shufflenet

DEVICES = [0, 1, 2]


def given(*shape):
    values = np.random.RandomState(sum(shape)).randn(*shape).astype("float32")
    return "GivenTensorFill", {"values": values.ravel()}


def classify(model, x, width, scale):
    y = brew.fc(model, x, "y", width, 3, given(3, width))
    return [model.Scale(model.SoftmaxWithLoss([y, "label"], ["p", "loss"])[1], scale=scale)]


def convolutional(model, scale, is_test=False):
    x = "data"
    for name in "ab":
        x = brew.conv(model, x, name, 2, 2, 1, given(2, 2, 1, 1), no_bias=True)
        x = brew.tanh(
            model, brew.spatial_bn(model, x, name + "_bn", 2, is_test=is_test), name + "t"
        )
    return classify(model, x, 8, scale)


def momentum(model):
    return optimizer.build_sgd(model, 0.1, momentum=0.9, max_gradient_norm=0.5)


def by_hand(model):
    brew.add_weight_decay(model, 0.1)
    count = brew.iter(model, "ITER")
    rate = model.LearningRate(count, "LR", base_lr=0.1, policy="step", stepsize=2, gamma=0.5)
    for param in model.GetParams():
        grad = model.param_to_grad[param]
        velocity = model.param_init_net.ConstantFill(param, param + "_momentum", value=0.0)
        model.MomentumSGDUpdate(
            [grad, velocity, rate, param], [grad, velocity, param], momentum=0.9
        )


def build(forward, parallelize=dpm.Parallelize_CPU, **options):
    workspace.ResetWorkspace()
    optimizer.reset_optimizer_instance_count()
    model = model_helper.ModelHelper(name="model")
    parallelize(model, lambda model: None, forward, devices=DEVICES, **options)
    return model


def feed(seed):
    random = np.random.RandomState(seed)
    for device in DEVICES:
        workspace.FeedBlob(f"cpu_{device}/data", random.randn(3, 2, 2, 2).astype("float32"))
        workspace.FeedBlob(f"cpu_{device}/label", random.randint(3, size=3).astype("int32"))


def values(model):
    return {str(p): workspace.FetchBlob(p).ravel().tolist() for p in model.GetAllParams()}


def trained(forward, steps=1, **options):
    model = build(forward, **options)
    feed(0)
    dpm.RunInitNet(model)
    if "warmup_iterations" in options:
        dpm.RunWarmup(model)
    for seed in range(3):
        feed(seed)
        dpm.RunNet(model, steps)
    return values(model)


def blocks(**options):
    return trained(
        convolutional,
        2,
        parallelize=dpm.Parallelize_CPU_BMUF,
        param_update_builder_fun=by_hand,
        **options,
    )


def checkpoint():
    model = build(convolutional, optimizer_builder_fun=momentum)
    feed(0)
    dpm.RunInitNet(model)
    names = sorted(map(str, dpm.GetCheckpointParams(model)))
    for number, name in enumerate(names):
        workspace.FeedBlob(name, workspace.FetchBlob(name) + number)
    dpm.FinalizeAfterCheckpoint(model, cpu_mode=True)
    copies = [workspace.FetchBlob(name.replace("cpu_0/", "cpu_2/")) for name in names]
    return [names, [x.ravel().tolist() for x in copies], dpm.GetLearningRateBlobNames(model)]


def wiring(net):
    return [[op.type, *op.input, *op.output, op.device_option.device_id] for op in net.Proto().op]


def other_nets():
    model = build(lambda model, scale: convolutional(model, scale, is_test=True))
    net, params = dpm.ExtractPredictorNet(model, ["data"], ["y"], core.DeviceOption(caffe2_pb2.CPU))
    moved = dpm.ConvertNetForDevice(net, core.DeviceOption(caffe2_pb2.CUDA, 3))
    return [wiring(moved), sorted(map(str, params))]


def shufflenet_layers():
    model = model_helper.ModelHelper(name="model")
    shufflenet.create_shufflenet(model, "data", 3, 10, label="label")
    sizes = ("shape", "kernel", "stride", "pad", "group")
    layers = [
        (op.type, *op.input, *op.output, sorted((a.name, a.i, *a.ints) for a in stated))
        for net in (model.param_init_net, model.net)
        for op in net.Proto().op
        for stated in [[a for a in op.arg if a.name in sizes]]
    ]
    return [len(layers), zlib.crc32(json.dumps(sorted(layers)).encode())]


print(
    json.dumps(
        {
            "optimizer": trained(convolutional, optimizer_builder_fun=momentum),
            "by hand": trained(
                convolutional, param_update_builder_fun=by_hand, optimize_gradient_memory=True
            ),
            "own statistics": trained(
                convolutional, optimizer_builder_fun=momentum, broadcast_computed_params=False
            ),
            "shared": trained(
                convolutional,
                optimizer_builder_fun=momentum,
                shared_model=True,
                combine_spatial_bn=True,
            ),
            "blocks": blocks(),
            "nesterov blocks": blocks(
                nesterov=True,
                block_learning_rate=0.7,
                block_momentum=0.4,
                reset_momentum_sgd=True,
                warmup_iterations=2,
            ),
            "checkpoint": checkpoint(),
            "other nets": other_nets(),
            "shufflenet": shufflenet_layers(),
        }
    )
)
