"""What scripts of Caffe2's time expect of NumPy, and the NumPy that c2conv needs has dropped."""

from __future__ import annotations

from typing import Any

import numpy as np

_parse_text = np.fromstring
_is_restored = False


def _fromstring(string: Any, dtype: Any = float, count: int = -1, sep: str = "") -> Any:
    """Without a separator, NumPy used to read the string as raw bytes."""
    if sep:
        return _parse_text(string, dtype, count, sep=sep)
    return np.frombuffer(string, dtype, count).copy()


_DROPPED_NAMES = {
    **{kind.__name__: kind for kind in (complex, float, int, object, str)},
    "Inf": np.inf,
    "NaN": np.nan,
    "asscalar": lambda array: array.item(),
    "float_": np.float64,
    "fromstring": _fromstring,
    "product": np.prod,
    "string_": np.bytes_,
    "unicode_": np.str_,
}


def restore() -> None:
    """Make this process's NumPy suit an old script. `install()` alone does not."""
    global _is_restored
    vars(np).update(_DROPPED_NAMES)
    _is_restored = True


class OneElement(np.ndarray[Any, Any]):
    """An array that converts to a number whatever its rank, as in `float(FetchBlob("lr"))`."""

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """A result that is computed from it is of this class only if it has one element too."""
        return array[()] if return_scalar else as_fetched(np.asarray(array))

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle it as a plain array, so that a script's checkpoint opens without c2conv."""
        return np.asarray(self).__reduce_ex__(protocol)


def as_fetched(blob: Any) -> Any:
    is_one_number = _is_restored and isinstance(blob, np.ndarray) and blob.ndim and blob.size == 1
    return blob.view(OneElement) if is_one_number and not blob.dtype.hasobject else blob
