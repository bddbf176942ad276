"""Messages to and from bytes."""

from google.protobuf.message import Message


def serialize_protobuf_struct(protobuf_struct: Message) -> bytes:
    return protobuf_struct.SerializeToString()


def deserialize_protobuf_struct(serialized_protobuf: bytes, struct_type: type[Message]) -> Message:
    return struct_type.FromString(serialized_protobuf)
