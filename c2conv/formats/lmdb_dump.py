"""A script that writes an LMDB file's records to standard output, in the format of a minidb.

LMDB trusts its file, and a damaged one kills the process that reads it. So this runs as a child.
"""

import importlib
import os
import struct
import sys


def dump(path: str, start: bytes) -> None:
    """Write the records from the key `start` on."""
    lmdb, room = importlib.import_module("lmdb"), os.path.getsize(path)
    database = lmdb.open(path, subdir=False, readonly=True, lock=False)
    if room < (length := (database.info()["last_pgno"] + 1) * database.stat()["psize"]):
        sys.exit(f"it is truncated, and should have {length:,} bytes")
    with database.begin() as transaction:
        cursor = transaction.cursor()
        for key, value in cursor if cursor.set_range(start) else ():
            if (room := room - len(key) - len(value) - 1) < 0:
                sys.exit("its records are larger than the file")
            sys.stdout.buffer.writelines([struct.pack("<ii", len(key), len(value)), key, value])


if __name__ == "__main__":
    dump(sys.argv[1], bytes.fromhex(sys.argv[2]))
