"""The messages of inference.proto. `make schema` writes inference.desc from it.

They live in a descriptor pool of their own, so that they load beside tritonclient's.
"""

from importlib import resources
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_files = descriptor_pb2.FileDescriptorSet.FromString(
    resources.files(__package__).joinpath("inference.desc").read_bytes()
)
DESCRIPTOR = descriptor_pool.DescriptorPool().AddSerializedFile(_files.file[0].SerializeToString())
SERVICE = DESCRIPTOR.services_by_name["GRPCInferenceService"]


def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(DESCRIPTOR.message_types_by_name[name])
