"""A net together with its parameters, and the net that fills them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from c2conv.compat import missing_from
from c2conv.compat.building.operators import as_list, require_operator
from c2conv.compat.python import core, scope
from c2conv.compat.python.modeling.initializers import Initializer
from c2conv.compat.python.modeling.parameter_info import ParameterInfo, ParameterTags
from c2conv.compat.python.modeling.parameter_sharing import parameter_sharing_context
from c2conv.compat.python.optimizer_context import DEFAULT_OPTIM, OptimizerContext
from c2conv.netdef.dataflow import free_blobs
from c2conv.netdef.net import Net as NetView
from c2conv.netdef.schema import DeviceOption, NetDef

_INIT_MARK = "/param_init_net"

__getattr__ = missing_from(__name__)


class ModelHelper:
    """`model.Relu(...)` adds an operator to `model.net`."""

    def __init__(
        self,
        name: str | None = None,
        init_params: bool = True,
        allow_not_known_ops: bool = True,
        skip_sparse_optim: bool = False,
        param_model: ModelHelper | None = None,
        arg_scope: Mapping[str, Any] | None = None,
    ) -> None:
        self.name = name or "model"
        self.net = core.Net(self.name)
        shared = param_model
        self.param_init_net: core.Net = (
            shared.param_init_net if shared else core.Net(f"{self.name}_init")
        )
        self.params: list[Any] = shared.params if shared else []
        self._computed_params: list[Any] = shared._computed_params if shared else []
        self.param_to_grad: dict[Any, Any] = shared.param_to_grad if shared else {}
        self.weights: list[Any] = []
        self.biases: list[Any] = []
        self.init_params = init_params
        self.skip_sparse_optim = skip_sparse_optim
        self.gradient_ops_added = False
        self.arg_scope = {"order": "NCHW", "use_cudnn": True, "cudnn_exhaustive_search": False}
        self.arg_scope.update(arg_scope or {})
        self._parameters_info: dict[str, ParameterInfo] = shared._parameters_info if shared else {}
        self._devices: list[int] = []

    def __getattr__(self, op_type: str) -> Any:
        require_operator(op_type)
        return getattr(self.net, op_type)

    def get_name(self) -> str:
        return self.name

    def Proto(self) -> NetDef:
        return self.net.Proto()

    def InitProto(self) -> NetDef:
        return self.param_init_net.Proto()

    def CreateDB(self, blob_out: Any, db: str, db_type: str, **kwargs: Any) -> Any:
        """Open a database in the init net, and return its reader."""
        return self.param_init_net.CreateDB([], blob_out, db=db, db_type=db_type, **kwargs)

    def TensorProtosDBInput(
        self, unused_blob_in: Any, blob_out: Any, batch_size: int, db: str, db_type: str
    ) -> Any:
        """Open a database in the init net, and read a batch from it at each run."""
        if unused_blob_in:
            raise AssertionError("to read from your own reader, call model.net.TensorProtosDBInput")
        reader = self.param_init_net.CreateDB([], f"dbreader_{db}", db=db, db_type=db_type)
        return self.net.TensorProtosDBInput(reader, blob_out, batch_size=batch_size)

    def RunAllOnGPU(self, *args: Any, **kwargs: Any) -> None:
        self.param_init_net.RunAllOnGPU(*args, **kwargs)
        self.net.RunAllOnGPU(*args, **kwargs)

    def create_param(
        self, param_name: Any, shape: Sequence[int], initializer: Initializer, tags: Any = None
    ) -> core.BlobReference:
        """Create a parameter. A name that was created before gives the same parameter again."""
        is_scoped = isinstance(param_name, core.BlobReference)
        name = (
            str(param_name)
            if is_scoped
            else parameter_sharing_context.get_parameter_name(param_name)
        )
        if info := self._parameters_info.get(name):
            if info.shape is not None and list(info.shape) != list(shape):
                raise AssertionError(f"the parameter {name!r} has the shape {info.shape} already")
            return info.blob
        info = initializer.create_param(
            param_name=core.BlobReference(name), init_net=self.param_init_net, shape=shape
        )
        chosen = OptimizerContext.current()
        for tag in filter(chosen.has, [DEFAULT_OPTIM, *as_list(tags)]):
            info.optimizer = chosen.get(tag)
        self._parameters_info[name] = info
        self.AddParameter(info.blob, tags)
        return info.blob

    def get_param_info(self, param: Any) -> ParameterInfo | None:
        return self._parameters_info.get(str(param))

    def GetDevices(self) -> list[int]:
        if not self._devices:
            raise AssertionError("the model has no devices. data_parallel_model gives it some")
        return self._devices

    def AddParameter(self, param: Any, tags: Any = None) -> None:
        tags = as_list(tags)
        (self._computed_params if ParameterTags.COMPUTED_PARAM in tags else self.params).append(
            param
        )
        if ParameterTags.WEIGHT in tags:
            self.weights.append(param)
        if ParameterTags.BIAS in tags:
            self.biases.append(param)

    def GetParams(self, namescope: str | None = None, top_scope: bool = False) -> list[Any]:
        return _in_scope(self.params, namescope)

    def GetComputedParams(self, namescope: str | None = None) -> list[Any]:
        return _in_scope(self._computed_params, namescope)

    def GetAllParams(self, namescope: str | None = None) -> list[Any]:
        return self.GetParams(namescope) + self.GetComputedParams(namescope)

    def Validate(self) -> None:
        if repeated := sorted(name for name, n in Counter(map(str, self.params)).items() if n > 1):
            raise AssertionError(f"these parameters are listed twice: {repeated}")

    def AddGradientOperators(self, *args: Any, **kwargs: Any) -> dict[Any, Any]:
        if self.gradient_ops_added:
            raise RuntimeError("the model has its gradient operators already")
        self.Validate()
        self.grad_map = self.net.AddGradientOperators(*args, **kwargs)
        self.gradient_ops_added = True
        self.param_to_grad = self.get_param_to_grad(self.params)
        self._infos_with(self.param_to_grad)
        return self.grad_map

    def _infos_with(self, gradients: Mapping[Any, Any]) -> list[ParameterInfo]:
        """Note each parameter's gradient in its info. One from `AddParameter` has no info yet."""
        for param, grad in gradients.items():
            self._parameters_info.setdefault(str(param), ParameterInfo(None, param)).grad = grad
        return [self._parameters_info[str(param)] for param in gradients]

    def GetOptimizationParamInfo(self, params: Iterable[Any] | None = None) -> list[ParameterInfo]:
        """Return the parameters that an optimizer updates, with their gradients."""
        asked = self.get_param_to_grad(params or ())
        return [
            info
            for info in self._infos_with(asked if params else self.param_to_grad)
            if not (self.skip_sparse_optim and isinstance(info.grad, core.GradientSlice))
        ]

    def get_param_to_grad(self, params: Iterable[Any]) -> dict[Any, Any]:
        if not self.gradient_ops_added:
            raise RuntimeError("the model has no gradients yet. Call AddGradientOperators first")
        return {param: self.grad_map[str(param)] for param in params if str(param) in self.grad_map}

    def GetCompleteNet(self) -> core.Net:
        """Join the init net and the net. `ConstructInitTrainNetfromNet` parts them again."""
        complete = self.param_init_net.Clone(f"{self.name}_complete_net")
        for op in complete.Proto().op:
            op.debug_info += _INIT_MARK
        if self.Proto().HasField("type"):
            complete.Proto().type = self.Proto().type
        return complete.AppendNet(self.net)

    def ConstructInitTrainNetfromNet(self, net: core.Net) -> None:
        def part(name: str, marked: bool) -> core.Net:
            ops = enumerate(net.Proto().op)
            mask = [index for index, op in ops if op.debug_info.endswith(_INIT_MARK) == marked]
            return net.Clone(f"{net}/generated_{name}", op_id_mask=mask, update_external_list=True)

        self.param_init_net, self.net = part("param_init_net", True), part("net", False)


