"""Operators as functions on arrays: `Functional.Relu(x)` returns a tuple of the outputs."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from c2conv.compat import missing_from
from c2conv.compat.building.operators import require_operator
from c2conv.compat.python import core, scope
from c2conv.compat.python.onnx.helper import c2_native_run_op

# Without `num_output`, a function gives all the outputs that its operator can have. That is one,
# but for these. None means that the number is open, so that the caller must state it.
_TYPES_BY_OUTPUT_COUNT = {
    0: "Assert Checkpoint Fail Print Save",
    2: """AddPadding BBoxTransform BatchMoments BooleanMask CTCGreedyDecoder ChannelBackpropStats
        ChannelStats Concat DenseVectorToIdList DepthConcat Dropout FlexibleTopK
        FloatToRowwiseQuantized8Bits Ftrl GFtrl GatherPadding GatherRanges GenerateProposals
        HSoftmaxSearch LRN LSTMUnit LengthsTopK MergeIdLists Moments MomentumSGD MultiClassAccuracy
        PackSegments RMSNorm RemovePadding Reshape RowWiseCounter RowWiseSparseAdagrad
        SelfBinningHistogram SparseAdagrad SparseFtrl SparseToDenseMask SparseWngrad
        SpatialSoftmaxWithLoss StumpFuncIndex Unique WeightedSample""",
    3: """Adadelta CTCBeamSearchDecoder DecayAdagrad InferenceLSTM InstanceNorm LayerNorm
        MergeDenseFeatureTensors MergeMultiScalarFeatureTensors MergeSingleScalarFeatureTensors
        MomentumSGDUpdate RmsProp SparseAdadelta SparseLengthsSumSparseLookup
        SparseMomentumSGDUpdate SparseStorm Storm TopK""",
    4: """Adagrad Adam MergeMultiListFeatureTensors MergeSingleListFeatureTensors RowWiseSparseAdam
        SmartDecaySparseAdam SparseAdam TTSparseLengthsSum Wngrad""",
    5: "MergeMultiMapFeatureTensors MergeSingleMapFeatureTensors",
    6: "BoxWithNMSLimit",
    8: "YellowFin",
    None: """CollectAndDistributeFpnRpnProposals DepthSplit DistributeFpnProposals
        GatherRangesToDense GroupNorm KeySplit LengthsPartition Load PadEmptySamples Partition
        RecurrentNetwork RoIPool ScaleBlobs SoftmaxWithLoss SpatialBN Split SplitByLengths""",
}
_OUTPUT_COUNTS = {name: n for n, names in _TYPES_BY_OUTPUT_COUNT.items() for name in names.split()}

__getattr__ = missing_from(__name__)


def _call(op_type: str, *inputs: Any, num_output: int | None = None, **arguments: Any) -> Any:
    usual = None if op_type.endswith("Gradient") else _OUTPUT_COUNTS.get(op_type, 1)
    if (count := usual if num_output is None else num_output) is None:
        raise ValueError(f"the number of outputs of {op_type} is open. Pass num_output")
    with scope.EmptyNameScope():
        op = core.CreateOperator(
            op_type,
            [f"input_{index}" for index in range(len(inputs))],
            [f"output_{index}" for index in range(count)],
            **arguments,
        )
    return c2_native_run_op(op, inputs)[1]


class _Functional:
    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        require_operator(op_type)
        return partial(_call, op_type)


Functional = _Functional()
