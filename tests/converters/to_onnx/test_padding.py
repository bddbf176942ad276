import numpy as np
import onnx
import onnx_ir as ir
import pytest

import c2conv
from c2conv.diagnostics.other_runtimes import OtherSession
from c2conv.models import demo
from tests.support import detectron
from tests.support.cases import find_case
from tests.support.paths import on_plain_onnxruntime, require_runtime, value_info

ROWS = 40


def padded(case, rows=ROWS, **options):
    model = c2conv.caffe2_to_onnx(
        case.net, case.init, value_info(case), pad_detections=rows, **options
    )
    onnx.checker.check_model(model, full_check=True)
    return model


def check(case, results):
    *results, count = results
    assert count.tolist() == [len(case.outputs["scores"])]
    for (name, expected), result in zip(case.outputs.items(), results, strict=True):
        if name == "counts":  # it has a row for each image
            np.testing.assert_array_equal(result, expected)
            continue
        assert len(result) == ROWS
        assert not result[count[0] :].any()
        if count[0]:
            np.testing.assert_allclose(result[: count[0]], expected, 1e-4, 1e-4)


CASES = ["pyramid-1", "pyramid-2", "single_level-3", "masks-1", "masks-2"]


@pytest.mark.parametrize("name", CASES)
def test_caffe2s_detections_come_first_and_every_size_is_fixed(name):
    case = find_case(f"detectors/{name}")
    model = padded(case)
    results = on_plain_onnxruntime(model, case.inputs)
    check(case, results)
    declared = [value.shape.numpy() for value in ir.from_proto(model).graph.outputs]
    assert declared == [result.shape for result in results]
    assert c2conv.verify(case.net, case.init, case.inputs, onnx_model=model)


@pytest.mark.parametrize("runtime", ["openvino", "opencv"])
@pytest.mark.parametrize("name", ["pyramid-1", "single_level-3"])
def test_other_runtimes_pad_alike(runtime, name):
    require_runtime(runtime)
    case = find_case(f"detectors/{name}")
    session = OtherSession(runtime, ir.from_proto(padded(case, target=runtime)))
    check(case, session(list(case.inputs.values())))


def test_no_detection_is_dropped_silently():
    case = find_case("detectors/pyramid-1")
    with pytest.raises(Exception, match="detections_must_fit_the_padding"):
        on_plain_onnxruntime(padded(case, rows=3), case.inputs)


def test_the_command_pads_a_checkpoint(cli, tmp_path):
    detectron.save(tmp_path, detectron.FASTER | detectron.MASKS)
    path = tmp_path / "out.onnx"
    result = cli("caffe2-to-onnx", str(tmp_path), "-o", str(path), "--pad-detections", "9")
    assert "Output 'boxes': float32[9,4]" in result.stderr
    *outputs, count = on_plain_onnxruntime(onnx.load(path), {"image": detectron.picture()})
    assert 0 < count[0] < 9
    assert {len(output) for output in outputs} == {9}


@pytest.mark.parametrize(("rows", "cause"), [(5, "nothing to pad"), (0, "not 0")])
def test_what_cannot_be_padded_is_refused(rows, cause):
    with pytest.raises(c2conv.Error, match=cause):
        c2conv.caffe2_to_onnx(demo.FOLDER, pad_detections=rows)
