"""Every type of database. scripts/databases.py compares a minidb with Caffe2."""

import numpy as np
import pytest

import c2conv
from c2conv.compat.python import core, workspace
from c2conv.errors import UnsupportedError
from c2conv.formats import saved_objects
from c2conv.formats.databases import LIBRARIES
from c2conv.netdef.build import make_op
from c2conv.netdef.net import Op
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.data.db_input import create_db, tensor_protos_input
from tests.support.databases import open_database, run, tensors, write_examples


@pytest.fixture(params=["MiniDB", "LMDB", "LevelDB"])
def db(request, tmp_path):
    pytest.importorskip(LIBRARIES.get(request.param, "os"))
    return {"db": str(tmp_path / "db"), "db_type": request.param.lower()}


def numbers(count):
    return [tensors(np.int32(n)) for n in range(count)]


def read(count):
    return run("TensorProtosDBInput", ["reader"], ["n"], batch_size=count)[0].tolist()


@pytest.mark.parametrize("kept_bytes", [0, 1000], ids=["large", "small"])
def test_a_shard_is_read_round_and_round(db, kept_bytes, monkeypatch):
    monkeypatch.setattr(saved_objects, "_KEPT_BYTES", kept_bytes)
    open_database(db, numbers(5), num_shards=2, shard_id=1)
    assert read(3) + read(2) == [1, 3, 1, 3, 1]


def test_a_reader_without_records_fails_each_time(db):
    open_database(db, numbers(1), num_shards=2, shard_id=1)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="no records for shard 1 of 2"):
            read(1)


def test_a_checkpoint_holds_tensors_and_the_place_of_a_reader(db, tmp_path):
    open_database(db, numbers(4))
    read(3)
    saved = db | {"db": str(tmp_path / "at_%03lld"), "absolute_path": 1}
    workspace.FeedBlob("step", np.int64([7]))
    run("Checkpoint", ["step", "reader", "n"], [], chunk_size=2, **saved)
    assert read(2) == [3, 0]
    workspace.ResetWorkspace()
    run("Load", [], [], load_all=1, **saved | {"db": str(tmp_path / "at_007")})
    assert workspace.FetchBlob("n").tolist() == [0, 1, 2]
    assert read(2) == ([0, 1] if db["db_type"] == "minidb" else [3, 0])


def test_a_save_that_fails_loses_nothing(db, tmp_path):
    run("CreateBlobsQueue", [], ["queue"])
    workspace.FeedBlob("x", np.int32([1]))
    with pytest.raises(RuntimeError, match="no saved form"):
        run("Save", ["x", "queue"], [], absolute_path=1, **db)
    assert not list(tmp_path.iterdir())
    run("Save", ["x"], [], absolute_path=1, **db)
    with pytest.raises(RuntimeError, match=r"no saved form|exists already"):
        run("Save", ["queue"], [], absolute_path=1, **db)
    assert run("Load", [], ["y"], source_blob_names=["x"], absolute_path=1, **db)[0] == [1]


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (tensors(np.int32([1, 2])), r"int32\[2\] where the batch has int32\[\]"),
        (tensors(np.int32(1), np.int32(2)), "2 tensors, not 1"),
        (tensors(np.int32(1))[:-1], "cut short"),
        (b"\x08\x01\x10\x01", "not a list of tensors"),
    ],
)
def test_a_bad_record_is_named(second, cause, tmp_path):
    open_database({"db": str(tmp_path / "db"), "db_type": "minidb"}, [*numbers(1), second])
    with pytest.raises(RuntimeError, match=f"the record '0001'.*{cause}"):
        read(2)


def test_a_large_leveldb_is_neither_copied_nor_changed(tmp_path, monkeypatch):
    plyvel, folder = pytest.importorskip("plyvel"), tmp_path / "db"
    db = {"db": str(folder), "db_type": "leveldb"}
    rows = np.random.default_rng(0).random((8, 10_000), np.float32)
    write_examples(db, map(tensors, rows))
    plyvel.DB(str(folder)).close()  # which moves the log into a table
    before = {path: path.read_bytes() for path in folder.iterdir()}
    monkeypatch.setenv("C2CONV_MAX_FILL_BYTES", "100000")
    run("CreateDB", [], ["reader"], **db)
    assert read(9) == [*rows.tolist(), rows[0].tolist()]
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_queue_serves_as_a_database():
    run("CreateBlobsQueue", [], ["queue"], capacity=2)
    run("CreateBlobsQueueDB", ["queue"], ["reader"], timeout_secs=0.01)
    for record in numbers(2):
        workspace.FeedBlob("record", record)
        workspace.RunOperatorOnce(
            core.CreateOperator("EnqueueBlobs", ["queue", "record"], "record")
        )
    assert read(2) == [0, 1]
    with pytest.raises(RuntimeError, match="time is up"):
        read(1)


def test_a_reader_stops_where_the_leave_ends(db):
    write_examples(db, numbers(3))
    create = Op(make_op("CreateDB", [], ["reader"], **db))
    read_two = Op(make_op("TensorProtosDBInput", ["reader"], ["n"], batch_size=2))
    with c2conv.allow_files():
        reader = create_db(Context(), create)
        assert tensor_protos_input(Context(), read_two, reader)[0].tolist() == [0, 1]
    with pytest.raises(UnsupportedError, match="--allow-files"):
        tensor_protos_input(Context(), read_two, reader)
