"""Schemas, data sets and their readers, collectors, maps and queues of rows."""

import json
import os
import tempfile
import zlib

import numpy as np
from caffe2.proto import caffe2_pb2
from caffe2.python import core, dataset, record_queue, schema, workspace
from caffe2.python.db_file_reader import DBFileReader
from caffe2.python.text_file_reader import TextFileReader

folder = tempfile.TemporaryDirectory()
out = {}


def shown(blobs):
    arrays = map(workspace.FetchBlob, blobs)
    return [[s.decode() for s in a] if a.dtype == object else a.tolist() for a in arrays]


def run(op_type, inputs, outputs, show=None, **arguments):
    try:
        workspace.RunOperatorOnce(core.CreateOperator(op_type, inputs, outputs, **arguments))
    except RuntimeError:
        return "RuntimeError"
    return shown(outputs if show is None else show)


def feed(**arrays):
    for name, array in arrays.items():
        workspace.FeedBlob(name, np.asarray(array))


def saved(blob):
    proto = caffe2_pb2.BlobProto.FromString(workspace.SerializeBlob(str(blob)))
    return [proto.type, proto.content.decode("latin1"), list(proto.tensor.int64_data)]


def batches(reader, init, count):
    net = core.Net("read")
    is_done, record = reader.read_record(net)
    workspace.RunNetOnce(init)
    return [
        workspace.RunNetOnce(net) and shown([is_done, *record.field_blobs()]) for _ in range(count)
    ]


words = schema.Map(np.int64, schema.List(str))
table = schema.Struct(("id", np.int32), ("at:xy", schema.Scalar((np.float32, 2))), ("words", words))
rebuilt = schema.from_column_list(table.field_names(), table.field_types())
out["schema"] = [
    table.field_names(),
    [dtype.shape for dtype in table.field_types()],
    [table.words.keys.id(), table.words.values.slice().start, table.words.slice().stop],
    (table - table["at", "id"] + schema.Tuple(np.int32)).field_names(),
    [rebuilt == table, table.clone_schema() == table, "words:values:keys" in table],
]
columns = [
    [4, 2, 5, 1, 3],
    np.arange(10).reshape(5, 2),
    [2, 0, 1, 0, 1],
    [7, 8, 9, 6],
    [1, 0, 2, 1],
]
init, data = core.Net("init"), dataset.Dataset(table)
content = schema.NewRecord(init, table)
schema.FeedRecord(content, schema.from_blob_list(table, [*columns, list("abcd")]))
data.init_empty(init)
writer = data.writer(init)
writer.write_record(init, content)
workspace.RunNetOnce(init)
blobs, fields = data.get_blobs(), table.field_names()
out["blobs"] = list(map(str, blobs))
out["inconsistent"] = run("CheckDatasetConsistency", [*blobs[:5], blobs[0]], [], fields=fields)

for whole in (False, True):
    init = core.Net("in_order")
    reader = data.reader(init, batch_size=2, enforce_batch_size=whole)
    out[f"in order {whole}"] = [batches(reader, init, 4), saved(reader.cursor)]
    for loops in (False, True):
        init = core.Net("at_random")
        reader = data.random_reader(init, batch_size=2, loop_over=loops, enforce_batch_size=whole)
        reader.sort_and_shuffle(init, "id", batch_size=2)
        reader.computeoffset(init)
        out[f"at random {whole} {loops}"] = batches(reader, init, 4)
out["offsets"] = shown([reader.offsets])
run("CreateTreeCursor", [], ["cursor"], [], fields=fields)
run("ReadNextBatch", ["cursor", *blobs], fields, batch_size=3)
workspace.DeserializeBlob("restored", workspace.SerializeBlob("cursor"))
out["restored"] = [
    run("GetCursorOffset", ["restored"], ["y"]),
    run("ReadNextBatch", ["restored", *blobs], fields),
]

run("CreateTreeCursor", [], ["cursor"], [], fields=["x"])
for count, size, window in [(0, 1, 1), (7, 1, 1), (12, 2, 3), (23, 3, 2), (5, 9, 1), (50000, 1, 1)]:
    feed(x=np.zeros(count, "int32"))
    order = {"sort_by_field_idx": -1, "batch_size": size, "shuffle_size": window}
    out[f"shuffle {count}"] = zlib.crc32(
        str(run("SortAndShuffle", ["cursor", "x"], ["y"], **order)).encode()
    )

feed(rows=np.int32([2, 0]), none=np.int32([]))
for single in (0, 1):
    run("PackRecords", blobs, ["packed"], [], fields=fields, pack_to_single_shared_ptr=single)
    out[f"unpacked {single}"] = run("UnPackRecords", ["packed"], fields, fields=fields)
