"""Recognize the nodes with which an export checks its inputs, as `ragged.guarded` emits them."""

from __future__ import annotations

import onnx_ir as ir

from c2conv.converters.to_onnx.targets.simplifying import fixed_array


def made_by(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """Return the node that writes the value, if it is of one of these types."""
    node = None if value is None else value.producer()
    return node if node is not None and node.op_type in op_types else None


def is_input_check(node: ir.Node) -> bool:
    """Whether this is the Reshape of one element, with which an export fails on invalid inputs."""
    if node.op_type != "Reshape" or (data := fixed_array(node.inputs[0])) is None:
        return False
    return data.tolist() == [0] and made_by(node.inputs[1], "Add") is not None


def _adds_a_check(node: ir.Node) -> bool:
    zero = made_by(node.inputs[1], "ReduceSum") if node.op_type == "Add" else None
    check = made_by(zero.inputs[0], "Reshape") if zero else None
    return check is not None and is_input_check(check)


def is_checked(value: ir.Value) -> bool:
    """Whether the model checks the value as indices or lengths, which are small if valid."""
    return any(map(_adds_a_check, value.consumers()))


def _as_given(value: ir.Value) -> ir.Value:
    """Return the value from which this one comes by checks and casts to int64 alone."""
    while (node := value.producer()) and (source := next(iter(node.inputs), None)):
        widens = node.op_type == "Cast" and value.dtype == ir.DataType.INT64
        if not (_adds_a_check(node) or (widens and source.dtype == ir.DataType.INT32)):
            break
        value = source
    return value


def _asserted_size(total: ir.Node) -> int | None:
    """Return the constant that a sum must equal for the run to go on, if there is one."""
    for equal in total.outputs[0].consumers():
        if equal.op_type != "Equal" or (size := fixed_array(equal.inputs[1])) is None:
            continue
        readers = [equal]
        for op_type in ("Not", "Cast", "ReduceSum", "Add", "Reshape"):
            following = (n for reader in readers for n in reader.outputs[0].consumers())
            readers = [node for node in following if node.op_type == op_type]
        if any(map(is_input_check, readers)):
            return int(size.item())
    return None


def known_total(total: ir.Node) -> int | None:
    """Return the result of a sum of lengths, if another node checks it against a fixed size."""
    lengths = total.inputs[0]
    if lengths is None or _asserted_size(total) is not None:
        return None
    pending = [given := _as_given(lengths)]
    if given.shape is None or len(given.shape) != 1:
        return None
    while pending:
        for node in pending.pop().consumers():
            if node.graph is not total.graph:
                continue  # a branch's checks may never run
            if node.op_type == "ReduceSum" and (size := _asserted_size(node)) is not None:
                return size
            if node.op_type in ("Add", "Cast") and _as_given(node.outputs[0]) is given:
                pending.append(node.outputs[0])
    return None
