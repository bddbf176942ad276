"""The Caffe2 operators that an import may hold, and the types that their CPU kernels take."""

from __future__ import annotations

from c2conv.netdef.blobs import (
    BOOL,
    DATA_TYPES,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT8,
    INT16,
    INT32,
    INT64,
    STRING,
    UINT8,
    UINT16,
    DType,
)

WIDER: dict[DType, DType] = {FLOAT16: FLOAT32} | dict.fromkeys((INT8, INT16, UINT8, UINT16), INT32)
"""For each type that Caffe2 stores but hardly computes in, one that holds all its values."""

NUMBERS: frozenset[DType] = frozenset({FLOAT32, FLOAT64, INT32, INT64})
_ANY = frozenset(DATA_TYPES)

_GROUPS: dict[str, frozenset[DType]] = {
    "Abs Acos Asin Atan AveragePool BatchMatMul Ceil Clip Conv ConvTranspose Cos Cosh Elu Erf Exp "
    "FC FloatToHalf Floor Gelu GroupNorm HardSigmoid InstanceNorm LayerNorm LeakyRelu Log Log1p "
    "LRN MatMul Max MaxPool Mean Min Mish PadImage Pow PRelu Reciprocal ReduceL1 ReduceL2 "
    "ReduceMean Relu ResizeNearest RoIAlign RoIPool Selu Sigmoid Sin Sinh Softmax Softplus "
    "Softsign SpatialBN Sqr Tan Tanh ThresholdedRelu TopK UpsampleBilinear": frozenset({FLOAT32}),
    "Sqrt": frozenset({FLOAT32, FLOAT64}),
    "HalfToFloat": frozenset({FLOAT16}),
    "Add ArgMax ArgMin Div Expand Mul Negative Range ReduceMax ReduceMin ReduceSum Sign Sub Sum "
    "Transpose": NUMBERS,
    "EQ GE GT LE LT NE": NUMBERS | {BOOL},
    "And If Not Or Where Xor": frozenset({BOOL}),
    "BitwiseAnd BitwiseOr BitwiseXor SparseToDense": frozenset({INT32, INT64}),
    "ConstantFill GaussianFill ONNXWhile UniformFill": frozenset({INT64}),
    "Cast": _ANY - {FLOAT16, STRING},
    "BooleanMask NumpyTile Scatter": _ANY - {STRING},
    "Concat Copy ExpandDims Flatten Gather Reshape Shape Size Slice Split Squeeze": _ANY,
}
FIRST_INPUT_TYPES = {name: dtypes for names, dtypes in _GROUPS.items() for name in names.split()}
