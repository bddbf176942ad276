"""NetBuilder, which collects the operators of a `with` block, and its branches and loops.

A block's children are nets and other blocks. Most blocks become execution steps, which end early
through a stop blob. `IfNet` and `WhileNet` become operators, so they have gradients.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Self, TypeVar

from c2conv.compat import require
from c2conv.compat.building.control_ops import add_if_op, add_while_op
from c2conv.compat.building.nets import NAME_PREFIX, Net
from c2conv.compat.building.operators import BlobReference
from c2conv.compat.building.plans import ExecutionStep, execution_step
from c2conv.compat.python.context import Managed

T = TypeVar("T")


class NetBuilder(Managed):
    """As a step, a block that has a `stop_if` repeats until that stops it."""

    _repeats = True

    def __init__(
        self,
        name: str | None = None,
        initial_scope: Iterable[object] | None = None,
        _stop_blob_required: bool = False,
        _stop_blob: BlobReference | None = None,
        _fullname: str | None = None,
        _use_control_ops: bool = False,
    ) -> None:
        """`initial_scope` lists outer blobs that an IfNet or a WhileNet in the block may write.

        With `_use_control_ops`, the whole block becomes one net.
        """
        parent = NetBuilder.current(required=False)
        self.name: str = _fullname or "/".join(filter(None, [parent and parent.name, name]))
        self._outer_blobs: set[str] = set(map(str, initial_scope or ()))
        self._outer_blobs |= parent._visible_blobs() if parent else set()
        self._stop_blob, self._must_stop = _stop_blob, _stop_blob_required
        self._is_one_net = _use_control_ops
        self._children: list[Any] = []
        self._net: Net | None = None  # the last child, while it takes operators
        self._is_frozen = False

    def __str__(self) -> str:
        return self.name or "Un-named NetBuilder"

    def __enter__(self) -> Self:
        self._prefix_token = NAME_PREFIX.set(self.name)
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        try:
            if error[0] is None:
                self._finish()
        finally:
            super().__exit__(*error)
            NAME_PREFIX.reset(self._prefix_token)
            self.freeze()

    def _finish(self) -> None:
        """Complete the block, after the last statement in it."""
        require(self._stop_blob or not self._must_stop, "this loop needs a count or a stop_if")
        if self._is_one_net and self._children:
            self._children = [self._merged()]

    def _visible_blobs(self) -> set[str]:
        nets = _nets_of(child for child in self._children if _is_net(child))
        return self._outer_blobs.union(*(net.UsedBlobNames() for net in nets))

    def _new_net(self, name: str | None = None) -> Net:
        return Net(name or ("" if self.name else "net"))

    def _merged(self) -> Net:
        nets = _nets_of(self._children)
        if len(nets) == 1:
            return nets[0]
        merged = self._new_net()
        for net in nets:
            merged.AppendNet(net).copy_attributes(net)
        return merged

    def add(self, child: T) -> T:
        require(not self._is_frozen, f"the block {self.name!r} is built already")
        require(
            _is_net(child) or not self._is_one_net,
            "this block becomes one net, so it holds no steps. Use IfNet or WhileNet in it",
        )
        self._children.append(child)
        self._net = child if isinstance(child, Net) else None
        return child

    def current_net(self, name: str | None = None) -> Net:
        return self.add(self._new_net(name)) if self._net is None or name else self._net

    def stop_blob(self) -> BlobReference:
        """Return the blob that ends the block, once the net that sets it has run."""
        require(not self._is_one_net, "this block becomes one net, so it cannot stop early")
        if self._stop_blob is None:
            net = self.current_net()
            self._stop_blob = BlobReference(net.NextName("stop_blob"), net)
            if self._children[0] is not net:  # it is still set from the block's last run
                self._children.insert(0, Net("stop_blob_init"))
            self._children[0].Const(False, self._stop_blob)
        return self._stop_blob

    def stop_if(self, blob: Any) -> None:
        stop = self.stop_blob()
        self.current_net().Or([stop, blob], [stop])
        self._net = None

    def freeze(self) -> None:
        self._net, self._is_frozen = None, True

    def get(self) -> list[Any]:
        self.freeze()
        return self._children

    def as_step(self, name: str | None = None) -> ExecutionStep:
        stop = self._stop_blob
        only_once = True if stop and not self._repeats else None
        return execution_step(
            name or self.name, self.get(), should_stop_blob=stop, only_once=only_once
        )


def _is_net(child: object) -> bool:
    return isinstance(child, Net) or (isinstance(child, NetBuilder) and child._is_one_net)


def _nets_of(children: Iterable[Any]) -> list[Net]:
    groups = ([each] if isinstance(each, Net) else _nets_of(each._children) for each in children)
    return [net for group in groups for net in group]


def current_net() -> Net:
    return NetBuilder.current().current_net()


class Loop(NetBuilder):
    def __init__(self, iters: Any, name: str | None) -> None:
        super().__init__(name, _stop_blob_required=True)
        self._iter: BlobReference | None = None
        if iters is not None:
            outer = current_net()
            self._one, self._iter = outer.Const(1), outer.Const(0)
            self._count = iters if isinstance(iters, BlobReference) else outer.Const(iters)

    def iter(self) -> BlobReference | None:
        """Return the blob that counts the turns from 0."""
        require(self._iter, "a loop without a count has no iter()")
        return self._iter

    def __enter__(self) -> Self:
        super().__enter__()
        if self._iter:
            self.stop_if(self.current_net().GE([self._iter, self._count]))
        return self

    def _finish(self) -> None:
        if self._iter:
            self.current_net().Add([self._iter, self._one], [self._iter])
        super()._finish()


class StopGuard(NetBuilder):
    """A block that runs once, and tells whether it was stopped before its end."""

    _repeats = False

    def __init__(self, has_stopped_blob: Any, name: str | None) -> None:
        super().__init__(name)
        self._has_stopped = current_net().Const(True, has_stopped_blob)

    def _finish(self) -> None:
        self.current_net().Const(False, self._has_stopped)

    def has_stopped(self) -> BlobReference:
        return self._has_stopped


class Branch(NetBuilder):
    """One block of a chain of If, Elif and Else."""

    _repeats = False

    def __init__(self, condition: Any, name: str | None, is_open: Any = None) -> None:
        """`is_open` says that no earlier branch of the chain ran. An Else has no `condition`."""
        super().__init__(name)
        outer, self._local_name = current_net(), name
        runs = is_open if condition is None else condition
        if condition is not None and is_open is not None:
            runs = outer.And([is_open, condition])
        self._is_skipped = outer.Not(runs)
        self._stays_open = None if condition is None else self._is_skipped
        if condition is not None and is_open is not None:
            self._stays_open = outer.And([is_open, self._is_skipped])

    def __enter__(self) -> Self:
        super().__enter__().stop_if(self._is_skipped)
        return self

    def Elif(self, cond: Any, name: str | None = None) -> Branch:
        require(self._stays_open, "no branch can follow an Else")
        return NetBuilder.current().add(Branch(cond, name or self._local_name, self._stays_open))

    def Else(self, name: str | None = None) -> Branch:
        return self.Elif(None, name)


class IfNet(NetBuilder):
    def __init__(self, condition: Any, name: str | None) -> None:
        super().__init__(name, _use_control_ops=True)
        self._condition, self.has_else = condition, False

    def _finish(self) -> None:
        self._then_net = self._merged()
        self.build()

    def build(self, else_net: Net | None = None) -> None:
        net = Net("if_net")
        add_if_op(net, self._condition, self._outer_blobs, self._then_net, else_net)
        self._children, self.has_else = [net], else_net is not None


class ElseNet(NetBuilder):
    """It is no child of the current block, since it becomes part of the IfNet before it."""

    def __init__(self, name: str | None) -> None:
        self._if: Any = next(reversed(NetBuilder.current()._children), None)
        is_in_place = isinstance(self._if, IfNet) and not self._if.has_else
        require(is_in_place, "an ops.Else() must directly follow an ops.IfNet()")
        super().__init__(name, _use_control_ops=True)

    def _finish(self) -> None:
        self._if.build(self._merged())


class WhileNet(NetBuilder):
    def __init__(self, name: str | None) -> None:
        super().__init__(name, _use_control_ops=True)
        self.condition_net: Net | None = None

    def _finish(self) -> None:
        if self.condition_net is None:
            raise AssertionError("an ops.WhileNet() needs an ops.Condition() block")
        net, (blob,) = Net("while_net"), self.condition_net.Proto().op[-1].output
        add_while_op(
            net, BlobReference(blob), self._outer_blobs, self._merged(), self.condition_net
        )
        self._children = [net]


class Condition(NetBuilder):
    """The test of a WhileNet. Its result is the output of its last operator."""

    def __init__(self, name: str | None) -> None:
        self._loop = NetBuilder.current()
        is_in_place = isinstance(self._loop, WhileNet) and self._loop.condition_net is None
        require(is_in_place, "an ops.Condition() must stand directly in an ops.WhileNet(), once")
        super().__init__(name, _use_control_ops=True)

    def _finish(self) -> None:
        net = self._loop.condition_net = self._merged()
        ops = net.Proto().op
        require(ops and len(ops[-1].output) == 1, "a condition's last operator needs one output")
