"""Which step nets count as plain layers. The recorded cases check the numbers."""

from dataclasses import replace

import numpy as np
import pytest

import c2conv
from c2conv.netdef.build import make_fill
from tests.support.cases import FOLDER, find_case, read_cases
from tests.support.paths import exported, on_backend


@pytest.mark.parametrize("open_sizes", [False, True])
@pytest.mark.parametrize(
    "case",
    [
        case
        for case in read_cases(FOLDER / "sequence/recurrent.npz")
        if "export" not in case.refused
    ],
    ids=lambda case: case.id,
)
def test_a_step_net_exports_as_the_node_that_its_case_names(case, open_sizes):
    nodes = {node.op_type for node in exported(case, open_sizes=open_sizes).graph.node}
    assert nodes & {"LSTM", "GRU", "Loop"} == {case.id.rpartition("/")[2].partition("-")[0]}


def test_the_weights_tell_the_size_of_every_state():
    case = find_case("sequence/recurrent/LSTM-4")
    sizes = {spec.name: spec.shape[-1] for spec in c2conv.prepare(case.net, case.init).inputs}
    assert [sizes[name] for name in ("h0", "c0", "h1", "c1")] == [3, 3, 2, 2]


@pytest.mark.parametrize(
    ("name", "is_native"), [("LSTM-1", True), ("GRU-1", True), ("Loop-2", False)]
)
def test_auto_keeps_only_plain_layers_native(name, is_native):
    case = find_case(f"sequence/recurrent/{name}")
    plan, _ = c2conv.prepare(case.net, case.init, threads=2).bind(case.inputs)
    steps = plan.executor.steps
    assert any(step.op.type == "RecurrentNetwork" for step in steps) == is_native


@pytest.mark.parametrize("index", range(8))
def test_the_compiled_lstm_takes_no_parameter_that_is_too_short(index):
    case = find_case("sequence/recurrent/LSTM-4")
    init = c2conv.NetDef.FromString(case.init)
    fill = init.op[index]
    *rows, columns = next(argument.ints for argument in fill.arg if argument.name == "shape")
    fill.CopyFrom(make_fill(fill.output[0], np.ones((*rows, columns - 1), np.float32)))
    with pytest.raises(c2conv.Error, match="must be equal"):
        on_backend(replace(case, init=init.SerializeToString()), "native")


def test_the_compiled_lstm_needs_a_length_for_each_sequence():
    case = find_case("sequence/recurrent/LSTM-1")
    with pytest.raises(c2conv.Error, match="rows and lengths"):
        on_backend(replace(case, inputs=case.inputs | {"lengths": np.int32([4])}), "native")


def test_nan_spoils_its_own_sequence_and_no_other():
    case = find_case("sequence/recurrent/LSTM-1")
    case.inputs["x"][0, 0] = np.nan
    history = on_backend(case, "native")[0]
    assert np.isnan(history[:, 0]).all()
    assert np.isfinite(history[:, 1:]).all()


def test_fed_weights_are_packed_again_though_the_array_is_the_same():
    case = find_case("sequence/recurrent/LSTM-1")
    fills = c2conv.NetDef.FromString(case.init).op
    name = next(fill.output[0] for fill in fills if fill.output[0].endswith("gates_t_w"))
    weights = np.zeros((12, 3), np.float32)
    view = weights.view()
    view.flags.writeable = False
    model = c2conv.prepare(case.net, case.init)
    before = model.run(case.inputs | {name: view})[0]
    weights += 1
    after = model.run(case.inputs | {name: view})[0]
    assert not np.allclose(before, after)
    np.testing.assert_array_equal(after, model.run(case.inputs | {name: weights.copy()})[0])
