"""Exports for TensorRT go through NVIDIA's own parser and builder.

TensorRT for RTX builds engines with no GPU. It lacks TensorRT's plugins, so it takes no detector
and no embedding lookup. Nothing here runs an engine.
"""

import pytest

import c2conv
from c2conv.models import seeded
from tests.support.cases import all_cases
from tests.support.paths import value_info

trt = pytest.importorskip("tensorrt_rtx_bindings")
LOGGER = trt.Logger(trt.Logger.INTERNAL_ERROR)
FAMILIES = (  # those whose sizes never depend on the data
    *(f"nn/{name}/" for name in ("activations", "conv", "fc", "pool", "softmax")),
    *(f"nn/normalization/{name}" for name in ("GroupNorm", "InstanceNorm", "LRN", "SpatialBN")),
    *(
        "math/distance/",
        "math/matmul/",
        "math/reduce/",
        "sequence/lstm_gru/",
        "sequence/recurrent/",
    ),
)


def parsed(model):
    builder = trt.Builder(LOGGER)
    network = builder.create_network(0)
    parser = trt.OnnxParser(network, LOGGER)
    assert parser.parse(model.SerializeToString()), parser.get_error(0)
    return builder, network, parser  # the parser owns the weights


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=case.id)
        for case in all_cases()
        if case.id.startswith(FAMILIES)
        and "export" not in case.refused
        and all(array.size for array in case.inputs.values())
    ],
)
def test_a_layer_is_parsed_unless_we_refuse_it(case):
    try:
        model = c2conv.caffe2_to_onnx(
            case.net, case.init or None, value_info(case), target="tensorrt"
        )
    except c2conv.Error as error:
        assert "TensorRT" in str(error)  # noqa: PT017
    else:
        parsed(model)


@pytest.mark.parametrize("name", ["squeezenet", "shufflenet", "super_resolution"])
def test_an_engine_is_built_for_any_batch(name, tmp_path):
    seeded.build(name).save(tmp_path)
    builder, network, _parser = parsed(c2conv.caffe2_to_onnx(tmp_path, target="tensorrt"))
    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    config.num_compute_capabilities = 1
    config.set_compute_capability(trt.ComputeCapability.SM89, 0)
    image = network.get_input(0)
    sizes = [224 if size < 0 else size for size in tuple(image.shape)[1:]]
    profile.set_shape(image.name, *([batch, *sizes] for batch in (1, 1, 8)))
    config.add_optimization_profile(profile)
    assert builder.build_serialized_network(network, config) is not None
