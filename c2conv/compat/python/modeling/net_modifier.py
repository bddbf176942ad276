"""Objects that add operators to a finished net."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from c2conv.compat.python import core, schema


class NetModifier(ABC):
    @abstractmethod
    def modify_net(
        self,
        net: core.Net,
        init_net: core.Net | None = None,
        grad_map: Mapping[Any, Any] | None = None,
        blob_to_device: Mapping[str, Any] | None = None,
        modify_output_record: bool = False,
    ) -> None: ...

    def __call__(
        self,
        net: core.Net,
        init_net: core.Net | None = None,
        grad_map: Mapping[Any, Any] | None = None,
        blob_to_device: Mapping[str, Any] | None = None,
        modify_output_record: bool = False,
    ) -> None:
        self.modify_net(
            net,
            init_net=init_net,
            grad_map=grad_map,
            blob_to_device=blob_to_device,
            modify_output_record=modify_output_record,
        )


class BlobMonitor(NetModifier):
    """Computes something about each of some blobs, and prints it every `logging_frequency` runs.

    The result's blob, and its field in the output record, have the blob's name plus `suffix`.
    """

    def __init__(
        self,
        blobs: Sequence[Any],
        logging_frequency: int,
        suffix: str,
        dtype: Any = (np.float64, (1,)),
    ) -> None:
        self._blobs, self._frequency = blobs, logging_frequency
        self._suffix, self._dtype = suffix, dtype

    def field_name_suffix(self) -> str:
        return self._suffix

    def _select(self, net: core.Net, blob: core.BlobReference) -> core.BlobReference:
        """Return the part of the blob to measure."""
        return blob

    @abstractmethod
    def _measure(
        self, net: core.Net, values: core.BlobReference, result: core.BlobReference
    ) -> None:
        """Add the operators that write `result`."""

    def modify_net(
        self,
        net: core.Net,
        init_net: core.Net | None = None,
        grad_map: Mapping[Any, Any] | None = None,
        blob_to_device: Mapping[str, Any] | None = None,
        modify_output_record: bool = False,
    ) -> None:
        for name in map(str, self._blobs):
            if not net.BlobIsDefined(name):
                raise AssertionError(f"the net {net.Name()!r} does not define the blob {name!r}")
            with core.DeviceScope((blob_to_device or {}).get(name)):
                part = self._select(net, net.GetBlobRef(name))
                result = net.NextScopedBlob(f"{part}{self._suffix}")
                self._measure(net, part, result)
                if self._frequency >= 1:
                    net.Print(result, [], every_n=self._frequency)
            if modify_output_record:
                if net.output_record() is None:
                    net.set_output_record(schema.Struct())
                scalar = schema.Scalar(self._dtype, result)
                net.AppendOutputRecordField(f"{part}{self._suffix}", scalar)
