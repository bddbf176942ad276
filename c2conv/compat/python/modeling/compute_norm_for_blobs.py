"""Log the sum of the magnitudes (p=1) or of the squares (p=2) of some blobs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from c2conv.compat.python import core
from c2conv.compat.python.modeling.net_modifier import BlobMonitor


class ComputeNormForBlobs(BlobMonitor):
    def __init__(
        self,
        blobs: Sequence[Any],
        logging_frequency: int,
        p: int = 2,
        compute_averaged_norm: bool = False,
        row_index: int | None = None,
    ) -> None:
        if (row_index or 0) < 0:
            raise ValueError(f"row_index must not be negative, and is {row_index}")
        super().__init__(
            blobs, logging_frequency, "_averaged" * compute_averaged_norm + f"_l{p}_norm"
        )
        self._p, self._average, self.row_index = p, compute_averaged_norm, row_index

    def _select(self, net: core.Net, blob: core.BlobReference) -> core.BlobReference:
        if not (row := self.row_index):  # as in Caffe2, 0 too means the whole blob
            return blob
        name = net.NextScopedBlob(f"{blob}_row_{row}")
        return net.Slice(blob, name, starts=[row, 0], ends=[row + 1, -1])

    def _measure(
        self, net: core.Net, values: core.BlobReference, result: core.BlobReference
    ) -> None:
        floats = net.Cast(values, to=core.DataType.FLOAT)
        net.LpNorm(floats, result, p=self._p, average=self._average)
        net.StopGradient(result, net.NextScopedBlob(result + "_stop_gradient"))
