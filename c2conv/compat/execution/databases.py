"""Caffe2's database objects, with which a script reads and writes raw records."""

from __future__ import annotations

import atexit
from contextlib import ExitStack
from enum import IntEnum
from importlib.util import find_spec
from pathlib import Path
from weakref import WeakSet

from c2conv.compat.execution.state import RunError, as_runtime_errors
from c2conv.formats.database_writers import KINDS, MINIDB, appending, database_kind, write_database
from c2conv.formats.databases import LIBRARIES, Record, database_records
from c2conv.formats.files import PathLike, label_of, map_file


class Mode(IntEnum):
    read = 0
    write = 1  # keeps the records that are there
    new = 2


def registered_dbs() -> list[str]:
    """Return the types of database whose libraries are installed, in both spellings."""
    kinds = [kind for kind in KINDS if kind == MINIDB or find_spec(LIBRARIES[kind])]
    return [*kinds, *map(str.lower, kinds)]


class Cursor:
    def __init__(self, path: Path, is_sorted: bool) -> None:
        self._path, self._is_sorted = path, is_sorted
        self.seek_to_first()

    def supports_seek(self) -> bool:
        return self._is_sorted

    def seek_to_first(self) -> None:
        self._records = database_records(self._path)
        self.next()

    @as_runtime_errors()
    def next(self) -> None:
        self._record = next(self._records, None)

    def valid(self) -> bool:
        return self._record is not None

    def _current(self) -> Record:
        if self._record is None:
            raise RunError("the cursor is past the last record. Ask valid() first")
        return self._record

    def key(self) -> bytes:
        return self._current()[0]

    def value(self) -> bytes:
        return self._current()[1]


class Transaction:
    """Collects records. It commits them when it is deleted, if the script has not."""

    def __init__(self, database: DB) -> None:
        self._database = database

    def put(self, key: str | bytes, value: str | bytes) -> None:
        if not key:
            raise RunError("a record's key cannot be empty")
        self._database.add(_as_bytes(key), _as_bytes(value))

    def commit(self) -> None:
        self._database.flush()

    __del__ = commit


def _as_bytes(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else bytes(memoryview(text))


class DB:
    """An open database. Records are written as they pile up, since nothing can roll them back."""

    _MOST_PENDING = 256

    def __init__(self, db_type: str, path: PathLike, mode: Mode) -> None:
        self._open, self._pending = ExitStack(), list[Record]()
        self._path, self._commit = Path(path).absolute(), None
        self._kind = database_kind(db_type)
        if mode == Mode.read:
            map_file(path)
            return
        if mode == Mode.new:
            write_database(self._path, db_type, ())
        self._commit = self._open.enter_context(appending(self._path, db_type, label_of(path, "")))

    def new_cursor(self) -> Cursor:
        if self._commit:
            raise RunError("the database is open for writing. Open it with Mode.read")
        return Cursor(self._path, self._kind != MINIDB)

    def new_transaction(self) -> Transaction:
        self._require_writable()
        return Transaction(self)

    def _require_writable(self) -> None:
        if not self._commit:
            raise RunError("the database is closed, or open for reading. Use Mode.write")

    def add(self, key: bytes, value: bytes) -> None:
        self._require_writable()
        self._pending.append((key, value))
        if len(self._pending) >= self._MOST_PENDING:
            self.flush()

    @as_runtime_errors()
    def flush(self) -> None:
        records, self._pending = self._pending, []
        if records and self._commit:
            self._commit(records)

    def close(self) -> None:
        with self._open:
            self.flush()
            self._commit = None

    __del__ = close


_still_open: WeakSet[DB] = WeakSet()


@atexit.register
def _close_all() -> None:
    """Write what is pending. Python does not promise to call `__del__` as it exits."""
    for database in list(_still_open):
        database.close()


@as_runtime_errors()
def create_db(db_type: str, path: PathLike, mode: Mode) -> DB:
    database = DB(db_type, path, mode)
    _still_open.add(database)
    return database
