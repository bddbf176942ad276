"""Each row of the tables for OpenVINO, OpenCV, tract and TensorRT.

Every rewrite is checked on onnxruntime, and on its own runtime too where that is installed.
"""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import c2conv
from c2conv.converters.to_onnx.targets.catalog import TARGETS
from c2conv.converters.to_onnx.targets.portable import POINTWISE_3D
from c2conv.diagnostics.other_runtimes import RUNTIMES, OtherSession
from c2conv.models import demo
from c2conv.netdef.build import make_net, make_op
from tests.support.engine_faults import BOXES, WIDE, Example, floats, i64
from tests.support.paths import on_plain_onnxruntime, require_runtime


def refused(nodes, feeds, **weights):
    return Example(nodes, feeds, refused=True, **weights)


def recurrent(nodes, gates):
    return Example(
        nodes,
        {"x": floats(4, 3, 5), "n": np.int32([4, 1, 2]), "s": floats(1, 3, 2)},
        t=floats(1, 3, 2),
        w=floats(1, 2 * gates, 5),
        r=floats(1, 2 * gates, 2),
        b=floats(1, 4 * gates),
    )


IMAGE, VECTOR = {"x": floats(1, 4, 4, 4)}, {"x": floats(6)}
DIGITS = {"image": (onnx.TensorProto.FLOAT, ["N", 1, 8, 8])}
LOOP = """y,z=Loop(n,go,x)<body=b(int64 i,bool c,float[6] s)=>(bool d,float[6] t,float[6] u)
    {d=Identity(c) t=Mul(s,x) u=Neg(t)}>"""
