"""Build operators, nets and plans."""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace

from c2conv.compat import missing_from
from c2conv.compat.building.nets import Net
from c2conv.compat.building.operators import (
    BlobReference,
    CreateOperator,
    CreatePythonOperator,
    GradientSlice,
    IsOperator,
    ScopedBlobReference,
    ScopedName,
)
from c2conv.compat.building.plans import (
    ExecutionStep,
    Plan,
    execution_step,
    scoped_execution_step,
    to_execution_step,
)
from c2conv.compat.proto import caffe2_pb2
from c2conv.compat.python.scope import DeviceScope, NameScope
from c2conv.compat.python.workspace import GlobalInit

__all__ = [
    "BlobReference",
    "CreateOperator",
    "CreatePythonOperator",
    "DataType",
    "DeviceOption",
    "DeviceScope",
    "ExecutionStep",
    "GlobalInit",
    "GradientSlice",
    "IsGPUDeviceType",
    "IsOperator",
    "NameScope",
    "Net",
    "Plan",
    "ScopedBlobReference",
    "ScopedName",
    "execution_step",
    "scoped_execution_step",
    "to_execution_step",
]

DataType = SimpleNamespace(**dict(caffe2_pb2.TensorProto.DataType.items()))

__getattr__ = missing_from(__name__)


def DeviceOption(
    device_type: int,
    device_id: int = 0,
    random_seed: int | None = None,
    node_name: str | None = None,
    numa_node_id: int | None = None,
    extra_info: Sequence[str] | None = None,
) -> caffe2_pb2.DeviceOption:
    return caffe2_pb2.DeviceOption(
        device_type=device_type,
        device_id=device_id,
        random_seed=random_seed,
        node_name=node_name,
        numa_node_id=numa_node_id,
        extra_info=extra_info,
    )


def IsGPUDeviceType(device_type: int) -> bool:
    return device_type in (caffe2_pb2.CUDA, caffe2_pb2.HIP)
