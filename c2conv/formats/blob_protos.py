"""Convert blobs to and from BlobProtos, as checkpoints store them. Large tensors come in chunks."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from google.protobuf.message import DecodeError

from c2conv.errors import InvalidError, UnsupportedError, printable
from c2conv.netdef import blobs, wire
from c2conv.netdef.blobs import Array, Blob, DType, Packing, Quantization, Quantized
from c2conv.netdef.indexes import FrozenIndex, Index, keys_of, make_index
from c2conv.netdef.schema import BlobProto, TensorProto, TensorProtos

CHUNK_ELEMENTS = 1_000_000

_TENSOR, _INT8_TENSOR, _STRING = "Tensor", "Int8TensorCPU", "std::string"
_MUTEX = "std::unique_ptr<std::mutex>"
_COUNTER = "std::unique_ptr<Counter<int64_t>>"
_INDEX = "std::unique_ptr<caffe2::IndexBase>"
_OLD_TENSOR_TYPES = ("TensorCPU", "TensorCUDA")
_BFLOAT16_FORMAT = 1
_FIXED_WIDTH: dict[int, DType] = {
    TensorProto.FLOAT_DATA_FIELD_NUMBER: blobs.FLOAT32,
    TensorProto.DOUBLE_DATA_FIELD_NUMBER: blobs.FLOAT64,
}
_VARINTS = (TensorProto.INT32_DATA_FIELD_NUMBER, TensorProto.INT64_DATA_FIELD_NUMBER)


class DamagedBlobError(Exception):
    """Says what is wrong with a blob. The reader adds its name and the file's."""


@dataclass(frozen=True)
class Serialized:
    """An object that only Caffe2 can rebuild. It is saved as it was read."""

    type: str
    chunks: tuple[bytes, ...]


class Savable(ABC):
    """An object of a script's workspace that knows its own saved form."""

    @abstractmethod
    def saved(self, name: str) -> BlobProto: ...


def decode_blob(chunks: Sequence[memoryview]) -> Blob:
    """Decode a blob from its serialized BlobProtos. The result shares no memory with them."""
    try:
        parts = [_split_tensor(chunk) for chunk in chunks]
        proto, tensor = parts[0]
        if proto.type in (_TENSOR, *_OLD_TENSOR_TYPES) and tensor is not None:
            if _has_elements(tensor):
                return _assemble([decode_chunk(body) for _, body in parts if body is not None])
        elif len(chunks) > 1 and not proto.content_num_chunks:
            raise DamagedBlobError("is stored twice")
        elif proto.type == _INT8_TENSOR:
            return _decode_quantized(proto)
        elif proto.type == _STRING:
            return proto.content
        elif proto.type == _COUNTER and tensor is not None:
            return blobs.Counter(decode_chunk(tensor).values.item())
        elif proto.type == _INDEX and tensor is not None and _has_elements(tensor):
            most, is_frozen = map(int, proto.content.split() or (2**63 - 1, 0))
            return make_index(_assemble([decode_chunk(tensor)]), most, bool(is_frozen))
        elif proto.type == _MUTEX:
            return blobs.Mutex()
    except (DecodeError, ValueError, OverflowError, InvalidError) as error:
        raise DamagedBlobError(f"is damaged ({printable(str(error)) or 'cut short'})") from None
    return Serialized(str(proto.type), tuple(map(bytes, chunks)))


def _split_tensor(data: memoryview) -> tuple[BlobProto, memoryview | None]:
    rest, tensor = [], None
    for field in wire.fields(data):
        if (field.number, field.kind) == (BlobProto.TENSOR_FIELD_NUMBER, wire.DELIMITED):
            tensor = data[field.body : field.end]
        else:
            rest.append(data[field.start : field.end])
    return BlobProto.FromString(b"".join(rest)), tensor


def _has_elements(tensor: memoryview) -> bool:
    """Whether a tensor has data. It has none if it was never written, or holds objects."""
    for field in wire.fields(tensor):
        if field.number == TensorProto.DATA_TYPE_FIELD_NUMBER:
            return wire.read_varint(tensor, field.body)[0] != TensorProto.UNDEFINED
    return True


@dataclass(frozen=True)
class Chunk:
    """A part of a flattened tensor, which starts at the element `begin`."""

    shape: tuple[int, ...]
    begin: int
    values: Array


