"""Run the steps of a plan: repeatedly, concurrently, or until a blob says to stop."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from c2conv.compat.execution.children import ChildStore
from c2conv.compat.execution.nets import CreatedNet
from c2conv.compat.execution.state import Store
from c2conv.errors import ModelError
from c2conv.netdef.blobs import BOOL
from c2conv.netdef.schema import ExecutionStep


def check_step(step: ExecutionStep) -> None:
    problems = {
        "has both nets and substeps": step.network and step.substep,
        "has both num_iter and should_stop_blob": step.should_stop_blob
        and step.HasField("num_iter"),
        "uses criteria_network, which is not supported": step.criteria_network,
    }
    if problem := next((text for text, holds in problems.items() if holds), None):
        raise ModelError(f"the step {step.name!r} {problem}")
    for substep in step.substep:
        check_step(substep)


@dataclass(frozen=True)
class _Scope:
    """The workspace in which a step runs, and the nets that the plan has created in it."""

    store: Store
    nets: dict[str, CreatedNet] = field(default_factory=dict)


class PlanRun:
    """One run of a plan. The first failure stops all threads, even those waiting on a queue."""

    def __init__(self, create_net: Callable[[str, Store], CreatedNet]) -> None:
        self._create_net = create_net
        self._stop = threading.Event()
        self._failures: list[BaseException] = []

    def run(self, steps: Iterable[ExecutionStep], store: Store) -> None:
        scope = _Scope(store)
        for step in steps:
            if not step.create_workspace:
                self._create_nets(step, scope)
            self._catch_failure(partial(self._run_step, step, scope))
            if self._failures:
                raise self._failures[0]

    def _catch_failure(self, work: Callable[[], object]) -> None:
        try:
            work()
        except BaseException as error:
            self._failures.append(error)
            self._stop.set()

    def _create_nets(self, step: ExecutionStep, scope: _Scope) -> None:
        """Create a step's nets before it runs, but for those of substeps with their own workspace.

        The nets' outputs then exist, so such a substep shares them and does not make its own.
        """
        for name in [*step.network, *filter(None, [step.report_net])]:
            if name not in scope.nets:
                scope.nets[name] = self._create_net(name, scope.store)
                scope.nets[name].declare_outputs()
        for substep in step.substep:
            if not substep.create_workspace:
                self._create_nets(substep, scope)

    def _run_step(self, step: ExecutionStep, scope: _Scope) -> None:
        if step.create_workspace:
            scope = _Scope(ChildStore(scope.store))
            self._create_nets(step, scope)
        parts: list[Callable[[], None]] = []
        reports: list[tuple[float, Callable[[], None]]] = []
        for name in step.network:
            parts.append(partial(scope.nets[name].run, self._stop))
        for substep in step.substep:
            run = partial(self._run_step, substep, scope)
            if substep.run_every_ms:
                reports.append((substep.run_every_ms / 1000, run))
            else:
                parts.append(run)
        if name := step.report_net:
            reports.append((step.report_interval, partial(scope.nets[name].run, self._stop)))
        instances = max(step.num_concurrent_instances, 1)
        if step.substep and (step.concurrent_substeps or instances > 1):
            parts = [partial(self._run_concurrently, parts * instances)]
        with self._reporting(reports):
            for _ in _iterations(step) if parts else ():
                for part in parts:
                    if self._stop.is_set():
                        return
                    part()
                    if step.should_stop_blob and _is_true(scope.store, step.should_stop_blob):
                        return

    def _start_thread(self, work: Callable[[], object]) -> threading.Thread:
        thread = threading.Thread(target=self._catch_failure, args=(work,), daemon=True)
        thread.start()
        return thread

    def _run_concurrently(self, parts: Sequence[Callable[[], object]]) -> None:
        for thread in [self._start_thread(part) for part in parts]:
            thread.join()

    @contextmanager
    def _reporting(self, reports: Sequence[tuple[float, Callable[[], None]]]) -> Iterator[None]:
        """Run each report in a thread, every so many seconds and once more at the end."""
        done = threading.Event()

        def repeat(seconds: float, report: Callable[[], None]) -> None:
            while not done.wait(seconds):
                report()
            report()

        threads = [self._start_thread(partial(repeat, *report)) for report in reports]
        try:
            yield
        finally:
            done.set()
            for thread in threads:
                thread.join()


def _iterations(step: ExecutionStep) -> Iterable[int]:
    if step.should_stop_blob:
        return range(1) if step.only_once else itertools.count()
    return range(step.num_iter if step.HasField("num_iter") else 1)


def _is_true(store: Store, name: str) -> bool:
    if store.blobs.get(name, True) is None:  # a later net of the step writes it
        return False
    flag = store.read(name)
    if not isinstance(flag, np.ndarray) or flag.dtype != BOOL or flag.size != 1:
        raise ModelError(f"the should_stop_blob {name!r} must hold one bool")
    return bool(flag.item())
