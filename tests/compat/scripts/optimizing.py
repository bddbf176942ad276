"""The rarer optimizers and options, regularizers, net modifiers and a model made of layers."""

import json
import warnings
from types import SimpleNamespace

import numpy as np
from caffe2.python import (
    brew,
    core,
    layer_model_helper,
    layer_model_instantiator,
    model_helper,
    optimizer,
    regularizer,
    schema,
    workspace,
)
from caffe2.python.modeling.compute_histogram_for_blobs import ComputeHistogramForBlobs
from caffe2.python.modeling.compute_norm_for_blobs import ComputeNormForBlobs
from caffe2.python.modeling.compute_statistics_for_blobs import ComputeStatisticsForBlobs
from caffe2.python.modeling.get_entry_from_blobs import GetEntryFromBlobs
from caffe2.python.modeling.gradient_clipping import GradientClipping
from caffe2.python.modeling.initializers import Initializer
from caffe2.python.modeling.parameter_sharing import ParameterSharing
from caffe2.python.optimizer_context import UseOptimizer


def values(blob):
    return workspace.FetchBlob(blob).ravel().tolist()


def run(init_net, net, params, runs=3, **feeds):
    """Run a net on seeded parameters. A feed that is a tuple is the shape of random floats."""
    random = np.random.RandomState(1)
    workspace.ResetWorkspace()
    workspace.RunNetOnce(init_net)
    shapes = {str(param): workspace.FetchBlob(param).shape for param in params}
    for name, feed in sorted({**shapes, **feeds}.items()):
        is_shape = isinstance(feed, tuple)
        workspace.FeedBlob(name, random.randn(*feed).astype("float32") if is_shape else feed)
    workspace.CreateNet(net)
    workspace.RunNet(net, runs)


def classifier(sparse=True, dense=True):
    optimizer.reset_optimizer_instance_count()
    model, rows = model_helper.ModelHelper(name="model"), "rows"
    if sparse:
        rows = model.Gather([model.create_param("table", [4, 3], Initializer("XavierFill")), "ids"])
    if dense:
        rows = brew.fc(model, rows, "y", 3, 3)
    model.AddGradientOperators([model.SoftmaxWithLoss([rows, "label"], ["p", "loss"])[1]])
    return model


def train(model, *fetched, runs=3):
    feeds = {"ids": np.array([2, 0], "int32"), "label": np.array([0, 2], "int32")}
    run(model.param_init_net, model.net, model.params, runs, rows=(2, 3), **feeds)
    return {str(blob): values(blob) for blob in [*model.params, *fetched]}


def optimized(build, fetched=(), sparse=True, dense=True, **options):
    model = classifier(sparse, dense)
    return train(model, *build(model, **options).get_auxiliary_parameters().local, *fetched)


warnings.filterwarnings("ignore", "as in Caffe2, .* does not apply 'lars'")
o, rate = optimizer, {"base_learning_rate": 0.1}
scaling = SimpleNamespace(stepsize=2, upper_bound_iter=9, scale=0.5, to_aux=True)
rowwise = {"dense": False, "rowWise": True, "weight_decay": 0.3, **rate}
out = {
    "ftrl": optimized(o.build_ftrl, engine="", alpha=1.0, beta=0.1, lambda1=0.01, lambda2=0.1),
    "gftrl": optimized(o.build_gftrl, sparse=False, alpha=1.0, beta=0.1, lambda1=0.01, lambda2=0.1),
    "wngrad": optimized(
        o.build_wngrad, ["y_w_update"], output_effective_lr_and_update=1, moment_init=2.0, **rate
    ),
    "storm": optimized(o.build_storm, **rate),
    "yellowfin": optimized(o.build_yellowfin, sparse=False, curv_win_width=2),
    "decay_adagrad": optimized(o.build_decay_adagrad, beta1=0.5, weight_decay=0.1, **rate),
    "weight_scale": optimized(
        o.build_adagrad, ["y_w_effective_lr"], weight_scale=scaling, output_effective_lr=1, **rate
    ),
    "counter": optimized(o.build_adagrad, counter_halflife=5, **rowwise),
    "radam": optimized(o.build_adam, enableRAdam=True, **rate),
    "smart_decay": optimized(o.build_adam, dense=False, use_smart_decay=True, **rate),
    "adam_without_lars": optimized(o.build_adam, lars=0.5, **rate),
    "adadelta_without_lars": optimized(o.build_adadelta, lars=0.5, **rate),
    "rms_prop_without_lars": optimized(o.build_rms_prop, sparse=False, lars=0.5, **rate),
    "decay_without_lars": optimized(o.build_decay_adagrad, lars=0.5, **rate),
    "by_position": optimized(lambda model: o.build_adagrad(model, 0.1, None, 0.01)),
    "adaption": optimized(o.build_adam, use_lr_adaption=True, **rate),
}

