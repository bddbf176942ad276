import datetime
import pickle
import random
from collections import OrderedDict

import numpy as np
import pytest

from c2conv.errors import FileError
from c2conv.formats.pickles import read_pickle
from c2conv.formats.sniff import Kind, sniff

ARRAYS = {
    "w": np.arange(6, dtype="f4").reshape(2, 3),
    "fortran": np.asfortranarray(np.arange(6, dtype="i8").reshape(2, 3)),
    "big_endian": np.arange(3, dtype=">i4"),
    "empty": np.zeros((0, 2), "f2"),
    "scalar": np.float32(2),
}
PYTHON_2 = (
    b"\x80\x02}q\x01(U\x05blobs}q\x02U\x01wcnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\n"
    b"K\x00\x85U\x01b\x87R(K\x01K\x01\x85cnumpy\ndtype\nU\x02f4K\x00K\x01\x87R(K\x03U\x01<NNN"
    b"J\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89U\x04\x00\x00\xc0\xbftbsU\x03cfgU\x02{}u."
)


def read(data):
    return read_pickle(memoryview(data), "the file")


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("key", [None, "blobs"])
def test_reads_arrays_and_skips_the_rest(protocol, key):
    entries = ARRAYS | {"lr": 0.1, "tags": {"a"}, "objects": np.array([None])}
    data = pickle.dumps({key: OrderedDict(entries), "cfg": ""} if key else entries, protocol)
    assert sniff(memoryview(data)) is Kind.PICKLE
    arrays = read(data)
    assert list(arrays) == list(ARRAYS)
    for name, array in arrays.items():
        assert array.dtype.isnative
        assert (array.dtype.name, array.tolist()) == (
            ARRAYS[name].dtype.name,
            ARRAYS[name].tolist(),
        )


def test_reads_python_2s_strings():
    assert read(PYTHON_2)["w"].tolist() == [-1.5]


def test_doubles_become_floats_as_in_detectron():
    assert read(pickle.dumps({"w": np.ones(2)}))["w"].dtype == np.float32


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_anything_else_is_refused_by_name_and_does_not_run(tmp_path, protocol):
    class Writes:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    for item, name in (Writes(), r"io\.open"), (datetime.date.min, r"datetime\.date"):
        with pytest.raises(FileError, match=f"asks for '_?{name}'"):
            read(pickle.dumps({"blobs": ARRAYS, "cfg": item}, protocol))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (PYTHON_2[:-20], "truncated or damaged"),
        (PYTHON_2.replace(b"K\x01K\x01\x85", b"K\x01K\x09\x85"), "truncated or damaged"),
        (b"\x80\x02}r\xff\xff\xff\x7f.", "memo index"),
        (pickle.dumps([1, 2]), "no dict of arrays"),
    ],
    ids=["truncated", "wrong shape", "huge memo", "no arrays"],
)
def test_a_bad_pickle_gets_one_error(data, message):
    with pytest.raises(FileError, match=message):
        read(data)


def test_damage_gives_only_our_error():
    rng, refused = random.Random(0), 0
    for _ in range(500):
        data = bytearray(PYTHON_2)
        data[rng.randrange(len(data))] = rng.randrange(256)
        try:
            read(data)
        except FileError:
            refused += 1
    assert refused > 250
