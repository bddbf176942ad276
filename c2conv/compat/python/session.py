"""Sessions, which run nets, steps, plans, tasks and groups of tasks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

from c2conv.compat import missing_from, require
from c2conv.compat.building.operators import BlobReference
from c2conv.compat.building.plans import Plan
from c2conv.compat.execution.workspaces import Workspace
from c2conv.compat.python.task import Cluster, Task, TaskGroup, WorkspaceType

__getattr__ = missing_from(__name__)


@dataclass(frozen=True)
class CompiledRunnable:
    obj: Any
    session_class: type


class Session:
    """A subclass implements `_run_compiled`, and may implement `_compile_task_group`."""

    def __init__(self) -> None:
        self._open = True

    def __enter__(self) -> Self:
        require(self._open, "the session is closed")
        return self

    def __exit__(self, *error: Any) -> None:
        self.close()

    def is_open(self) -> bool:
        return self._open

    def close(self) -> None:
        if self._open:
            self._do_close()
        self._open = False

    @classmethod
    def compile(
        cls, runnable: Any, workspace_type: str | None = None, setup_net_list: Any = None
    ) -> CompiledRunnable:
        # A runnable keeps its compiled form, because its setup code can be collected only once.
        kept = getattr(runnable, "__dict__", {})
        compiled = runnable if isinstance(runnable, CompiledRunnable) else kept.get("_compiled")
        if compiled is None:
            plan = cls._compile_task_group(_as_group(runnable, workspace_type), setup_net_list)
            compiled = kept["_compiled"] = CompiledRunnable(plan, cls)
        owner = compiled.session_class
        require(owner is cls, f"it was compiled for {owner.__name__}, not for {cls.__name__}")
        return compiled

    def run(
        self, runnable: Any, workspace_type: str | None = None, setup_net_list: Any = None
    ) -> None:
        require(self._open, "the session is closed")
        self._run_compiled(self.compile(runnable, workspace_type, setup_net_list).obj)

    @classmethod
    def _compile_task_group(cls, task_group: TaskGroup, setup_net_list: Any = None) -> Any:
        return task_group

    def _run_compiled(self, compiled: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} runs nothing. Use LocalSession")

    def _do_close(self) -> None:
        """Release what the session holds."""


def _as_group(runnable: Any, workspace_type: str | None) -> TaskGroup:
    if isinstance(runnable, TaskGroup):
        runnable.set_workspace_type(workspace_type)
        return runnable
    if isinstance(runnable, Task):
        group = TaskGroup(workspace_type or runnable.workspace_type() or WorkspaceType.GLOBAL)
        group.add(runnable)
    else:
        group = TaskGroup(workspace_type or WorkspaceType.GLOBAL)
        Task(runnable.Steps() if isinstance(runnable, Plan) else runnable, group=group)
    return group


class LocalSession(Session):
    """Runs the tasks of all nodes in threads of this process, on one workspace."""

    def __init__(self, ws: Workspace | None = None) -> None:
        super().__init__()
        self._ws = ws or Workspace.current

    @classmethod
    def _compile_task_group(cls, task_group: TaskGroup, setup_net_list: Any = None) -> Any:
        with Cluster():
            task = task_group.to_task("local")
        return Plan(task.get_step()), task

    def _run_compiled(self, compiled: tuple[Plan, Task]) -> None:
        plan, task = compiled
        outputs = list(map(BlobReference, task.output_list().names()))
        for blob in outputs:
            self._ws.create_blob(blob)  # or a private workspace would take it away
        task.output_list().set_values(outputs, self.fetch_output)
        is_private = task.workspace_type() == WorkspaceType.PRIVATE
        before, here = Workspace.current, Workspace(self._ws) if is_private else self._ws
        Workspace.current = here  # Python operators may call FetchBlob
        try:
            here.run(plan)
        finally:
            Workspace.current = before

    def fetch_output(self, output: object) -> Any:
        return self._ws.fetch_blob(output)
