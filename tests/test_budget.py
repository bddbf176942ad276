"""A small model cannot make loading take much memory or time."""

import pickle

import numpy as np
import onnx
import onnx.parser
import pytest

import c2conv
from c2conv.errors import FileError, LimitError, ModelError
from c2conv.formats.pickles import read_pickle
from c2conv.loading.sources import load_model
from c2conv.netdef.build import make_op

ADD = b'op { type: "Add" input: ["x", "s"] output: "y" }'
YES = 'op { type: "ConstantFill" output: "k" arg {name: "dtype" i: 5} arg {name: "value" i: 1} }'
DOUBLE = 'op { type: "Concat" input: ["s", "s"] output: ["s", "i"] arg { name: "axis" i: 0 } }'
RELU = 'op { type: "Relu" input: "s" output: "s" }'
SQUARE = 'op { type: "MatMul" input: ["s", "s"] output: "s" }'


@pytest.fixture(autouse=True)
def _small_budget(monkeypatch):
    monkeypatch.setenv("C2CONV_MAX_FILL_BYTES", "1000000")
    monkeypatch.setenv("C2CONV_MAX_LOAD_WORK", "10000000")


def ones(*shape):
    arguments = f'arg {{ name: "shape" ints: {list(shape)} }} arg {{ name: "value" f: 1 }}'
    return f'op {{ type: "ConstantFill" output: "s" {arguments} }}'


def forever(body):
    loop = f'arg {{ name: "loop_net" n {{ {body} }} }}'
    return f'{YES} op {{ type: "While" input: ["k", "s"] output: "s" {loop} }}'


@pytest.mark.parametrize(
    ("init", "limit"),
    [
        (ones(4) + forever(RELU), "LOAD_WORK"),
        (ones(1000) + forever(DOUBLE), "FILL_BYTES"),
        (ones(4) + DOUBLE * 20, "FILL_BYTES"),
        (ones(100_000) + RELU * 20, "FILL_BYTES"),
    ],
    ids=["endless", "growing loop", "doubling", "copies"],
)
def test_an_init_net_is_stopped(init, limit):
    with pytest.raises(LimitError, match=f"the init net needs .*C2CONV_MAX_{limit}"):
        c2conv.prepare(ADD, init.encode())


@pytest.mark.parametrize(
    "ops",
    [
        [("PackRecords", "empty_rows", "p"), ("UnPackRecords", "p", "s")],
        [("CreateTreeCursor", "", "c"), ("ComputeOffset", "c empty_rows", "s")],
        [("CreateTreeCursor", "", "c"), ("SortAndShuffle", "c empty_rows", "s")],
        [("CreateBlobsQueue", "", "q"), *[("EnqueueBlobs", "q s", "s")] * 300],
        [("KeyValueToMap", "keys keys", "m"), ("MapToKeyValue", "m", "s values")],
    ],
    ids=lambda ops: ops[-1][0],
)
def test_what_a_data_operator_keeps_or_walks_through_counts(ops):
    fills = [
        make_op("ConstantFill", [], ["empty_rows"], shape=[100_000, 0]),
        make_op("ConstantFill", [], ["keys"], shape=[1, 50_000], dtype=2, value=1),
        make_op("ConstantFill", [], ["s"], shape=[1000]),
    ]
    settings = {"fields": ["a"], "capacity": 1000, "sort_by_field_idx": -1}
    others = [make_op(kind, i.split(), o.split(), **settings) for kind, i, o in ops]
    with pytest.raises(LimitError, match="the init net needs"):
        c2conv.prepare(ADD, c2conv.NetDef(op=fills + others))


def test_a_product_counts_as_more_work_than_its_bytes(monkeypatch):
    monkeypatch.setenv("C2CONV_MAX_FILL_BYTES", "100000000")
    c2conv.prepare(ADD, (ones(500, 500) + RELU).encode())
    with pytest.raises(LimitError, match="MatMul"):
        c2conv.prepare(ADD, (ones(500, 500) + SQUARE).encode())


def integers(name, count, value):
    arguments = f'arg {{ name: "shape" ints: {count} }} arg {{ name: "value" i: {value} }}'
    return (
        f'op {{ type: "ConstantFill" output: "{name}" {arguments} arg {{ name: "dtype" i: 2 }} }}'
    )


@pytest.mark.parametrize(
    ("before", "op"),
    [
        (ones(1, 5000, 1, 1), 'type: "LRN" input: "s" arg { name: "size" i: 4999 }'),
        (
            ones(1, 5000) + integers("i", 5000, 0) + integers("n", 1, 5000),
            'type: "SparseLengthsSum" input: ["s", "i", "n"]',
        ),
        (
            ones(1, 4).replace('"s"', '"r"') + ones(1, 1, 2, 2),
            'type: "RoIAlign" input: ["s", "r"] arg { name: "sampling_ratio" i: 9000 }',
        ),
        (
            ones(1000, 8).replace('"s"', '"r"') + ones(1000, 2),
            'type: "BoxWithNMSLimit" input: ["s", "r"] output: ["a", "b"]',
        ),
    ],
    ids=["window", "lookup", "samples", "pairs"],
)
def test_an_operator_that_rereads_its_inputs_is_stopped_before_it_runs(before, op):
    with pytest.raises(LimitError, match="C2CONV_MAX_LOAD_WORK"):
        c2conv.prepare(ADD, f'{before} op {{ {op} output: "s" }}'.encode())


