"""The kernel for ImageInput, which reads pictures and their labels from a database."""

from __future__ import annotations

import io
from concurrent.futures import ThreadPoolExecutor
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import numpy as np

from c2conv.errors import InvalidError, listed, warn
from c2conv.formats.blob_protos import Chunk, decode_chunks
from c2conv.formats.databases import Record
from c2conv.formats.minidb import key_text
from c2conv.netdef.blobs import FLOAT16, FLOAT32, INT32, STRING, UINT8, Array, Blob, DType
from c2conv.netdef.net import Op
from c2conv.netdef.schema import CaffeDatum, TensorProto
from c2conv.ops.core import arguments
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.core.ragged import check_indices
from c2conv.runtime.kernels.data._augmentation import GREY_WEIGHTS, Augmentation
from c2conv.runtime.kernels.data.db_input import (
    naming_record,
    open_reader,
    read_records,
    stack_examples,
    tensor_of,
)
from c2conv.runtime.registry import kernel

_BLANK = np.zeros((224, 224, 1), UINT8)
_BOX_ARGUMENTS = ("bounding_ymin", "bounding_xmin", "bounding_height", "bounding_width")


class LabelType(IntEnum):
    SINGLE = 0
    SPARSE = 1
    DENSE = 2
    WEIGHTED_SPARSE = 3
    WEIGHTED_SINGLE = 4
    EMBEDDING = 5


class Example(NamedTuple):
    picture: bytes | Array  # a file's content, or raw pixels
    others: list[Array]  # the label, and the additional outputs
    box: list[int] | None = None


def _label_type(op: Op) -> LabelType:
    if not 0 <= (code := op.get_int("label_type", 0)) < len(LabelType):
        raise InvalidError(f"argument 'label_type' must be from 0 to 5, not {code}")
    return LabelType(code)


def _from_datum(op: Op, record: bytes) -> Example:
    if len(op.outputs) != 2 or _label_type(op) not in (LabelType.SINGLE, LabelType.WEIGHTED_SINGLE):
        raise InvalidError("a Caffe datum has one label, and no additional outputs")
    datum = CaffeDatum.FromString(record)
    label = np.array(datum.label, INT32)
    if datum.encoded:
        return Example(datum.data, [label])
    if not datum.data:
        raise InvalidError("it is not a Caffe datum with a picture in its field 'data'")
    shape = (datum.channels, datum.height, datum.width)
    planes = tensor_of(Chunk(shape, 0, np.frombuffer(datum.data, UINT8)))
    return Example(planes.transpose(1, 2, 0), [label])


def _from_tensors(op: Op, record: bytes) -> Example:
    """The tensors are the picture, the label, any weights, the additional outputs and any box."""
    chunks, kind = decode_chunks(memoryview(record)), _label_type(op)
    first = 3 if kind in (LabelType.WEIGHTED_SPARSE, LabelType.WEIGHTED_SINGLE) else 2
    sizes = op.get_ints("output_sizes") or (1,) * (len(op.outputs) - 2)
    if len(sizes) != len(op.outputs) - 2:
        raise InvalidError("'output_sizes' must have a size for each output after the label")
    end, vectors = first + len(sizes), [chunk.values for chunk in chunks]
    if len(chunks) < (end if sizes or kind is LabelType.WEIGHTED_SPARSE else 2):
        raise InvalidError(f"it has {len(chunks)} tensors, not {end}")
    others = [_label(op, kind, *vectors[1:first])]
    others += [tensor_of(Chunk((size,), 0, v)) for size, v in zip(sizes, vectors[first:])]
    picture = vectors[0].item() if vectors[0].dtype == STRING else tensor_of(chunks[0])
    return Example(picture, others, vectors[end].tolist() if len(chunks) == end + 1 else None)


def _label(op: Op, kind: LabelType, values: Array, weights: Array | None = None) -> Array:
    if kind in (LabelType.SINGLE, LabelType.WEIGHTED_SINGLE):
        return tensor_of(Chunk((), 0, values))
    count = arguments.positive(op, "num_labels")
    if kind in (LabelType.DENSE, LabelType.EMBEDDING):
        return tensor_of(Chunk((count,), 0, values))
    check_indices(values, count, "label")
    label = np.zeros(count, values.dtype if weights is None else FLOAT32)
    label[values.astype(np.intp)] = 1 if weights is None else weights
    return label


