"""Tasks and their setup code, pipes, statistics, and a job that resumes from a checkpoint."""

import json
import os
import tempfile

import numpy as np
from caffe2.python import checkpoint, core, dataio, queue_util, schema, workspace
from caffe2.python.dataset import Dataset
from caffe2.python.net_builder import ops
from caffe2.python.pipeline import NetProcessor, pipe
from caffe2.python.session import LocalSession
from caffe2.python.task import Node, Task, TaskGroup, WorkspaceType, final_output

out, log = {}, []


def note(text=None, blob=None):
    def append(inputs, outputs):
        log.append(text or inputs[0].data.tolist())

    ops.Python(append)([blob] if blob else [], [])


def run(runnable):
    del log[:]
    session.run(runnable)
    return list(log)


ws = workspace.C.Workspace()
session = LocalSession(ws)
with TaskGroup() as group, Task(num_instances=2):
    for level in ("local", "task", "task_instance"):
        with getattr(ops, f"{level}_exit")():
            note(f"{level} exit")
        with getattr(ops, f"{level}_init")():
            note(f"{level} init")
    with ops.task_reporter(interval_ms=10**6):
        note("report")
    note("body")
for turn in ("first", "second"):
    notes = run(group)
    out[f"{turn} order"] = [notes[:2], sorted(notes[2:-2]), notes[-2:]]

for kind in (WorkspaceType.PRIVATE, WorkspaceType.GLOBAL):
    with TaskGroup(kind) as group, Node("other"), Task():
        inner = ops.Const([1, 2])
        result = final_output(schema.Struct(("sum", ops.Add([inner, inner]))))
    session.run(group)
    out[kind] = [ws.has_blob(str(inner)), result.fetch().sum().tolist()]


def dataset(net, name, values):
    with core.NameScope(name):
        return Dataset(schema.ConstRecord(net, schema.Struct(("x", np.array(values)))), name=name)


def collect(record):
    note(blob=record.x())


def square(record):
    return schema.Struct(("x", ops.Mul([record.x(), record.x()])))


init = core.Net("init")
long, short = dataset(init, "long", range(9)), dataset(init, "short", [7, 8])
session.run(init)
for threads in ("num_threads", "num_runtime_threads"):
    with TaskGroup() as group:
        pipe(pipe(long.reader(), processor=square, capacity=2, **{threads: 3}), processor=collect)
    out[threads] = sorted(run(group))

with TaskGroup() as group:
    pipe(pipe(long.reader(), queue_util.Queue(3, num_dequeue_records=4)), processor=collect)
out["batches"] = run(group)

with TaskGroup() as group:  # the reader's end must also end a writer that never runs out
    endless = pipe(dataio.CounterReader(), capacity=2)
    pipe(dataio.ReaderWithLimit(endless.reader(), 3), processor=lambda r: note(blob=r.iter()))
out["limit"] = run(group)

with TaskGroup() as group:
    both = dataio.CompositeReader(["a", "b"], [short.reader(), long.reader()])
    pipe(both, processor=lambda record: note(blob=ops.Add([record.a.x(), record.b.x()])))
out["composite"] = run(group)

with TaskGroup() as group:
    stopping = pipe(
        long.reader(),
        processor=lambda r: (r, ops.GT([r.x(), ops.Const(2)]).Reshape([], 2, shape=[])[0]),
    )
    pipe(stopping, processor=collect)
out["processor stops"] = run(group)

negate = core.Net("negate")
given = negate.set_input_record(schema.Struct(("x", np.int64)))
negate.set_output_record(schema.Struct(("x", negate.Negative(given.x()))))
with TaskGroup() as group:
    pipe(pipe(short.reader(), processor=NetProcessor(negate), num_threads=2), processor=collect)
out["net as a processor"] = sorted(run(group))

net = core.Net("statistics")
for value in (2.5, 4.0):
    for op_type in ("AveragePut", "IncrementPut", "StdDevPut"):
        getattr(net, op_type)(net.Const(value), [], stat_name=f"put/{op_type}", magnitude_expand=10)
net.TimerEnd(net.TimerBegin([], counter_name="put/timer"), [])
keys, values, _ = net.StatRegistryExport([], 3)
session.run(net)
counts = zip(map(bytes.decode, ws.fetch_blob(str(keys))), ws.fetch_blob(str(values)).tolist())
out["statistics"] = {k: v for k, v in counts if k.startswith("put/") and not k.endswith("ns/sum")}

with checkpoint.Job() as job:
    with job.init_group, Task():
        reader, total = dataset(ops, "data", range(1, 10)).reader(ops), ops.Const([0])

    def add(record):
        note(blob=ops.Add([total, record.x()], total))

    pipe(dataio.ReaderWithLimit(reader, 2), processor=add)
    checkpoint.epoch_limiter(job, 3)
    with job.exit_group, Task():
        note("exit")
with tempfile.TemporaryDirectory() as folder:
    for epoch in (None, 1):
        del log[:]
        manager = checkpoint.CheckpointManager(folder, "node", "minidb")
        last = checkpoint.JobRunner(job, manager, epoch).train(
            LocalSession(workspace.C.Workspace())
        )
        out[f"job from {epoch}"] = [last, list(log), sorted(os.listdir(folder))]

print(json.dumps(out))
