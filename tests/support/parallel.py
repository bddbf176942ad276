"""A model with dense, sparse and unreplicated parameters, for tests of data_parallel_model.

As a script it is one shard: parallel.py SCENARIO RANK SIZE STORE. It prints its result as JSON.
"""

import json
import os
import signal
import sys
from pathlib import Path

import numpy as np

from c2conv.compat.python import brew, core, model_helper, optimizer, workspace
from c2conv.compat.python import data_parallel_model as dpm
from c2conv.compat.python.modeling.initializers import Initializer

BATCH = 12


def build(devices, seed=0, batch_norm=False, parallelize=dpm.Parallelize_CPU, **options):
    """Each device draws its own first weights, so they agree only if they are synchronized."""
    workspace.ResetWorkspace()
    model = model_helper.ModelHelper(name="model")
    random = np.random.default_rng(seed)

    def fill(*shape):
        return "GivenTensorFill", {"values": random.normal(size=shape).astype("float32").ravel()}

    def param(name, *shape):
        kind, arguments = fill(*shape)
        return model.create_param(name, shape, Initializer(kind, **arguments))

    common = param("common", 3)

    def forward(model, scale):
        x = model.SparseLengthsSum([param("table", 6, 4), "ids", "lengths"], "x")
        if batch_norm:
            x = brew.spatial_bn(
                model, model.ExpandDims(x, "image", dims=[2, 3]), "bn", 4, is_test=0
            )
        hidden = brew.tanh(model, brew.fc(model, x, "h", 4, 5, fill(5, 4)), "t")
        y = model.Add([brew.fc(model, hidden, "y", 5, 3, fill(3, 5)), common], "z", broadcast=1)
        loss = model.SoftmaxWithLoss([y, "label"], ["p", "loss"])[1]
        return [model.Scale(loss, "scaled", scale=scale)]

    if "param_update_builder_fun" not in options:
        options["optimizer_builder_fun"] = lambda m: optimizer.build_sgd(m, 0.1, momentum=0.9)
    parallelize(model, lambda model: None, forward, devices=devices, **options)
    return model


def feed(model, step, rank=0, size=1):
    """Give each device of this shard its part of the step's batch."""
    random = np.random.default_rng(step)
    lengths, labels = random.integers(0, 3, (2, BATCH), "int32")
    bags = np.split(random.integers(0, 6, lengths.sum()), lengths.cumsum()[:-1])
    parts = np.arange(BATCH).reshape(size, len(model._devices), -1)[rank]
    for device, rows in zip(model._devices, parts):
        ids = np.concatenate([bags[row] for row in rows])
        for name, value in {"ids": ids, "lengths": lengths[rows], "label": labels[rows]}.items():
            workspace.FeedBlob(f"{model._device_prefix}_{device}/{name}", value)


def train(model, rank=0, size=1, before_step=lambda step: None):
    """Return the parameters after three steps, by name, with a row for each copy."""
    feed(model, 0, rank, size)
    dpm.RunInitNet(model)
    for step in range(3):
        before_step(step)
        feed(model, step, rank, size)
        dpm.RunNet(model, 1)
    found = {}
    for param in model.GetAllParams():
        found.setdefault(dpm.stripBlobName(param), []).append(workspace.FetchBlob(param).tolist())
    return found


def open_store(store):
    if store.isdecimal():
        op = core.CreateOperator(
            "RedisStoreHandlerCreate", [], "kv", host="127.0.0.1", port=int(store)
        )
    else:
        op = core.CreateOperator("FileStoreHandlerCreate", [], "kv", path=store, prefix="../run")
    workspace.RunOperatorOnce(op)


def sharded(rank, size, store, **options):
    rendezvous = {"kv_handler": "kv", "shard_id": rank, "num_shards": size, "interface": "lo"}
    model = build([2 * rank, 2 * rank + 1], seed=rank, rendezvous=rendezvous, **options)
    open_store(store)
    return model


def run(op_type, *inputs, outputs=1, **arguments):
    names = [f"x{index}" for index in range(len(inputs))]
    for name, value in zip(names, inputs):
        workspace.FeedBlob(name, value)
    op = core.CreateOperator(op_type, ["world", *names], names[:outputs], **arguments)
    try:
        workspace.RunOperatorOnce(op)
    except RuntimeError as error:
        return str(error)
    return [workspace.FetchBlob(name).tolist() for name in op.output]


def collectives(rank, size, store):
    open_store(store)
    workspace.RunOperatorOnce(
        core.CreateOperator(
            "CreateCommonWorld", "kv", "world", rank=rank, size=size, interface="lo"
        )
    )
    x = np.arange(3, dtype="float32") + 10 * rank
    return {
        "sum": run("Allreduce", x, x + 1, outputs=2),
        "half": run("Allreduce", x.astype("float16")),
        "broadcast": run("Broadcast", x > 15, root=2),
        "gather": run("Allgather", x[:1], x[2:]),
        "scatter": run("ReduceScatter", x, np.ones(3, "int32"))[0][0],
        "mismatch": run("Allreduce", x[: 1 + (rank == 1)]),
        "barrier": run("Barrier", outputs=0),
    }


def plain_sgd(model):
    for param in model.GetParams():
        grad = model.param_to_grad[param]
        if not isinstance(grad, core.GradientSlice):
            model.Sub([param, model.Scale(grad, scale=0.1)], param)


def training(rank, size, store):
    found = {"shared": train(sharded(rank, size, store, shared_model=True), rank, size)}
    bmuf = {"parallelize": dpm.Parallelize_CPU_BMUF, "param_update_builder_fun": plain_sgd}
    found["bmuf"] = train(sharded(rank, size, store, **bmuf), rank, size)
    model = sharded(rank, size, store, optimize_gradient_memory=True)
    found["replicated"] = train(model, rank, size)
    if rank == 0:
        workspace.FeedBlob("cpu_0/y_b", np.full(3, 7, "float32"))
    dpm.FinalizeAfterCheckpoint(model)
    dpm.Synchronize(model)
    return found | {"loaded": workspace.FetchBlob(f"cpu_{2 * rank + 1}/y_b").tolist()}


def under_mpi(rank, size, store):
    rank = int(os.environ["PMI_RANK"])
    rendezvous = {"mpi_rendezvous": True, "shard_id": rank, "num_shards": size, "interface": "lo"}
    weights = train(build([0], seed=rank, rendezvous=rendezvous), rank, size)
    Path(store, str(rank)).write_text(json.dumps(weights))


def dying(rank, size, store):
    def die(step):
        if (rank, step) == (1, 1):
            os.kill(os.getpid(), signal.SIGKILL)

    return train(sharded(rank, size, store), rank, size, die)


if __name__ == "__main__":
    scenario, rank, size, store = sys.argv[1:]
    print(json.dumps(globals()[scenario](int(rank), int(size), store)))
