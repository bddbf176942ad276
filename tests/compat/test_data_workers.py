"""Worker threads. Their order is not repeatable on Caffe2, so these tests state what must hold."""

import itertools
import threading

import numpy as np
import pytest

from c2conv.compat.python import core, data_workers, parallel_workers, workspace


@pytest.fixture(autouse=True)
def _stop_workers():
    yield
    assert data_workers.global_coordinator.stop()
    assert parallel_workers.global_coordinator.stop()


def started(fetch, **options):
    net = core.Net("train")
    data_workers.init_data_input_workers(net, ["x", "y"], fetch, 4, 1, **options).start()
    workspace.CreateNet(net)
    return lambda: workspace.RunNet(net) and workspace.FetchBlobs(["x", "y"])


def test_chunks_of_any_size_become_batches_and_no_example_is_lost():
    numbers, sizes = itertools.count(), itertools.cycle([1, 0, 11, 4, 3])
    reused = np.zeros(11, np.int64)

    def fetch(worker_id, batch_size):
        chunk = reused[: next(sizes)]
        chunk[:] = list(itertools.islice(numbers, len(chunk)))
        return [np.stack([chunk, -chunk]), chunk]

    step = started(fetch, batch_columns=[1, 0], max_buffered_batches=1)
    for first in range(0, 80, 4):
        x, y = step()
        assert y.tolist() == x[0].tolist() == (-x[1]).tolist() == [*range(first, first + 4)]


def test_chunks_can_pass_as_they_are():
    step = started(lambda *_: [np.zeros(3), np.array(["a"])], dont_rebatch=True)
    assert [array.tolist() for array in step()] == [[0, 0, 0], [b"a"]]


def test_a_fetcher_that_fails_ends_the_net_with_an_error(caplog):
    step = started(lambda *_: [np.zeros(3), np.zeros(2)])
    with pytest.raises(RuntimeError, match="closed"):
        step()
    assert "differ in their numbers of examples" in caplog.text


def test_workers_run_between_their_init_and_their_shutdown():
    events, seen, both_ran = [], set(), threading.Event()

    def work(worker_id):
        seen.add((worker_id, *events[:1]))
        if len(seen) == 2:
            both_ran.set()

    everyone = parallel_workers.init_workers(
        work,
        init_fun=lambda group, _: events.append(len(group.get_worker_ids())),
        shutdown_fun=lambda: events.append("shutdown"),
    )
    everyone.start()
    everyone.start()
    assert both_ran.wait(10)
    assert everyone.stop()
    assert events == [2, "shutdown"]
    assert seen == {(worker_id, 2) for worker_id in everyone.get_worker_ids()[-2:]}