def _decoded(content: bytes, is_colour: bool) -> Array | None:
    """Decode a file as OpenCV does: upright, without alpha, in 8 bits. None means it is damaged."""
    from PIL import Image, ImageOps

    try:
        image = Image.open(io.BytesIO(content))
        if not is_colour:
            image.draft("L", image.size)  # a JPEG stores its grey, which is not that of its colours
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I;16"):
            return (np.asarray(image) >> 8).astype(UINT8)
        if image.mode == "L":
            return np.asarray(image)
        colour = image.convert("RGBA" if image.has_transparency_data else "RGB")
        return np.asarray(colour)[..., 2::-1]
    except Exception:  # each of Pillow's decoders has errors of its own
        return None


def _with_channels(picture: Array, channels: int) -> Array:
    picture = picture[..., None] if picture.ndim == 2 else picture
    if picture.dtype != UINT8 or picture.shape[2:] not in ((1,), (3,)) or not picture.size:
        found = f"{picture.dtype}{[*picture.shape]}"
        raise InvalidError(f"its pixels are {found}, and must be bytes in 1 or 3 channels")
    if picture.shape[2] > channels:
        return np.rint(picture @ GREY_WEIGHTS[:, None]).astype(UINT8)
    return picture if picture.shape[2] == channels else picture.repeat(channels, 2)


def _inside(picture: Array, box: list[int]) -> Array:
    """Cut out a bounding box. One that does not lie within the picture is passed over."""
    top, left, height, width = box
    part = picture[top : top + height, left : left + width]
    return part if min(box) >= 0 and part.size and part.shape[:2] == (height, width) else picture


def _example(op: Op, record: Record, random: np.random.Generator) -> tuple[list[Array], bool]:
    """Return one row of each output, and whether the picture could not be decoded."""
    parse = _from_datum if op.get_bool("use_caffe_datum") else _from_tensors
    is_colour, default_box = op.get_bool("color", True), [op.get_int(n, -1) for n in _BOX_ARGUMENTS]
    with naming_record(record[0]):
        content, others, box = parse(op, record[1])
        picture = _decoded(content, is_colour) if isinstance(content, bytes) else content
        pixels = _with_channels(_BLANK if picture is None else picture, 3 if is_colour else 1)
        pixels = _inside(pixels, box or default_box)
    return [op.decoded(Augmentation.of).apply(pixels, random), *others], picture is None


def _output_type(op: Op) -> DType:
    name = op.argument("output_type").s.decode().upper() or "FLOAT"
    code = op.argument("output_type").i or TensorProto.DataType.Value(name)
    if code not in (TensorProto.FLOAT, TensorProto.FLOAT16):
        raise InvalidError("argument 'output_type' must be float or float16")
    return FLOAT32 if code == TensorProto.FLOAT else FLOAT16


def _decoders(op: Op) -> ThreadPoolExecutor:
    """Make an operator's threads. Pillow releases the GIL while it decodes."""
    return ThreadPoolExecutor(arguments.positive(op, "decode_threads", 4))


@kernel("ImageInput", stateful=True, random=True)
def image_input(ctx: Context, op: Op, reader: Blob = None) -> list[Array]:
    """The pictures are NHWC. With `use_gpu_transform` they are NCHW, and of `output_type`."""
    op.decoded(Augmentation.of)  # checks the arguments before any record is used up
    reader = op.decoded(open_reader) if reader is None else reader  # old nets name the `db` here
    records = read_records(reader, arguments.positive(op, "batch_size"))
    # Each picture has its own generator, so a seed gives the same batch on any number of threads.
    randoms, keys = ctx.generator(op).spawn(len(records)), [key for key, _ in records]
    examples, failures = zip(*op.decoded(_decoders).map(partial(_example, op), records, randoms))
    if damaged := [key_text(key) for key, has_failed in zip(keys, failures) if has_failed]:
        cause = f"cannot decode the picture in the record {listed(damaged)}"
        if len(damaged) / len(records) > op.get_float("max_decode_error_ratio", 1):
            raise InvalidError(f"{cause}, which is more than 'max_decode_error_ratio' allows")
        warn(f"ImageInput {cause}. As in Caffe2, a black picture takes its place")
    pictures, *others = stack_examples(keys, list(examples))
    if op.get_bool("use_gpu_transform"):
        pictures = pictures.transpose(0, 3, 1, 2).astype(_output_type(op), order="C")
    return [pictures, *others]
