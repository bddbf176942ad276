"""Jobs, which run groups of tasks epoch by epoch, and save the workspace after each epoch."""

from __future__ import annotations

import itertools
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from c2conv.compat import missing_from, require
from c2conv.compat.building.nets import Net
from c2conv.compat.building.operators import BlobReference
from c2conv.compat.python.context import Managed
from c2conv.compat.python.net_builder import ops
from c2conv.compat.python.session import Session
from c2conv.compat.python.task import Node, Task, TaskGroup, TaskOutput, WorkspaceType

__getattr__ = missing_from(__name__)

logger = logging.getLogger(__name__)


class Job(Managed):
    """Four groups of tasks. Inside `with job:`, new tasks go to the one that runs each epoch."""

    def __init__(
        self,
        init_group: TaskGroup | None = None,
        epoch_group: TaskGroup | None = None,
        download_group: TaskGroup | None = None,
        exit_group: TaskGroup | None = None,
        stop_conditions: list[TaskOutput] | None = None,
        nodes_to_checkpoint: list[str] | None = None,
    ) -> None:
        self.init_group = init_group or TaskGroup(WorkspaceType.GLOBAL)
        self.epoch_group = epoch_group or TaskGroup()
        self.download_group = download_group or TaskGroup()
        self.exit_group = exit_group or TaskGroup()
        self.stop_conditions = stop_conditions or []
        self._nodes = nodes_to_checkpoint

    def __enter__(self) -> Self:
        self.epoch_group.__enter__()
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        self.epoch_group.__exit__(*error)

    def nodes_to_checkpoint(self) -> list[str]:
        return self._nodes or self.init_group.used_nodes()

    def add_stop_condition(self, output: TaskOutput | BlobReference) -> None:
        """End the job after an epoch that leaves this output or blob true."""
        if not isinstance(output, TaskOutput):
            output = Task(group=self.epoch_group).add_output(output)
        self.stop_conditions.append(output)

    def compile(self, session_class: type[Session]) -> None:
        for group in (self.init_group, self.epoch_group, self.download_group, self.exit_group):
            session_class.compile(group)


def epoch_limiter(job: Job, num_epochs: int) -> None:
    """End the job after this many epochs. Checkpoints hold the count."""
    start, turn = Net("epoch_counter_init"), Net("epoch_countdown")
    is_last = turn.CountDown(start.CreateCounter([], init_count=num_epochs - 1))
    Task(start, group=job.init_group)
    job.add_stop_condition(Task(turn, is_last, group=job.epoch_group).outputs()[0])


def get_ckpt_filename(node_name: str, epoch: int) -> str:
    return f"{node_name}.{epoch}"


def db_name(epoch: int, node_name: str, db_prefix: str, path_prefix: str | None = None) -> str:
    """Return a checkpoint's path: in the folder `db_prefix`, or right after `path_prefix`."""
    name = get_ckpt_filename(node_name, epoch)
    return path_prefix + name if path_prefix else os.path.join(db_prefix, name)


class _Manager:
    """The calls that go to the metadata handler, an object of the script's that tracks epochs."""

    def __init__(self, db_prefix: str, db_type: str, metadata_handler: Any = None) -> None:
        self._db_prefix, self._db_type, self._handler = db_prefix, db_type, metadata_handler
        self._path: dict[str, str | None] = {"path_prefix": None, "path_type": None}

    def set_params(
        self, nodes: Sequence[object], path_prefix: str | None = None, path_type: str | None = None
    ) -> None:
        given = {"path_prefix": path_prefix, "path_type": path_type}
        self._path |= {key: value for key, value in given.items() if value}
        if self._handler:
            names = self._node_names(nodes)
            self._handler.set_params(
                db_prefix=self._db_prefix, db_type=self._db_type, node_names=names, **self._path
            )

    def _node_names(self, nodes: Sequence[object]) -> list[str]:
        return list(map(str, nodes))

    def get_resume_from_epoch_id(self, user_epoch: int | None = None) -> int | None:
        return self._handler.last_epoch(user_epoch=user_epoch) if self._handler else user_epoch

    def cp_accessible(self, epoch: int | None = None) -> bool:
        return self._handler.cp_accessible(epoch) if self._handler else True

    def write_checkpoint_metadata(self, epoch: int) -> None:
        if self._handler:
            self._handler.write(epoch=epoch)

    def collect_checkpoint_stats(self, stats: dict[str, int]) -> None:
        """Add the nanoseconds that the last load or save took, under its database's path."""
        raise NotImplementedError

    def report_checkpoint_stats(self, action_name: str) -> None:
        if self._handler:
            stats: dict[str, int] = {}
            self.collect_checkpoint_stats(stats)
            self._handler.report(action_name, stats)