model = model_helper.ModelHelper(name="shared")
with UseOptimizer({"BIAS": o.SgdOptimizer(0.5)}), ParameterSharing({"second": "first"}):
    rows = core.BlobReference("rows")
    for name in ("first", "second"):
        with core.NameScope(name):
            rows = brew.fc(model, rows, "y", 3, 3)
rows = brew.fc(model, rows, "frozen", 3, 3, freeze_bias=True)
model.AddGradientOperators([model.SoftmaxWithLoss([rows, "label"], ["p", "loss"])[1]])
o.build_adagrad(model, 0.1)
out["shared"] = train(model, "frozen_b")

r = regularizer
for each in [
    r.L1Norm(0.1),
    r.L2Norm(0.1),
    r.LpNorm(0.1, 0.7),
    r.L0ApproxNorm(0.1, alpha=2.0, budget=1),
    r.L1NormTrimmed(0.1, 1),
    r.ElasticNet(0.1, 0.2),
    r.ElasticNetL1NormTrimmed(0.1, 0.2, 2),
    r.GroupL1Norm(0.1, [1, 2], stabilizing_val=0.5),
    r.LogBarrier(0.1),
    r.BoundedGradientProjection(-0.5, 0.5, left_open=True, epsilon=0.1),
    r.MaxNorm(1.5),
    r.ConstantNorm(2.0),
    r.SparseL1Norm(0.1),
    r.SparseL2Norm(0.1),
]:
    init, net, table = core.Net("init"), core.Net("net"), core.BlobReference("table")
    penalty = each(net, init, table, by=r.RegularizationBy.ON_LOSS)
    each(net, init, table, core.GradientSlice("ids", "rows"), by=r.RegularizationBy.AFTER_OPTIMIZER)
    run(init, net, [], 1, table=(4, 3), rows=(2, 3), ids=np.array([2, 0], "int64"))
    out[type(each).__name__] = [penalty and values(penalty), values(table)]

for key, options in {
    "by_norm": {"clip_threshold": 0.05, "use_parameter_norm": True, "blobs_to_exclude": ["y_b"]},
    "by_value": {"clip_min": -0.1, "clip_max": 0.2},
}.items():
    model = classifier()
    GradientClipping(key, **options)(model.net, grad_map=dict(model.param_to_grad))
    # Only one run, since Caffe2 multiplies its threshold by the norm again at each run.
    out[key] = train(model, "y_w_grad", "y_b_grad", runs=1)

model = classifier()
o.build_sgd(model, 0.5)
for monitor in [
    ComputeNormForBlobs(["y_w"], 0, p=1, compute_averaged_norm=True, row_index=1),
    ComputeHistogramForBlobs(["y_w"], 0, 4, -1, 1, accumulate=True),
    GetEntryFromBlobs(["y_w"], 0, 1, 2),
    GetEntryFromBlobs(["y_w"], 0, 1, -1),
    ComputeStatisticsForBlobs(["y_w"], 1),
]:
    monitor(model.net, modify_output_record=True)
del model.net.Proto().op[-1]  # the last monitor's Print
record = model.net.output_record()
out["monitors"] = [record.field_names(), train(model, *record.field_blobs())]

features = schema.Struct(
    ("a", schema.Scalar((np.float32, (2,)))), ("b", schema.Scalar((np.float32, (1,))))
)
model = layer_model_helper.LayerModelHelper(
    "layers", features, schema.Struct(("label", np.float32))
)
model.default_optimizer = o.SgdOptimizer(0.1)
hidden = model.FC(model.Concat(model.input_feature_schema), 4, weight_reg=r.L2Norm(0.2))
hidden = model.Dropout(model.Tanh(hidden, 1), ratio=0.0)
prediction = model.FC(hidden, 1, bias_optim=model.NoOptim)
model.output_schema = schema.Struct(("prediction", prediction))
model.loss = model.BatchMSELoss(model.trainer_extra_schema + model.output_schema)
predict_net = layer_model_instantiator.generate_predict_net(model)
init, net = layer_model_instantiator.generate_training_nets(model)
run(init, net, model.params, a=(5, 2), b=(5, 1), label=(5,))
workspace.RunNetOnce(predict_net)
out["layers"] = {str(blob): values(blob) for blob in [*model.params, prediction()]}
out["layer_nets"] = [[op.type for op in predict_net.Proto().op], hidden.field_type().shape]
print(json.dumps(out))