run("PackRecords", blobs, ["packed"], [], fields=fields)
for rows in ("rows", "none"):
    run("Gather", ["packed", rows], ["some"], [])
    out[f"unpacked {rows}"] = run("UnPackRecords", ["some", *blobs], fields, fields=fields)

queue, copy = record_queue.RecordQueue(table, capacity=2), dataset.Dataset(table, "copy")
init, take, store = core.Net("copying"), core.Net("take"), core.Net("store")
with core.NameScope("copy"):
    copy.init_empty(init)
reader, fill, close, _ = queue.build(data.reader(init))
is_done, record = reader.read_record(take)
copy.writer(init).write_record(store, record)
drain = [core.execution_step(str(net), net) for net in (take, store)]
sides = [
    core.execution_step("fill", [fill, close]),
    core.execution_step("drain", drain, should_stop_blob=is_done),
]
workspace.RunNetOnce(init)
workspace.RunPlan(core.execution_step("both", sides, concurrent_substeps=True))
out["copied"] = shown(copy.get_blobs())

path = os.path.join(folder.name, "table.db")
run("Save", blobs, [], db=path, db_type="minidb", absolute_path=1, blob_name_overrides=fields)
reader, init = DBFileReader(path, "minidb", batch_size=3), core.Net("from_file")
reader.setup_ex(init, None)
out["db file"] = [reader.schema().field_names(), batches(reader, init, 2)]
with open(path, "w") as file:
    file.write("a b\t1.5\n\t-2e3\nc\t7\n")
init, line = core.Net("from_text"), schema.Struct(("s", str), ("x", np.float32))
out["text"] = batches(TextFileReader(init, path, line, num_passes=2, batch_size=4), init, 3)

run("CreateMutex", [], ["mutex"], [])
workspace.CreateBlob("window")
feed(next=np.int32(0), seen=np.int64(9))
out["window"] = []
for count in (0, 2, 3, 4, 1, 6, 1):
    feed(x=np.arange(count, dtype="int32") + 10 * len(out["window"]) + 1)
    ring = ["window", "next", "x", "mutex", "seen"], ["window", "next", "seen"]
    out["window"].append(run("LastNWindowCollector", *ring, num_to_collect=4))
net = core.Net("inferred")
net.Copy(net.LastNWindowCollector(*ring, num_to_collect=6)[0], "copied")
out["full window"] = workspace.InferShapesAndTypes([net])[0]["copied"]
feed(kept=np.float32([]), owners=np.int64([]), x=np.float32([1, 2, 3]), ids=np.int64([7, 5, 7]))
run("CreateMap", [], ["places"], [], key_dtype=10)
sampling = (
    ["kept", "seen", "x", "mutex", "ids", "places", "owners"],
    ["kept", "seen", "places", "owners"],
)
out["reservoir"] = [
    run("ReservoirSampling", *sampling, ["kept", "seen", "owners"], num_to_collect=4) for _ in "ab"
]

feed(keys=np.int64([3, 3]), values=np.int32([1, 2]))
run("KeyValueToMap", ["keys", "values"], ["map"], [])
workspace.DeserializeBlob("restored", workspace.SerializeBlob("map"))
out["map"] = [saved("map")[0], run("MapToKeyValue", ["restored"], ["keys", "values"])]

run("CreateRebatchingQueue", [], ["queue"], [], capacity=9, num_blobs=2)
feed(one=np.int64(8), half=np.float32(0.5), ids=np.int64([1, 2, 3]))
run("EnqueueRebatchingQueue", ["queue", "ids", "x"], [], enqueue_batch=True)
run("EnqueueRebatchingQueue", ["queue", "one", "half"], [])
run("CloseRebatchingQueue", ["queue"], [])
out["rebatched"] = [run("EnqueueRebatchingQueue", ["queue", "one", "half"], [])]
out["rebatched"] += [
    run("DequeueRebatchingQueue", ["queue"], ["a", "b"], num_elements=3) for _ in "abc"
]

for name in ("first", "second"):
    run("CreateBlobsQueue", [], [name], [], num_blobs=2)
    feed(x=np.float32([len(name)]), ids=np.int64([1]))
    run("EnqueueBlobs", [name, "x", "ids"], ["x", "ids"], [])
    run("CloseBlobsQueue", [name], [])
sampling = ["first", "second"], ["a", "b", "is_done"]
out["sampled"] = [
    run("WeightedSampleDequeueBlobs", *sampling, weights=[0.0, 2.0], table_idx_blob=1) for _ in "ab"
]

workspace.ResetWorkspace()
feed(
    **{
        dtype: np.ones(5, dtype)
        for dtype in ("bool", "uint8", "int8", "int16", "float16", "float64")
    }
)
out["sizes"] = dict(zip(*run("EstimateAllBlobSizes", [], ["names", "sizes"])))
print(json.dumps(out))
folder.cleanup()
