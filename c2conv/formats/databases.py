"""Read LMDB and LevelDB. They have a minidb's records, and an optional library reads each."""

from __future__ import annotations

import importlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Generator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from types import ModuleType
from typing import TypeAlias

from c2conv import limits
from c2conv.errors import FileError, printable
from c2conv.formats import lmdb_dump
from c2conv.formats.files import PathLike, database_files, database_mark, label_of, map_file
from c2conv.formats.minidb import LENGTHS, StoredBlobs, is_example, key_text, raw_records
from c2conv.formats.sniff import Kind, sniff
from c2conv.formats.termination import temporary
from c2conv.processes import child_environment

Record: TypeAlias = tuple[bytes, bytes]

DATABASES = (Kind.LMDB, Kind.LEVELDB)
LIBRARIES = {"LMDB": "lmdb", "LevelDB": "plyvel"}


def database_records(path: PathLike, start: bytes = b"") -> Generator[Record]:
    """Yield the keys and values of a minidb, LMDB or LevelDB. Its files are never written to.

    LMDB and LevelDB are sorted, and are read from the key `start` on.
    """
    label, file = label_of(path, ""), database_mark(path) or Path(path)
    kind = sniff(data) if len(data := map_file(file)) else Kind.MINIDB
    if kind is Kind.LMDB:
        yield from _lmdb_records(file, label, start)
    elif kind is Kind.LEVELDB:
        yield from _leveldb_records(file, label, start)
    else:
        yield from ((key, bytes(value)) for key, value in raw_records(data, label))


def read_database(path: PathLike) -> StoredBlobs:
    """Read the weights in an LMDB or LevelDB, given its folder or a file in it."""
    label = label_of(path, "")
    if sniff(map_file(path)) not in DATABASES:
        raise FileError(f"{label} is no LMDB or LevelDB database, or is damaged. Copy it again")
    with closing(database_records(path)) as reader:
        first = list(islice(reader, 1))  # a data set may be far larger than memory
        if not first or is_example(memoryview(first[0][1])):
            raise FileError(
                f"{label} holds {'a data set' if first else 'nothing'}, and no weights. "
                "Give the checkpoint that training saved"
            )
        records = chain(first, reader)
        return StoredBlobs(((key_text(key), memoryview(data)) for key, data in records), label)


def import_library(kind: str, label: str) -> ModuleType:
    name = LIBRARIES[kind]
    try:
        return importlib.import_module(name)
    except ImportError:
        raise FileError(
            f"{label} is a database of {kind}, which needs the package {name}. "
            f"Run: pip install 'c2conv[{kind.lower()}]'"
        ) from None


def _damaged(label: str, cause: object) -> FileError:
    return FileError(
        f"cannot read the database {label}: {printable(str(cause))[:200]}. Copy all of it again"
    )


def _lmdb_records(file: Path, label: str, start: bytes) -> Generator[Record]:
    import_library("LMDB", label)
    command = [sys.executable, lmdb_dump.__file__, str(file), start.hex()]
    environment = child_environment()
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, env=environment) as child,
    ):
        assert child.stdout
        # If our caller stops early, the pipe closes, and that ends the child.
        while len(head := child.stdout.read(LENGTHS.size)) == LENGTHS.size:
            key_length, length = LENGTHS.unpack(head)
            key, value = child.stdout.read(key_length), child.stdout.read(length)
            if len(value) == length:  # if not, the child has died
                yield key, value
        if child.wait():
            errors.seek(0)
            lines = errors.read().decode(errors="replace").splitlines()
            raise _damaged(label, lines[-1] if lines else "it is damaged")


def _leveldb_records(file: Path, label: str, start: bytes) -> Generator[Record]:
    plyvel = import_library("LevelDB", label)
    # LevelDB has no read-only mode. Opening a database rewrites its files, so we open a copy.
    try:
        if not (files := database_files(file.parent)):
            raise _damaged(label, "its folder lacks the file CURRENT")
        linked = _finished_tables(files)
        size = sum(each.stat().st_size for each in files if each not in linked)
        limits.FILL_BYTES.check(size, f"reading {label} means copying")
        with temporary(Path(tempfile.mkdtemp())) as copy:
            for each in files:
                (os.symlink if each in linked else shutil.copyfile)(
                    each.absolute(), copy / each.name
                )
            with plyvel.DB(str(copy), paranoid_checks=True) as database:
                yield from database.iterator(start=start, verify_checksums=True, fill_cache=False)
    except (plyvel.Error, OSError) as error:
        raise _damaged(label, error) from None


def _finished_tables(files: list[Path]) -> set[Path]:
    """Return the files of a LevelDB that it will only read or unlink, and so need no copy.

    A table is written once, and a new file gets a higher number than every log.
    """
    numbered = {file: int(file.stem) for file in files if file.stem.isdecimal()}
    newest = max((number for file, number in numbered.items() if file.suffix == ".log"), default=0)
    return {file for file, number in numbered.items() if file.suffix != ".log" and number < newest}
