"""Device options, and sums over several GPUs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from c2conv.compat import missing_from
from c2conv.compat.proto import caffe2_pb2
from c2conv.compat.python import core, workspace

__getattr__ = missing_from(__name__)


def OnGPU(gpu_id: int) -> caffe2_pb2.DeviceOption:
    return core.DeviceOption(workspace.GpuDeviceType, gpu_id)


def OnCPU() -> caffe2_pb2.DeviceOption:
    return caffe2_pb2.DeviceOption(device_type=caffe2_pb2.CPU)


def Allreduce(
    net: core.Net,
    blobs: Sequence[Any],
    reduced_affix: str = "_reduced",
    gpu_indices: Sequence[int] | None = None,
) -> list[core.BlobReference]:
    """Add up one blob from each GPU, and give each GPU the sum, under its blob's name + affix."""
    gpus = range(len(blobs)) if gpu_indices is None else gpu_indices
    if len(gpus) != len(blobs):
        raise RuntimeError(f"there are {len(blobs)} blobs, but {len(gpus)} GPUs")
    total = net.Sum(list(blobs), blobs[0] + reduced_affix, device_option=OnGPU(gpus[0]))
    others = zip(blobs[1:], gpus[1:])
    return [total, *(net.Copy(total, b + reduced_affix, device_option=OnGPU(g)) for b, g in others)]


# Caffe2 has a form for each way in which GPUs may be wired. Here all blobs are in host memory.
Allreduce2 = Allreduce4 = Allreduce4Group2 = Allreduce8 = AllreduceFallback = Allreduce