class CheckpointManager(_Manager):
    """Builds the tasks that save and load one node's blobs: those that the init group left."""

    BLOB_NAMES = "blob_names"

    def __init__(
        self, db_prefix: str, node_name: str, db_type: str, metadata_handler: Any = None
    ) -> None:
        super().__init__(db_prefix, db_type, metadata_handler)
        self._node_name = node_name
        self._names: TaskOutput | None = None
        self._last_duration: dict[str, TaskOutput] = {}

    def _node_names(self, nodes: Sequence[object]) -> list[str]:
        return [self._node_name]

    def _database(
        self, epoch: int, path_prefix: str | None = None, path_type: str | None = None
    ) -> dict[str, Any]:
        """Return the arguments of a Load or a Save."""
        path = db_name(epoch, self._node_name, self._db_prefix, path_prefix)
        return {"db": path, "db_type": path_type or self._db_type, "absolute_path": True}

    def init(
        self,
        nodes: Sequence[object] | None = None,
        retrieve_from_epoch: int | None = None,
        path_prefix: str | None = None,
        path_type: str | None = None,
    ) -> Task:
        """Return the task that lists the blobs to save: the workspace's, or a checkpoint's."""
        require(len(nodes or ()) < 2, "a job on several nodes needs a MultiNodeCheckpointManager")
        names = BlobReference(self.BLOB_NAMES)
        with Task() as task:
            if retrieve_from_epoch is None:
                # The scopes of If and While cannot be saved, and each run makes them anew.
                ops.GetAllBlobNames([], names, include_shared=False, skip_scopes=True)
            else:
                ops.Load([], names, **self._database(retrieve_from_epoch, path_prefix, path_type))
        self._names = task.add_output(names)
        return task

    def blob_list(self) -> list[bytes]:
        if self._names is None:
            raise AssertionError("run the manager's init() task first")
        return self._names.fetch().tolist()

    def _transfer(self, name: str, op_type: str, blobs: Sequence[Any], **arguments: Any) -> Task:
        references = list(map(BlobReference, blobs))
        inputs, outputs = (references, []) if op_type == "Save" else ([], references)
        with Task(name=name) as task:
            timer = ops.TimerBegin([], counter_name=self._node_name)
            getattr(ops, op_type)(inputs, outputs, **arguments)
            self._last_duration = {arguments["db"]: task.add_output(ops.TimerGetAndEnd(timer))}
        return task

    def save(self, epoch: int) -> Task:
        return self._transfer("checkpoint_save", "Save", self.blob_list(), **self._database(epoch))

    def load(
        self, epoch: int, path_prefix: str | None = None, path_type: str | None = None
    ) -> Task:
        database = self._database(epoch, path_prefix, path_type)
        return self._transfer("checkpoint_load", "Load", self.blob_list(), **database)

    def load_blobs_from_checkpoint(self, blob_names: Sequence[Any], epoch: int) -> Task:
        """Return a task that loads those of the blobs that this node's checkpoint has."""
        arguments = self._database(epoch) | {"allow_incomplete": True}
        return self._transfer("checkpoint_partial_load", "Load", blob_names, **arguments)

    def check_db_exists(self, epoch: int) -> Task:
        arguments = self._database(epoch)
        with Task() as task:
            task.add_output(ops.DBExists([], 1, db_name=arguments.pop("db"), **arguments))
        return task

    def load_blobs_locally(
        self, nodes: Sequence[object], blob_names: Sequence[Any], epoch: int, session: Session
    ) -> bool:
        """Load some blobs. Return whether the epoch has a checkpoint."""
        session.run(check := self.check_db_exists(epoch))
        if exists := bool(check.outputs()[0].fetch()):
            session.run(self.load_blobs_from_checkpoint(blob_names, epoch))
        return exists

    def collect_checkpoint_stats(self, stats: dict[str, int]) -> None:
        stats.update({path: output.fetch()[0] for path, output in self._last_duration.items()})


