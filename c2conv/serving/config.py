"""Triton's config.pbtxt."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from c2conv.errors import FileError, ModelError, listed, warn
from c2conv.formats.files import map_file
from c2conv.loading.model import TensorSpec
from c2conv.netdef.blobs import STRING, DType
from c2conv.serving.schema import message_class
from c2conv.serving.tensors import DATATYPES, DTYPES

CONFIG_FILE = "config.pbtxt"
_MOST_WORKERS = 64
# Triton's settings that concern only speed, memory, monitoring or extensions that we refuse.
# Any other that c2conv does not read fails the load, since it may be a misspelt one that matters.
_PARTLY_READ = ("dynamic_batching", "instance_group")
_HARMLESS = (
    *_PARTLY_READ,
    *("optimization", "model_warmup", "response_cache", "parameters", "model_operations"),
    *("metric_tags", "model_metrics", "input.optional", "output.label_filename"),
)
# Files that Triton generates spell these out as false.
_OFF_BY_DEFAULT = (
    *("input.allow_ragged_batch", "input.is_shape_tensor", "input.is_non_linear_format_io"),
    *("output.is_shape_tensor", "output.is_non_linear_format_io"),
    "model_transaction_policy.decoupled",
)
_REFUSED = ("reshape", "sequence_batching", "ensemble_scheduling")
_RUNNERS = ("caffe2", "onnx", "openvino", "c2conv")

_Message = message_class("Config")


def data_type_name(dtype: DType | None) -> str:
    return "TYPE_STRING" if dtype == STRING else f"TYPE_{DATATYPES.get(dtype, 'INVALID')}"  # type: ignore[arg-type]


_DTYPES = {_Message.DataType.Value(data_type_name(dtype)): dtype for dtype in DTYPES.values()}


class Config:
    """The settings of a config.pbtxt. Those that it omits are None."""

    def __init__(self, path: Path | None = None) -> None:
        message = _parse(path) if path and path.exists() else _Message()
        _check(message)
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
        policy = message.version_policy
        self._latest = None if policy.HasField("all") else policy.latest.num_versions or 1
        is_specific = policy.HasField("specific") and not policy.HasField("all")
        self._specific = sorted(set(policy.specific.versions)) if is_specific else None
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
        """Convert a declared tensor. With a max_batch_size, its `dims` omit the batch's axis."""
        if min(tensor.dims, default=0) < -1:
            raise ModelError(f"in {CONFIG_FILE}, the dims of {tensor.name!r} must be sizes or -1")
        sizes = tuple(None if size == -1 else size for size in tensor.dims)
        shape = ("N", *sizes) if self.max_batch_size else sizes
        return TensorSpec(tensor.name, _DTYPES.get(tensor.data_type), shape if sizes else None)

    def versions(self, found: Collection[int]) -> list[int]:
        """Choose which of the versions on disk to serve."""
        if (wanted := self._specific) is None:
            return sorted(found)[-self._latest :] if self._latest else sorted(found)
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
        message = text_format.Parse(text, _Message(), allow_unknown_field=True)
    except (text_format.ParseError, ValueError, RecursionError) as error:
        raise FileError(f"{CONFIG_FILE} is malformed: {str(error)[:300]}") from None
    ignored: dict[str, None] = {}
    for setting, value in _settings(text):
        if harmless := next((s for s in _HARMLESS if f"{setting}.".startswith(f"{s}.")), None):
            if not _is_read(setting):
                ignored[setting if harmless in _PARTLY_READ else harmless] = None
        elif not (_is_read(setting) or _is_switched_off(setting, value)):
            raise ModelError(
                f"{CONFIG_FILE} sets {setting[:200]}, which c2conv lacks, and which may change "
                "the model's answers. Correct its spelling, or remove it"
            )
    if ignored:
        warn(f"{str(path)!r} sets {listed(ignored)}, which c2conv ignores. No answer depends on it")
    return message


def _settings(text: str) -> Iterator[tuple[str, str]]:
    """Yield each field that a valid file sets, as in "input.dims", with its value's first token.

    protobuf's parser either stops at the first unknown field, or skips all without a word.
    """
    tokenizer, tokens = text_format.Tokenizer(text.split("\n")), []
    while not tokenizer.AtEnd():
        tokens.append(tokenizer.token)
        tokenizer.NextToken()
    parents: list[str] = []
    name = ""
    for token, following, value in zip_longest(tokens, tokens[1:], tokens[2:], fillvalue=""):
        if token in ("{", "<"):
            parents.append(name)
        elif token in ("}", ">"):
            name = parents.pop()  # the next message of a list has the same name
        elif token.isidentifier() and following in (":", "{", "<", "["):
            name = token
            yield ".".join([*parents, name]), value


def _is_read(setting: str) -> bool:
    """Whether c2conv follows a setting."""
    message = _Message.DESCRIPTOR
    for name in setting.split("."):
        if message is None or name in _REFUSED or name not in message.fields_by_name:
            return False
        message = message.fields_by_name[name].message_type
    return True


def _is_switched_off(setting: str, value: str) -> bool:
    is_parent = any(each.startswith(f"{setting}.") for each in _OFF_BY_DEFAULT)
    return is_parent or (setting in _OFF_BY_DEFAULT and value in ("false", "False", "f", "0"))


def _check(message: Any) -> None:
    for runner in message.platform, message.backend:
        if runner and not any(word in runner for word in _RUNNERS):
            raise ModelError(
                f"{CONFIG_FILE} asks for {runner[:200]!r}, and c2conv runs only the Caffe2 or ONNX "
                "model itself. Remove that setting if the model alone gives your answers"
            )
    for tensors in message.input, message.output:
        counts = Counter(tensor.name for tensor in tensors)
        if repeated := [name for name, count in counts.items() if count > 1]:
            raise ModelError(f"{CONFIG_FILE} lists {listed(repeated)} twice. Keep one entry")
