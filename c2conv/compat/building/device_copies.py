"""Insert the copies that a net needs where an operator reads a blob from another device.

c2conv runs such a net without them. Scripts ask for them in order to save nets that Caffe2 runs.
"""

from __future__ import annotations

import copy
from collections.abc import Collection, Sequence

from c2conv.compat.building.devices import (
    InferOpBlobDevices,
    InferOpDeviceAsBlobDevices,
    IsGPUDeviceType,
    device_option_equal,
)
from c2conv.compat.building.nets import Net
from c2conv.compat.execution.state import RunError
from c2conv.netdef.schema import DeviceOption, OperatorDef

Devices = dict[str, DeviceOption]


def _copy_op(blob: str, source: DeviceOption, target: DeviceOption) -> OperatorDef | None:
    """Return the operator that copies a blob, or None if both devices use the CPU's memory."""
    from_gpu, to_gpu = IsGPUDeviceType(source.device_type), IsGPUDeviceType(target.device_type)
    if not (from_gpu or to_gpu) or device_option_equal(source, target):
        return None
    return OperatorDef(
        type="CopyGPUToCPU" if not to_gpu else "Copy" if from_gpu else "CopyCPUToGPU",
        input=[blob],
        output=[f"{blob}_gpu_{target.device_id}" if to_gpu else f"{blob}_cpu"],
        device_option=target if to_gpu else source,
    )


def InjectCrossDeviceCopies(
    net: Net,
    blob_to_device: Devices | None = None,
    blob_remap: dict[str, set[str]] | None = None,
    placeHolderOps: Collection[str] | None = None,
) -> tuple[Net, Devices]:
    """Return a net with the copies, and the device of each blob after it.

    `blob_remap` holds the copies of each blob that earlier nets made and that are still current.
    """
    devices = {} if blob_to_device is None else blob_to_device
    copies = {} if blob_remap is None else blob_remap
    result = net.Clone(f"{net}_cross_device", op_id_mask=[])
    proto = result.Proto()
    proto.external_input.extend(
        [c for b in proto.external_input for c in sorted(copies.get(b, ()))]
    )
    for op in map(copy.copy, net.Proto().op):
        is_placeholder = op.type in (placeHolderOps or ())
        infer = InferOpDeviceAsBlobDevices if is_placeholder else InferOpBlobDevices
        wanted, produced = infer(op)
        moved: dict[str, str] = {}
        for blob, device in zip(op.input, wanted):
            if move := _copy_op(blob, devices.setdefault(blob, proto.device_option), device):
                moved[blob] = name = move.output[0]
                if name not in copies.setdefault(blob, set()):
                    result.extend_ops([move])
                    copies[blob].add(name)
                    devices[name] = device
        op.input[:] = [moved.get(blob, blob) for blob in op.input]
        for index, (blob, device) in enumerate(zip(list(op.output), produced)):
            if blob in moved:  # an update in place changes the copy
                op.output[index] = blob = moved[blob]
            elif _copy_op(blob, devices.get(blob, device), device):
                if not is_placeholder:
                    raise RunError(f"operators on two devices write {blob!r}. Rename one's output")
                op.output[index] = blob = f"{blob}_cpu"
            devices[blob] = device
            copies.pop(blob, None)  # they hold the old value
        result.extend_ops([op])
    return result, devices


def InjectDeviceCopiesAmongNets(
    nets: Sequence[Net], blob_to_device_init: Devices | None = None
) -> tuple[list[Net], Devices]:
    """Insert copies into nets that run in this order."""
    devices = blob_to_device_init or {}
    copies: dict[str, set[str]] = {}
    return [InjectCrossDeviceCopies(net, devices, copies)[0] for net in nets], devices


def InjectDeviceCopiesAmongNetsWithoutB2D(
    nets: Sequence[Net], blob_to_device_init: Devices | None = None
) -> list[Net]:
    return InjectDeviceCopiesAmongNets(nets, blob_to_device_init)[0]
