"""A loaded Caffe2 model, and the types of its inputs and outputs."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from c2conv.errors import InvalidError, ModelError, WeightsError, listed
from c2conv.loading.defaults import types_around
from c2conv.loading.equal_sizes import with_equal_sizes
from c2conv.loading.misfits import (
    describe_placeholders,
    fails_by_weights,
    find_placeholders,
    weights_of,
)
from c2conv.netdef.blobs import FLOAT32, Blob, DType, dtype_name
from c2conv.netdef.dataflow import Graph, Namer
from c2conv.netdef.net import Net
from c2conv.ops.core import dims
from c2conv.ops.core.dims import Shape
from c2conv.ops.core.inference import Inference, constant_types, infer
from c2conv.ops.core.roles import agreed_demands, types_past_errors, weight_values
from c2conv.ops.core.types import Demand, TensorType
from c2conv.runtime.executor import evaluate


@dataclass(frozen=True)
class TensorSpec:
    """An input or an output. A size is a number, a name or None; what is unknown is None."""

    name: str
    dtype: DType | None
    shape: Shape | None

    @property
    def type_text(self) -> str:
        dtype = "?" if self.dtype is None else dtype_name(self.dtype)
        return dtype + ("[...]" if self.shape is None else dims.show(self.shape))


@dataclass(frozen=True, eq=False)
class Model:
    net: Net
    graph: Graph
    """Only what the outputs need."""
    output_names: tuple[str, ...]
    """The net's own outputs, then the state blobs that are not among them."""
    stored: Mapping[str, Blob]
    """What the init net gives the graph's sources: weights, and placeholders for inputs."""
    lacking: Mapping[str, str]
    input_reasons: Mapping[str, str]
    """The inputs in order, each with the reason to take it for one. State comes last."""
    declared: Mapping[str, Demand]
    feedable: frozenset[str]
    state: tuple[str, ...] = ()
    """The stored blobs that the net reads and then overwrites. Each is an input and an output."""
    added_outputs: int = 0
    """How many of the outputs are there only because they are state."""
    optional: Mapping[str, str] = field(default_factory=dict)
    """The weights that may as well be inputs, each with the reason."""
    must_feed: frozenset[str] = frozenset()
    """The inputs whose stored value is of no use: training data, or what the net overwrites."""
    absent: frozenset[str] = frozenset()
    """The blobs that the given init net or checkpoint does not even name."""

    @property
    def own_outputs(self) -> tuple[str, ...]:
        return self.output_names[: len(self.output_names) - self.added_outputs]

    def with_optional_inputs(self) -> Model:
        """The model in which the optional inputs are inputs, before the state."""
        if not self.optional:
            return self
        state = {name: self.input_reasons[name] for name in self.state}
        others = {name: why for name, why in self.input_reasons.items() if name not in state}
        return replace(self, input_reasons={**others, **self.optional, **state})

    @cached_property
    def defaults(self) -> dict[str, Blob]:
        """The inputs that need not be fed, with the values that they then have."""
        names = [n for n in self.input_reasons if n in self.state or n in self.optional]
        return {name: self.stored[name] for name in names}

    @cached_property
    def weights(self) -> dict[str, Blob]:
        return {name: blob for name, blob in self.stored.items() if name not in self.input_reasons}

    @cached_property
    def missing_weights(self) -> tuple[str, ...]:
        """The inputs that are weights by their use, and that nobody declared."""
        parameters = weight_values(self.graph)
        absent = self.input_reasons.keys() - self.declared.keys() - self.defaults.keys()
        return tuple(name for name in self.input_reasons if name in parameters and name in absent)

    def describe_missing(self, names: Collection[str], remedy: str) -> str:
        reasons = dict.fromkeys(self.lacking[name] for name in names if name in self.lacking)
        why = "".join(f": {reason}" for reason in reasons)
        origin = ""
        if not self.absent.isdisjoint(names):
            is_partial = not weight_values(self.graph).isdisjoint(self.stored)
            origin = (
                f"the given weights {'are incomplete, or ' * is_partial}belong to another net: "
            )
        return (
            f"{origin}nothing supplies the weights {listed(names)}{why}. "
            f"Give the trained init net (--caffe2-init-net), or {remedy}"
        )

    def blame_weights(self, error: InvalidError, fed: Collection[str] = ()) -> WeightsError | None:
        """Explain an operator's error by the weights, if no feed or declaration could mend it."""
        node = next((node for node in self.graph.nodes if node.op.place == error.place), None)
        stored = constant_types({n: blob for n, blob in self.weights.items() if n not in fed})
        if node is None or not (weights := weights_of(node, stored)):
            return None
        if weights[0] in (placeholders := find_placeholders(self.graph, stored)):
            return WeightsError(
                error.cause, error.place, describe_placeholders(placeholders, stored)
            )
        types = types_past_errors(self.graph, replace(self, declared={}).source_types, evaluate)
        if not fails_by_weights(node, types, weights):
            return None
        shapes = ", ".join(f"{name!r} is {stored[name]}" for name in weights)
        diagnosis = (
            f"the weights do not fit this net, and may belong to another: {shapes}. "
            "Give the init net or checkpoint that was saved with this net"
        )
        return WeightsError(error.cause, error.place, diagnosis)

    @cached_property
    def demands(self) -> dict[str, Demand]:
        """What the operators tell about each input, under what was declared."""
        known = constant_types(self.weights | self.defaults) | {
            name: TensorType(demand.dtype, demand.shape)
            for name, demand in self.declared.items()
            if demand.dtype is not None and demand.shape is not None
        }
        is_known = known.keys() >= self.input_reasons.keys()
        found = {} if is_known else agreed_demands(self.graph, known, evaluate)
        return {
            name: _declared_over(self.declared.get(name, Demand()), found.get(name, Demand()))
            for name in self.input_reasons
            if name not in self.defaults
        }

    @cached_property
    def inputs(self) -> tuple[TensorSpec, ...]:
        """Each size that may vary gets a name of its own, since nothing says that two agree."""
        symbols = Namer(
            d for e in self.declared.values() for d in e.shape or () if isinstance(d, str)
        )
        specs = []
        for name, demand in self.demands.items():
            if self.declared.get(name, Demand()).shape is None:
                demand = _with_placeholder(demand, self.stored.get(name))
                if demand.shape is not None:
                    shape = tuple(
                        symbols.fresh(d) if isinstance(d, str) else d for d in demand.shape
                    )
                    demand = Demand(demand.dtype, shape)
            is_float = demand.dtype is None and demand.shape is not None
            specs.append(TensorSpec(name, FLOAT32 if is_float else demand.dtype, demand.shape))
        if self.defaults:
            known = _types_of(specs) | constant_types(self.weights)
            updates = {
                n: v for n, v in zip(self.output_names, self.graph.outputs) if n in self.state
            }
            types = types_around(self.graph, known, self.defaults, self.declared, updates)
            specs += [
                TensorSpec(name, t.dtype, t.shape)
                if (t := types.get(name))
                else TensorSpec(name, None, None)
                for name in self.defaults
            ]
        return tuple(specs)

    @cached_property
    def source_types(self) -> dict[str, TensorType]:
        """The inputs whose types are known, then the weights."""
        return _types_of(self.inputs) | constant_types(self.weights)

    @cached_property
    def export_types(self) -> dict[str, TensorType]:
        """`source_types`, in which sizes that the net forces to be equal have one name."""
        declared = [name for name, demand in self.declared.items() if demand.shape is not None]
        return with_equal_sizes(self.graph.pruned(), self.source_types, declared)

    def require_input_types(self) -> dict[str, TensorType]:
        """`source_types`, for work that has no feed to learn from."""
        if self.missing_weights:
            remedy = "declare them as inputs (--value-info, --input)"
            raise ModelError(self.describe_missing(self.missing_weights, remedy))
        if unknown := [spec for spec in self.inputs if spec.name not in self.source_types]:
            if placeholders := find_placeholders(
                self.graph, stored := constant_types(self.weights)
            ):
                raise ModelError(describe_placeholders(placeholders, stored))
            if unknown[0].name in self.state:
                raise ModelError(
                    f"the state {unknown[0].name!r} is no plain tensor of one element type and "
                    "rank from run to run. Store it with the type that the net gives it"
                )
            dtype = dtype_name(unknown[0].dtype or FLOAT32)
            example = f"{unknown[0].name}:{dtype}[N,10]"
            raise ModelError(
                f"the net does not tell the rank of the input {listed(s.name for s in unknown)}. "
                f"Declare it with value_info, or a flag like --input {example!r}"
            )
        return self.source_types

    @cached_property
    def inference(self) -> Inference:
        return infer(self.graph, self.source_types, evaluate)

    @cached_property
    def outputs(self) -> tuple[TensorSpec, ...]:
        try:
            types = self.inference.types
        except InvalidError:  # the inputs' types are guesses, and a feed may yet fit
            types = {}
        return tuple(
            TensorSpec(name, t.dtype, t.shape)
            if (t := types.get(value))
            else TensorSpec(name, None, None)
            for name, value in zip(self.output_names, self.graph.outputs)
        )


def _types_of(specs: Iterable[TensorSpec]) -> dict[str, TensorType]:
    return {
        spec.name: TensorType(spec.dtype, spec.shape)
        for spec in specs
        if spec.dtype is not None and spec.shape is not None
    }


def _declared_over(declared: Demand, found: Demand) -> Demand:
    shape = found.shape if declared.shape is None else declared.shape
    return Demand(declared.over(found).dtype, shape)


def _with_placeholder(demand: Demand, placeholder: Blob) -> Demand:
    """A full-size placeholder knows the rank: FC, for one, takes any."""
    if not isinstance(placeholder, np.ndarray) or placeholder.size <= 1:
        return demand
    if demand.shape is not None and len(demand.shape) == placeholder.ndim:
        return demand.over(Demand(placeholder.dtype))
    shape = ("N", *placeholder.shape[1:])
    if demand.shape and dims.product(demand.shape[1:]) != dims.product(shape[1:]):
        return demand
    return Demand(demand.over(Demand(placeholder.dtype)).dtype, shape)