def decode_chunk(data: memoryview) -> Chunk:
    """Parse a TensorProto. Packed numbers never become Python objects."""
    rest, runs = [], []
    for field in wire.fields(data):
        body = data[field.body : field.end]
        if field.number in _FIXED_WIDTH:
            runs.append(np.frombuffer(body, _FIXED_WIDTH[field.number]))
        elif field.number in _VARINTS:
            runs.append(wire.packed_varints(body))
        elif field.number == TensorProto.DATA_TYPE_FIELD_NUMBER:
            _dtype_of(wire.read_varint(body, 0)[0])  # protobuf takes an unknown one for FLOAT
            rest.append(data[field.start : field.end])
        else:
            rest.append(data[field.start : field.end])
    proto = TensorProto.FromString(b"".join(rest))
    values = _elements(proto, _dtype_of(proto.data_type), runs)
    if any(size < 0 for size in proto.dims):
        raise ValueError("a size is negative")
    if proto.HasField("segment") and proto.segment.end - proto.segment.begin != len(values):
        raise ValueError("a chunk does not have as many elements as it says")
    return Chunk(tuple(proto.dims), proto.segment.begin, values)


def _dtype_of(data_type: int) -> DType:
    """BYTE is the older name of UINT8. Data sets still use it for pixels."""
    return blobs.UINT8 if data_type == TensorProto.BYTE else blobs.dtype_of(data_type)


def decode_chunks(data: memoryview) -> list[Chunk]:
    """Parse a TensorProtos."""
    tag = (TensorProtos.PROTOS_FIELD_NUMBER, wire.DELIMITED)
    fields = list(wire.fields(data))
    if any((field.number, field.kind) != tag for field in fields):
        raise ValueError("it is not a list of tensors")
    return [decode_chunk(data[field.body : field.end]) for field in fields]


def _elements(proto: TensorProto, dtype: DType, runs: list[Array]) -> Array:
    if dtype == blobs.STRING:
        return np.array(list(proto.string_data), object)
    if proto.data_format == _BFLOAT16_FORMAT and dtype == blobs.FLOAT32:
        return (np.frombuffer(proto.raw_data, "<u2").astype(np.uint32) << 16).view(dtype)
    if proto.data_format:
        raise ValueError(f"its data format, {proto.data_format}, is unknown")
    if not runs:
        return np.frombuffer(proto.byte_data or proto.raw_data, dtype)
    values = runs[0] if len(runs) == 1 else np.concatenate(runs)
    if (values.dtype.kind == "f") != (dtype in (blobs.FLOAT32, blobs.FLOAT64)):
        raise ValueError(f"its elements are not {dtype}")
    if dtype == blobs.FLOAT16:
        return values.astype(np.uint16).view(dtype)
    return values.astype(dtype, copy=False)


def _assemble(chunks: list[Chunk]) -> Array:
    shape, dtype = chunks[0].shape, chunks[0].values.dtype
    if any((chunk.shape, chunk.values.dtype) != (shape, dtype) for chunk in chunks):
        raise DamagedBlobError("is stored twice, with different types")
    chunks.sort(key=lambda chunk: chunk.begin)
    size, position = math.prod(shape), 0
    for chunk in [*chunks, Chunk(shape, size, np.empty(0))]:
        if chunk.begin > position:
            raise DamagedBlobError(
                f"lacks a chunk: elements {position:,} to {chunk.begin:,} of {size:,} are missing"
            )
        if chunk.begin < position:
            raise DamagedBlobError(f"has element {chunk.begin:,} twice, or past its end")
        position += len(chunk.values)
    return np.concatenate([chunk.values for chunk in chunks]).reshape(shape)


def _decode_quantized(proto: BlobProto) -> Quantized:
    tensor = proto.qtensor
    values = np.array(tensor.data, np.int32).astype(blobs.dtype_of(tensor.data_type))
    return Quantized(values.reshape(tensor.dims), Quantization(tensor.scale, int(tensor.bias)))


