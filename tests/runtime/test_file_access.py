"""Operators that touch files run only where the caller allows it."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import c2conv
from c2conv.errors import InvalidError, ModelError, UnsupportedError, UnsupportedNetError
from c2conv.formats.minidb import read_minidb, write_minidb
from c2conv.netdef.build import make_fill, make_net, make_op

X = np.float32([[1, 2]])
DB = {"db": "x.db", "db_type": "minidb"}
COPY = make_op("Copy", ["x"], ["y"])
SAVE = make_op("Save", ["x"], [], **DB)


def run(ops, outputs="y", **feeds):
    return c2conv.prepare(make_net(ops, feeds, outputs)).run(feeds)


@pytest.mark.parametrize(
    "op",
    [
        SAVE,
        make_op("Load", [], ["z"], **DB),
        make_op("CreateDB", [], ["z"], **DB),
        make_op("CreateTextFileReader", [], ["z"], filename="x.txt", field_types=[1]),
        make_op("Checkpoint", ["x"], [], **DB),
        make_op("DBExists", [], ["z"], db_name="x.db"),
        make_op("If", ["x"], [], then_net=make_net([SAVE])),
    ],
    ids=lambda op: op.type,
)
def test_refused_by_default(op, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UnsupportedNetError, match="--allow-files"):
        run([COPY, op], x=X)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "reader",
    [
        make_op("TensorProtosDBInput", ["x"], ["z"]),
        make_op("TextFileReaderRead", ["x"], ["z"]),
        make_op("ImageInput", [], ["z", "label"], batch_size=1, scale=1, crop=1, **DB),
    ],
    ids=lambda op: op.type,
)
def test_a_nested_reader_is_refused(reader):
    """At the top of a net, feeds take a reader's place."""
    with pytest.raises(UnsupportedNetError, match="--allow-files"):
        run([COPY, make_op("If", ["x"], [], then_net=make_net([reader]))], x=X)


def test_the_leave_ends_with_its_block_and_stays_in_its_thread(tmp_path):
    with c2conv.allow_files(tmp_path):
        model = c2conv.prepare(make_net([COPY, SAVE], "x", "y"))
        with ThreadPoolExecutor(1) as pool:
            assert isinstance(pool.submit(model.run, X).exception(), UnsupportedError)
    with pytest.raises(UnsupportedError, match="--allow-files"):
        model.run(X)
    assert not list(tmp_path.iterdir())


def test_load_reads_what_save_wrote(tmp_path):
    with c2conv.allow_files(tmp_path):
        run(
            [COPY, make_op("Save", ["gpu_0/a", "x"], [], strip_prefix="_0/", **DB)],
            **{"x": X, "gpu_0/a": -X},
        )
        assert list(read_minidb(tmp_path / "x.db")) == ["a", "x"]
        renamed = make_op("Load", [], ["y"], source_blob_names=["a"], **DB)
        assert run([renamed, make_op("Add", ["y", "x"], ["y"])], x=X)[0].tolist() == [[0, 0]]
        reader = make_op("CreateDB", [], ["reader"], db=str(tmp_path / "x.db"), db_type="minidb")
        prefixed = make_op("Load", ["reader"], ["old/x"], add_prefix="old/")
        assert run([reader, prefixed, COPY], ["old/x"], x=X)[0].tolist() == X.tolist()
        with pytest.raises(InvalidError, match="holds no blob 'y'"):
            run([make_op("Load", [], ["y"], **DB)])
        with pytest.raises(UnsupportedError, match="'rocksdb'"):
            run([make_op("Load", [], ["y"], db="x.db", db_type="rocksdb")])


def test_checkpoint_saves_every_few_steps(tmp_path):
    op = make_op("Checkpoint", ["step", "x"], [], db="at_%03d.db", db_type="minidb", every=2)
    with c2conv.allow_files(tmp_path):
        for step in range(1, 5):
            run([COPY, op], x=X, step=np.int64([step]))
        assert run([make_op("DBExists", [], ["y"], db_name="at_002.db")])[0]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["at_002.db", "at_004.db"]


@pytest.mark.parametrize("outputs", [["w", "b"], []], ids=["listed", "load_all"])
def test_an_init_net_loads_only_where_allowed(tmp_path, outputs):
    """The fills before the Load are not the trained values."""
    write_minidb(tmp_path / "x.db", {"w": X, "b": np.float32([1])})
    fills = [make_fill("w", 0 * X), make_fill("b", np.float32([0]))]
    init = make_net([*fills, make_op("Load", [], outputs, load_all=int(not outputs), **DB)])
    net = make_net([make_op("FC", ["x", "w", "b"], ["y"])])
    with pytest.raises(ModelError, match=r"only Loads them.*--allow-files"):
        c2conv.caffe2_to_onnx(net, init)
    with c2conv.allow_files(tmp_path):
        model = c2conv.prepare(net, init)
    assert model.run(X)[0].tolist() == [[6]]
