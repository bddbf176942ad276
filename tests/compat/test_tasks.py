"""What tasks do where Caffe2 aborts, hangs or says nothing. The scripts cover the rest."""

import threading
from concurrent.futures import Future

import numpy as np
import pytest

import c2conv
from c2conv.compat.python import checkpoint, core, dataio, workspace
from c2conv.compat.python.net_builder import NetBuilder, ops
from c2conv.compat.python.pipeline import pipe
from c2conv.compat.python.session import LocalSession
from c2conv.compat.python.task import Task, TaskGroup


def fail(inputs, outputs):
    raise KeyError("the cause")


def failing_processor(record):
    with ops.If(ops.GE([record.iter(), ops.Const(5)])):
        ops.Python(fail)([], [])
    return record


def writer_fails():
    pipe(pipe(dataio.CounterReader(), processor=failing_processor), processor=lambda record: None)


def reader_fails():
    full = pipe(dataio.CounterReader(), capacity=1, num_threads=2)
    pipe(full, processor=failing_processor, num_runtime_threads=3)


def beside_endless_loops():
    with Task(), ops.loop():
        ops.stop_if(ops.Const(False))
    with Task(), ops.WhileNet(), ops.Condition():
        ops.Const(True)
    body = core.Net("body")
    body.AddExternalOutput(body.Copy(body.AddExternalInput("turn", "go")[1]))
    with Task():
        ops.ONNXWhile([ops.Const(0), ops.Const(True)], [], body=body.Proto())
    with Task(), ops.IfNet(ops.Const(True)):
        ops.Sleep([], [], ms=20)
        ops.Python(fail)([], [])


def reporter_fails():
    with Task():
        with ops.task_reporter(interval_ms=1):
            ops.Python(fail)([], [])
        ops.Sleep([], [], ms=10**8)


@pytest.mark.parametrize(
    "build", [writer_fails, reader_fails, beside_endless_loops, reporter_fails]
)
def test_a_failing_task_ends_the_others_with_its_error(build):
    with TaskGroup() as group:
        build()
    outcome, before = Future(), set(threading.enumerate())

    def run():
        try:
            outcome.set_result(LocalSession().run(group))
        except BaseException as error:
            outcome.set_exception(error)

    (thread := threading.Thread(target=run, daemon=True)).start()
    with pytest.raises(KeyError, match="the cause"):
        outcome.result(timeout=60)
    assert set(threading.enumerate()) - before <= {thread}


def test_a_checkpoint_that_cannot_be_saved_is_logged(tmp_path, caplog):
    with checkpoint.Job() as job:
        checkpoint.epoch_limiter(job, 2)
    manager = checkpoint.CheckpointManager(str(tmp_path / "absent"), "node", "minidb")
    assert checkpoint.JobRunner(job, manager).train(LocalSession()) == 2
    assert [record.levelname for record in caplog.records] == ["ERROR"] * 3
    assert "epoch 2 has no checkpoint" in caplog.text
    assert "absent" in caplog.text


def test_a_job_with_a_branch_in_its_init_group_has_checkpoints(tmp_path):
    with checkpoint.Job() as job:
        with job.init_group, Task(), ops.IfNet(ops.Const(True)):
            ops.Const(1)
        checkpoint.epoch_limiter(job, 1)
    manager = checkpoint.CheckpointManager(str(tmp_path), "node", "minidb")
    checkpoint.JobRunner(job, manager).train(LocalSession())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["node.0", "node.1"]


def test_a_step_net_may_call_python():
    seen, step, net = [], core.Net("step"), core.Net("recurrent")
    step.Python(lambda inputs, _: seen.append(inputs[0].data.item()))(["before"], [])
    step.Add(["now", "before"], "after")
    net.RecurrentNetwork(
        ["x", "start"],
        ["all", "workspaces"],
        step_net=step.Proto(),
        link_internal=["now", "before", "after"],
        link_external=["x", "states", "states"],
        link_offset=[0, 0, 1],
        alias_src=["states"],
        alias_dst=["all"],
        alias_offset=[1],
        recurrent_states=["states"],
        initial_recurrent_state_ids=[1],
    )
    workspace.FeedBlob("x", np.float32([1, 2, 3]).reshape(3, 1, 1))
    workspace.FeedBlob("start", np.float32([[[10]]]))
    workspace.RunNetOnce(net)
    assert (seen, workspace.FetchBlob("all").ravel().tolist()) == ([10, 11, 13], [11, 13, 16])


def test_a_long_loop_keeps_one_workspace():
    with NetBuilder(_use_control_ops=True) as block:
        n = ops.Const(0)
        with ops.WhileNet():
            with ops.Condition():
                ops.LT([n, ops.Const(50)])
            ops.Add([n, ops.Const(1)], n)
    (net,) = block.get()
    workspace.RunNetOnce(net)
    scopes = [op.output[0] for op in net.Proto().op if op.type == "CreateScope"]
    assert [len(workspace.Workspace.current.store.read(name)) for name in scopes] == [1, 1]
    assert workspace.FetchBlob(n) == 50


def test_a_built_loop_exports_and_runs_without_compat():
    with NetBuilder(_use_control_ops=True, initial_scope=["x"]) as block:
        ops.Copy("x", "y")
        with ops.WhileNet():
            with ops.Condition():
                ops.LT([ops.SumElements("y"), ops.Const(20.0)])
            with ops.IfNet(ops.LT([ops.SumElements("y"), ops.Const(5.0)])):
                ops.Scale("y", "y", scale=3.0)
            with ops.Else():
                ops.Add(["y", "y"], "y")
    (net,) = block.get()
    net.AddExternalOutput("y")
    for model in (net.Proto(), c2conv.caffe2_to_onnx(net.Proto(), value_info={"x": (1, [2])})):
        assert c2conv.run_model(model, {"x": np.float32([1, 2])})[0].tolist() == [12, 24]


def test_an_engines_blob_is_seen_under_another_name_in_a_do():
    net, inner = core.Net("outer"), core.Net("inner")
    net.Relu(net.FC(["x", "w", "b"], "hidden"), "y")
    inner.Relu(inner.FC(["given", "w", "b"], "made"))
    reader, scope = core.Net("reader"), net.CreateScope([])
    names = {"inner_blobs": ["given", "w", "b", "made"], "outer_blobs_idx": range(4)}
    reader.Do(["hidden", "w", "b", scope], ["z", scope], net=inner.Proto(), **names)
    for name, value in {"x": [[1]], "w": [[-2]], "b": [0.5]}.items():
        workspace.FeedBlob(name, np.float32(value))
    workspace.RunPlan(core.execution_step("both", [net, reader]))
    assert workspace.FetchBlob("z").tolist() == [[3.5]]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: ops.Else(), "must directly follow"),
        (lambda: ops.Condition(), "must stand directly in"),
        (lambda: ops.loop().__enter__().__exit__(None), "needs a count or a stop_if"),
        (lambda: ops.WhileNet().__enter__().__exit__(None), "needs an ops.Condition"),
    ],
)
def test_a_misplaced_block_is_refused(misuse, message):
    with pytest.raises(AssertionError, match=message), NetBuilder("outer"):
        misuse()
    assert NetBuilder.current(required=False) is None
    assert not core.Net("next").Name().startswith("outer")