def encode_blob(
    name: str, blob: Blob, chunk_size: int = CHUNK_ELEMENTS, as_bfloat16: bool = False
) -> Iterator[bytes]:
    """Serialize a blob as BlobProtos. A tensor gets one for each `chunk_size` elements."""
    if isinstance(blob, Index):
        keys, state = keys_of(blob), b"%d %d" % (blob.max_elements, isinstance(blob, FrozenIndex))
        body = encode_chunk(name, Chunk(keys.shape, 0, keys))
        head = BlobProto(name=name, type=_INDEX, content=state).SerializeToString()
        yield head + wire.header(BlobProto.TENSOR_FIELD_NUMBER, len(body)) + body
    elif isinstance(blob, np.ndarray):
        flat = blob.reshape(-1)
        head = BlobProto(name=name, type=_TENSOR).SerializeToString()
        for begin in range(0, max(flat.size, 1), chunk_size):
            part = Chunk(blob.shape, begin, flat[begin : begin + chunk_size])
            body = encode_chunk(name, part, as_bfloat16)
            yield head + wire.header(BlobProto.TENSOR_FIELD_NUMBER, len(body)) + body
    elif isinstance(blob, Serialized):
        for chunk in blob.chunks:
            proto = BlobProto.FromString(chunk)
            proto.name = name
            yield proto.SerializeToString()
    elif isinstance(blob, Quantized) and not isinstance(blob.quantization, Packing):
        yield _encode_quantized(name, blob).SerializeToString()
    elif isinstance(blob, bytes):
        yield BlobProto(name=name, type=_STRING, content=blob).SerializeToString()
    elif isinstance(blob, blobs.Counter):
        count = TensorProto(
            name=name, dims=[1], data_type=TensorProto.INT64, int64_data=[blob.count]
        )
        yield BlobProto(name=name, type=_COUNTER, tensor=count).SerializeToString()
    elif isinstance(blob, Savable):
        yield blob.saved(name).SerializeToString()
    elif isinstance(blob, blobs.Mutex):
        yield BlobProto(name=name, type=_MUTEX, content=b"").SerializeToString()
    else:
        raise UnsupportedError(f"{name!r} is a {type(blob).__name__}, which has no saved form")


def encode_chunk(name: str, chunk: Chunk, as_bfloat16: bool = False) -> bytes:
    values, dtype = chunk.values, chunk.values.dtype
    if dtype not in blobs.DATA_TYPES:
        raise UnsupportedError(f"{name!r} is {dtype}, which Caffe2 lacks")
    proto = TensorProto(name=name, dims=chunk.shape)
    proto.data_type = blobs.DATA_TYPES[dtype]  # type: ignore[assignment]
    proto.segment.begin, proto.segment.end = chunk.begin, chunk.begin + len(values)
    if as_bfloat16 and dtype == blobs.FLOAT32:
        # Caffe2 rounds halves away from zero. The carry must not reach the sign of a NaN.
        bits = np.where(np.isnan(values), np.float32("nan"), values).view(np.uint32)
        proto.raw_data = ((bits + 0x8000) >> 16).astype("<u2").tobytes()
        proto.data_format = _BFLOAT16_FORMAT
        return proto.SerializeToString()
    for number, fixed in _FIXED_WIDTH.items():
        if dtype == fixed:
            return proto.SerializeToString() + wire.header(number, values.nbytes) + values.tobytes()
    if dtype == blobs.STRING:
        if len(values) and isinstance(values[0], tuple):
            raise UnsupportedError(f"{name!r} holds packed records. Unpack them to save them")
        proto.string_data.extend(values.tolist())
    elif dtype == blobs.INT64:
        proto.int64_data.extend(values.tolist())
    else:
        bits = values.view(np.uint16) if dtype == blobs.FLOAT16 else values
        proto.int32_data.extend(bits.astype(np.int32).tolist())
    return proto.SerializeToString()


def _encode_quantized(name: str, blob: Quantized) -> BlobProto:
    proto = BlobProto(name=name, type=_INT8_TENSOR)
    tensor = proto.qtensor
    tensor.name, tensor.precision, tensor.is_signed = name, 8, False
    tensor.scale, tensor.bias = blob.quantization.scale, blob.quantization.zero_point
    tensor.data_type = blobs.DATA_TYPES[blob.values.dtype]  # type: ignore[assignment]
    tensor.dims.extend(blob.values.shape)
    tensor.data.extend(blob.values.ravel().tolist())
    return proto
