"""Tasks, which are steps with setup code and outputs, and groups of tasks that run side by side.

Setup code is attached to nets as attributes, so a reader deep inside a task can ask for it. Each
level looks for its own key when it builds its step:

    group init, then side by side for each task:
        task init, then side by side for each instance:
            instance init, the task's step beside its reports, instance exit
        task exit
    group exit
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from c2conv.compat import missing_from, require
from c2conv.compat.building.blocks import NetBuilder
from c2conv.compat.building.fields import Field
from c2conv.compat.building.nets import Net
from c2conv.compat.building.plans import ExecutionStep, execution_step, to_execution_step
from c2conv.compat.building.records import from_blob_list
from c2conv.compat.python.context import DefaultManaged, Managed
from c2conv.netdef.blobs import DATA_TYPES, INT32

__getattr__ = missing_from(__name__)


class Cluster(DefaultManaged):
    """Collects the nodes that are named inside it."""

    def __init__(self) -> None:
        self._options: dict[str, dict[str, Any]] = {}

    def __repr__(self) -> str:
        return f"Cluster(nodes={self.nodes()}, node_kwargs={self.node_kwargs()})"

    def add_node(self, node: Node) -> None:
        self._options.setdefault(str(node), {}).update(node.kwargs())

    def nodes(self) -> list[str]:
        return list(self._options)

    def node_kwargs(self) -> dict[str, dict[str, Any]]:
        return self._options


class Node(DefaultManaged):
    """Names the machine of the tasks inside it. A LocalSession runs all nodes in this process."""

    def __init__(self, node: object = "local", **kwargs: Any) -> None:
        self._name, self._kwargs = str(node), kwargs
        Cluster.current().add_node(self)

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"Node(name={self._name}, kwargs={self._kwargs})"

    def kwargs(self) -> dict[str, Any]:
        return self._kwargs


def _node_name(node: object) -> str:
    return str(Node.current() if node is None else Node(node))


class WorkspaceType:
    """Whether tasks run in the session's workspace, or in children that end with the run."""

    PRIVATE = "private"
    GLOBAL = "global"


@dataclass(eq=False)
class SetupNets:
    """As an attribute of a net, it runs nets before and after that net's task, or its group."""

    init_nets: Any = None
    exit_nets: Any = None

    def setup(self, init_net: Net) -> Any:
        return self.init_nets

    def exit(self, exit_net: Net) -> Any:
        return self.exit_nets


def _claim(steps: Iterable[ExecutionStep], key: str) -> Iterable[Any]:
    """Yield the attributes under `key` that no task or group has taken yet.

    So a queue that several tasks use is created once, and an outer group skips an inner one's.
    """
    for attribute in [each for step in steps for each in step.get_all_attributes(key)]:
        if not vars(attribute).get("_setup_used"):
            attribute._setup_used = True
            yield attribute


def _with_setup(name: str, body: ExecutionStep, key: str) -> ExecutionStep:
    """Surround `body` with what its attributes' `setup` and `exit` add to a net, or return."""
    attributes = list(_claim([body], key))
    if not attributes:
        return body

    def gathered(method: str) -> tuple[list[Net], list[Any]]:
        net = Net(f"{key}/{'init' if method == 'setup' else method}")
        returned = [getattr(each, method)(net) for each in attributes if hasattr(each, method)]
        return [net] if net.Proto().op else [], [parts for parts in returned if parts]

    (first, before), (last, after) = gathered("setup"), gathered("exit")
    return execution_step(name, [*first, *before, body, *after, *last])


class TaskOutput:
    """A blob, a list of blobs or a record, which can be fetched once its task has run."""

    def __init__(self, names: Any) -> None:
        self._record = names if isinstance(names, Field) else None
        names = names if self._record is None else names.field_blobs()
        self._is_one_blob = not isinstance(names, list | tuple)
        self.names = [names] if self._is_one_blob else names
        self._values: Any = None
        self._fetch: Any = None

    def __repr__(self) -> str:
        return f"TaskOutput(names={self.names}, values={self._values})"

    def set(self, values: Sequence[Any], _fetch_func: Callable[[Any], Any] | None = None) -> None:
        require(len(values) == len(self.names), f"expected {len(self.names)} values")
        self._values, self._fetch = values, _fetch_func

    def _shaped(self, convert: Callable[[Any], Any]) -> Any:
        require(self._values is not None, "this output's task has not run yet")
        values = list(map(convert, self._values))
        if self._record is not None:
            return from_blob_list(self._record, values)
        return values[0] if self._is_one_blob else values

    def get(self) -> Any:
        return self._shaped(lambda blob: blob)

    def fetch(self) -> Any:
        return self._shaped(self._fetch)


