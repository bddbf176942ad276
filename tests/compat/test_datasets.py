"""What scripts/datasets.py cannot compare with Caffe2: random samples, threads and bad input."""

import codecs
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import c2conv
from c2conv.compat.python import core, dataset, schema, workspace
from c2conv.compat.python.cached_reader import CachedReader
from c2conv.compat.python.pipeline import pipe
from c2conv.compat.python.session import LocalSession
from c2conv.compat.python.task import TaskGroup
from tests.support.databases import run


def test_a_schema_survives_pickling_and_describes_a_nets_blobs():
    table = pickle.loads(pickle.dumps(schema.Struct(("a:b", schema.List(np.int64)))))
    net = core.Net("described")
    record = net.set_input_record(table)
    net.set_output_record(schema.Struct(("copy", net.Copy(record.a.b.items(), "y"))))
    assert net.external_inputs == [f"{net}/a:b:lengths", f"{net}/a:b:values"]
    assert net.Clone("clone", {"y": "z"}).output_record().copy() == "z"
    rebuilt = core.Net(net.Proto())
    rebuilt.recover_input_record_by_prefix(f"{net}/")
    assert rebuilt.input_record().a.b.lengths() == record.a.b.lengths()


def test_threads_that_copy_a_data_set_copy_each_record_once():
    init, table = core.Net("init"), schema.Struct(("n", np.int32))
    source = dataset.Dataset(schema.Struct(("n", dataset.Const(init, range(300), np.int32))))
    target = dataset.Dataset(table)
    target.init_empty(init)
    reader, writer = source.reader(init), target.writer(init)
    nets = [core.Net("copy") for _ in range(3)]
    for net in nets:
        writer.write_record(net, reader.read_record(net)[1])
    workspace.RunNetOnce(init)
    for net in nets:
        workspace.CreateNet(net)
    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(workspace.RunNet, nets, [110] * 3))
    assert sorted(schema.FetchRecord(target.content()).n()) == list(range(300))


def test_appending_twice_to_one_version_of_a_field_keeps_both_results():
    run("CreateMutex", [], ["mutex"])
    for name, value in [("field", 0), ("one", 1), ("two", 2)]:
        workspace.FeedBlob(name, np.int32([value]))
    run("AtomicAppend", ["mutex", "field", "field"], ["field"])
    for name in ("one", "two"):
        run("AtomicAppend", ["mutex", "field", name], [f"with_{name}"])
    results = workspace.FetchBlobs(["field", "with_one", "with_two"])
    assert [result.tolist() for result in results] == [[0, 0], [0, 0, 1], [0, 0, 2]]


@pytest.mark.parametrize(("lengths", "message"), [([1, 5], "ask for 6"), ([2, -1], "negative")])
def test_lengths_that_do_not_fit_are_refused(lengths, message):
    workspace.FeedBlob("lengths", np.int32(lengths))
    workspace.FeedBlob("values", np.zeros(3))
    run("CreateTreeCursor", [], ["cursor"], fields=["a:lengths", "a:values"])
    with pytest.raises(RuntimeError, match=message):
        run("ReadNextBatch", ["cursor", "lengths", "values"], ["l", "v"], batch_size=2)


def test_samples_are_uniform_and_keep_their_parts_together():
    init, net = core.Net("init"), core.Net("collect")
    vectors = [init.CreateTensorVector([], name) for name in ("first", "second")]
    state = [init.Const(np.int64([]), "kept"), init.Const(np.int64(0), "seen")]
    ids = [init.CreateMap([], "places", key_dtype=10), init.Const(np.int64([]), "owners")]
    row = net.Iter(init.Const(np.int64([0]), "row"), "row")
    net.CollectTensor([*vectors, row, row], vectors, num_to_collect=200, random_seed=1)
    inputs = [*state, row, init.CreateMutex([]), row, *ids]
    net.ReservoirSampling(inputs, [*state, *ids], num_to_collect=200, random_seed=2)
    workspace.RunNetOnce(init)
    workspace.CreateNet(net)
    workspace.RunNet(net, 1000)
    first, second = (run("ConcatTensorVector", [vector], ["y"])[0] for vector in vectors)
    kept, owners = workspace.FetchBlobs(["kept", "owners"])
    assert (first.tolist(), kept.tolist()) == (second.tolist(), owners.tolist())
    keys, places = run("MapToKeyValue", ["places"], ["keys", "rows"])
    assert kept[places].tolist() == keys.tolist()
    for sample in (first, kept):
        assert len(set(sample)) == 200
        assert abs(np.histogram(sample, 4, (1, 1001))[0] - 50).max() < 20


def test_a_net_that_collects_on_the_side_exports_without_that():
    net = core.Net("collecting")
    net.LastNWindowCollector(
        ["kept", "next", net.Relu("x", "y")], ["kept", "next"], num_to_collect=2
    )
    net.CheckDatasetConsistency("y", [], fields=["y"])
    net.AddExternalOutput("y")
    state = {"kept": np.float32([]), "next": np.array(0, np.int32)}
    model = c2conv.caffe2_to_onnx(net.Proto(), state, {"x": (1, [2])})
    assert [node.op_type for node in model.graph.node] == ["Relu"]


def read_text(path, content):
    path.write_bytes(content)
    run("CreateTextFileReader", [], ["reader"], filename=str(path), field_types=[1, 4])
    return [
        column.tolist()
        for column in run("TextFileReaderRead", ["reader"], ["x", "s"], batch_size=9)
    ]


@pytest.mark.parametrize("content", [b"1\ta\n2\tb", codecs.BOM_UTF8 + b"1\ta\r\n2\tb\r\n\r\n"])
def test_a_text_file_as_editors_save_it(tmp_path, content):
    assert read_text(tmp_path / "text", content) == [[1, 2], [b"a", b"b"]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"1\ta\n2\n", "line 2 .* 1 fields, not 2"),
        (b"1,5\ta\n", "line 1 .*'1,5'"),
        ("1\ta\n".encode("utf-16"), "UTF-16"),
    ],
)
def test_a_bad_text_file_is_refused(tmp_path, content, message):
    with pytest.raises(RuntimeError, match=message):
        read_text(tmp_path / "text", content)


def test_a_cached_reader_keeps_its_first_source_until_it_is_overwritten(tmp_path):
    def read_through_cache(numbers, **options):
        init = core.Net("init")
        column = schema.Struct(("n", np.int32(numbers)))
        source = dataset.Dataset(schema.ConstRecord(init, column))
        target = dataset.Dataset(column.clone_schema())
        target.init_empty(init)
        workspace.RunNetOnce(init)
        reader = CachedReader(source.reader(), str(tmp_path / "cache"), "minidb", batch_size=2)
        LocalSession().run(reader.build_cache_step(**options))
        with TaskGroup() as copying:
            pipe(reader, target.writer(), num_threads=2)
        LocalSession().run(copying)
        return sorted(workspace.FetchBlob(target.content().n()).tolist())

    assert read_through_cache([1, 2, 3, 4, 5]) == [1, 2, 3, 4, 5]
    assert read_through_cache([6, 7]) == [1, 2, 3, 4, 5]
    assert read_through_cache([6, 7], overwrite=True) == [6, 7]
