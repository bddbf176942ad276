"""Write nets, branches and loops as `with` blocks: `ops.Add(...)` adds to the current block."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from c2conv.compat import missing_from, require
from c2conv.compat.building import blocks
from c2conv.compat.building.blocks import NetBuilder
from c2conv.compat.building.nets import Net
from c2conv.compat.building.plans import ExecutionStep
from c2conv.compat.python.task import Cluster, Node, SetupNets, Task, TaskGroup

__all__ = ["NetBuilder", "Operations", "ops"]

__getattr__ = missing_from(__name__)


class _Report(NetBuilder):
    """A block that repeats beside a task. `register` gets its step."""

    def __init__(
        self, name: str | None, interval_ms: int, register: Callable[[ExecutionStep], None]
    ) -> None:
        super().__init__(name)
        self._interval_ms, self._register = interval_ms, register

    def _finish(self) -> None:
        step = self.as_step()
        step.RunEveryMillis(self._interval_ms)
        self._register(step)


def _setup_block(key: str, is_exit: bool, name: str | None = None) -> NetBuilder:
    block = NetBuilder(name)
    nets = SetupNets(exit_nets=[block]) if is_exit else SetupNets(init_nets=[block])
    blocks.current_net().add_attribute(key, nets)
    return block


class Operations:
    """Has the methods of the current block's net, and starts the blocks inside it."""

    def __getattr__(self, op_type: str) -> Any:
        if op_type.startswith("__") or NetBuilder.current(required=False) is None:
            raise AttributeError(f"ops.{op_type} must stand inside a NetBuilder or a Task")
        return getattr(blocks.current_net(), op_type)

    def net(self, net: Any = None, name: str | None = None) -> Any:
        """Add a net or a step, or start a net with this `name`, or return the current net."""
        require(net is None or name is None, "pass either a net or a name")
        builder = NetBuilder.current()
        return builder.current_net(name) if net is None else builder.add(net)

    def task_group(self) -> TaskGroup:
        """Start a group of tasks, which run side by side as the block's next step."""
        with Cluster(), Node():
            return NetBuilder.current().add(TaskGroup())

    def stop(self) -> None:
        self.stop_if(self.Const(True))

    def stop_if(self, blob: Any) -> None:
        """End the innermost block if `blob` is true."""
        NetBuilder.current().stop_if(blob)

    def loop(self, iters: Any = None, name: str | None = None) -> blocks.Loop:
        """Repeat a block `iters` times, which may be a blob, or else until it stops itself."""
        return NetBuilder.current().add(blocks.Loop(iters, name))

    def stop_guard(self, has_stopped_blob: Any = None, name: str | None = None) -> blocks.StopGuard:
        return NetBuilder.current().add(blocks.StopGuard(has_stopped_blob, name))

    def If(self, cond: Any, name: str | None = None) -> blocks.Branch:
        return NetBuilder.current().add(blocks.Branch(cond, name))

    def IfNet(self, cond: Any, name: str | None = None) -> NetBuilder:
        return NetBuilder.current().add(blocks.IfNet(cond, name))

    def Else(self, name: str | None = None) -> NetBuilder:
        return blocks.ElseNet(name)

    def WhileNet(self, name: str | None = None) -> NetBuilder:
        return NetBuilder.current().add(blocks.WhileNet(name))

    def Condition(self, name: str | None = None) -> NetBuilder:
        return blocks.Condition(name)

    def task_init(self) -> NetBuilder:
        return _setup_block(Task.TASK_SETUP, is_exit=False)

    def task_exit(self) -> NetBuilder:
        return _setup_block(Task.TASK_SETUP, is_exit=True)

    def task_instance_init(self) -> NetBuilder:
        return _setup_block(Task.TASK_INSTANCE_SETUP, is_exit=False)

    def task_instance_exit(self) -> NetBuilder:
        return _setup_block(Task.TASK_INSTANCE_SETUP, is_exit=True)

    def local_init(self) -> NetBuilder:
        return _setup_block(TaskGroup.LOCAL_SETUP, is_exit=False)

    def local_exit(self, name: str | None = None) -> NetBuilder:
        return _setup_block(TaskGroup.LOCAL_SETUP, is_exit=True, name=name)

    def task_reporter(self, interval_ms: int = 1000, name: str | None = None) -> NetBuilder:
        """Start a block that runs at intervals while the task runs, and once after it."""
        net: Net = blocks.current_net()
        return _Report(name, interval_ms, lambda step: net.add_attribute(Task.REPORT_STEP, step))

    def local_reporter(self, interval_ms: int = 1000, name: str | None = None) -> NetBuilder:
        """The same as `task_reporter`, for as long as any task of the group runs."""
        group = TaskGroup.current()
        return _Report(name, interval_ms, lambda step: group.report_step(step, None, interval_ms))


ops = Operations()
