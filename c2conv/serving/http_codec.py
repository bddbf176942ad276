"""Inference over HTTP: JSON, followed by the tensors that go in binary."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from c2conv import limits
from c2conv.netdef.blobs import STRING
from c2conv.serving import tensors
from c2conv.serving.refusals import RequestError, Status
from c2conv.serving.tensors import Input, Output, Reply, Request

JSON_LENGTH_HEADER = "inference-header-content-length"
_BYTES_PER_JSON_ITEM = 32  # a number's text, and the copies that encoding makes


@dataclass(frozen=True)
class OutputFormats:
    """Which outputs the client wants in binary."""

    by_name: Mapping[str, bool]
    default: bool

    def is_binary(self, output: Output) -> bool:
        return self.by_name.get(output.name, self.default)


def parse_object(text: bytes | memoryview) -> dict[str, Any]:
    try:
        try:
            parsed = orjson.loads(text)
        except orjson.JSONDecodeError:  # Triton's clients write NaN and Infinity
            parsed = json.loads(bytes(text))
    except (ValueError, RecursionError) as error:
        raise RequestError(f"the JSON is malformed: {error}") from None
    if not isinstance(parsed, dict):
        raise RequestError("the JSON must be an object")
    return parsed


def json_field(parent: Mapping[str, Any], key: str, default: Any) -> Any:
    """Return a field of a JSON object, which must have the same type as its default."""
    if (value := parent.get(key)) is None:
        return default
    if type(value) is not type(default):
        kind = {dict: "an object", list: "a list", str: "a string", bool: "true or false"}
        raise RequestError(f"{key!r} must be {kind[type(default)]}")
    return value


def _objects(parent: Mapping[str, Any], key: str) -> list[dict[str, Any]]:
    items = json_field(parent, key, [])
    if not all(isinstance(item, dict) for item in items):
        raise RequestError(f"{key!r} must be a list of objects")
    return items


def _parameters(parent: Mapping[str, Any]) -> dict[str, Any]:
    parameters = json_field(parent, "parameters", {})
    tensors.refuse_extensions(parameters)
    return parameters


def decode(body: bytes, json_length: int, most_elements: int) -> tuple[Request, OutputFormats]:
    view = memoryview(body)
    header, rest = parse_object(view[:json_length]), view[json_length:]
    arrays = []
    for entry in _objects(header, "inputs"):
        tensor = Input(entry.get("name"), entry.get("datatype"), entry.get("shape"), most_elements)
        size = _parameters(entry).get("binary_data_size")
        if size is None:
            arrays.append((tensor.name, tensor.from_items(entry.get("data"))))
            continue
        if "data" in entry:
            raise RequestError(f"the input {tensor.name!r} has both 'data' and binary data")
        if not tensors.is_count(size) or size > len(rest):
            raise RequestError(
                f"the input {tensor.name!r} has the binary_data_size {size!r}, "
                f"and {len(rest):,} bytes are left after the JSON"
            )
        arrays.append((tensor.name, tensor.from_bytes(rest[:size])))
        rest = rest[size:]
    if len(rest):
        raise RequestError(f"{len(rest):,} bytes after the JSON belong to no input")

    parameters, asked = _parameters(header), _objects(header, "outputs")
    default = json_field(parameters, "binary_data_output", False)
    names = [json_field(entry, "name", "") for entry in asked]
    is_binary = [json_field(_parameters(entry), "binary_data", default) for entry in asked]
    timeout = tensors.timeout_seconds(parameters.get("timeout", 0))
    request = Request(tensors.as_feeds(arrays), names, json_field(header, "id", ""), timeout)
    return request, OutputFormats(dict(zip(names, is_binary)), default)


def encode(reply: Reply, request_id: str, formats: OutputFormats) -> tuple[bytes, int | None]:
    """Return the response's body, and the length of its JSON part if binary data follows."""
    items = sum(output.array.size for output in reply.outputs if not formats.is_binary(output))
    if items > (most := limits.FILL_BYTES.value // _BYTES_PER_JSON_ITEM):
        raise RequestError(
            f"the outputs have {items:,} elements, and JSON may carry {most:,}. "
            "Ask for them as binary data",
            Status.RESOURCE_EXHAUSTED,
        )
    entries, raw = [], []
    for output in reply.outputs:
        entry, parameters = output.header, dict(output.parameters)
        if formats.is_binary(output):
            raw.append(output.to_bytes())
            parameters["binary_data_size"] = len(raw[-1])
        else:
            entry["data"] = _json_data(output)
        entries.append(entry | {"parameters": parameters} if parameters else entry)
    header = {"model_name": reply.model, "model_version": reply.version, "outputs": entries}
    if request_id:
        header["id"] = orjson.Fragment(json.dumps(request_id))
    text = orjson.dumps(header, option=orjson.OPT_SERIALIZE_NUMPY)
    return b"".join([text, *raw]), len(text) if raw else None


def _json_data(output: Output) -> Any:
    array = output.array.ravel()
    if array.dtype == STRING:
        try:
            return [item.decode() for item in array]
        except UnicodeError:
            raise RequestError(
                f"the output {output.name!r} is not UTF-8. Ask for it as binary data"
            ) from None
    if array.dtype.kind == "f" and not np.isfinite(array).all():  # orjson would write null
        return orjson.Fragment(json.dumps(array.tolist()))
    return array
