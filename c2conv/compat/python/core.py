"""Build operators, nets and plans."""

# ruff: noqa: F401  (the module only gathers names for scripts)

from types import SimpleNamespace

from c2conv.compat import missing_from
from c2conv.compat.building.device_copies import (
    InjectCrossDeviceCopies,
    InjectDeviceCopiesAmongNets,
    InjectDeviceCopiesAmongNetsWithoutB2D,
)
from c2conv.compat.building.devices import DeviceOptionOf as DeviceOption
from c2conv.compat.building.devices import (
    InferBlobDevices,
    InferOpBlobDevices,
    InferOpBlobDevicesAsDict,
    InferOpDeviceAsBlobDevices,
    IsGPUDeviceType,
    device_equal,
    device_option_equal,
)
from c2conv.compat.building.nets import Net, clone_and_bind_net, get_net_name
from c2conv.compat.building.operators import (
    BlobReference,
    CreateOperator,
    CreatePythonOperator,
    GradientSlice,
    IsOperator,
    IsOperatorWithEngine,
    ScopedBlobReference,
    ScopedName,
    operator_types,
    output_to_list,
)
from c2conv.compat.building.plans import (
    ExecutionStep,
    Plan,
    execution_step,
    scoped_execution_step,
    to_execution_step,
)
from c2conv.compat.building.rewriting import (
    get_op_ids_in_path,
    get_output_producers,
    get_ssa,
    get_undefined_blobs,
    remap_input,
)
from c2conv.compat.execution.devices import (
    SetEnginePref,
    SetGlobalEnginePref,
    SetOpEnginePref,
    SetPerOpEnginePref,
)
from c2conv.compat.gradients.registry import GradientRegistry
from c2conv.compat.proto import caffe2_pb2
from c2conv.compat.python import scope, utils, workspace
from c2conv.compat.python.scope import DeviceScope, NameScope
from c2conv.compat.python.workspace import C, GlobalInit

DataType = SimpleNamespace(**dict(caffe2_pb2.TensorProto.DataType.items()))

_missing = missing_from(__name__)


def __getattr__(name: str) -> object:
    return operator_types() if name == "_REGISTERED_OPERATORS" else _missing(name)
