"""Kernels that read a text file with one record in each line, and tabs between its fields."""

from __future__ import annotations

import codecs
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np

from c2conv.errors import InvalidError
from c2conv.formats.files import label_of, map_file
from c2conv.netdef.blobs import STRING, Array, Blob, DType, dtype_of
from c2conv.netdef.net import Op
from c2conv.ops.core import arguments
from c2conv.runtime.context import Context
from c2conv.runtime.file_access import path_for, require_files
from c2conv.runtime.kernels.core.objects import expect_object
from c2conv.runtime.registry import kernel


@dataclass(eq=False)
class TextReader:
    label: str
    dtypes: list[DType]
    lines: Iterator[tuple[int, bytes]]
    lock: threading.Lock = field(default_factory=threading.Lock)


def _numbered_lines(path: Path, passes: int) -> Iterator[tuple[int, bytes]]:
    for _ in range(passes):
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                text = line.removeprefix(codecs.BOM_UTF8) if number == 1 else line
                yield number, text.removesuffix(b"\n").removesuffix(b"\r")


@kernel("CreateTextFileReader", stateful=True)
def create_reader(ctx: Context, op: Op) -> TextReader:
    path = path_for(op.recast(op.type, absolute_path=1), op.get_str("filename"))
    dtypes = [dtype_of(code) for code in op.get_ints("field_types")]
    if not dtypes or any(dtype.kind not in "Ofiu" for dtype in dtypes):
        raise InvalidError("argument 'field_types' must list strings and numbers")
    label = label_of(path, "")
    # A pipe can be read only once, so it is not probed.
    start = b"" if path.is_fifo() else bytes(map_file(path)[:2])
    if start in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        raise InvalidError(f"{label} is UTF-16. Save it as UTF-8")
    lines = _numbered_lines(path, arguments.positive(op, "num_passes", 1))
    if dtypes != [STRING]:  # there, an empty line is an empty string
        lines = (line for line in lines if line[1])
    return TextReader(label, dtypes, lines)


def _parsed(reader: TextReader, number: int, line: bytes) -> list[object]:
    cells = line.split(b"\t")
    try:
        if len(cells) != len(reader.dtypes):
            raise ValueError(f"it has {len(cells)} fields, not {len(reader.dtypes)}")
        return [c if t == STRING else t.type(c.decode()) for c, t in zip(cells, reader.dtypes)]
    except (ValueError, OverflowError) as error:
        raise InvalidError(f"cannot read line {number} of {reader.label}: {error}") from None


@kernel("TextFileReaderRead", stateful=True)
def read_lines(ctx: Context, op: Op, reader: Blob) -> list[Array]:
    """At the end of the file the batch is short, and then empty."""
    require_files()
    if len(dtypes := expect_object(TextReader, reader).dtypes) != len(op.outputs):
        raise InvalidError(f"it has {len(op.outputs)} outputs for {len(dtypes)} fields")
    with reader.lock:
        lines = list(islice(reader.lines, arguments.positive(op, "batch_size", 1)))
    rows = [_parsed(reader, *line) for line in lines]
    return [np.array([row[i] for row in rows], dtype) for i, dtype in enumerate(dtypes)]
