"""The message classes of caffe2.proto. `make schema` writes caffe2.desc and schema.pyi from it.

They live in a descriptor pool of their own, so that they load beside PyTorch or real Caffe2.
"""

from importlib import resources

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_files = descriptor_pb2.FileDescriptorSet.FromString(
    resources.files(__package__).joinpath("caffe2.desc").read_bytes()
)
DESCRIPTOR = descriptor_pool.DescriptorPool().AddSerializedFile(_files.file[0].SerializeToString())


def _message_class(name: str) -> type:
    message_class = message_factory.GetMessageClass(DESCRIPTOR.message_types_by_name[name])
    message_class.__module__ = __name__  # where pickle looks for it
    return message_class


Argument = _message_class("Argument")
BlobProto = _message_class("BlobProto")
BlobSerializationOptions = _message_class("BlobSerializationOptions")
CaffeDatum = _message_class("CaffeDatum")
DBReaderProto = _message_class("DBReaderProto")
DeviceOption = _message_class("DeviceOption")
ExecutionStep = _message_class("ExecutionStep")
HierarchyProto = _message_class("HierarchyProto")
MetaNetDef = _message_class("MetaNetDef")
NetDef = _message_class("NetDef")
NodeProto = _message_class("NodeProto")
OperatorDef = _message_class("OperatorDef")
PathNodeProto = _message_class("PathNodeProto")
PathProto = _message_class("PathProto")
PlanDef = _message_class("PlanDef")
QTensorProto = _message_class("QTensorProto")
SerializationOptions = _message_class("SerializationOptions")
TensorProto = _message_class("TensorProto")
TensorProtos = _message_class("TensorProtos")
TreeProto = _message_class("TreeProto")