def test_what_folding_cannot_afford_is_left_to_the_run():
    total = 'op { type: "SumElements" input: "s" output: "s" }'
    net = (ones(2) + DOUBLE * 19 + total).encode() + ADD
    types = load_model(net, value_info={"x": (1, [1])}).inference.types.values()
    assert 100_000 < sum(t.nbytes for t in types if t.const is not None) < 1_100_000
    assert c2conv.run_model(net, {"x": np.zeros(1, "f")}, backend="native")[0] == 2**20


def doubling_functions(depth):
    header = '<domain: "l", opset_import: ["": 17, "l": 1]>'
    functions = [f"{header} f0 (x) => (y) {{ y = Relu(x) }}"] + [
        f"{header} f{n + 1} (x) => (y) {{ t = l.f{n}(x) y = l.f{n}(t) }}" for n in range(depth)
    ]
    graph = f"g (float[1] x) => (float[1] y) {{ y = l.f{depth}(x) }}"
    opening = '<ir_version: 8, opset_import: ["": 17, "l": 1]>'
    return onnx.parser.parse_model("\n".join([opening, graph, *functions]))


@pytest.mark.parametrize("load", [c2conv.prepare, c2conv.onnx_to_caffe2, c2conv.standardize])
def test_onnx_functions_are_counted_before_they_are_inlined(load):
    load(doubling_functions(2))
    for depth, limit in (12, "LOAD_WORK"), (40, "IMPORT_NODES"):
        with pytest.raises(LimitError, match=limit):
            load(doubling_functions(depth))


@pytest.mark.parametrize(
    "fields",
    [{"raw_data": b"abcd"}, {"float_data": [1]}, {}, {"data_type": 99}, {"dims": [-1]}],
    ids=str,
)
def test_a_damaged_onnx_weight_is_named(fields):
    model = doubling_functions(0)
    model.graph.initializer.add(**{"name": "w", "dims": [9, 9], "data_type": 1, **fields})
    with pytest.raises(ModelError, match="damaged: the data of the tensor 'w'"):
        c2conv.prepare(model)


@pytest.mark.parametrize("key", [b"\x85" * 100_000, b"2\x86" * 60], ids=["nested", "shared"])
def test_a_pickles_tuples_are_never_hashed(key):
    with pytest.raises(FileError, match="no dict of arrays"):
        read_pickle(memoryview(b"\x80\x02})" + key + b"K\x01s."), "it")


def test_a_pickles_shared_array_is_built_once():
    data = pickle.dumps(dict.fromkeys(map(str, range(500)), np.zeros(10_000)), 2)
    assert len({id(array) for array in read_pickle(memoryview(data), "it").values()}) == 1


def test_a_pickle_cannot_copy_one_value_without_bound():
    text = b"X" + (10_000).to_bytes(4, "little") + b"a" * 10_000
    data = b"\x80\x02c_codecs\nencode\nq\x00" + text + b"\x85q\x01" + b"h\x00h\x01R" * 500 + b"."
    with pytest.raises(LimitError, match="unpickling it needs"):
        read_pickle(memoryview(data), "it")


def test_nested_loops_are_inferred_within_the_budget(monkeypatch):
    monkeypatch.setenv("C2CONV_MAX_LOAD_WORK", "100000000")
    net = DOUBLE
    for _ in range(12):  # each loop starts anew from `x`, so it infers its body twice
        body = f'arg {{ name: "loop_net" n {{ {net} }} }}'
        loop = f'type: "While" input: ["k", "s"] output: "s" {body}'
        net = f'op {{ type: "Copy" input: "x" output: "s" }} op {{ {loop} }}'
    declared = {"x": (1, [1]), "k": (9, [1])}
    assert load_model(net.encode(), None, declared, ["s"]).outputs[0].shape == (None,)
    monkeypatch.setenv("C2CONV_MAX_LOAD_WORK", "1000000")
    with pytest.raises(LimitError, match="inferring nested nets"):
        _ = load_model(net.encode(), None, declared, ["s"]).outputs


def test_separate_loops_share_the_budget():
    def loops(count):
        body = f'arg {{ name: "loop_net" n {{ {RELU * 10} }} }}'
        loop = f'op {{ type: "While" input: ["k", "s"] output: "s" {body} }}'
        return (loop * count).encode()

    declared = {"s": (1, [1]), "k": (9, [1])}
    c2conv.caffe2_to_onnx(loops(1), value_info=declared)
    with pytest.raises(LimitError, match="inferring nested nets"):
        c2conv.caffe2_to_onnx(loops(20), value_info=declared)


def test_folding_gets_only_what_the_init_net_has_left():
    """Weights that the init net computes raise no limit, as those in a file do."""
    net = b"""
        op { type: "Relu" input: "s" output: "t" }
        op { type: "Relu" input: "t" output: "t" }
        op { type: "Add" input: ["x", "t"] output: "y" }"""

    def folded_operators(init):
        nodes = c2conv.caffe2_to_onnx(net, init, {"x": (1, [1])}).graph.node
        return 2 - sum(node.op_type == "Relu" for node in nodes)

    assert folded_operators({"s": np.ones(200_000, "f")}) == 2
    assert folded_operators(ones(200_000).encode()) == 0
