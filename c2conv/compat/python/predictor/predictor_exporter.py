"""Save a predictor, with its weights, as one database, and load it again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from c2conv.compat import missing_from
from c2conv.compat.execution.state import RunError
from c2conv.compat.execution.workspaces import Workspace, proto_of
from c2conv.compat.python import core, scope, workspace
from c2conv.compat.python import predictor_constants as keys
from c2conv.compat.python.predictor import predictor_py_utils as utils
from c2conv.compat.python.predictor_constants import predictor_constants  # noqa: F401
from c2conv.errors import listed
from c2conv.netdef.build import make_op
from c2conv.netdef.schema import DeviceOption, MetaNetDef, NetDef

__getattr__ = missing_from(__name__)


def _key_method(kind: str) -> Any:
    return lambda meta: utils.get_comp_name(kind, meta.name)


@dataclass
class PredictorExportMeta:
    """What to export. An input or output that `shapes` lacks gets its shape from the workspace."""

    predict_net: Any
    parameters: list[Any]
    inputs: list[Any]
    outputs: list[Any]
    shapes: Mapping[str, Sequence[int]] | None = None
    name: str = ""
    extra_init_net: Any = None
    global_init_net: Any = None
    net_type: str | None = None
    num_workers: int | None = None

    def __post_init__(self) -> None:
        self.predict_net, self.shapes = proto_of(self.predict_net), self.shapes or {}
        self.parameters, self.inputs, self.outputs = (
            list(map(str, blobs)) for blobs in (self.parameters, self.inputs, self.outputs)
        )
        if len(set(self.inputs)) < len(self.inputs):
            raise AssertionError(f"an input is listed twice in {listed(self.inputs)}")
        if both := sorted({*self.inputs, *self.outputs}.intersection(self.parameters)):
            raise AssertionError(f"a parameter cannot be an input or output too: {listed(both)}")

    _replace = replace
    inputs_name = _key_method(keys.INPUTS_BLOB_TYPE)
    outputs_name = _key_method(keys.OUTPUTS_BLOB_TYPE)
    parameters_name = _key_method(keys.PARAMETERS_BLOB_TYPE)
    global_init_name = _key_method(keys.GLOBAL_INIT_NET_TYPE)
    predict_init_name = _key_method(keys.PREDICT_INIT_NET_TYPE)
    predict_net_name = _key_method(keys.PREDICT_NET_TYPE)


def _completed(net: NetDef, extra: Any, meta: PredictorExportMeta) -> NetDef:
    """Append the script's own operators to an init net, and mark it with the model's id."""
    net.arg.extend(argument for argument in meta.predict_net.arg if argument.name == "model_id")
    whole = core.Net(net, inplace=True)
    return (whole.AppendNet(extra) if extra else whole).Proto()


def _global_init_net(meta: PredictorExportMeta) -> NetDef:
    """Build the net that loads the parameters."""
    reader = [keys.PREDICTOR_DBREADER]
    load = make_op("Load", reader, meta.parameters)
    net = NetDef(name="global-init", op=[load], external_input=reader, external_output=load.output)
    return _completed(net, meta.global_init_net, meta)


def _predict_init_net(meta: PredictorExportMeta, ws: Workspace) -> NetDef:
    """Build the net that fills the inputs and outputs with zeros, so that they exist."""
    net = NetDef(name="predict-init", external_input=[*meta.inputs, *meta.outputs])
    for blob in net.external_input:
        if (shape := (meta.shapes or {}).get(blob)) is None:
            if not ws.has_blob(blob):
                raise RunError(f"the shape of {blob!r} is unknown. Run the net, or pass `shapes`")
            shape = ws.fetch_blob(blob).shape
        net.op.append(make_op("ConstantFill", [], [blob], shape=list(shape), value=0.0))
    return _completed(net, meta.extra_init_net, meta)


def get_meta_net_def(
    predictor_export_meta: PredictorExportMeta,
    ws: Workspace | None = None,
    db_type: str | None = None,
) -> MetaNetDef:
    meta, source, result = predictor_export_meta, predictor_export_meta.predict_net, MetaNetDef()
    predict_net = NetDef(
        name=source.name or "predict",
        op=source.op,
        arg=source.arg,
        partition_info=source.partition_info,
        type=meta.net_type,
        num_workers=meta.num_workers,
        external_input=[*meta.inputs, *meta.parameters],
        external_output=meta.outputs,
    )
    utils.AddNet(result, meta.predict_init_name(), _predict_init_net(meta, ws or Workspace.current))
    utils.AddNet(result, meta.global_init_name(), _global_init_net(meta))
    utils.AddNet(result, meta.predict_net_name(), predict_net)
    utils.AddBlobs(result, meta.parameters_name(), meta.parameters)
    utils.AddBlobs(result, meta.inputs_name(), meta.inputs)
    utils.AddBlobs(result, meta.outputs_name(), meta.outputs)
    return result


def set_model_info(
    meta_net_def: MetaNetDef, project_str: str, model_class_str: str, version: str
) -> None:
    info = MetaNetDef.ModelInfo(project=project_str, modelClass=model_class_str, version=version)
    meta_net_def.modelInfo.MergeFrom(info)


def save_to_db(
    db_type: str,
    db_destination: str,
    predictor_export_meta: PredictorExportMeta,
    use_ideep: bool = False,
    **kwargs: Any,
) -> None:
    """Write the nets and the workspace's parameters. Further keywords are arguments of Save."""
    workspace.FeedBlob(
        keys.META_NET_DEF, get_meta_net_def(predictor_export_meta).SerializeToString()
    )
    blobs = map(core.BlobReference, [keys.META_NET_DEF, *predictor_export_meta.parameters])
    database = {"db": str(db_destination), "db_type": db_type, "absolute_path": True, **kwargs}
    workspace.RunOperatorOnce(core.CreateOperator("Save", blobs, [], **database))


def load_from_db(
    filename: str, db_type: str, device_option: DeviceOption | None = None
) -> MetaNetDef:
    """Open the database, for the global init net to read, and return its nets."""
    reader = [keys.PREDICTOR_DBREADER]
    workspace.RunOperatorOnce(make_op("CreateDB", [], reader, db=str(filename), db_type=db_type))
    workspace.RunOperatorOnce(make_op("Load", reader, [keys.META_NET_DEF]))
    meta = MetaNetDef.FromString(workspace.FetchBlob(keys.META_NET_DEF))
    if device := device_option or scope.CurrentDeviceScope():
        for op in (op for entry in meta.nets for op in entry.value.op):
            op.device_option.CopyFrom(device)
    return meta


def prepare_prediction_net(
    filename: str, db_type: str, device_option: DeviceOption | None = None
) -> core.Net:
    """Load a predictor's parameters into the workspace, and create and return its net."""
    nets = utils.to_first_match_dict(load_from_db(filename, db_type, device_option).nets)
    if keys.PREDICT_NET_TYPE not in nets:
        raise RunError(f"its nets are {listed(nets)}. Use load_from_db for a model with a name")
    workspace.RunNetOnce(nets[keys.GLOBAL_INIT_NET_TYPE])
    workspace.RunNetOnce(nets[keys.PREDICT_INIT_NET_TYPE])
    net = core.Net(nets[keys.PREDICT_NET_TYPE])
    workspace.CreateNet(net)
    return net
