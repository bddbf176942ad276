"""The compiled loops of convolutions and of training, which only large inputs reach."""

import numpy as np
import pytest

import c2conv
from c2conv.ops.core.windows import Window
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.core import arrays, contraction
from c2conv.runtime.kernels.core.convolution import convolve, input_gradient, weight_gradient
from c2conv.runtime.kernels.core.windows import channels_first, patches
from c2conv.runtime.threads.budget import within_budget
from tests.support.cases import all_cases, assert_matches
from tests.support.paths import on_backend

COMPILED = "Conv", "SpatialBN", "MomentumSGD", "ReluGradient", "MaxPoolGradient"


def types_in(case):
    return {op.type for op in c2conv.NetDef.FromString(case.net).op}


@pytest.fixture
def always_compiled(monkeypatch):
    monkeypatch.setattr(contraction, "_LEAST_COMPILED_WORK", 0)
    monkeypatch.setattr(contraction, "_NARROW", 0)
    monkeypatch.setattr(contraction, "_WORK_PER_THREAD", 1)
    monkeypatch.setattr(arrays, "LEAST_LOOP_SIZE", 1)


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=case.id)
        for case in all_cases()
        if any(name.startswith(COMPILED) for name in types_in(case))
        and "native" not in case.refused
    ],
)
def test_compiled_loops_give_caffe2s_values(case, always_compiled):
    assert_matches(case, on_backend(case, "native"))


def by_definition(window, x, w, dy, groups):
    """Visit every pair of an output position and a tap, in float64."""
    y, dw, dx = (np.zeros(each.shape) for each in (dy, w, x))
    filters = w.reshape(groups, -1, *w.shape[1:]).astype("f8")
    for place in np.ndindex(y.shape[2:]):
        upstream = dy[:, :, *place].reshape(len(x), groups, -1).astype("f8")
        for tap in np.ndindex(window.kernel):
            at = np.multiply(place, window.strides) + np.multiply(tap, window.dilations)
            at -= window.heads
            if (at >= 0).all() and (at < x.shape[2:]).all():
                pixel, weights = x[:, :, *at].reshape(len(x), groups, -1), filters[..., *tap]
                y[:, :, *place] += (weights @ pixel[..., None]).reshape(len(x), -1)
                dx[:, :, *at] += (upstream[:, :, None] @ weights).reshape(len(x), -1)
                dw[:, :, *tap] += (np.moveaxis(upstream, 0, 2) @ pixel.swapaxes(0, 1)).reshape(
                    len(w), -1
                )
    return y, dw, dx


@pytest.mark.parametrize("path", ["blas", "blas in parts", "compiled"])
@pytest.mark.parametrize("seed", range(12))
def test_a_convolution_and_its_gradients_follow_the_definition(seed, path, request, monkeypatch):
    if path == "compiled":
        request.getfixturevalue("always_compiled")
    monkeypatch.setattr(contraction, "_MOST_COPIED", 500 if path == "blas in parts" else 1 << 30)
    random = np.random.default_rng(seed)
    rank, nhwc, groups = 1 + seed % 3, seed % 4 == 0, int(random.integers(1, 4))
    bounds = [(1, 4), (1, 4), (1, 3), (0, 3), (0, 3)]
    window = Window(*(tuple(random.integers(*each, rank).tolist()) for each in bounds))
    spatial = [
        window.span(axis) + int(random.integers((60, 9, 3)[rank - 1])) for axis in range(rank)
    ]
    channels, filters = random.permutation([int(random.choice([1, 70, 270])), 1 + seed]).tolist()

    def image(count, depth, sizes):
        shape = (count, *sizes, depth) if nhwc else (count, depth, *sizes)
        return channels_first(random.standard_normal(shape, np.float32), nhwc)

    x, w = image(2, groups * channels, spatial), image(groups * filters, channels, window.kernel)
    dy = image(2, groups * filters, window.output(spatial))

    def run(_):
        y, dw, dx = (np.full_like(each, np.nan) for each in (dy, w, x))
        windows = patches(Context(), window, x, False)
        convolve(Context(), windows, w, y, groups)
        weight_gradient(Context(), windows, dy, dw, groups)
        input_gradient(Context(), window, dy, w, dx, groups)
        return y, dw, dx

    alone, shared = (within_budget(run, threads, threaded_blas=False)(None) for threads in (1, 3))
    for result, again, expected in zip(alone, shared, by_definition(window, x, w, dy, groups)):
        np.testing.assert_allclose(result, expected, 1e-4, 1e-5 * np.abs(expected).max())
        np.testing.assert_array_equal(again, result)
