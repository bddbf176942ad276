"""Every case that was recorded from real Caffe2, on every path.

A case's `refused` lists the paths that must raise c2conv.Error; the others must match:

    native, auto    the backends
    export          ONNX for the inputs' exact shapes, on plain onnxruntime; covers those below
    open            ONNX in which every size is symbolic
    oldest, newest  ONNX of those opsets
    older           every export but the newest
"""

import numpy as np
import pytest

import c2conv
from c2conv.converters.to_onnx.registry import EXPORT_RULES, NEWEST_OPSET, OLDEST_OPSET
from c2conv.diagnostics.support import file_of
from c2conv.netdef.net import Net
from c2conv.netdef.registry import engine_of
from c2conv.ops.core.inference import infer
from c2conv.ops.core.registry import SHAPE_RULES
from c2conv.ops.core.types import TensorType
from c2conv.runtime.registry import KERNELS
from tests.support.cases import all_cases, assert_matches
from tests.support.paths import exported, on_backend, on_plain_onnxruntime

pytestmark = pytest.mark.filterwarnings("error::c2conv.errors.ModelWarning")

CASES = all_cases()
EXPORTS = {
    "export": {},
    "open": {"open_sizes": True},
    "oldest": {"opset": OLDEST_OPSET},
    "newest": {"opset": NEWEST_OPSET},
}


def run(case, path):
    if path in EXPORTS:
        model = exported(case, **EXPORTS[path])
        results = zip(model.graph.output, on_plain_onnxruntime(model, case.inputs))
        state = {f"{tensor.name}_out" for tensor in model.graph.initializer}
        state -= {f"{name}_out" for name in case.outputs}
        results = [result for output, result in results if output.name not in state]
        if case.id == "detectors/masks-2":  # an export gives the placeholder the masks' rank
            results[-1] = results[-1].squeeze((1, 2, 3))
        return results
    return on_backend(case, path)


def is_refused(case, path):
    groups = ["export"] if path == "newest" else ["export", "older"] if path in EXPORTS else []
    return not {path, *groups}.isdisjoint(case.refused)


def applies(case, path):
    """These operators read their arguments in another way when a tensor is empty.

    Reshape takes a 0 literally, RemoveDataBlocks takes indices of any type, and Gather ignores its
    indices. An export with symbolic sizes follows the rules for tensors that have elements.
    """
    is_empty = not all(array.size for array in case.inputs.values())
    types = {op.type for op in c2conv.NetDef.FromString(case.net).op}
    if types <= {"Gather", "BatchGather"} and case.inputs.get("x0", np.ones(1)).size == 0:
        return path != "open"
    return not (path == "open" and is_empty and types & {"Reshape", "RemoveDataBlocks"})


@pytest.mark.parametrize(
    ("case", "path"),
    [
        pytest.param(case, path, id=f"{case.id}-{path}")
        for case in CASES
        for path in ("native", "auto", *EXPORTS)
        if applies(case, path)
    ],
)
def test_case(case, path):
    if is_refused(case, path):
        with pytest.raises(c2conv.Error):
            run(case, path)
    else:
        assert_matches(case, run(case, path))


@pytest.mark.parametrize(
    "case", [c for c in CASES if "native" not in c.refused], ids=lambda c: c.id
)
def test_inferred_types_hold(case):
    model = c2conv.prepare(case.net, case.init or None, backend="native").plans.net
    sources = {name: TensorType.of(blob, constant=True) for name, blob in model.stored.items()}
    sources |= {name: TensorType.of(array) for name, array in case.inputs.items()}
    types = infer(model.graph, {name: t for name, t in sources.items() if t}).types
    for value, expected in zip(model.graph.outputs, case.outputs.values()):
        if inferred := types.get(value):
            assert (inferred.dtype, inferred.ndim) == (expected.dtype, expected.ndim)
            assert all(d == e for d, e in zip(inferred.shape, expected.shape) if isinstance(d, int))


def operators(net):
    for op in net.ops:
        yield op
        for argument in op.proto.arg:
            if argument.HasField("n"):
                yield from operators(op.get_net(argument.name))


def test_every_pure_operator_has_a_case():
    nets = [c2conv.NetDef.FromString(data) for case in CASES for data in (case.net, case.init)]
    covered = {(op.type, engine_of(op)) for net in nets for op in operators(Net.from_proto(net))}
    ours = {
        key
        for key, rule in KERNELS.all().items()
        if rule.function.__module__.startswith("c2conv.runtime")
        and not (rule.stateful or rule.random is True)
    }
    needs_a_gpu_to_record = {("CopyCPUToGPU", ""), ("CopyGPUToCPU", "")}
    # tests/compat/test_parallel.py checks these.
    needs_a_gpu_to_record |= {k for k in ours if k[0].startswith(("NCCL", "FP16Mom", "FP32Mom"))}
    not_in_caffe2 = {("RecurrentNetworkBackward", "")}  # tests/compat checks its results
    # Detectron's operators need a GPU, and ours are in no Caffe2. See test_detectron_operators.py.
    detectrons = "AffineNd GroupSpatialSoftmax PSRoIPool RoIPoolF SpatialNarrowAs UpsampleNearest"
    # For these, see test_detection_losses.py and test_pool_with_index.py.
    detectrons += " SelectSmoothL1Loss SigmoidCrossEntropyLoss SigmoidFocalLoss SmoothL1Loss"
    detectrons += " SoftmaxFocalLoss MaxPoolWithIndex"
    not_in_caffe2 |= {k for k in ours if k[0] in detectrons.split() or k[0].startswith("c2conv.")}
    # Their gradients need one too. tests/compat checks them against central differences.
    on_a_gpu = [*detectrons.split(), "RoIAlignRotated", "RoIPool"]
    needs_a_gpu_to_record |= {(f"{name}Gradient", "") for name in on_a_gpu}
    assert sorted(ours - covered - needs_a_gpu_to_record - not_in_caffe2) == []


def test_every_export_rule_has_a_kernel_and_a_shape_rule():
    rules = EXPORT_RULES.all().items()
    ours = {key for key, rule in rules if rule.function.__module__.startswith("c2conv.")}
    assert sorted(ours - KERNELS.all().keys()) == []
    assert sorted(ours - SHAPE_RULES.all().keys()) == []


def test_an_operators_rules_are_in_files_of_one_name():
    tables = [registry.all() for registry in (SHAPE_RULES, KERNELS, EXPORT_RULES)]
    for key in set().union(*tables):
        files = {file_of(table[key].function) for table in tables if key in table} - {""}
        if "training/gradients.py" in files:  # one table gives every gradient its shape rule
            assert all(file.startswith("training/") for file in files), key
        else:
            assert len(files) <= 1, key
    conv = "Conv", ""
    assert [file_of(table[conv].function) for table in tables] == ["nn/conv.py"] * 3
