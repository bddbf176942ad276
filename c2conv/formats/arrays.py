"""NumPy's files: .npy and .npz."""

from __future__ import annotations

import io
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO

import numpy as np

from c2conv import limits
from c2conv.errors import FileError, listed, printable
from c2conv.formats.files import PathLike, atomic_write, map_file
from c2conv.netdef.blobs import STRING, Array, Blob, Quantized, stored

_NPY_MAGIC, _NPZ_MAGIC = b"\x93NUMPY", b"PK"
_USUAL_COMPRESSION = 8


def holds_arrays(path: PathLike) -> bool:
    return bytes(map_file(path)[:6]).startswith((_NPY_MAGIC, _NPZ_MAGIC))


def read_arrays(path: PathLike) -> Array | dict[str, Array]:
    """The array of a .npy file, or the arrays of a .npz file by name. Nothing is unpickled."""
    data, label = map_file(path), repr(os.fspath(path))
    if bytes(data[:2]) == _NPZ_MAGIC:
        return unpack_npz(data, label)
    with _explained(label):
        return _read_array(io.BytesIO(data))


def unpack_npz(data: memoryview, label: str) -> dict[str, Array]:
    with _explained(label):
        archive = zipfile.ZipFile(io.BytesIO(data))
    growth = sum(entry.file_size for entry in archive.infolist()) - _USUAL_COMPRESSION * len(data)
    limits.FILL_BYTES.check(growth, f"unpacking {label} adds")
    arrays = {}
    for entry in archive.namelist():
        if (name := entry.removesuffix(".npy")) != entry:
            with _explained(f"the array {name!r} in {label}"), archive.open(entry) as file:
                arrays[name] = _read_array(file)
    return arrays


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # zipfile, zlib and NumPy's parser raise a dozen types
        if "allow_pickle" in str(error):
            raise FileError(f"{what} holds pickled objects. Save only plain arrays") from None
        raise FileError(
            f"{what} is truncated or damaged ({printable(str(error))[:200]}). "
            "Save it again with numpy.save or numpy.savez"
        ) from None


def _read_array(file: IO[bytes]) -> Array:
    array = np.lib.format.read_array(file, allow_pickle=False)
    if array.dtype.kind in "SU":
        return (np.char.encode(array) if array.dtype.kind == "U" else array).astype(STRING)
    return array.astype(array.dtype.newbyteorder("="), order="C", copy=False)


def write_arrays(path: PathLike, blobs: Mapping[str, Blob]) -> None:
    """One array for a path that ends in .npy, else a .npz archive."""
    if opaque := [name for name, b in blobs.items() if not isinstance(b, np.ndarray | Quantized)]:
        raise FileError(f"{listed(opaque)} is not a tensor, so it cannot be saved. Leave it out")
    is_single = os.fspath(path).lower().endswith(".npy")
    if is_single and len(blobs) != 1:
        raise FileError(
            f"a .npy file holds one array, and there are {listed(blobs)}. "
            "Write a .npz file, or choose one with --outputs"
        )
    unsafe = [name for name in blobs if "\0" in name or ".." in name.replace("\\", "/").split("/")]
    if unsafe and not is_single:
        raise FileError(f"{listed(unsafe)} is no safe name in a zip archive. Choose another format")
    with atomic_write(path) as file:
        if is_single:
            _write_array(file, *blobs.values())
            return
        with zipfile.ZipFile(file, "w") as archive:
            for name, blob in blobs.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    _write_array(member, blob)


def _write_array(file: IO[bytes], blob: Blob) -> None:
    array = stored(blob)
    plain = array.astype(np.bytes_) if array.dtype == STRING else array
    np.lib.format.write_array(file, plain, allow_pickle=False)
