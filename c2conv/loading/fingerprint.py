"""A hash of a model's content, which is the same whichever files the model was read from."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

import numpy as np
import onnx

from c2conv.errors import UnsupportedError
from c2conv.formats.blob_protos import encode_blob
from c2conv.loading.model import Model
from c2conv.netdef.blobs import FLOAT32, STRING, Array, Quantized, stored

SOURCE_KEY = "c2conv.source_sha256"
"""The key under which an export's metadata holds the hash."""


def fingerprint(model: Model) -> str:
    """Return the SHA-256 of the net's operators and of the weights that its outputs need."""
    return _hashed(_parts(model))


def onnx_fingerprint(proto: onnx.ModelProto) -> str:
    """Return the SHA-256 of an ONNX model's operators, weights, inputs and outputs."""
    graph = proto.graph
    fields = proto.opset_import, proto.functions, graph.input, graph.output, graph.node
    messages = chain(*fields, graph.initializer, graph.sparse_initializer)
    return _hashed(message.SerializeToString(deterministic=True) for message in messages)


def _hashed(parts: Iterable[str | bytes | Array]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        raw = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        data = raw.reshape(-1).view(np.uint8).data if isinstance(raw, np.ndarray) else raw
        digest.update(len(data).to_bytes(8, "little"))
        digest.update(data)
    return digest.hexdigest()


def _parts(model: Model) -> Iterator[str | bytes | Array]:
    for op in model.net.ops:
        yield ascii((op.type, op.engine, op.inputs, op.outputs))
        for argument in op.proto.arg:
            # The reader keeps long lists of floats apart from the message, as arrays.
            if argument.floats or argument.name in op.floats:
                yield argument.name
                yield np.ascontiguousarray(op.floats.get(argument.name, argument.floats), FLOAT32)
            else:
                yield argument.SerializeToString(deterministic=True)
    for name, blob in sorted((model.weights | model.defaults).items()):
        yield name
        if isinstance(array := stored(blob), np.ndarray) and array.dtype != STRING:
            yield f"{array.dtype} {array.shape}"
            yield np.ascontiguousarray(array)
            if isinstance(blob, Quantized):
                yield repr(blob.quantization)
        else:
            with suppress(UnsupportedError):  # a queue, for one, has no content to save
                yield from encode_blob(name, blob)