class MultiNodeCheckpointManager(_Manager):
    """Has a CheckpointManager for each node, and gathers their tasks in groups."""

    _node_managers: Sequence[tuple[Any, CheckpointManager]] = ()

    def _use_nodes(self, nodes: Sequence[object]) -> None:
        self._node_managers = self._node_managers or [
            (node, CheckpointManager(self._db_prefix, str(node), self._db_type)) for node in nodes
        ]
        known = [str(node) for node, _ in self._node_managers]
        require(known == self._node_names(nodes), f"this manager is for the nodes {known}")

    def _on_each_node(self, build: Callable[[CheckpointManager], Task]) -> TaskGroup:
        with TaskGroup(WorkspaceType.GLOBAL) as group:
            for node, manager in self._node_managers:
                with Node(node):
                    build(manager)
        return group

    def init(
        self,
        nodes: Sequence[object],
        retrieve_from_epoch: int | None = None,
        path_prefix: str | None = None,
        path_type: str | None = None,
    ) -> TaskGroup:
        require(nodes, "the job's init group has no tasks, so there is nothing to save")
        self._use_nodes(nodes)
        return self._on_each_node(
            lambda m: m.init(None, retrieve_from_epoch, path_prefix, path_type)
        )

    def save(self, epoch: int) -> TaskGroup:
        require(self._node_managers, "run the manager's init() group first")
        return self._on_each_node(lambda manager: manager.save(epoch))

    def load(
        self, epoch: int, path_prefix: str | None = None, path_type: str | None = None
    ) -> TaskGroup:
        require(self._node_managers, "run the manager's init() group first")
        return self._on_each_node(lambda manager: manager.load(epoch, path_prefix, path_type))

    def load_blobs_locally(
        self, nodes: Sequence[object], blob_names: Sequence[Any], epoch: int, session: Session
    ) -> bool:
        self._use_nodes(nodes)
        managers = (manager for _, manager in self._node_managers)
        return all(m.load_blobs_locally(nodes, blob_names, epoch, session) for m in managers)

    def get_ckpt_db_name(self, node_name: str, epoch: int) -> str | None:
        is_known = any(str(node) == node_name for node, _ in self._node_managers)
        return db_name(epoch, node_name, self._db_prefix) if is_known else None

    def collect_checkpoint_stats(self, stats: dict[str, int]) -> None:
        for _, manager in self._node_managers:
            manager.collect_checkpoint_stats(stats)


class UploadTaskGroupBuilder:
    def build(self, epoch: int, checkpoint_manager: Any) -> TaskGroup:
        """Return the tasks that copy the last epoch's checkpoints elsewhere."""
        raise NotImplementedError(f"{type(self).__name__} does not implement build")


@dataclass
class JobRunner:
    job: Job
    checkpoint_manager: Any = None
    resume_from_epoch: int | None = None
    upload_task_group_builder: UploadTaskGroupBuilder | None = None

    def train(self, session: Session) -> int:
        """Run the job, from its start or from a checkpoint. Return the last epoch's number."""
        job, manager = self.job, self.checkpoint_manager
        for epoch in itertools.count(self._start(session) + 1):
            session.run(job.epoch_group)
            is_last = any(output.fetch() for output in job.stop_conditions)
            if manager:
                self.save_checkpoints(epoch, session)
            if is_last:
                break
        if self.upload_task_group_builder:
            session.run(self.upload_task_group_builder.build(epoch, manager))
        session.run(job.download_group)
        session.run(job.exit_group)
        return epoch

    def _start(self, session: Session) -> int:
        """Fill the workspace, and return the number of epochs that are done."""
        manager, nodes = self.checkpoint_manager, self.job.nodes_to_checkpoint()
        if manager:
            manager.set_params(nodes=nodes)
            self.resume_from_epoch = manager.get_resume_from_epoch_id(self.resume_from_epoch)
        if (epoch := self.resume_from_epoch) is None:
            session.run(self.job.init_group)
        if manager:
            session.run(manager.init(nodes, retrieve_from_epoch=epoch))
            if epoch is None:
                self.save_checkpoints(0, session)
            else:
                session.run(manager.load(epoch))
                manager.report_checkpoint_stats("checkpoint_load")
        return epoch or 0

    def _manager(self) -> Any:
        if not self.checkpoint_manager:
            raise ValueError("this JobRunner has no checkpoint_manager")
        return self.checkpoint_manager

    def save_checkpoints(self, epoch: int, session: Session) -> None:
        """As in Caffe2, a failure is only logged: stopping would lose the epoch's work too."""
        manager = self._manager()
        try:
            if not manager.cp_accessible(epoch=None):
                raise OSError("the metadata handler cannot reach the checkpoints")
            session.run(manager.save(epoch))
            manager.write_checkpoint_metadata(epoch)
            manager.report_checkpoint_stats("checkpoint_save")
        except Exception as error:
            logger.error("epoch %d has no checkpoint, and the job goes on: %s", epoch, error)

    def load_blobs_from_checkpoints(
        self, blob_names: Sequence[Any], epoch: int, session: Session
    ) -> bool:
        """Load some blobs from all nodes' checkpoints. Return whether the epoch has them."""
        manager, nodes = self._manager(), self.job.nodes_to_checkpoint()
        if found := manager.load_blobs_locally(nodes, blob_names, epoch, session):
            manager.report_checkpoint_stats("checkpoint_partial_load")
        return found
