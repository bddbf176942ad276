"""Triton's config.pbtxt."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from c2conv.backend.loading.model import TensorSpec
from c2conv.errors import FileError, ModelError, warn
from c2conv.formats.files import map_file
from c2conv.netdef.blobs import STRING, DType
from c2conv.serving.schema import message_class
from c2conv.serving.tensors import DATATYPES, DTYPES

CONFIG_FILE = "config.pbtxt"
_MOST_WORKERS = 64

_Message = message_class("Config")


def data_type_name(dtype: DType | None) -> str:
    return "TYPE_STRING" if dtype == STRING else f"TYPE_{DATATYPES.get(dtype, 'INVALID')}"  # type: ignore[arg-type]


_DTYPES = {_Message.DataType.Value(data_type_name(dtype)): dtype for dtype in DTYPES.values()}


class Config:
    """What the file sets. What it leaves open, or all of it where there is no file, is None."""

    def __init__(self, path: Path | None = None) -> None:
        message = self._message = _parse(path) if path and path.exists() else _Message()
        _refuse_what_changes_meaning(message)
        self.max_batch_size: int | None = _optional(message, "max_batch_size")
        self.delay_us: int | None = _optional(
            message.dynamic_batching, "max_queue_delay_microseconds"
        )
        self.workers = sum(max(group.count, 1) for group in message.instance_group) or None
        if (self.max_batch_size or 0) < 0 or (self.workers or 0) > _MOST_WORKERS:
            raise ModelError(
                f"in {CONFIG_FILE}, max_batch_size must be 0 or more, "
                f"and instance_group may count {_MOST_WORKERS} at most"
            )
        self.file_name: str | None = message.default_model_filename or None
        self.wants_onnx = "onnx" in message.platform + message.backend
        self.inputs = {tensor.name: self._spec(tensor) for tensor in message.input}
        self.outputs = {tensor.name: self._spec(tensor) for tensor in message.output}
        self.formats = {
            tensor.name: _Message.Input.Format.Name(tensor.format)
            for tensor in message.input
            if tensor.format in _Message.Input.Format.values()
        }

    def _spec(self, tensor: Any) -> TensorSpec:
        """With a max_batch_size, the file leaves out the batch's axis."""
        if min(tensor.dims, default=0) < -1:
            raise ModelError(f"in {CONFIG_FILE}, the dims of {tensor.name!r} must be sizes or -1")
        sizes = tuple(None if size == -1 else size for size in tensor.dims)
        shape = ("N", *sizes) if self.max_batch_size else sizes
        return TensorSpec(tensor.name, _DTYPES.get(tensor.data_type), shape if sizes else None)

    def versions(self, found: Collection[int]) -> list[int]:
        """Which of the versions on disk to serve."""
        policy = self._message.version_policy
        if policy.HasField("all"):
            return sorted(found)
        if not policy.HasField("specific"):
            return sorted(found)[-(policy.latest.num_versions or 1) :]
        wanted = sorted(set(policy.specific.versions))
        if not wanted or not set(wanted).issubset(found):
            raise ModelError(
                f"{CONFIG_FILE} asks for the versions {wanted}, and the folder has {sorted(found)}"
            )
        return wanted


def _optional(message: Any, field: str) -> Any:
    return getattr(message, field) if message.HasField(field) else None


def _parse(path: Path) -> Any:
    try:
        text = bytes(map_file(path)).decode("utf-8-sig")
        try:
            return text_format.Parse(text, _Message())
        except text_format.ParseError as error:
            message = text_format.Parse(text, _Message(), allow_unknown_field=True)
            warn(f"{str(path)!r} has settings that c2conv ignores. The first is at {error}"[:400])
            return message
    except (text_format.ParseError, UnicodeError, RecursionError) as error:
        raise FileError(f"{CONFIG_FILE} is malformed: {str(error)[:300]}") from None


def _refuse_what_changes_meaning(message: Any) -> None:
    found = [f for f in ("sequence_batching", "ensemble_scheduling") if message.HasField(f)]
    found += ["reshape" for each in (*message.input, *message.output) if each.HasField("reshape")]
    if found:
        raise ModelError(f"{CONFIG_FILE} sets {found[0]}, which c2conv lacks. Remove it")
