"""Compiled int8 operators give the bytes of the native kernels, which are Caffe2's."""

from dataclasses import replace

import numpy as np
import pytest

import c2conv
from c2conv.backend.engines import selective_tvm, tvm
from c2conv.compiler import any_size
from c2conv.compiler.cpu import CPUS, DOT_PRODUCT_CPUS
from c2conv.netdef.blobs import Quantization, Quantized
from c2conv.netdef.build import make_net, make_op
from tests.runtime.kernels.test_quantized import CASES
from tests.support.cases import assert_matches
from tests.support.emulated_arm import QEMU, EmulatedArm
from tests.support.paths import on_backend

RUNNABLE = [cpu for cpu in (*DOT_PRODUCT_CPUS.values(), *CPUS.values()) if not cpu.missing()]
NHWC = {"order": "NHWC"}


class Int8Net:
    """Quantizes its input `x` to `q`. Every operator's result is an output."""

    def __init__(self, channels, engine=""):
        self.random, self.engine = np.random.default_rng(channels), engine
        self.ops, self.weights, self.scales, self.channels = [], {}, {}, {"x": channels}
        self.q = self.add("Quantize", ["x"], 2**-6, 117)

    def add(self, op_type, inputs, scale, zero_point, channels=None, **arguments):
        y, steps = f"y{len(self.ops)}", {"Y_scale": scale, "Y_zero_point": zero_point}
        self.ops.append(
            make_op(f"Int8{op_type}", inputs, [y], engine=self.engine, **steps, **arguments)
        )
        self.scales[y], self.channels[y] = scale, channels or self.channels[inputs[0]]
        return y

    def layer(self, op_type, x, filters, kernel=1, factor=None, weight_zero_point=120, **arguments):
        """`factor` scales the sums. By default it spreads them over all bytes."""
        depth = self.channels[x] // arguments.get("group", 1)
        shape = (filters, depth) if op_type == "FC" else (filters, kernel, kernel, depth)
        w = self.random.integers(0, 256, shape, np.uint8)
        if factor:  # small weights, so that few results are clipped
            w = w % 3 + np.uint8(weight_zero_point - 1)
        w = w.swapaxes(0, 3).copy() if op_type == "ConvTranspose" else w
        bias = self.random.integers(-90, 90, filters, np.int32)
        names = [f"{name}{len(self.ops)}" for name in "wb"]
        self.weights[names[0]] = Quantized(w, Quantization(2**-7, weight_zero_point))
        self.weights[names[1]] = Quantized(bias, Quantization(self.scales[x] * 2**-7, 0))
        if self.engine:  # DNNLOWP also takes floats
            self.weights[names[1]] = np.float32(bias * self.scales[x] * 2**-7)
        scale = self.scales[x] * 2**-7 / (factor or 0.013 / kernel / depth**0.5)
        window = {} if op_type == "FC" else {"kernel": kernel, **NHWC}
        scale = float(np.float32(scale))
        return self.add(op_type, [x, *names], scale, 99, filters, **window, **arguments)

    def proto(self):
        return make_net(self.ops, ["x", *self.weights], [op.output[0] for op in self.ops])

    def check(self, sizes, **options):
        net, options = self.proto(), {"backend": "tvm", "fallback": False, **options}
        compiled = c2conv.prepare(net, self.weights, **options)
        native = c2conv.prepare(net, self.weights, backend="native")
        for size in sizes:
            x = self.random.normal(size=(*size, self.channels["x"])).astype(np.float32)
            x.flat[:5] = np.nan, np.inf, -np.inf, 2**-7, 3 * 2**-7  # the last two are ties
            for op, result, expected in zip(self.ops, compiled.run([x]), native.run([x])):
                assert result.quantization == expected.quantization
                np.testing.assert_array_equal(result.values, expected.values, str(op), strict=True)


@pytest.fixture(params=RUNNABLE, ids=lambda cpu: cpu.name)
def each_cpu(request, monkeypatch):
    monkeypatch.setattr(tvm, "host_cpu", lambda **options: request.param)


@pytest.fixture
def lowerings(monkeypatch):
    made, lower = [], any_size.AnySize._lower
    monkeypatch.setattr(any_size.AnySize, "_lower", lambda *a: made.append(a[1]) or lower(*a))
    return made


def mixed_net(engine=""):
    net = Int8Net(3, engine)
    y = net.layer("ConvRelu", net.q, 37, 3, stride=2, pads=[1, 0, 2, 1])
    net.layer("Conv", y, 70, weight_zero_point=0)
    deep = net.layer("Conv", y, 37, 3, pad=1, group=37)
    y = net.add("SumRelu", [y, deep], net.scales[deep] * 1.5, 30)
    y = net.add("AveragePool", [y], net.scales[y] * 0.75, 7, kernel=2, pad=1, **NHWC)
    y = net.add("AveragePool", [y], net.scales[y], 7, global_pooling=1, **NHWC)
    net.layer("FC", y, 5, weight_zero_point=255)
    # Each of these filters gets a zero point of its own.
    net.weights["rows"] = np.float32(net.random.random((70, 37)) - net.random.random((70, 1)))
    net.weights["offsets"], net.engine = np.ones(70, np.float32), "DNNLOWP_ROWWISE"
    net.add("FC", [y, "rows", "offsets"], net.scales[y] * 30, 128, 70)
    return net