class TaskOutputList:
    def __init__(self, outputs: Sequence[TaskOutput] | None = None) -> None:
        self.outputs = outputs or []

    def __repr__(self) -> str:
        return f"TaskOutputList(outputs={self.outputs})"

    def names(self) -> list[Any]:
        return [name for output in self.outputs for name in output.names]

    def set_values(self, values: Sequence[Any], _fetch_func: Any = None) -> None:
        require(len(values) == len(self.names()), f"expected {len(self.names())} values")
        rest = iter(values)
        for output in self.outputs:
            output.set(list(itertools.islice(rest, len(output.names))), _fetch_func)


def final_output(blob_or_record: Any) -> TaskOutput:
    """Add an output to the current task, or else to a new task that does nothing."""
    return (Task.current(required=False) or Task()).add_output(blob_or_record)


class Task(Managed):
    """Pass a `step`, or write the task's operators with `ops` in a `with` block."""

    TASK_SETUP = "task_setup"
    TASK_INSTANCE_SETUP = "task_instance_setup"
    REPORT_STEP = "report_step"

    def __init__(
        self,
        step: Any = None,
        outputs: Any = None,
        workspace_type: str | None = None,
        group: TaskGroup | None = None,
        node: object = None,
        name: str | None = None,
        num_instances: int | None = None,
    ) -> None:
        self.node = _node_name(node)
        self.group: TaskGroup | None = TaskGroup.current(group, required=False)
        base = f"{self.node}/{name or (step if isinstance(step, ExecutionStep) else 'task')}"
        taken = {task.name for task in self.group._tasks} if self.group else ()
        names = itertools.chain([base], (f"{base}:{number}" for number in itertools.count(1)))
        self.name = next(each for each in names if each not in taken)
        self._workspace_type, self._instances = workspace_type, num_instances or 1
        self._outputs: list[TaskOutput] = []
        self._body = None if step is None else to_execution_step(step)
        self._step: ExecutionStep | None = None
        if outputs is not None:
            self.add_outputs(outputs)
        if self.group:
            self.group.add(self)

    def __repr__(self) -> str:
        return f"Task(name={self.name}, node={self.node}, outputs={self._outputs})"

    def __enter__(self) -> Self:
        require(self._body is None, f"the task {self.name!r} has a step already")
        self._builder = NetBuilder(_fullname=self.name).__enter__()
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        self._builder.__exit__(*error)
        if error[0] is None:
            self.set_step(self._builder)

    def _check_unbuilt(self) -> None:
        require(self._step is None, f"the task {self.name!r} is built already")

    def workspace_type(self) -> str | None:
        return self._workspace_type

    def set_step(self, step: Any) -> None:
        self._check_unbuilt()
        self._body = to_execution_step(step)

    def add_output(self, output: Any) -> TaskOutput:
        self._check_unbuilt()
        self._outputs.append(output if isinstance(output, TaskOutput) else TaskOutput(output))
        return self._outputs[-1]

    def add_outputs(self, outputs: Any) -> Any:
        if isinstance(outputs, list | tuple):
            return list(map(self.add_output, outputs))
        return self.add_output(outputs)

    def outputs(self) -> list[TaskOutput]:
        return self._outputs

    def output_list(self) -> TaskOutputList:
        return TaskOutputList(self._outputs)

    def get_step(self) -> ExecutionStep:
        """Return the step with all setup code. The task cannot change afterwards."""
        if self._step is None:
            self._step = self._built(self._body) if self._body else execution_step(self.name, [])
        return self._step

    def _built(self, step: ExecutionStep) -> ExecutionStep:
        if reports := list(_claim([step], self.REPORT_STEP)):
            for report in reports:
                report.Proto().run_every_ms = report.Proto().run_every_ms or 1000
            step = execution_step(f"{self.name}:body", [*reports, step])
        step = _with_setup(f"{self.name}:instance", step, self.TASK_INSTANCE_SETUP)
        if self._instances > 1:
            one = execution_step(f"{self.name}:instance", step, create_workspace=True)
            step = execution_step(self.name, one, num_concurrent_instances=self._instances)
        parts: list[Any] = [_with_setup(self.name, step, self.TASK_SETUP)]
        if not self._outputs:  # scripts may take `outputs()[0]` of any task, to wait for it
            parts.append(net := Net(f"{self.name}:output"))
            self.add_output(net.ConstantFill([], 1, value=0, dtype=DATA_TYPES[INT32]))
        return execution_step(self.name, parts)


