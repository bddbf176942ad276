"""Log the minimum, maximum, mean and standard deviation of some blobs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from c2conv.compat.python import core
from c2conv.compat.python.modeling.net_modifier import BlobMonitor


class ComputeStatisticsForBlobs(BlobMonitor):
    def __init__(self, blobs: Sequence[Any], logging_frequency: int) -> None:
        super().__init__(blobs, logging_frequency, "_summary")

    def _measure(
        self, net: core.Net, values: core.BlobReference, result: core.BlobReference
    ) -> None:
        net.Summarize(net.Cast(values, to=core.DataType.FLOAT), result)