def test_one_compilation_serves_all_sizes_on_each_instruction_set(each_cpu, lowerings):
    mixed_net().check([(2, 13, 17), (1, 3, 2), (1, 50, 41), (3, 8, 9)], threads=2)
    assert len(lowerings) == 1


@pytest.mark.skipif(not QEMU, reason="needs qemu-aarch64, from the package qemu-user")
@pytest.mark.parametrize(
    ("cpu", "model"),
    [(CPUS["neon"], "cortex-a53"), (DOT_PRODUCT_CPUS["neon-dot"], "neoverse-n1")],
    ids=["neon", "neon-dot"],
)
def test_arm_code_gives_the_same_bytes(cpu, model, monkeypatch, tmp_path):
    arm = EmulatedArm(monkeypatch, tmp_path, model)
    monkeypatch.setattr(tvm, "host_cpu", lambda **options: cpu)
    mixed_net().check([(2, 13, 17)])
    assert arm.runs


def test_dnnlowp_rounds_in_its_own_way():
    mixed_net("DNNLOWP").check([(2, 13, 17), (1, 4, 5)])


def test_windows_and_groups():
    net = Int8Net(6)
    net.layer("Conv", net.q, 6, 5, stride=2, pad=3, dilation=2, group=6)
    net.layer("Conv", net.q, 12, 2, group=6)
    y = net.layer("Conv", net.q, 134, 1, pad=1, group=2)
    net.layer("Conv", y, 18, 3, strides=[1, 3], dilations=[2, 1], group=2)
    net.add("MaxPoolRelu", [y], net.scales[y], 99, kernel=3, stride=2, legacy_pad=3, **NHWC)
    net.layer("ConvTranspose", net.q, 17, 3, stride=2, pad=1, adj=1)
    net.layer("ConvTranspose", net.q, 3, 1, stride=2)
    net.check([(1, 9, 12), (3, 5, 3)])


def test_images_of_a_known_size():
    net = Int8Net(20)
    y = net.add("Reshape", [net.q], net.scales[net.q], 117, shape=[-1, 2, 3, 20])
    net.ops[-1].output.append("old_shape")
    net.layer("Conv", y, 20, 3, pad=1, stride=2, group=20)
    net.layer("Conv", y, 9, 3, legacy_pad=2, stride=2)
    net.check([(2, 6), (5, 6)])


@pytest.mark.parametrize("factor", [0.75, 0.25, 2**-14, 2**-16])
def test_ties_round_twice_as_in_caffe2(factor, monkeypatch):
    """Each output channel has its own bias, which puts its sums around a tie."""
    net = Int8Net(1)
    net.layer("Conv", net.q, 64, factor=factor)
    net.weights["b1"].values[:] = (np.arange(-32, 32) + 0.5) / factor
    for cpu in RUNNABLE[0], RUNNABLE[-1]:
        monkeypatch.setattr(tvm, "host_cpu", lambda cpu=cpu, **options: cpu)
        net.check([(1, 40, 40)])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)
def test_auto_rounds_as_caffe2_does_where_it_compiles_nothing(case):
    assert_matches(replace(case, rtol=1e-6, atol=1e-6), on_backend(case, "auto"))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)
def test_compiled_operators_round_as_caffe2_does(case):
    assert_matches(replace(case, rtol=1e-6, atol=1e-6), on_backend(case, "tvm"))


@pytest.mark.parametrize("backend", ["auto", "tuned"])
def test_the_default_backends_compile_int8_layers(backend, monkeypatch, lowerings):
    monkeypatch.setattr(selective_tvm, "_LEAST_LAYERS", 1)
    mixed_net().check([(2, 13, 17)], backend=backend, fallback=True, threads=2, tune_seconds=0)
    assert len(lowerings) == 1


def test_sizes_that_do_not_fit_get_the_native_kernels_error(monkeypatch):
    monkeypatch.setattr(selective_tvm, "_LEAST_LAYERS", 1)
    net = mixed_net()
    model = c2conv.prepare(net.proto(), net.weights, threads=2)
    model.run([np.zeros((2, 13, 17, 3), np.float32)])
    for shape, message in [((1, 9, 9, 4), "channels"), ((1, 9, 1, 3), "does not fit")]:
        with pytest.raises(c2conv.Error, match=message):
            model.run([np.zeros(shape, np.float32)])


def test_a_compiled_file_holds_int8_layers(tmp_path):
    net, x = Int8Net(3), np.random.default_rng(0).normal(size=(1, 5, 6, 3)).astype(np.float32)
    y = net.layer("ConvRelu", net.q, 20, 3)
    proto = make_net([*net.ops, make_op("Int8Dequantize", [y], ["y"])], ["x", *net.weights], ["y"])
    options = {"value_info": {"x": ("float32", x.shape)}, "fallback": False}
    for target in ("neon", "neon-dot", RUNNABLE[0].name):  # the last one is run
        c2conv.compile_model(proto, tmp_path / "m.c2m", net.weights, target=target, **options)
    (result,) = c2conv.prepare(tmp_path / "m.c2m", allow_machine_code=True).run([x])
    (expected,) = c2conv.prepare(proto, net.weights, backend="native").run([x])
    np.testing.assert_array_equal(result, expected)
