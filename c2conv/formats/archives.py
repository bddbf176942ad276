"""Named tensors as .npz or safetensors.

A quantized tensor NAME is three entries: NAME, NAME#scale and NAME#zero_point.
"""

from __future__ import annotations

import os
from collections.abc import Mapping

import numpy as np

from c2conv.errors import FileError, listed, printable, warn
from c2conv.formats.arrays import unpack_npz, write_arrays
from c2conv.formats.files import PathLike, atomic_write
from c2conv.netdef.blobs import STRING, Array, Blob, Packing, Quantization, Quantized

SUFFIXES = (".npz", ".safetensors")

_VERSION = "c2conv weights 1"
_SCALE, _ZERO_POINT = "#scale", "#zero_point"


def read_npz(data: memoryview, label: str) -> dict[str, Blob]:
    return _with_quantized(unpack_npz(data, label), label)


def read_safetensors(data: memoryview, label: str) -> dict[str, Blob]:
    from safetensors import SafetensorError
    from safetensors.numpy import load

    try:
        return _with_quantized(load(bytes(data)), label)
    except SafetensorError as error:
        cause = f"is truncated or damaged ({printable(str(error))[:200]}). Download it again"
    except (KeyError, TypeError, AttributeError):
        cause = "holds a type that Caffe2 lacks, such as bfloat16. Save it as float32"
    raise FileError(f"{label} {cause}")


def _with_quantized(arrays: dict[str, Array], label: str) -> dict[str, Blob]:
    blobs: dict[str, Blob] = dict(arrays)
    for name, values in arrays.items():
        if name + _SCALE in blobs and name + _ZERO_POINT in blobs:
            scale, zero_point = blobs.pop(name + _SCALE), blobs.pop(name + _ZERO_POINT)
            try:
                blobs[name] = Quantized(values, Quantization(float(scale), int(zero_point)))
            except (TypeError, ValueError, OverflowError):
                raise FileError(f"{name!r} in {label} needs one scale and zero point") from None
    return blobs


def check_suffix(path: PathLike) -> None:
    if not os.fspath(path).endswith(SUFFIXES):
        raise FileError(f"the output {os.fspath(path)!r} must end in {' or '.join(SUFFIXES)}")


def write_archive(path: PathLike, blobs: Mapping[str, Blob]) -> list[str]:
    """Write the tensors, in the format that the suffix names. Returns the names of those."""
    check_suffix(path)
    is_npz = os.fspath(path).endswith(".npz")
    arrays: dict[str, Array] = {}
    for name, blob in blobs.items():
        if isinstance(blob, Quantized) and not isinstance(blob.quantization, Packing):
            arrays[name] = blob.values
            arrays[name + _SCALE] = np.array(blob.quantization.scale)
            arrays[name + _ZERO_POINT] = np.array(blob.quantization.zero_point)
        elif isinstance(blob, np.ndarray) and blob.dtype != STRING:
            arrays[name] = blob
        # NumPy's strings drop trailing zero bytes.
        elif isinstance(blob, np.ndarray) and is_npz and (blob.astype(bytes) == blob).all():
            arrays[name] = blob.astype(bytes)
    if left := [name for name in blobs if name not in arrays]:
        warn(f"{listed(left)} was left out, since this format cannot hold its type")
    (write_arrays if is_npz else _write_safetensors)(path, arrays)
    return [name for name in blobs if name in arrays]


def _write_safetensors(path: PathLike, arrays: Mapping[str, Array]) -> None:
    from safetensors.numpy import save

    if "__metadata__" in arrays:
        raise FileError("safetensors reserves the name '__metadata__'. Write .npz")
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    content = save(contiguous, {"format": "np", "version": _VERSION})
    with atomic_write(path) as file:
        file.write(content)
