"""Raw records, batches of tensors, shards, and the options of Save."""

import json
import os
import tempfile

import numpy as np
from caffe2.proto import caffe2_pb2
from caffe2.python import brew, core, model_helper, utils, workspace

C = workspace.C
folder = tempfile.TemporaryDirectory()
out = {}


def run(op_type, inputs, outputs, **arguments):
    try:
        workspace.RunOperatorOnce(core.CreateOperator(op_type, inputs, outputs, **arguments))
    except RuntimeError:
        return "RuntimeError"


def shown(*names):
    return [[str(a.dtype), a.tolist()] for a in map(workspace.FetchBlob, names)]


def records(path):
    db = C.create_db("minidb", path, C.Mode.read)
    cursor, found = db.new_cursor(), []
    while cursor.valid():
        found.append((cursor.key().decode(), cursor.value()))
        cursor.next()
    del cursor
    return found


def example(n):
    pixels = caffe2_pb2.TensorProto(dims=[1, 2], data_type=3, byte_data=bytes([n, 250 - n]))
    label = caffe2_pb2.TensorProto(data_type=2, int32_data=[-n])
    weight = utils.NumpyArrayToCaffe2Tensor(np.float32([n / 2]))
    return caffe2_pb2.TensorProtos(protos=[pixels, label, weight]).SerializeToString()


path = os.path.join(folder.name, "examples")
for mode, numbers in [(C.Mode.new, [9]), (C.Mode.new, [4, 3, 2]), (C.Mode.write, [1, 0])]:
    db = C.create_db("minidb", path, mode)
    transaction = db.new_transaction()
    for n in numbers:
        transaction.put(f"key{n}", example(n))
    del transaction, db
out["keys"] = [key for key, _ in records(path)]


def batches(model, count=3):
    workspace.ResetWorkspace()
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net)
    return [workspace.RunNet(model.net) and shown("x", "y", "w") for _ in range(count)]


model = model_helper.ModelHelper("brew")
brew.db_input(model, ["x", "y", "w"], batch_size=2, db=path, db_type="minidb")
out["batches"] = batches(model)
for shard, batch_size in [(0, 2), (2, 2), (1, 0)]:
    model = model_helper.ModelHelper("shard")
    reader = model.param_init_net.CreateDB(
        [], "reader", db=path, db_type="minidb", num_shards=3, shard_id=shard
    )
    model.net.TensorProtosDBInput(reader, ["x", "y", "w"], batch_size=batch_size)
    out[f"shard {shard}"] = batches(model)
workspace.ResetWorkspace()
out["no such shard"] = run("CreateDB", [], "r", db=path, db_type="minidb", num_shards=2, shard_id=2)

saved = {"db": os.path.join(folder.name, "saved"), "db_type": "minidb", "absolute_path": 1}
Options = caffe2_pb2.BlobSerializationOptions
options = caffe2_pb2.SerializationOptions(
    options=[
        Options(blob_name_regex="halv.*", float_format=Options.FLOAT_BFLOAT16),
        Options(blob_name_regex="whole", chunk_size=-1),
    ]
)
names = ["halved", "whole", "whole_not"]
for name in names:
    workspace.FeedBlob(name, np.float32([1.00390625, -3.14159, 257]))
run("Save", names, [], options=options, chunk_size=2, **saved)
out["chunks"] = sorted(key for key, _ in records(saved["db"]))
workspace.ResetWorkspace()
run("Load", [], [], load_all=1, **saved)
out["bits"] = [workspace.FetchBlob(name).view(np.int32).tolist() for name in names]
out["refused"] = [
    run("Save", ["whole"], [], strip_prefix="w", blob_name_overrides=["a"], **saved),
    run("Load", [], ["a"], strip_prefix="w", source_blob_names=["hole"], **saved),
    run("Load", [], ["a", "b"], source_blob_names=["whole", "whole"], **saved),
]
print(json.dumps(out))
folder.cleanup()
