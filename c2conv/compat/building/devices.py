"""Which device each blob of an operator is on, by Caffe2's rules."""

from __future__ import annotations

import copy
from typing import Any

from c2conv.compat.execution.workspaces import proto_of
from c2conv.compat.proto import caffe2_pb2
from c2conv.netdef.schema import DeviceOption, OperatorDef

Devices = list[DeviceOption]

# A blob is on its operator's device, but for these, which hold sizes or an iteration count, or are
# one side of a copy. The values are positions among the inputs and among the outputs.
_CPU_INPUTS = {
    "Adam": 5,
    "CopyCPUToGPU": 0,
    "CopyFromCPUInput": 0,
    "DecayAdagrad": 5,
    "LearningRate": 0,
    "RowWiseSparseAdam": 6,
    "SmartDecaySparseAdam": 7,
    "SparseAdam": 6,
    "Split": 1,
    "SplitByLengths": 1,
    "WeightScale": 1,
}
_CPU_OUTPUTS = {"Concat": 1, "CopyGPUToCPU": 0, "EnsureCPUOutput": 0}


def DeviceOptionOf(
    device_type: int,
    device_id: int = 0,
    random_seed: int | None = None,
    node_name: str | None = None,
    numa_node_id: int | None = None,
    extra_info: list[str] | None = None,
) -> DeviceOption:
    return DeviceOption(
        device_type=device_type,
        device_id=device_id,
        random_seed=random_seed,
        node_name=node_name,
        numa_node_id=numa_node_id,
        extra_info=extra_info,
    )


def IsGPUDeviceType(device_type: int) -> bool:
    return device_type in (caffe2_pb2.CUDA, caffe2_pb2.HIP)


def device_equal(src: DeviceOption, dst: DeviceOption) -> bool:
    return (src.device_type, src.device_id) == (dst.device_type, dst.device_id)


def device_option_equal(
    opt1: DeviceOption | None,
    opt2: DeviceOption | None,
    ignore_node_name: bool = True,
    ignore_random_seed: bool = True,
) -> bool:
    """Whether two options name one device. The CPU is one device, whatever its id."""
    if opt1 is None or opt2 is None:
        return opt1 is opt2
    if not ignore_node_name and opt1.node_name != opt2.node_name:
        return False
    if not ignore_random_seed and opt1.random_seed != opt2.random_seed:
        return False
    return opt1.device_type == opt2.device_type == caffe2_pb2.CPU or device_equal(opt1, opt2)


def InferOpDeviceAsBlobDevices(op: OperatorDef) -> tuple[Devices, Devices]:
    """Put every input and output on the operator's own device."""
    return (
        [copy.copy(op.device_option) for _ in op.input],
        [copy.copy(op.device_option) for _ in op.output],
    )


def InferOpBlobDevices(op: OperatorDef) -> tuple[Devices, Devices]:
    """Return the devices of an operator's inputs, and those of its outputs."""
    inputs, outputs = InferOpDeviceAsBlobDevices(op)
    for devices, exceptions in (inputs, _CPU_INPUTS), (outputs, _CPU_OUTPUTS):
        if (index := exceptions.get(op.type, len(devices))) < len(devices):
            devices[index].Clear()
    spans_devices = op.type.startswith("NCCL") or any(
        argument.name == "cross_device" and argument.i for argument in op.arg
    )
    if spans_devices:  # the blob at each position is on the GPU of that number
        for index, device in [*enumerate(inputs), *enumerate(outputs)]:
            device.device_id = index
    return inputs, outputs


def InferOpBlobDevicesAsDict(
    op: OperatorDef,
) -> tuple[dict[str, DeviceOption], dict[str, DeviceOption]]:
    inputs, outputs = InferOpBlobDevices(op)
    return dict(zip(op.input, inputs)), dict(zip(op.output, outputs))


def InferBlobDevices(net: Any) -> dict[str, DeviceOption]:
    """Map each blob that a net writes to the device of the operator that writes it last."""
    return {blob: op.device_option for op in proto_of(net).op for blob in op.output}
