"""What TensorRT 10.15 lacks, by its published table and by the parser of TensorRT for RTX 1.7.

No export has run on TensorRT, so this table knows nothing of what it computes wrongly.
"""

from __future__ import annotations

import onnx
import onnx_ir as ir

from c2conv.converters.to_onnx.rewriting import Site
from c2conv.converters.to_onnx.targets import portable, regions
from c2conv.converters.to_onnx.targets.simplifying import fixed_array
from c2conv.converters.to_onnx.targets.workarounds import Analysis, Fault
from c2conv.converters.to_onnx.values import Value
from c2conv.netdef.blobs import BOOL, FLOAT32

_LARGEST_K = 3840
_MISSING = """AffineGrid Bernoulli BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CenterCropPad
    Col2Im ConcatFromSequence ConvInteger DFT Det DynamicQuantizeLinear MatMulInteger
    MaxUnpool Multinomial NegativeLogLikelihoodLoss QLinearConv QLinearMatMul RegexFullMatch
    SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength
    SequenceMap SoftmaxCrossEntropyLoss SplitToSequence StringConcat StringNormalizer StringSplit
    TfIdfVectorizer Unique""".split()  # noqa: SIM905
_T = ir.DataType
_UNSUPPORTED_TYPES = {_T.INT8, _T.INT16, _T.UINT16, _T.UINT32, _T.UINT64, _T.STRING}
_TYPED = (*portable.MOVING, *portable.COMPUTING, "Concat", "MaxPool", "Resize")


def _is_asymmetric(node: ir.Node, analysis: Analysis) -> bool:
    zero_point = fixed_array(node.inputs[2]) if len(node.inputs) > 2 else None
    return zero_point is not None and (zero_point.dtype == "u1" or bool(zero_point.any()))


def _has_unsupported_type(node: ir.Node, analysis: Analysis) -> bool:
    """A Cast may read a uint8 input of the model, or write a uint8 output."""
    lacking = _UNSUPPORTED_TYPES | (set() if node.op_type == "Cast" else {_T.UINT8})
    return not lacking.isdisjoint(_types_of(node))


def _types_of(node: ir.Node) -> set[ir.DataType | None]:
    return {value.dtype for value in (*node.inputs, *node.outputs) if value is not None}


def _is_vector(x: ir.Value | None) -> bool:
    return x is not None and x.shape is not None and len(x.shape) == 1


def _reads_a_vector(node: ir.Node, analysis: Analysis) -> bool:
    return any(map(_is_vector, node.inputs))


def _product_of_matrices(site: Site) -> Value:
    a, b = site.input(0), site.input(1)
    is_row, is_column = map(_is_vector, site.node.inputs)
    y = (a.unsqueeze(0) if is_row else a).apply("MatMul", b.unsqueeze(1) if is_column else b)
    return y.squeeze(*[-2] * is_row, *[-1] * is_column)


def _as_a_column(site: Site) -> Value:
    return site.again({0: site.input(0).unsqueeze(1)}, axis=0)[0].squeeze(-1)


def _marked_by_floats(site: Site) -> list[Value]:
    x = site.input(0)
    return site.again({0: (x if x.dtype == BOOL else ~x.equals(0)).cast(FLOAT32)})


def _asks_for_too_many(node: ir.Node, analysis: Analysis) -> bool:
    """The count is a constant, or the smaller of a constant and a size."""
    k = node.inputs[1]
    source = None if k is None else k.producer()
    bounds = source.inputs if source and source.op_type == "Min" else [k]
    return any((bound := fixed_array(x)) is not None and bound.max() > _LARGEST_K for x in bounds)


def _stacks_until_done(node: ir.Node, analysis: Analysis) -> bool:
    stacks = len(node.outputs) > len(node.inputs) - 2
    return stacks and not portable.always_goes_on(node)


def _compressed_by_gather(site: Site) -> Value:
    x, axis = site.input(0), site.node.attributes.get_int("axis")
    x = x.apply("Reshape", [-1]) if axis is None else x
    return x.take(site.input(1).cast(FLOAT32).true_positions(), axis or 0)


FAULTS = (
    Fault(
        "roi_pool",
        "TensorRT has no MaxRoiPool",
        ("MaxRoiPool",),
        rewrite=regions.roi_pool_by_lookup,
        lacks_kernel=True,
    ),
    Fault("missing", "TensorRT lacks this operator", _MISSING, lacks_kernel=True),
    Fault(
        "asymmetric_int8",
        "TensorRT takes only signed int8 with a zero point of 0, and Caffe2's is unsigned",
        ("QuantizeLinear", "DequantizeLinear"),
        _is_asymmetric,
        lacks_kernel=True,
    ),
    Fault(
        "types",
        "TensorRT has no strings, and computes with no integers but int32 and int64",
        _TYPED,
        _has_unsupported_type,
        lacks_kernel=True,
    ),
    Fault(
        "doubles",
        "TensorRT takes float64 as float32",
        sorted({schema.name for schema in onnx.defs.get_all_schemas()}),
        lambda node, analysis: _T.DOUBLE in _types_of(node),
    ),
    Fault(
        "large_top_k",
        f"TensorRT's TopK gives at most {_LARGEST_K} elements; lower a detector's pre_nms_topN",
        ("TopK",),
        _asks_for_too_many,
        lacks_kernel=True,
    ),
    Fault(
        "dilated_pool",
        "TensorRT's pools take no dilation",
        ("AveragePool", "LpPool", "MaxPool"),
        lambda node, analysis: max(node.attributes.get_ints("dilations", ()), default=1) > 1,
    ),
    Fault(
        "reducing_scatter",
        "TensorRT's ScatterND takes no reduction",
        ("ScatterND",),
        lambda node, analysis: node.attributes.get_string("reduction", "none") != "none",
    ),
    Fault(
        "open_loop",
        "TensorRT cannot stack the results of a loop that ends on a condition",
        ("Loop",),
        _stacks_until_done,
        lacks_kernel=True,
    ),
    Fault(
        "vector_arg_max",
        "TensorRT's ArgMax and ArgMin need two axes or more",
        ("ArgMax", "ArgMin"),
        _reads_a_vector,
        _as_a_column,
    ),
    Fault(
        "vector_product",
        "TensorRT's parser fails on a product of a vector and a batch of matrices",
        ("MatMul",),
        _reads_a_vector,
        _product_of_matrices,
    ),
    Fault(
        "integer_mask",
        "TensorRT's table lists NonZero for floats only",
        ("NonZero",),
        lambda node, analysis: _types_of(node).isdisjoint((_T.FLOAT, _T.FLOAT16)),
        _marked_by_floats,
    ),
    Fault("compress", "TensorRT has no Compress", ("Compress",), rewrite=_compressed_by_gather),
)
