"""Kernels that load and save blobs. They run only inside `c2conv.allow_files()`."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from c2conv.errors import InvalidError, listed
from c2conv.formats.blob_protos import CHUNK_ELEMENTS
from c2conv.formats.database_writers import database_kind, write_database
from c2conv.formats.databases import read_database
from c2conv.formats.files import database_mark
from c2conv.formats.minidb import blob_records, read_minidb
from c2conv.formats.saved_objects import DbReader, revived
from c2conv.netdef.blobs import Array, Blob
from c2conv.netdef.net import Op
from c2conv.netdef.schema import BlobSerializationOptions, SerializationOptions
from c2conv.ops.core import arguments
from c2conv.runtime.context import Context
from c2conv.runtime.file_access import path_for, require_files
from c2conv.runtime.registry import kernel

DATABASE_TYPES = "minidb, LMDB or LevelDB"


def database_path(op: Op, name: str, default_type: str = "") -> Path:
    path, db_type = path_for(op, name), op.get_str("db_type", default_type)
    if not name or not db_type:
        raise InvalidError("it needs the arguments 'db' and 'db_type'")
    database_kind(db_type)
    return path


def read_blobs(path: Path) -> Mapping[str, Blob]:
    return read_database(path) if database_mark(path) else read_minidb(path)


def _refuse_together(op: Op, first: str, second: str) -> None:
    if op.get_names(first) and (op.argument(second).s or op.argument(second).i):
        raise InvalidError(f"it takes {first!r} or {second!r}, but not both")


def _stripped(op: Op, name: str) -> str:
    """Remove `strip_prefix`, and all that precedes it, from a blob's name."""
    prefix = op.get_str("strip_prefix", "")
    return name.partition(prefix)[2] if prefix and prefix in name else name


def load_blobs(op: Op, *readers: DbReader) -> dict[str, Blob]:
    """Read a Load's blobs, under their new names. With `load_all`, it need not list them."""
    places = locate_blobs(op, *readers)
    return {name: revived(database[key]) for name, (database, key) in places.items()}


def locate_blobs(op: Op, *readers: DbReader) -> dict[str, tuple[Mapping[str, Blob], str]]:
    """Return, for each blob that a Load writes, its database and its name there."""
    require_files()
    _refuse_together(op, "source_blob_names", "strip_prefix")
    _refuse_together(op, "source_blob_names", "load_all")
    if not all(isinstance(reader, DbReader) for reader in readers):
        raise InvalidError("its inputs must come from CreateDB")
    names = () if readers else op.get_names("dbs") or (op.get_str("db", ""),)
    paths = [reader.path for reader in readers] + [database_path(op, name) for name in names]
    found: dict[str, tuple[Mapping[str, Blob], str]] = {}
    sources = op.get_names("source_blob_names") or op.outputs
    if len(sources) != len(op.outputs):
        raise InvalidError(f"it has {len(sources)} source_blob_names for {len(op.outputs)} outputs")
    loads_all, wanted = op.get_bool("load_all"), dict(zip(sources, op.outputs))
    if len(wanted) < len(sources) and not loads_all:
        raise InvalidError(f"it lists a blob twice among {listed(sources)}")
    for database in map(read_blobs, paths):
        for key in database:
            name = op.get_str("add_prefix", "") + _stripped(op, key)
            if loads_all or name in wanted:
                if name in found:
                    raise InvalidError(f"it finds the blob {name!r} twice")
                found[name] = database, key
    missing = [name for name in wanted if name not in found]
    if missing and not op.get_bool("allow_incomplete"):
        raise InvalidError(f"{listed(map(str, paths))} holds no blob {listed(missing)}")
    return {wanted.get(name, name): place for name, place in found.items()}


@kernel("Load", stateful=True, limits=DATABASE_TYPES)
def load(ctx: Context, op: Op, *readers: DbReader) -> list[Blob]:
    loaded = load_blobs(op, *readers)
    return [loaded.get(name) for name in op.outputs]


def saving_options(op: Op, name: str) -> tuple[int, bool]:
    """Return a blob's chunk size, and whether it is saved as bfloat16.

    The first of the operator's `options` that matches the name decides, or else its `chunk_size`.
    """
    for each in SerializationOptions.FromString(op.get_bytes("options", b"")).options:
        if not each.blob_name_regex or re.fullmatch(each.blob_name_regex, name):
            size = sys.maxsize if each.chunk_size < 0 else each.chunk_size or CHUNK_ELEMENTS
            return size, each.float_format == BlobSerializationOptions.FLOAT_BFLOAT16
    # The older argument has it the other way round: 0 means one chunk, and -1 the default.
    size = op.get_int("chunk_size", -1)
    return CHUNK_ELEMENTS if size < 0 else size or sys.maxsize, False


def _save(op: Op, path: Path, blobs: tuple[Blob, ...]) -> None:
    _refuse_together(op, "blob_name_overrides", "strip_prefix")
    names = op.get_names("blob_name_overrides") or [_stripped(op, name) for name in op.inputs]
    if len(set(names)) != len(blobs) or len(names) != len(blobs):
        raise InvalidError(f"it needs {len(blobs)} different names, and has {listed(names)}")
    records = (
        record
        for name, blob in zip(names, blobs)
        for record in blob_records(name, blob, *saving_options(op, name))
    )
    write_database(path, op.get_str("db_type"), records)


@kernel("Save", stateful=True, limits=DATABASE_TYPES)
def save(ctx: Context, op: Op, *blobs: Blob) -> tuple[()]:
    _save(op, database_path(op, op.get_str("db", "")), blobs)
    return ()


@kernel("Checkpoint", stateful=True, limits=DATABASE_TYPES)
def checkpoint(ctx: Context, op: Op, iteration: Array, *blobs: Blob) -> tuple[()]:
    pattern = re.sub(r"(%\d*)ll", r"\1", op.get_str("db", ""))  # Python lacks C's %lld
    step, every = int(iteration.flat[0]), arguments.positive(op, "every", 1)
    path = database_path(op, pattern % step if "%" in pattern else pattern)
    if step % every == 0:
        _save(op, path, (iteration, *blobs))
    return ()


@kernel("DBExists", stateful=True)
def db_exists(ctx: Context, op: Op) -> Array:
    return np.array(path_for(op, op.get_str("db_name", "")).exists())
