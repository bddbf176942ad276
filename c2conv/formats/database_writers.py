"""Write records to a minidb, an LMDB or a LevelDB."""

from __future__ import annotations

import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from c2conv.errors import FileError, UnsupportedError, printable
from c2conv.formats.databases import LIBRARIES, Record, import_library
from c2conv.formats.files import label_of
from c2conv.formats.minidb import write_record, write_records
from c2conv.formats.termination import temporary

Commit: TypeAlias = Callable[[Iterable[Record]], None]

MINIDB = "MiniDB"
KINDS = (MINIDB, *LIBRARIES)
_LMDB_MOST_BYTES = 1 << 40  # only address space; the file grows as it is filled


def database_kind(db_type: str) -> str:
    """Return the one of KINDS that a `db_type` argument means."""
    for kind in KINDS:
        if db_type.lower() == kind.lower():
            return kind
    raise UnsupportedError(f"the database is of the type {db_type!r}. Use minidb, lmdb or leveldb")


def write_database(path: Path, db_type: str, records: Iterable[tuple[str, bytes]]) -> None:
    """Make a new database, whole or not at all. As in Caffe2, only a minidb replaces an old one."""
    if database_kind(db_type) == MINIDB:
        write_records(path, records)
        return
    label = label_of(path, "")
    try:
        if path.exists() and (path.is_file() or any(path.iterdir())):
            raise FileError(f"{label} exists already. Remove it, or choose another path")
        with temporary(path.with_name(f".c2conv-{secrets.token_hex(6)}.partial")) as partial:
            with appending(partial, db_type, label) as commit:
                for key, value in records:  # one at a time, since a commit is held in memory
                    commit([(key.encode(), value)])
            os.replace(partial, path)
    except OSError as error:
        raise _unwritable(label, error) from None


@contextmanager
def appending(path: Path, db_type: str, label: str) -> Iterator[Commit]:
    """Open or make a database, and yield a function that commits records to it."""
    kind = database_kind(db_type)
    library = None if kind == MINIDB else import_library(kind, label)
    database: Any
    failures = (OSError, library.Error) if library else (OSError,)

    def commit(records: Iterable[Record]) -> None:
        try:
            if kind == MINIDB:
                for record in records:
                    write_record(database, *record)
                database.flush()
                return
            is_lmdb = kind == "LMDB"
            with database.begin(write=True) if is_lmdb else database.write_batch() as batch:
                for record in records:
                    batch.put(*record)
        except failures as error:
            raise _unwritable(label, error) from None

    try:
        if library is None:
            database = path.open("ab")
        elif kind == "LMDB":
            path.mkdir(exist_ok=True)
            database = library.open(str(path), map_size=_LMDB_MOST_BYTES, sync=False)
        else:
            database = library.DB(str(path), create_if_missing=True)
    except failures as error:
        raise _unwritable(label, error) from None
    with database:
        yield commit
        if kind == "LMDB":  # its commits did not wait for the disk
            database.sync(True)


def _unwritable(label: str, error: Exception) -> FileError:
    cause = printable(getattr(error, "strerror", None) or str(error))[:200]
    return FileError(f"cannot write the database {label}: {cause}")
