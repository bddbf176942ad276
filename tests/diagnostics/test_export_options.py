import onnx
import pytest

import c2conv
from c2conv.loading.fingerprint import SOURCE_KEY
from c2conv.models import demo
from tests.support.engine_faults import Example, floats

NAMES = {"image": "pixels", "probabilities": "image"}


def test_a_file_with_renamed_inputs_is_verified_down_to_the_operator():
    model = c2conv.caffe2_to_onnx(demo.FOLDER, rename=NAMES)
    assert c2conv.verify(demo.FOLDER, onnx_model=model)
    conv = next(node for node in model.graph.node if node.op_type == "Conv")
    stored = next(each for each in model.graph.initializer if each.name == conv.input[1])
    stored.CopyFrom(onnx.numpy_helper.from_array(-onnx.numpy_helper.to_array(stored), stored.name))
    assert c2conv.verify(demo.FOLDER, onnx_model=model).divergence.place.type == "Conv"


@pytest.mark.parametrize("key", ["c2conv.renamed", "c2conv.padding"])
def test_damaged_metadata_is_named(key):
    model = c2conv.caffe2_to_onnx(demo.FOLDER)
    model.metadata_props.add(key=key, value="[")
    with pytest.raises(c2conv.Error, match=f"{key}' is damaged"):
        c2conv.verify(demo.FOLDER, onnx_model=model)


def test_standardize_records_a_hash_of_its_source():
    def recorded(weight):
        model = c2conv.standardize(Example("y=Add(x,w)", {"x": weight}, w=weight).model)
        return {entry.key: entry.value for entry in model.metadata_props}

    weight = floats(3)
    assert recorded(weight) == recorded(weight.copy())
    assert recorded(weight)[SOURCE_KEY] != recorded(-weight)[SOURCE_KEY]
    assert recorded(weight)["c2conv.version"] == c2conv.__version__
