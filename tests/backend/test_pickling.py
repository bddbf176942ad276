"""A prepared model can be sent to another process."""

import pickle

import numpy as np
import pytest

import c2conv
from c2conv.netdef.indexes import keys_of, make_index


def copied(item):
    return pickle.loads(pickle.dumps(item))


@pytest.mark.parametrize("kind", ["net", "onnx", "compiled"])
def test_a_copy_of_a_model_that_has_run_gives_the_same_outputs(digits, kind):
    source, images = digits, np.load(digits / "images.npy")
    if kind == "onnx":
        source = c2conv.caffe2_to_onnx(digits)
    elif kind == "compiled":
        source = digits / "model.c2m"
        c2conv.compile_model(
            b'op { type: "Relu" input: "x" output: "y" }',
            source,
            value_info={"x": (1, images.shape)},
        )
    model = c2conv.prepare(source, runs_once=True, allow_machine_code=True)
    expected = copied(model.run(images))
    np.testing.assert_array_equal(copied(model).run(images)[0], expected[0], strict=True)


def test_a_copy_goes_on_from_the_current_state():
    net = b'op { type: "Add" input: ["sum", "x"] output: "sum" } external_output: "sum"'
    one = {"x": np.ones(2, "f")}
    model = c2conv.prepare(net, {"sum": np.full(2, 10, "f")}, "native")
    model.run(one)
    copy = copied(model)
    assert [m.run(one)[0][0] for m in (copy, copy, model)] == [12, 13, 12]
    copy.reset()
    assert copy.run(one)[0][0] == 11


@pytest.mark.parametrize("frozen", [False, True])
def test_an_index_keeps_its_keys_and_its_limit(frozen):
    index = make_index(np.array([7, 3]), 5, frozen)
    copy = copied(index)
    assert (type(copy), keys_of(copy).tolist(), copy.max_elements) == (type(index), [7, 3], 5)


def test_a_copy_has_its_own_counter_mutex_and_flag():
    init = b"""
        op { type: "CreateCounter" output: "counter" arg { name: "init_count" i: 7 } }
        op { type: "CreateMutex" output: "mutex" }
        op { type: "CreateAtomicBool" output: "flag" }"""
    net = b"""
        op { type: "CountUp" input: "counter" output: "count" }
        op { type: "AtomicFetchAdd" input: ["mutex", "x", "x"] output: ["sum", "before"] }
        op { type: "CheckAtomicBool" input: "flag" output: "is_set" }
        external_output: ["count", "sum", "is_set"]"""
    feeds = {"x": np.array(2, "int32")}
    model = c2conv.prepare(net, init, "native")
    model.run(feeds)
    copy = copied(model)
    results = [[array.item() for array in m.run(feeds)] for m in (copy, copy, model)]
    assert results == [[8, 4, False], [9, 4, False], [8, 4, False]]
