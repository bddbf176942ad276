"""The ways in which a recorded case can run."""

from importlib.util import find_spec

import numpy as np
import onnx
import onnxruntime
import pytest

import c2conv
from c2conv.diagnostics.other_runtimes import RUNTIMES


def require_runtime(runtime):
    if not find_spec(RUNTIMES[runtime].module):
        pytest.skip(f"{runtime} is not installed; `make runtimes` installs it")


def on_backend(case, backend, **options):
    model = c2conv.prepare(case.net, case.init or None, backend=backend, threads=1, **options)
    feeds = {name: array.copy() for name, array in case.inputs.items()}
    first = model.run(feeds)
    model.reset()  # some loops count in a stored blob, which Caffe2 too would carry on
    second = model.run(feeds)
    for name, array in case.inputs.items():
        np.testing.assert_array_equal(feeds[name], array, err_msg="a run wrote to its input")
    others = [*second, *feeds.values()]
    assert not any(np.may_share_memory(a, b) for a in first for b in others)
    return second


def value_info(case, open_sizes=False):
    return {
        name: (
            array.dtype,
            [f"{name}_{axis}" for axis in range(array.ndim)] if open_sizes else array.shape,
        )
        for name, array in case.inputs.items()
    }


def exported(case, opset=None, open_sizes=False):
    model = c2conv.caffe2_to_onnx(case.net, case.init or None, value_info(case, open_sizes), opset)
    onnx.checker.check_model(model, full_check=True)
    return model


def on_plain_onnxruntime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    feeds = {}
    for value in session.get_inputs():
        array = inputs[value.name]
        if array.dtype == object:
            array = np.array([item.decode() for item in array.flat], object).reshape(array.shape)
        feeds[value.name] = array
    return session.run(None, feeds)
