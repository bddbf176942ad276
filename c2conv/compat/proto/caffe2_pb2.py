"""Caffe2's messages and device types."""

from c2conv.compat import missing_from
from c2conv.netdef.schema import (
    DESCRIPTOR,
    Argument,
    BlobProto,
    BlobSerializationOptions,
    DBReaderProto,
    DeviceOption,
    ExecutionStep,
    NetDef,
    OperatorDef,
    PlanDef,
    QTensorProto,
    SerializationOptions,
    TensorProto,
    TensorProtos,
)

__all__ = [
    "DESCRIPTOR",
    "Argument",
    "BlobProto",
    "BlobSerializationOptions",
    "DBReaderProto",
    "DeviceOption",
    "ExecutionStep",
    "NetDef",
    "OperatorDef",
    "PlanDef",
    "QTensorProto",
    "SerializationOptions",
    "TensorProto",
    "TensorProtos",
]

CPU = PROTO_CPU = 0
CUDA = PROTO_CUDA = 1
MKLDNN = PROTO_MKLDNN = 2
OPENGL = PROTO_OPENGL = 3
OPENCL = PROTO_OPENCL = 4
IDEEP = PROTO_IDEEP = 5
HIP = PROTO_HIP = 6

__getattr__ = missing_from(__name__)
