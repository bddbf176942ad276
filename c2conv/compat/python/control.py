"""Branches and loops that are made of execution steps.

A condition is a blob that holds one bool, or a net whose last external output is such a blob. A
body is a net, a step or a list of them.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from c2conv.compat import missing_from, require
from c2conv.compat.building.nets import Net
from c2conv.compat.building.operators import BlobReference
from c2conv.compat.building.plans import ExecutionStep, scoped_execution_step

__getattr__ = missing_from(__name__)


def _listed(arguments: Sequence[Any]) -> list[Any]:
    """Accept both `f(a, b)` and `f([a, b])`."""
    if not arguments:
        raise ValueError("expected at least one net, step or pair")
    return list(arguments[0] if len(arguments) == 1 and type(arguments[0]) is list else arguments)


def GetConditionBlobFromNet(condition_net: Net) -> BlobReference:
    outputs = condition_net.external_outputs
    require(outputs, f"the condition's net {condition_net.Name()!r} needs an external output")
    return outputs[-1]


def _split(condition: Any) -> tuple[list[Net], BlobReference]:
    """Return the nets that compute a condition, and its blob."""
    if isinstance(condition, Net):
        return [condition], GetConditionBlobFromNet(condition)
    return [], BlobReference(condition)


def BoolNet(*blobs_with_bool_value: Any) -> Net:
    """Make a net that sets blobs, from pairs of a blob and a bool."""
    net = Net("bool_net")
    for blob, value in _listed(blobs_with_bool_value):
        net.AddExternalOutput(net.Const(bool(value), blob))
    return net


def NotNet(condition_blob_or_net: Any) -> tuple[Net, BlobReference]:
    net = Net("not_net")
    net.AddExternalOutput(opposite := net.Not(_split(condition_blob_or_net)[1]))
    return net, opposite


def _joined(net: Net, blobs: Sequence[BlobReference], relation: str) -> Net:
    net.AddExternalOutput(reduce(lambda a, b: getattr(net, relation)([a, b]), blobs))
    return net


def CombineConditions(name: str, condition_nets: Sequence[Net], relation: str) -> Net | None:
    """Make a net that joins the results of other nets with "And" or "Or". It does not run them."""
    if not condition_nets:
        return None
    net = Net(name)
    return _joined(net, [net.Copy(GetConditionBlobFromNet(n)) for n in condition_nets], relation)


def MergeConditionNets(name: str, condition_nets: Sequence[Net], relation: str) -> Net | None:
    """Make a net that runs the operators of other nets, and then joins their results."""
    if len(condition_nets) < 2:
        return next(iter(condition_nets), None)
    net, results = Net(name), []
    for other in condition_nets:
        net.AppendNet(other).copy_attributes(other)
        results.append(net.Copy(GetConditionBlobFromNet(other)))  # the next may reuse the blob
    del net.Proto().external_output[:]
    return _joined(net, results, relation)


def Do(name: str, *nets_or_steps: Any) -> ExecutionStep:
    return scoped_execution_step(name, _listed(nets_or_steps))


def DoParallel(name: str, *nets_or_steps: Any) -> ExecutionStep:
    threads = [Do(name, part) for part in _listed(nets_or_steps)]
    return scoped_execution_step(name, threads, concurrent_substeps=True)


def For(name: str, nets_or_steps: Any, iter_num: int) -> ExecutionStep:
    return scoped_execution_step(name, nets_or_steps, num_iter=iter_num)


def _test(name: str, condition: Any, go_on_if: bool) -> tuple[ExecutionStep, BlobReference]:
    """Return a step that evaluates a condition, and the new blob in which it says to stop."""
    nets, blob = _split(condition)
    net = Net("stop_net")
    stop = net.Not(blob) if go_on_if else net.Copy(blob)
    return Do(name, *nets, net), stop


def _once(name: str, condition: Any, body: Any, go_on_if: bool) -> ExecutionStep:
    test, stop = _test(name, condition, go_on_if)
    return scoped_execution_step(name, [test, body], should_stop_blob=stop, only_once=True)


def While(name: str, condition_blob_or_net: Any, nets_or_steps: Any) -> ExecutionStep:
    test, stop = _test(name, condition_blob_or_net, go_on_if=True)
    return scoped_execution_step(name, [test, nets_or_steps], should_stop_blob=stop)


def DoWhile(name: str, condition_blob_or_net: Any, nets_or_steps: Any) -> ExecutionStep:
    test, stop = _test(name, condition_blob_or_net, go_on_if=True)
    return scoped_execution_step(name, Do(name, nets_or_steps, test), should_stop_blob=stop)


def Until(name: str, condition_blob_or_net: Any, nets_or_steps: Any) -> ExecutionStep:
    """The blob is tested after each net or step, so a reader can end the loop in mid-body."""
    nets, stop = _split(condition_blob_or_net)
    return scoped_execution_step(name, nets + _listed([nets_or_steps]), should_stop_blob=stop)


def DoUntil(name: str, condition_blob_or_net: Any, nets_or_steps: Any) -> ExecutionStep:
    nets, stop = _split(condition_blob_or_net)
    loop = scoped_execution_step(name, _listed([nets_or_steps]) + nets, should_stop_blob=stop)
    return Do(name, BoolNet((stop, False)), loop) if nets else loop


def Switch(name: str, *conditions: Any) -> ExecutionStep:
    """Run the body of each pair of a condition and a body, if its condition holds."""
    return Do(name, [_once(name, test, body, True) for test, body in _listed(conditions)])


def SwitchNot(name: str, *conditions: Any) -> ExecutionStep:
    return Do(name, [_once(name, test, body, False) for test, body in _listed(conditions)])


def _branch(name: str, condition: Any, first: Any, second: Any, first_if: bool) -> ExecutionStep:
    steps = [_once(name, condition, first, first_if)]
    if second:
        steps.append(_once(name, _split(condition)[1], second, not first_if))
    return Do(name, steps)


def If(
    name: str, condition_blob_or_net: Any, true_nets_or_steps: Any, false_nets_or_steps: Any = None
) -> ExecutionStep:
    return _branch(name, condition_blob_or_net, true_nets_or_steps, false_nets_or_steps, True)


def IfNot(
    name: str, condition_blob_or_net: Any, true_nets_or_steps: Any, false_nets_or_steps: Any = None
) -> ExecutionStep:
    """Run the first body if the condition is false, and else the second."""
    return _branch(name, condition_blob_or_net, true_nets_or_steps, false_nets_or_steps, False)
