"""Threads that call a script's function over and over, until the script stops them."""

from __future__ import annotations

import atexit
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from c2conv.compat import missing_from

__getattr__ = missing_from(__name__)

log = logging.getLogger("parallel_workers")
_SECONDS_TO_FINISH = 5.0


class Metrics:
    """Totals, which go to the `log` method of each of a script's loggers."""

    def __init__(self, external_loggers: Iterable[Any] | None) -> None:
        self._loggers = list(external_loggers or ())
        self.reset_metrics()

    def reset_metrics(self) -> None:
        self._totals: Any = Counter()

    def put_metric(self, key: str, value: float, count: bool = True) -> None:
        self._totals.update({key: value, f"{key}_count": 1} if count else {key: value})

    def log_metrics(self) -> None:
        for logger in self._loggers:
            try:
                logger.log(self._totals.copy())
            except Exception:  # a logger's failure is no reason to stop training
                log.exception("an external logger failed")


class WorkerCoordinator:
    """One named group of threads. An exception in any of them stops the group."""

    def __init__(
        self,
        worker_name: str,
        worker_ids: Sequence[int],
        init_fun: Callable[..., object] | None,
        state: Any = None,
        shutdown_fun: Callable[[], object] | None = None,
    ) -> None:
        """`state` is what the threads share. Its `stop` method must wake those that wait."""
        self._worker_name, self._worker_ids, self._state = worker_name, worker_ids, state
        self._init_fun, self._shutdown_fun = init_fun, shutdown_fun
        self._threads: list[threading.Thread] = []
        self._is_active, self._is_started = True, False
        self._stopping = threading.Lock()

    def get_worker_ids(self) -> Sequence[int]:
        return self._worker_ids

    def is_active(self) -> bool:
        return self._is_active

    def add_thread(self, work: Callable[[], object]) -> None:
        name = f"{self._worker_name} worker {len(self._threads)}"
        self._threads.append(threading.Thread(None, self._repeat, name, [work], daemon=True))

    def _repeat(self, work: Callable[[], object]) -> None:
        try:
            while self._is_active:
                work()
        except Exception:
            log.exception("a worker failed, so the workers of %r stop", self._worker_name)
            self._stop()

    def _is_waiting_to_start(self) -> bool:
        return self._is_active and not self._is_started

    def _start(self) -> None:
        self._is_started = True
        for thread in self._threads:
            thread.start()

    def _stop(self) -> None:
        with self._stopping:
            was_active, self._is_active = self._is_active, False
        if was_active and self._state:
            self._state.stop()
        if was_active and self._is_started and self._shutdown_fun:
            self._shutdown_fun()

    def _wait_finish(self) -> bool:
        others = [each for each in self._threads if each is not threading.current_thread()]
        deadline = time.monotonic() + _SECONDS_TO_FINISH
        for thread in filter(threading.Thread.is_alive, others):
            thread.join(deadline - time.monotonic())
        return not any(thread.is_alive() for thread in others)


class GlobalWorkerCoordinator:
    """Starts and stops all groups. The end of the script stops them too."""

    def __init__(self) -> None:
        self._coordinators: list[WorkerCoordinator] = []
        self._fetcher_id_seq = 0
        atexit.register(self.stop)

    def add(self, coordinator: WorkerCoordinator) -> None:
        self._coordinators.append(coordinator)

    def get_new_worker_id(self) -> int:
        self._fetcher_id_seq += 1
        return self._fetcher_id_seq - 1

    def get_worker_ids(self) -> list[int]:
        return list(range(self._fetcher_id_seq))

    def start(self) -> None:
        """Start the groups that are new. All their `init_fun` run before any thread does."""
        groups = [group for group in self._coordinators if group._is_waiting_to_start()]
        for group in groups:
            if group._init_fun:
                group._init_fun(group, self)
        for group in groups:
            group._start()

    def stop(self) -> bool:
        """Return whether all threads have ended."""
        return self._end(self._coordinators)

    def stop_coordinator(self, worker_name: str) -> None:
        self._end(self._groups_of(worker_name))

    def _groups_of(self, worker_name: str) -> list[WorkerCoordinator]:
        return [group for group in self._coordinators if group._worker_name == worker_name]

    def _end(self, groups: list[WorkerCoordinator]) -> bool:
        self._coordinators = [group for group in self._coordinators if group not in groups]
        for group in groups:
            group._stop()
        unfinished = [group for group in groups if not group._wait_finish()]
        return not unfinished


global_coordinator = GlobalWorkerCoordinator()


def init_workers(
    worker_fun: Callable[[int], object],
    num_worker_threads: int = 2,
    worker_name: str = "train",
    init_fun: Callable[..., object] | None = None,
    external_loggers: Iterable[Any] | None = None,
    shutdown_fun: Callable[[], object] | None = None,
) -> GlobalWorkerCoordinator:
    """Prepare threads that call `worker_fun(worker_id)`. Call `start` on the result."""
    metrics = Metrics(external_loggers)

    def work(worker_id: int) -> None:
        start = time.monotonic()
        worker_fun(worker_id)
        metrics.put_metric("worker_time", time.monotonic() - start)
        metrics.log_metrics()

    ids = [global_coordinator.get_new_worker_id() for _ in range(num_worker_threads)]
    group = WorkerCoordinator(worker_name, ids, init_fun, shutdown_fun=shutdown_fun)
    for worker_id in ids:
        group.add_thread(partial(work, worker_id))
    global_coordinator.add(group)
    return global_coordinator