_random = np.random.default_rng(0)
LARGE = (_random.integers(-(2**31), 2**31, (8, 8)) >> _random.integers(0, 31, (8, 8))).astype("i4")
LARGE[0, :2] = 2**31 - 1, -(2**31)
SQUARES = "w=Cast<to=7>(x); y=Mul(w,w)"
# Some of these reach past the image, lie outside it, or are inverted.
REGIONS = np.float32(np.c_[np.arange(60) % 2, _random.integers(-9, 40, (60, 4))])
EXAMPLES = {
    "missing": [refused("y=Unique(x)", VECTOR)],
    "missing_pool": [
        refused("y=MaxRoiPool<pooled_shape=[2,2]>(x,r)", IMAGE, r=np.float32([[0, 0, 0, 3, 3]]))
    ],
    "channel_gather": [Example("y=Gather<axis=1>(x,i)", IMAGE, i=i64(0, 2, 1, 3))],
    "ignored_lengths": [
        recurrent("a,h,c=LSTM<hidden_size=2>(x,w,r,b,n,s,t); y=Concat<axis=0>(h,c)", 4),
        recurrent("a,y=GRU<hidden_size=2>(x,w,r,b,n,s)", 3),
    ],
    "trailing_slopes": [Example("y=PRelu(x,s)", IMAGE, s=floats(4))],
    "sigmoid_tail": [Example("s=Sigmoid(x); y=Log(s)", {"x": np.float32([-30, -19, 2])})],
    "narrow_integers": [refused("y=Mod(x,d)", {"x": i64(2**40 + 1)}, d=np.int64(7))],
    "wide_as_float": [
        Example("j=Concat<axis=0>(x,x); y=Greater(j,k)", {"x": WIDE}, k=np.int64(3)),
        Example("n=Neg(x); y=Sign(n)", {"x": WIDE}),
        Example("r=Gather(x,i); y=Cast<to=1>(r)", {"x": WIDE}, i=i64(2, 4)),
    ],
    "overflow": [Example(SQUARES, {"x": np.int32([-40000, 7])})],
    "float_sum": [
        Example("y=ReduceSum(x,a)", {"x": LARGE // 16}, a=i64(1)),
        Example("y=ReduceSum<keepdims=0>(x)", {"x": LARGE // 128}),
    ],
    "float_relu": [Example("y=Relu(x)", {"x": LARGE})],
    "float_extreme": [
        Example(f"y={op_type}(x,a)", {"x": LARGE}, a=i64(1))
        for op_type in ("ReduceMax", "ReduceMin")
    ],
    "float_division": [
        Example(f"y={node}(x,z)", {"x": LARGE, "z": LARGE.T | 1})
        for node in ("Div", "Mod", "Mod<fmod=1>")
    ],
    "fused_reduction": [
        Example(
            "t=Reshape(x,s); i=ArgMax(t); m=ReduceMin(i,a); y=Add(m,k)",
            {"x": floats(48)},
            s=i64(2, 3, 2, 4),
            a=i64(2),
            k=np.int64(32768),
        )
    ],
    "hidden_sizes": [
        Example(
            "p=NonZero(m); q=Squeeze(p,a); r=Gather(x,q); y=Flatten(r)",
            {"x": floats(3, 2, 2), "m": np.float32([1, 0, 1])},
            a=i64(0),
        )
    ],
    "skipped_check": [
        Example(
            "c=Cast<to=7>(x); n=Add(c,one); r=Reshape(z,n); y=ReduceSum<keepdims=0>(r)",
            {"x": np.array([False])},
            one=i64(1),
            z=np.float32([0]),
        )
    ],
    "known_total": [
        Example(
            "t=ReduceSum(x); e=Equal(t,five); o=Not(e); c=Cast<to=7>(o); s=ReduceSum(c);"
            "n=Add(s,one); r=Reshape(z,n); u=ReduceSum(x); f=ConstantOfShape(u); y=Add(f,r)",
            {"x": i64(2, 0, 3)},
            five=i64(5),
            one=i64(1),
            z=np.float32([0]),
        )
    ],
    "unstable_top_k": [
        Example(f"v,y=TopK<axis={axis}>(x,k)", {"x": floats(*shape).round(1)}, k=i64(300))
        for axis, shape in ((-1, (2, 900)), (0, (400, 3)))
    ],
    "hash_chain": [Example("a=Mul(x,k); b=Add(a,x); y=Mul(b,k)", {"x": WIDE}, k=np.int64(65537))],
    "roi_pool": [
        Example(
            "y=MaxRoiPool<pooled_shape=[3,7],spatial_scale=0.5>(x,r)",
            {"x": floats(2, 2, 9, 16), "r": REGIONS},
        )
    ],
    "greater_nan": [Example("y=Greater(x,z)", {"x": np.float32([np.nan, 2, 0])}, z=np.float32(1))],
    "empty_gemm": [
        Example(
            "p=NonZero(m); q=Squeeze(p,a); r=Gather(x,q); y=Gemm<transB=1>(r,w,b)",
            {"x": floats(3, 4), "m": np.float32([1, 0, 1])},
            a=i64(0),
            w=floats(2, 4),
            b=floats(2),
        )
    ],
    "long_scatter": [
        Example(
            "y=ScatterElements(z,i,x)", {"x": np.ones(3, "f4"), "i": i64(0, -1, 0)}, z=floats(3)[:2]
        )
    ],
    "racing_scatter": [
        Example(
            'c=Unsqueeze(i,a); s=Shape(x); e=Expand(c,s);y=ScatterElements<reduction="add">(z,e,x)',
            {"x": floats(600, 16), "i": np.arange(600) % 7 * 2},
            atol=1e-4,
            a=i64(1),
            z=floats(15, 16),
        ),
        Example(
            'y=ScatterElements<axis=1,reduction="max">(z,i,x)',
            {"x": floats(2, 3), "i": i64([0, 3, 0], [-1, 1, 1])},
            z=floats(2, 4),
        ),
        Example(
            'y=ScatterElements<reduction="add">(z,i,x)',
            {**VECTOR, "i": i64(0, 1, -1, 0, 0, 1)},
            z=floats(2),
        ),
    ],
    "prelu_rank": [Example("y=PRelu(x,s)", {"x": floats(1, 2, 2, 2, 3)}, s=floats(2, 1, 1, 1))],
    "false_gelu": [Example("p=Mul(x,x); y=Mul(p,h)", VECTOR, h=np.float32(0.5))],
    "broadcast_residual": [Example("c=Conv(x,w); y=Add(c,x)", IMAGE, w=floats(4, 4, 4, 4))],
    "reverse_sequence": [
        Example(
            f"y=ReverseSequence<time_axis={axis},batch_axis={1 - axis}>(x,n)",
            {"x": floats(3, 3, 2), "n": i64(3, 1, 2)},
        )
        for axis in (0, 1)
    ],
    "negative_scores": [
        refused("y=NonMaxSuppression(x,s,k)", {"x": BOXES, "s": floats(2, 1, 3)}, k=i64(3))
    ],
    "fused_dequantization": [
        Example(
            "y=DequantizeLinear(x,s,z)",
            {"x": np.uint8([0, 255])},
            opset=19,
            s=np.float32(2),
            z=np.uint8(3),
        )
    ],
    "open_flatten": [refused("r=Reshape(x,n); y=Flatten(r)", {**IMAGE, "n": i64(1, 4, 16)})],
    "first_condition": [
        Example(
            "y=Loop(n,go,x)<body=b(int64 i,bool c,float[6] s)=>(bool d,float[6] t)"
            "{d=Not(c) t=Neg(x)}>",
            {**VECTOR, "go": np.array(go)},
            n=np.int64(3),
        )
        for go in (False, True)
    ],
    "pointwise_3d": [
        Example(
            "y=Conv(x,w)", {"x": floats(1, 128, 4, 14, 14)}, atol=1e-3, w=floats(512, 128, 1, 1, 1)
        )
    ],
    "wide_sum": [Example("y=ReduceSum(x)", {"x": i64(2**60 + 1, 2**55 + 3, -7)})],
    "unstarted_loop": [refused(LOOP, {**VECTOR, "go": np.array(True)}, n=np.int64(3))],
    "remainder_sign": [
        Example(
            "w=Cast<to=7>(x); r=Mod(w,d); y=Cast<to=6>(r)",
            {"x": np.int32([-7, 7, -6])},
            d=np.int64(d),
        )
        for d in (3, -3)
    ],
    "loop": [Example(LOOP, VECTOR, n=np.int64(3), go=True)],
    "input_check": [
        Example("n=Add(x,one); y=Reshape(z,n)", {"x": i64(0)}, one=i64(1), z=np.float32([0]))
    ],
    "sized_by_data": [refused("y=ConstantOfShape(x)", {"x": i64(3)})],
    "sum_of_sizes": [
        Example(
            "w=Cast<to=7>(x); s=CumSum(w,a); y=Cast<to=6>(s)",
            {"x": np.int32([3, 0, 2])},
            a=np.int64(0),
        )
    ],
    "asymmetric_int8": [refused("y=QuantizeLinear(x,s,z)", VECTOR, s=np.float32(1), z=np.uint8(3))],
    "types": [refused("y=Transpose(x)", {"x": np.ones((2, 3), "u1")})],
    "doubles": [refused("y=Exp(x)", {"x": np.float64([300])})],
    "vector_arg_max": [Example(f"y=ArgMax<keepdims={kept}>(x)", VECTOR) for kept in (0, 1)],
    "vector_product": [
        Example("y=MatMul(x,w)", {"x": floats(*a)}, w=floats(*b))
        for a, b in [([3], [2, 3, 4]), ([2, 4, 3], [3]), ([3], [3])]
    ],
    "integer_mask": [Example("y=NonZero(x)", {"x": x}) for x in (i64(0, 2**40, -1), i64(0, 1) > 0)],
    "large_top_k": [refused("y,i=TopK(x,k)", {"x": floats(4000)}, k=i64(3841))],
    "dilated_pool": [refused("y=MaxPool<kernel_shape=[2,2],dilations=[2,2]>(x)", IMAGE)],
    "reducing_scatter": [
        refused('y=ScatterND<reduction="add">(x,i,u)', VECTOR, i=i64([1]), u=floats(1))
    ],
    "open_loop": [refused(LOOP, {**VECTOR, "go": np.array(True)}, n=np.int64(3))],
    "compress": [Example("y=Compress<axis=0>(x,m)", {**VECTOR, "m": np.arange(6) > 3})],
}
ROWS = [
    pytest.param(target, fault, example, id=f"{target}-{fault.name}-{index}")
    for target in (*RUNTIMES, "tensorrt")
    for fault in TARGETS[target].faults
    for index, example in enumerate(EXAMPLES[fault.name])
] + [pytest.param("opencv", POINTWISE_3D, *EXAMPLES["pointwise_3d"], id="opencv-pointwise_3d")]


def check(example, result):
    # ONNX's reference code ignores the lengths of sequences, and lacks MaxRoiPool.
    if "n" in example.feeds or "r" in example.feeds:
        (expected,) = on_plain_onnxruntime(example.model, example.feeds)
        np.testing.assert_allclose(result, expected, 1e-4, 1e-5, strict=True)
    else:
        example.check(result)


@pytest.mark.parametrize(("target", "fault", "example"), ROWS)
def test_a_row_refuses_or_keeps_the_meaning(target, fault, example):
    if example.refused:
        with pytest.raises(c2conv.Error, match=fault.what):
            c2conv.standardize(example.model, target=target)
        return
    model = c2conv.standardize(example.model, target=target)
    forms = [
        [(node.op_type, node.attribute) for node in m.graph.node] for m in (model, example.model)
    ]
    assert forms[0] != forms[1]
    check(example, on_plain_onnxruntime(model, example.feeds)[0])


@pytest.mark.parametrize(
    ("target", "fault", "example"),
    [row for row in ROWS if row.values[0] in RUNTIMES and not row.values[2].refused],
)
def test_a_rewrite_is_right_on_its_runtime(target, fault, example):
    require_runtime(target)
    model = ir.from_proto(c2conv.standardize(example.model, target=target))
    check(example, OtherSession(target, model)(list(example.feeds.values()))[0])


@pytest.mark.parametrize("target", ["opencv", "tract"])
def test_a_row_may_need_a_constant_that_an_earlier_row_left_unused(target):
    nodes = "l=Cast<to=7>(n); v=ReverseSequence(x,l); a,y=GRU<hidden_size=2>(v,w,r,b,n,s)"
    example = recurrent(nodes, 3)
    model = c2conv.standardize(example.model, target=target)
    onnx.checker.check_model(model, full_check=True)
    check(example, on_plain_onnxruntime(model, example.feeds)[0])


def test_an_empty_output_keeps_its_shape_on_openvino():
    require_runtime("openvino")
    example = Example("y=Relu(x)", {"x": floats(0, 3)})
    model = ir.from_proto(c2conv.standardize(example.model, target="openvino"))
    assert OtherSession("openvino", model)([floats(0, 3)])[0].shape == (0, 3)


@pytest.mark.parametrize("chosen", [0, 1])
def test_openvino_convolves_no_regions(chosen):
    require_runtime("openvino")
    example = Example(
        "p=NonZero(m); q=Squeeze(p,a); r=Gather(x,q); c=Conv(r,w); j=Concat<axis=0>(c,x); y=Neg(j)",
        {**IMAGE, "m": np.float32([chosen])},
        a=i64(0),
        w=floats(4, 4, 1, 1),
    )
    model = ir.from_proto(c2conv.standardize(example.model, target="openvino"))
    check(example, OtherSession("openvino", model)(list(example.feeds.values()))[0])


def test_openvino_fails_where_a_result_outgrows_32_bits():
    require_runtime("openvino")
    model = c2conv.standardize(EXAMPLES["overflow"][0].model, target="openvino")
    with pytest.raises(c2conv.Error, match="openvino cannot run the model"):
        OtherSession("openvino", ir.from_proto(model))([np.int32([1, 70000])])


def test_tract_loads_a_hash_of_int64_ids():
    require_runtime("tract")
    net = make_net([make_op("IndexHash", ["x"], ["y"], modulo=1000)], ["x"], ["y"])
    types = {"x": (WIDE.dtype, WIDE.shape)}
    assert c2conv.verify(net, None, {"x": WIDE}, value_info=types, backend="tract")


def test_tract_fails_on_inputs_that_the_model_checks():
    require_runtime("tract")
    model = c2conv.standardize(EXAMPLES["input_check"][0].model, target="tract")
    with pytest.raises(c2conv.Error, match="tract cannot run the model"):
        OtherSession("tract", ir.from_proto(model))([i64(1)])


@pytest.mark.parametrize("target", TARGETS)
def test_a_classifier_exports_for_every_target(target):
    model = c2conv.caffe2_to_onnx(demo.FOLDER, value_info=DIGITS, target=target)
    onnx.checker.check_model(model, full_check=True)
    assert c2conv.verify(demo.FOLDER, onnx_model=model).passed


def test_an_unknown_target_is_refused():
    with pytest.raises(c2conv.Error, match="must be one of onnxruntime, openvino"):
        c2conv.caffe2_to_onnx(demo.FOLDER, target="coreml")


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_verify_runs_on_the_runtime_and_names_a_wrong_operator(runtime):
    require_runtime(runtime)
    report = c2conv.verify(demo.FOLDER, value_info=DIGITS, backend=runtime)
    assert report.passed, str(report)
    assert runtime in report.subject

    model = c2conv.caffe2_to_onnx(demo.FOLDER, value_info=DIGITS, target=runtime)
    conv = next(node for node in model.graph.node if node.op_type == "Conv")
    stored = next(each for each in model.graph.initializer if each.name == conv.input[1])
    stored.CopyFrom(onnx.numpy_helper.from_array(-onnx.numpy_helper.to_array(stored), stored.name))
    report = c2conv.verify(demo.FOLDER, onnx_model=model, backend=runtime)
    assert not report.passed
    assert report.divergence.place.type == "Conv"


def test_a_missing_runtime_gets_its_install_command(monkeypatch):
    monkeypatch.setitem(RUNTIMES, "tract", RUNTIMES["tract"]._replace(module="no_such_module"))
    with pytest.raises(c2conv.Error, match="pip install --no-deps tract"):
        c2conv.verify(demo.FOLDER, backend="tract")


def test_openvino_gets_branches_of_one_rank():
    example = Example(
        "y=If(go)<then_branch=a()=>(float[6] t){t=Neg(x)},"
        "else_branch=b()=>(float[6,6] e){e=Mul(x,w)}>",
        {**VECTOR, "go": np.array(True)},
        w=floats(6, 6),
    )
    model = c2conv.standardize(example.model, target="openvino")
    (result,) = on_plain_onnxruntime(model, example.feeds)
    np.testing.assert_array_equal(result, -VECTOR["x"][:, None], strict=True)
