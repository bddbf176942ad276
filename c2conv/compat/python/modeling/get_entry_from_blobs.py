"""Log the entry [i1, i2] of some matrices or, with i2=-1, their row i1."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from c2conv.compat.python import core
from c2conv.compat.python.modeling.net_modifier import BlobMonitor


class GetEntryFromBlobs(BlobMonitor):
    def __init__(
        self, blobs: Sequence[Any], logging_frequency: int, i1: int = 0, i2: int = 0
    ) -> None:
        if i1 < 0 or i2 < -1:
            raise ValueError(f"the index [{i1}, {i2}] is out of range")
        super().__init__(blobs, logging_frequency, f"_{i1}_{i2 if i2 >= 0 else 'all'}", float)
        self._starts, self._ends = [i1, max(i2, 0)], [i1 + 1, i2 + 1 or -1]

    def _measure(
        self, net: core.Net, values: core.BlobReference, result: core.BlobReference
    ) -> None:
        net.Slice(values, result, starts=self._starts, ends=self._ends)
