"""The forms of the default export that other runtimes need."""

import numpy as np
import onnx_ir as ir
import pytest

import c2conv
from c2conv.diagnostics.other_runtimes import OtherSession
from c2conv.netdef.build import make_net, make_op
from tests.support.cases import assert_matches, find_case
from tests.support.engine_faults import floats
from tests.support.paths import exported, on_plain_onnxruntime, require_runtime, value_info


def shapes(model):
    return {
        info.name: [d.dim_param or d.dim_value or None for d in info.type.tensor_type.shape.dim]
        for info in model.graph.input
    }


def on_runtime(runtime, model, feeds):
    require_runtime(runtime)
    return OtherSession(runtime, ir.from_proto(model))([feeds[i.name] for i in model.graph.input])


def two_towers(*joins, **weights):
    ops = [make_op("FC", [x, "w", "b"], [f"{x}_out"]) for x in "xz"]
    weights = {"w": floats(2, 3), "b": floats(2), **weights}
    return make_net([*ops, *joins], ["x", "z", *weights], ["y"]), weights


JOINED = make_op("Concat", ["x_out", "z_out"], ["y", "sizes"], axis=1)


def test_sizes_that_must_be_equal_have_one_name():
    assert shapes(c2conv.caffe2_to_onnx(*two_towers(JOINED))) == {"x": ["N", 3], "z": ["N", 3]}


def test_a_declared_name_spreads_to_the_sizes_that_equal_it():
    model = c2conv.caffe2_to_onnx(*two_towers(JOINED), {"z": (np.float32, ["batch", 3])})
    assert shapes(model) == {"x": ["batch", 3], "z": ["batch", 3]}


@pytest.mark.parametrize(
    "join",
    [
        make_op("Add", ["x_out", "z_out"], ["y"]),  # either may be one row
        make_op("Concat", ["x_out", "z_out"], ["y", "sizes"], axis=0),
    ],
)
def test_sizes_that_may_differ_keep_their_own_names(join):
    assert shapes(c2conv.caffe2_to_onnx(*two_towers(join))) == {"x": ["N", 3], "z": ["N_1", 3]}


def test_the_only_size_that_the_net_accepts_is_fixed():
    join = make_op("Concat", ["x_out", "z_out", "k"], ["y", "sizes"], axis=1)
    model = c2conv.caffe2_to_onnx(*two_towers(join, k=floats(5, 2)), {"x": (np.float32, [5, 3])})
    assert shapes(model) == {"x": [5, 3], "z": [5, 3]}


def test_a_flatten_shows_the_width_that_the_weights_need():
    ops = [make_op("Conv", ["x", "k"], ["c"], kernel=1), make_op("FC", ["c", "w", "b"], ["y"])]
    weights = {"k": floats(2, 1, 1, 1), "w": floats(3, 12), "b": floats(3)}
    net, feeds = make_net(ops, ["x", *weights], ["y"]), {"x": floats(4, 1, 2, 3)}
    model = c2conv.caffe2_to_onnx(net, weights)
    assert [node.op_type for node in model.graph.node] == ["Conv", "Reshape", "Gemm"]
    (expected,) = c2conv.run_model(net, feeds, init_net=weights, backend="native")
    np.testing.assert_allclose(on_runtime("openvino", model, feeds)[0], expected, atol=1e-5)


def test_no_score_threshold_is_negative():
    graph = ir.from_proto(exported(find_case("detectors/pyramid-1"))).graph
    nodes = [node for node in graph if node.op_type == "NonMaxSuppression"]
    assert [node.inputs[4].const_value.numpy().item() for node in nodes] == [0, 0, 0]


@pytest.mark.parametrize("runtime", ["openvino", "opencv"])
@pytest.mark.parametrize("name", ["LSTM-1", "GRU-1"])
def test_no_runtime_can_ignore_the_lengths(runtime, name):
    case = find_case(f"sequence/recurrent/{name}")
    lengths = next(x for x in case.inputs.values() if x.dtype.kind == "i")
    assert lengths.min() < lengths.max()
    assert_matches(case, on_runtime(runtime, exported(case), case.inputs))


@pytest.mark.parametrize("name", ["pyramid-3", "pyramid-4", "single_level-3", "single_level-4"])
def test_a_detector_that_finds_nothing_is_right_on_openvino(name):
    case = find_case(f"detectors/{name}")
    assert_matches(case, on_runtime("openvino", exported(case), case.inputs))


def test_a_head_gets_its_spare_row_as_a_box_and_not_as_features():
    graph = ir.from_proto(exported(find_case("detectors/single_level-1"))).graph
    (align,) = [node for node in graph if node.op_type == "RoiAlign"]
    assert [reader.op_type for reader in align.outputs[0].consumers()] == ["Conv", "Conv"]
    assert align.inputs[1].producer().op_type == "Concat"


def test_a_placeholder_has_the_rank_of_the_masks():
    case = find_case("detectors/masks-2")
    model = exported(case)
    assert on_plain_onnxruntime(model, case.inputs)[-1].shape == (1, 1, 1, 1)
    assert c2conv.verify(case.net, case.init, case.inputs, onnx_model=model)
    plain = c2conv.caffe2_to_onnx(case.net, case.init, value_info(case), target="onnxruntime")
    assert_matches(case, on_plain_onnxruntime(plain, case.inputs))


def test_masks_in_a_branch_are_right_on_openvino():
    case = find_case("detectors/masks-1")
    assert_matches(case, on_runtime("openvino", exported(case), case.inputs))


@pytest.mark.parametrize("target", [None, "openvino"])
def test_openvino_fails_on_an_index_that_is_out_of_range(target):
    inputs = ["table", "ids", "lengths"]
    net = make_net([make_op("SparseLengthsSum", inputs, ["y"])], inputs, ["y"])
    model = c2conv.caffe2_to_onnx(net, {"table": floats(3, 2)}, target=target)
    feeds = {"ids": np.int64([0, 2]), "lengths": np.int32([2])}
    assert on_runtime("openvino", model, feeds)[0].shape == (1, 2)
    with pytest.raises(c2conv.Error, match="openvino cannot run the model"):
        on_runtime("openvino", model, feeds | {"ids": np.int64([0, -1])})
