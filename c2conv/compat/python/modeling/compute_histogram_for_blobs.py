"""Log which share of a blob's values lies in each bucket, with one more bucket at each end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from c2conv.compat.python import core
from c2conv.compat.python.modeling.net_modifier import BlobMonitor


class ComputeHistogramForBlobs(BlobMonitor):
    def __init__(
        self,
        blobs: Sequence[Any],
        logging_frequency: int,
        num_buckets: int = 30,
        lower_bound: float = 0.0,
        upper_bound: float = 1.0,
        accumulate: bool = False,
    ) -> None:
        """With `accumulate`, the histogram covers all runs so far."""
        suffix = "_acc_normalized_hist" if accumulate else "_curr_normalized_hist"
        super().__init__(blobs, logging_frequency, suffix, ("float32", (int(num_buckets) + 2,)))
        self._accumulate = accumulate
        self._buckets = {
            "num_buckets": int(num_buckets),
            "lower_bound": float(lower_bound),
            "upper_bound": float(upper_bound),
        }

    def _measure(
        self, net: core.Net, values: core.BlobReference, result: core.BlobReference
    ) -> None:
        floats = net.Cast(values, to=core.DataType.FLOAT)
        current, total = net.AccumulateHistogram(floats, 2, **self._buckets)
        net.NormalizeL1(
            net.Cast(total if self._accumulate else current, to=core.DataType.FLOAT), result
        )
