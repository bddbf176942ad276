"""Whether operators may read and write files. A model is untrusted, so by default they may not."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from c2conv.errors import UnsupportedError, UnsupportedNetError
from c2conv.formats.files import PathLike
from c2conv.netdef.net import Op

FILE_OPERATORS = frozenset(
    {"Checkpoint", "CreateDB", "DBExists", "Load", "Save"}
    | {"CreateTextFileReader", "ImageInput", "TensorProtosDBInput", "TextFileReaderRead"}
)

_REFUSAL = "it reads or writes files, which a model may not do"
_REMEDY = "If you trust the model, pass --allow-files, or use it `with c2conv.allow_files():`"
_root: ContextVar[Path | None] = ContextVar("root", default=None)


@contextmanager
def allow_files(root: PathLike = ".") -> Iterator[None]:
    """Let Load, Save and the like read and write any file, in this thread and this block.

    Their relative paths start at `root`. Use it only for a model that you trust.
    """
    token = _root.set(Path(root))
    try:
        yield
    finally:
        _root.reset(token)


def files_are_allowed() -> bool:
    return _root.get() is not None


def require_files() -> Path:
    """Return the root folder. Every kernel that touches a file must call this, or `path_for`."""
    if (root := _root.get()) is None:
        raise UnsupportedError(f"{_REFUSAL}. {_REMEDY}")
    return root


def path_for(op: Op, name: str) -> Path:
    """Return the path of an operator's file."""
    root = require_files()
    # Caffe2 joins the two as text, so a leading slash does not leave the root.
    path = Path(name) if op.get_bool("absolute_path") else root / name.lstrip(os.sep)
    return path.absolute()


def refuse_file_operators(ops: Iterable[Op]) -> None:
    """Unless files are allowed, raise one error that lists the operators which use them."""
    if not files_are_allowed():
        found = [o for op in ops for o in (op, *op.nested_ops()) if o.type in FILE_OPERATORS]
        if found:
            problems = [UnsupportedError(_REFUSAL, op.place) for op in found]
            raise UnsupportedNetError("run the net", problems, f"{_REMEDY}.")
