"""Make the nets for training, evaluation and prediction from a LayerModelHelper."""

from __future__ import annotations

from collections.abc import Collection

from c2conv.compat import missing_from
from c2conv.compat.python import core, schema
from c2conv.compat.python.layer_model_helper import LayerModelHelper
from c2conv.compat.python.layers.layers import InstantiationContext
from c2conv.compat.python.layers.tags import Tags
from c2conv.compat.python.regularizer import RegularizationBy

Included = Collection[str] | None
"""The tags of which a layer needs one, or None for all layers."""

_NAMES_AND_EXCLUDING_TAGS = {
    InstantiationContext.TRAINING: ("train_net", Tags.EXCLUDE_FROM_TRAIN),
    InstantiationContext.EVAL: ("eval_net", Tags.EXCLUDE_FROM_EVAL),
    InstantiationContext.PREDICTION: ("predict_net", Tags.EXCLUDE_FROM_PREDICTION),
}

__getattr__ = missing_from(__name__)


def _forward_net(
    model: LayerModelHelper, context: str, included: Included, init_net: core.Net | None = None
) -> core.Net:
    name, excluded = _NAMES_AND_EXCLUDING_TAGS[context]
    net = core.Net(name)
    for layer in model.layers:
        if excluded not in layer.tags and (included is None or layer.tags.intersection(included)):
            layer.add_operators(net, init_net, context)
    inputs, outputs = model.input_feature_schema.clone(), model.output_schema.clone()
    if context != InstantiationContext.PREDICTION:
        inputs, outputs = inputs + model.trainer_extra_schema, outputs + model.metrics_schema
    net.set_input_record(inputs)
    facts = outputs.field_names(), outputs.field_types(), outputs.field_blobs()
    columns = [
        column for column in zip(*facts, outputs.field_metadata()) if net.BlobIsDefined(column[2])
    ]
    if len(columns) < len(outputs.field_names()):  # the others come from excluded layers
        outputs = schema.from_column_list(*zip(*columns)) if columns else schema.Struct()
    net.set_output_record(outputs)
    return net


def generate_predict_net(model: LayerModelHelper, include_tags: Included = None) -> core.Net:
    return _forward_net(model, InstantiationContext.PREDICTION, include_tags)


def generate_eval_net(model: LayerModelHelper, include_tags: Included = None) -> core.Net:
    return _forward_net(model, InstantiationContext.EVAL, include_tags)


def generate_training_nets_forward_only(
    model: LayerModelHelper, include_tags: Included = None
) -> tuple[core.Net, core.Net]:
    init_net = model.create_init_net("train_init_net")
    return init_net, _forward_net(model, InstantiationContext.TRAINING, include_tags, init_net)


def generate_training_nets(
    model: LayerModelHelper, include_tags: Included = None
) -> tuple[core.Net, core.Net]:
    """Return the init net, and the net that takes one step on the losses and the penalties."""
    init_net, net = generate_training_nets_forward_only(model, include_tags)
    regularized = [(p.regularizer, p.parameter) for p in model.parameters.values() if p.regularizer]
    penalties = [add(net, init_net, blob, by=RegularizationBy.ON_LOSS) for add, blob in regularized]
    losses = [*(model.loss.field_blobs() if model.has_loss() else ()), *filter(None, penalties)]
    if not losses:
        return init_net, net
    all_grads = net.AddGradientOperators(losses)
    grads = {name: all_grads[name] for name in model.parameters if name in all_grads}
    for modify in model.post_grad_net_modifiers:
        modify(net, init_net, grads, modify_output_record=True)
    for name, grad in grads.items():
        if (optimizer := model.parameters[name].optimizer or model.default_optimizer) is None:
            raise AssertionError(f"{name!r} has no optimizer. Set the model's default_optimizer")
        optimizer(net, init_net, core.BlobReference(name), grad)
    for add, blob in regularized:
        add(net, init_net, blob, grads.get(str(blob)), by=RegularizationBy.AFTER_OPTIMIZER)
    for modify in model.final_net_modifiers:
        modify(net, init_net, all_grads, modify_output_record=True)
    return init_net, net
