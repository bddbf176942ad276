"""NumPy's files, for the inputs and outputs of a run."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Mapping
from typing import IO

import numpy as np

from c2conv.errors import FileError, listed
from c2conv.formats.files import PathLike, atomic_write, map_file
from c2conv.netdef.blobs import STRING, Array, Blob, Quantized, stored

_MAGIC = (b"\x93NUMPY", b"PK")


def holds_arrays(path: PathLike) -> bool:
    return bytes(map_file(path)[:6]).startswith(_MAGIC)


def read_arrays(path: PathLike) -> Array | dict[str, Array]:
    """The array of a .npy file, or the arrays of a .npz file by name. Nothing is unpickled."""
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            arrays = dict(loaded)
    except Exception as error:  # zipfile, zlib and NumPy each have errors of their own
        raise FileError(
            f"{os.fspath(path)!r} is not a whole .npy or .npz file of plain arrays ({error}). "
            "Save it again with numpy.save or numpy.savez"
        ) from None
    if others := [name for name, item in arrays.items() if not isinstance(item, np.ndarray)]:
        raise FileError(f"{os.fspath(path)!r} holds {listed(others)}, no arrays. Give a .npz file")
    return arrays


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
