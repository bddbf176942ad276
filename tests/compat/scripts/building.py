"""Names, scopes and the nets that the builders make."""

import copy
import json

import numpy as np
from caffe2.proto import caffe2_pb2
from caffe2.python import brew, cnn, core, model_helper, scope, utils, workspace
from caffe2.python.modeling.initializers import Initializer
from caffe2.python.models import resnet
from google.protobuf import text_format


def raised(action, *args, **kwargs):
    try:
        action(*args, **kwargs)
    except Exception as error:
        return next(k.__name__ for k in type(error).__mro__ if k.__module__ == "builtins")


def ops(net):
    return [" ".join([op.type, *op.input, ">", *op.output]) for op in net.Proto().op]


def names(blobs):
    return [str(blob) for blob in blobs]


out = {}
net = core.Net("n")
with core.NameScope("s"):
    made = [net.Relu("x"), *net.Split("x", 2), net.Relu("x"), net.Const(3.0), net.Const([1], "k")]
    made += [
        net.NextName("a"),
        net.NextBlob("a"),
        net.NextBlob("a"),
        net.NextScopedBlob("x"),
        net.NextName(),
    ]
    with core.NameScope("top", reset=True):
        made += [
            scope.CurrentNameScope(),
            *net.AddScopedExternalInputs("e"),
            net.AddExternalInputs("f"),
            net.AddExternalInput("g"),
        ]
out["names"] = [names(made), ops(net), names(net.external_inputs), core.Net("n").Name()]
out["reference"] = [made[0].GetNameScope(), made[0].GetUnscopedName(), repr(made[0])]
out["copied"] = [str(copy.deepcopy(made[0] + "_2")), ops(copy.deepcopy(net))]
out["errors"] = [
    raised(getattr, net, "NoSuchOperator"),
    raised(net.AddExternalInput, "top/e"),
    raised(net.AddExternalOutput, "absent"),
    raised(net.GetBlobRef, "absent"),
    raised(utils.MakeArgument, "a", [1, 2.5]),
    raised(utils.MakeArgument, "a", None),
]
values = [True, 3, 0.5, "s", [], [1, 2], (0.5,), ["a"], np.float32(2.5), np.arange(2), range(2)]
out["arguments"] = [str(utils.MakeArgument("a", value)) for value in values]
out["tensor"] = str(utils.NumpyArrayToCaffe2Tensor(np.arange(2, dtype="int32"), "t"))
with core.DeviceScope(core.DeviceOption(caffe2_pb2.CUDA, 1)):
    op = core.CreateOperator("Relu", "x", "y", name="r", engine="CUDNN", alpha=None)
out["op"] = text_format.MessageToString(op)

chain = core.Net("chain")
chain.Tanh(chain.Add([chain.Relu("a", "b"), "w"], "c"), "d")
chain.Exp("b", "e")
part, results = chain.ClonePartial("part", {"b": "fed"}, [core.BlobReference("d")])
out["partial"] = [ops(part), names(results), sorted(names(part.external_inputs))]
out["clone"] = ops(chain.Clone("other", {"a": "z"}, [0, 3]))
out["appended"] = [ops(core.Net("whole").AppendNet(chain)), chain.UsesBlob("w")]

model = model_helper.ModelHelper(name="all", arg_scope={"order": "NHWC"})
with core.NameScope("m"), brew.arg_scope([brew.conv], pad=1, weight_init=("MSRAFill", {})):
    top = brew.conv(model, "data", "c1", 2, 4, 3)
    top = brew.conv(model, top, "c2", 4, 4, [3, 1], no_bias=True, pad=0)
    top = brew.conv_transpose(model, top, "up", 4, 2, 2, stride=2)
    top = brew.spatial_bn(model, top, "bn", 2, is_test=False)
    top = brew.instance_norm(
        model, brew.lrn(model, top, "lrn", size=3, alpha=0.1, beta=0.5), "in", 2
    )
    top = brew.concat(model, [top, brew.prelu(model, top, "prelu")], "both")
    top = brew.dropout(model, brew.max_pool(model, top, "pool", kernel=2), "drop", is_test=True)
    top = brew.fc(model, top, "fc", 140, 3, bias_init=("ConstantFill", {"value": 0.5}))
    top = brew.layer_norm(model, brew.elementwise_linear(model, top, "line", 3), "ln", 3)[0]
    model.create_param("own", [2], Initializer("UniformFill", min=1.0, max=2.0))
    brew.iter(model, "step")
    out["in_scope"] = names(model.GetAllParams())
out["layers"] = [ops(model.net), ops(model.param_init_net), names(model.weights + model.biases)]
workspace.RunNetOnce(model.param_init_net)
out["filled"] = [workspace.FetchBlob(f"m/{n}").tolist() for n in ("fc_b", "bn_riv", "prelu_slope")]
random = np.random.RandomState(0)
for param in model.params:
    workspace.FeedBlob(param, random.randn(*workspace.FetchBlob(param).shape).astype("float32"))
workspace.FeedBlob("m/data", random.randn(2, 5, 4, 2).astype("float32"))
workspace.RunNetOnce(model.net)
out["result"] = [workspace.FetchBlob(name).tolist() for name in (top, "m/bn_rm", "m/step")]

old = cnn.CNNModelHelper(name="old")
old.Softmax(old.FC(old.Relu(old.Conv("data", "c", 1, 2, 3), "c"), "f", 2, 2), "p")
old.LabelCrossEntropy(["p", "label"], "xent")
cut, params = model_helper.ExtractPredictorNet(old.Proto(), ["data"], ["p"], renames={"data": "x"})
out["extracted"] = [
    ops(cut),
    sorted(params),
    sorted(names(cut.external_inputs)),
    names(cut.external_outputs),
]

for key, build in {
    "cifar": lambda m: resnet.create_resnet_32x32(m, "data", 3, 1, 10),
    "next18": lambda m: resnet.create_resnext(m, "data", 3, 10, 18, 2, 4, is_test=True),
}.items():
    model = model_helper.ModelHelper(name=key)
    build(model)
    shapes, _ = workspace.InferShapesAndTypes(
        [model.param_init_net, model.net], {"data": [1, 3, 32, 32]}
    )
    out[key] = [f"{op.output[0]} {list(shapes[op.output[0]])}" for op in model.Proto().op]
print(json.dumps(out))