class TaskGroup(Managed):
    LOCAL_SETUP = "local_setup"

    def __init__(self, workspace_type: str | None = None) -> None:
        self._workspace_type = workspace_type
        self._tasks: list[Task] = []
        self._reports: list[tuple[str, ExecutionStep]] = []
        self._remote_nets: list[Net] = []
        self._already_used = False
        self._by_node: tuple[dict[str, str], TaskGroup] | None = None

    def __repr__(self) -> str:
        return (
            f"TaskGroup(tasks={self._tasks}, workspace_type={self._workspace_type}, "
            f"remote_nets={self._remote_nets})"
        )

    def add(self, task: Task) -> None:
        require(not self._already_used, "this group is built already, so it takes no more tasks")
        if task.workspace_type():
            self.set_workspace_type(task.workspace_type())
        if task not in self._tasks:
            self._tasks.append(task)

    def set_workspace_type(self, wanted: str | None) -> None:
        own = self._workspace_type = self._workspace_type or wanted
        require(wanted in (None, own), f"the group's workspace is {own}, so it cannot be {wanted}")

    def workspace_type(self) -> str | None:
        return self._workspace_type

    def add_remote_net(self, net: Net) -> None:
        self._remote_nets.append(net)

    def remote_nets(self) -> list[Net]:
        return self._remote_nets

    def tasks(self) -> list[Task]:
        self._already_used = True
        return self._tasks

    def num_registered_tasks(self) -> int:
        return len(self._tasks)

    def used_nodes(self) -> list[str]:
        return list(dict.fromkeys(task.node for task in self._tasks))

    def report_step(self, step: Any = None, node: object = None, interval_ms: int = 1000) -> None:
        """Run a step at intervals while the node's tasks run, and once after them."""
        report = execution_step("report", step, run_every_ms=interval_ms)
        self._reports.append((_node_name(node), report))

    def report_net(self, net: Any = None, node: object = None, report_interval: float = 5) -> Net:
        net = net or Net(f"{_node_name(node)}/reporter")
        self.report_step(net, node, round(1000 * report_interval))
        return net

    def tasks_by_node(self, node_remap: Callable[[str], str] | None = None) -> TaskGroup:
        """Return a group with one task for each node, which runs all of that node's tasks."""
        nodes = [*(task.node for task in self.tasks()), *(node for node, _ in self._reports)]
        places = {node: (node_remap or str)(node) for node in nodes}
        if self._by_node is None:
            merged = TaskGroup(self._workspace_type or WorkspaceType.PRIVATE)
            for place in dict.fromkeys(places.values()):
                self._merge([node for node in places if places[node] == place], place, merged)
            self._by_node = places, merged
        require(self._by_node[0] == places, "this group was built for other nodes already")
        return self._by_node[1]

    def _merge(self, nodes: Sequence[str], place: str, merged: TaskGroup) -> None:
        tasks = [task for task in self._tasks if task.node in nodes]
        kind = merged.workspace_type()
        steps = [
            execution_step(t.name, t.get_step(), create_workspace=kind == WorkspaceType.PRIVATE)
            for t in tasks
        ]
        steps += [report for node, report in self._reports if node in nodes]
        body = execution_step(f"{place}:body", steps, concurrent_substeps=True)
        outputs = [output for task in tasks for output in task.outputs()]
        step = _with_setup(place, body, self.LOCAL_SETUP)
        Task(step, outputs, kind, merged, place, "grouped_by_node")

    def to_task(self, node: object = None) -> Task:
        """Return one task that runs the whole group on one node."""
        place = _node_name(node)
        return next(iter(self.tasks_by_node(lambda _: place).tasks()), None) or Task(
            group=TaskGroup()
        )

    def as_step(self, name: str | None = None) -> ExecutionStep:
        return self.to_task("local").get_step()