def _in_scope(params: Iterable[Any], namescope: str | None) -> list[Any]:
    prefix = scope.CurrentNameScope() if namescope is None else namescope
    prefix = prefix and prefix.removesuffix("/") + "/"
    return [param for param in params if str(param).startswith(prefix)]


def ExtractPredictorNet(
    net_proto: NetDef,
    input_blobs: Iterable[Any],
    output_blobs: Iterable[Any],
    device: DeviceOption | None = None,
    renames: Mapping[str, str] | None = None,
    disabled_inputs: Iterable[Any] | None = None,
) -> tuple[core.Net, list[str]]:
    """The operators from the first that reads an input to the last that writes an output, and the
    parameters that they need."""
    inputs, outputs = list(map(str, input_blobs)), list(map(str, output_blobs))
    ops, known, disabled = (
        NetView.from_proto(net_proto).ops,
        set(inputs),
        set(map(str, disabled_inputs or ())),
    )
    last = max((op.index for op in ops if not set(op.outputs).isdisjoint(outputs)), default=-1)
    kept = []
    for op in ops[: last + 1]:
        if op.type != "StopGradient" and not known.isdisjoint(op.inputs):
            if op.has("is_test") and not op.get_bool("is_test"):
                raise ValueError(f"{op.place} has is_test=0. Build a net for testing instead")
            kept.append(op.with_blobs([n for n in op.inputs if n not in disabled], op.outputs))
            known.update(op.outputs)
    if missing := [name for name in outputs if name not in known]:
        raise ValueError(f"the outputs {missing} do not follow from the inputs {inputs}")
    params = [name for name in free_blobs(kept) if name not in inputs]
    proto = NetDef(external_input=[*inputs, *params], external_output=outputs)
    for op in kept:
        proto.op.append(op.proto)
        proto.op[-1].input[:] = op.inputs
        steps = [argument.n for argument in proto.op[-1].arg if argument.name == "step_net"]
        if device is not None:
            for each in (proto.op[-1], *(inner for step in steps for inner in step.op)):
                each.device_option.CopyFrom(device)
    names = dict(renames or {})
    net = core.Net(proto).Clone(f"{net_proto.name}_predict", names)
    return net, [names.get(name, name) for name in params]
