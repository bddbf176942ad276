"""From files to a model that is warm, and whose batching is decided."""

from __future__ import annotations

import logging
import pickle
import threading
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from c2conv import limits
from c2conv.api.prepare import PlansMaker, read_model
from c2conv.backend.options import Options
from c2conv.backend.prepared import PreparedModel
from c2conv.budget import one_budget
from c2conv.diagnostics.regions import report_partition
from c2conv.errors import (
    EngineError,
    InputError,
    InvalidError,
    LimitError,
    ModelError,
    listed,
)
from c2conv.formats.configured import Configured
from c2conv.formats.nets import is_compiled, is_onnx
from c2conv.loading.model import TensorSpec
from c2conv.loading.samples import plain_feeds, sample_feeds
from c2conv.netdef.blobs import FLOATS, INDICES, Array, Blob, stored
from c2conv.netdef.dataflow import Namer
from c2conv.ops.core import dims
from c2conv.ops.core.inference import infer
from c2conv.ops.core.types import Demand, TensorType
from c2conv.runtime.cancellation import Cancellation, RunCancelled, cancelled_by
from c2conv.runtime.executor import evaluate
from c2conv.serving.batching import Policy
from c2conv.serving.config import CONFIG_FILE, Config
from c2conv.serving.layout import Source
from c2conv.serving.logs import log
from c2conv.serving.model import Description, ServedModel, contradiction
from c2conv.serving.refusals import is_out_of_memory
from c2conv.serving.rows import Proof, prove_rows
from c2conv.serving.settings import DEFAULT_BATCH_SIZE, Settings
from c2conv.serving.tensors import DATATYPES


@dataclass(frozen=True)
class LocalRunner:
    """Runs a model in this process."""

    prepared: PreparedModel
    description: Description
    policy: Policy
    problem = None

    def __call__(self, feeds: Mapping[str, Array]) -> Sequence[Blob]:
        try:
            outputs = self.prepared.run(feeds)
        except EngineError as error:
            if is_out_of_memory(error):
                raise
            # An engine's error does not say whether the engine or the input is at fault. If the
            # example still runs, it is the input.
            if self.description.is_warm:
                self.prepared.run(self.description.example)
            raise InputError(f"the inputs do not fit the model: {error}") from None
        size = sum(getattr(stored(blob), "nbytes", 0) for blob in outputs)
        limits.FILL_BYTES.check(size, "the outputs come to")
        return outputs

    def close(self) -> None:
        """The model's memory is freed with the last reference to it."""


def load(source: Source, settings: Settings) -> ServedModel:
    """Load a model into this process."""
    runner = load_runner(source, settings)
    return ServedModel(source, runner, runner.description, runner.policy)


@cancelled_by(Cancellation())  # an engine compiles for a server if its runs can be cancelled
def load_runner(source: Source, settings: Settings) -> LocalRunner:
    config = source.config
    with one_budget():
        prepared = _prepare(source, settings)
        optional, state = prepared.plans.optional_inputs()
        inputs = tuple(spec for spec in _inputs(prepared, config) if spec.name not in state)
    policy, why_alone = _policy(prepared, inputs, config, settings, bool(state))
    if why_alone and (config.max_batch_size or settings.max_batch_size):
        log("not_batched", logging.WARNING, model=source.name, reason=why_alone)

    example = _example(prepared, inputs, settings, state)
    results = _warm_up(prepared, inputs, example, settings)
    if not results:
        reason = "made-up inputs do not fit it, so its first request will be slow. Declare them"
        log("not_warmed_up", logging.WARNING, model=source.name, reason=reason)
    elif policy.max_rows:  # the first batch of several rows may need kernels of its own
        _warm_up(prepared, inputs, {n: x[:1].repeat(2, 0) for n, x in example.items()}, settings)
    declared = {*config.inputs, *(settings.value_info or ())}
    guessed = frozenset(
        s.name for s in (*inputs, *optional) if prepared.plans.net and s.name not in declared
    )
    outputs = _outputs(prepared, config, results)
    if not settings.outputs:
        _check_outputs(prepared, config, results, outputs, bool(guessed))
    size = settings.max_batch_size if config.max_batch_size is None else config.max_batch_size
    description = Description(
        platform=prepared.plans.platform,
        inputs=(*inputs, *optional),
        optional=frozenset(spec.name for spec in optional),
        outputs=outputs,
        guessed=guessed,
        placement=_placement(prepared, example) if results else "decided at the first request",
        why_alone=why_alone,
        example=example,
        is_warm=bool(results),
        takes_one_row=size == 1 and all(map(_may_be_one_row, (*inputs, *optional, *outputs))),
    )
    return LocalRunner(prepared, description, policy)


def _may_be_one_row(spec: TensorSpec) -> bool:
    if not spec.shape:
        return False
    return spec.shape[0] == 1 or not isinstance(spec.shape[0], int)


def options_of(settings: Settings) -> Options:
    return Options(**{k: v for k, v in settings.options.items() if k != "allow_machine_code"})


def _prepare(source: Source, settings: Settings) -> PreparedModel:
    if source.pickled is None:
        make_plans = read_source(source, settings)
    else:
        make_plans = pickle.loads(source.pickled.data)
    # Clients must not share state, so it is not carried, and each sends its own.
    return PreparedModel(make_plans(options_of(settings)), carry_state=False)


def read_source(source: Source, settings: Settings) -> PlansMaker:
    """Read a model's files, which takes no engine and no device."""
    config = source.config
    declared = {name: Demand(spec.dtype, spec.shape) for name, spec in config.inputs.items()}
    is_fixed = is_compiled(source.path)
    if is_fixed or is_onnx(source.path):
        declared = {}
    return read_model(
        Configured(source.path, settings.config, settings.overrides, settings.preprocess),
        settings.init_net or source.init_net,
        {**declared, **(settings.value_info or {})} or None,
        settings.outputs or (None if is_fixed else list(config.outputs)) or None,
        settings.options.get("allow_machine_code", False),
    )


def _inputs(prepared: PreparedModel, config: Config) -> tuple[TensorSpec, ...]:
    if model := prepared.plans.net:
        if model.missing_weights:
            remedy = f"declare them as inputs (--input, or {CONFIG_FILE})"
            raise ModelError(model.describe_missing(model.missing_weights, remedy))
        try:
            infer(model.graph, model.source_types, evaluate)
        except InvalidError as error:
            taken = ", ".join(f"{spec.name!r} {spec.type_text}" for spec in prepared.inputs[:4])
            raise ModelError(
                f"{error}. Check the weights, or declare other inputs than {taken}"
            ) from None
        return prepared.inputs
    names = [spec.name for spec in prepared.inputs]
    if unknown := [name for name in config.inputs if name not in names]:
        raise ModelError(f"{CONFIG_FILE} lists {listed(unknown)}; the inputs are {listed(names)}")
    if others := [spec.name for spec in prepared.inputs if spec.dtype not in DATATYPES]:
        raise ModelError(f"the protocol cannot carry the input {listed(others)}")
    return tuple(_narrowed(spec, config.inputs.get(spec.name, spec)) for spec in prepared.inputs)


def _narrowed(own: TensorSpec, stated: TensorSpec) -> TensorSpec:
    """The model's own input, with the sizes that the configuration adds."""
    try:
        if stated.dtype is None or stated.dtype == own.dtype:
            if own.shape is None or stated.shape is None:
                return replace(own, shape=stated.shape if own.shape is None else own.shape)
            return replace(own, shape=dims.same_shape(own.shape, stated.shape))
    except InvalidError:
        pass
    raise ModelError(
        f"the input {own.name!r} is {own.type_text}, and {CONFIG_FILE} says {stated.type_text}"
    )


def _outputs(
    prepared: PreparedModel, config: Config, results: Sequence[Blob]
) -> tuple[TensorSpec, ...]:
    """What inference leaves open comes from the configuration, or else from the warm-up."""
    specs, names = [], Namer(spec.name for spec in prepared.outputs)
    own = len(prepared.outputs) - prepared.plans.added_outputs
    for index, spec in enumerate(prepared.outputs):
        known = Demand(spec.dtype, spec.shape)
        if stated := config.outputs.get(spec.name):
            known = known.over(Demand(stated.dtype, stated.shape))
        if results and (seen := TensorType.of(results[index])):
            known = known.over(Demand(seen.dtype, (None,) * seen.ndim))
        name = spec.name if index < own else names.fresh(f"{spec.name}_out")  # as in the export
        specs.append(TensorSpec(name, known.dtype, known.shape))
    return tuple(specs)


def _check_outputs(
    prepared: PreparedModel,
    config: Config,
    results: Sequence[Blob],
    outputs: Sequence[TensorSpec],
    has_guesses: bool,
) -> None:
    """Refuse a configuration whose outputs can never be right. Each answer is checked as well."""
    names = [spec.name for spec in outputs]
    if unknown := [name for name in config.outputs if name not in names]:
        raise ModelError(f"{CONFIG_FILE} lists {listed(unknown)}; the outputs are {listed(names)}")
    for index, (name, spec) in enumerate(zip(names, prepared.outputs)):
        if (stated := config.outputs.get(name)) is None:
            continue
        known = Demand(spec.dtype, spec.shape)
        if results and (seen := TensorType.of(results[index])):
            # Sizes in the warm-up may come from the made-up inputs, so only its rank counts.
            known = known.over(Demand(seen.dtype, (None,) * seen.ndim))
        own = TensorSpec(name, known.dtype, known.shape)
        if has_guesses:  # other inputs may give another shape, or indices of the other width
            own = TensorSpec(name, None if own.dtype in INDICES else own.dtype, None)
        if cause := contradiction(own, stated):
            raise ModelError(cause)


def _policy(
    prepared: PreparedModel,
    inputs: Sequence[TensorSpec],
    config: Config,
    settings: Settings,
    has_state: bool,
) -> tuple[Policy, str | None]:
    """How requests are to run, and why they run alone if they do."""
    size = settings.max_batch_size if config.max_batch_size is None else config.max_batch_size
    why_alone: str | None
    proof = Proof()
    if has_state:
        why_alone = "it has state, which belongs to one request"
    elif size is not None and size < 2:
        why_alone = f"the largest batch size is set to {size}"
    else:
        proof = _prove_rows(prepared, inputs)
        why_alone = proof.obstacle
    delay_us = settings.max_batch_delay_ms * 1e3 if config.delay_us is None else config.delay_us
    policy = Policy(
        max_rows=0 if why_alone else size or DEFAULT_BATCH_SIZE,
        delay_ns=0 if why_alone else int(delay_us * 1e3),
        max_queue=settings.max_queue,
        workers=config.workers or settings.workers,
        size_outputs=proof.size_outputs,
        timeout=settings.timeout,
    )
    return policy, why_alone


def _prove_rows(prepared: PreparedModel, inputs: Sequence[TensorSpec]) -> Proof:
    if not inputs:
        return Proof("it has no inputs")
    if fixed := [spec.name for spec in inputs if spec.shape and isinstance(spec.shape[0], int)]:
        return Proof(f"the first size of the input {fixed[0]!r} is fixed")
    if model := prepared.plans.as_net():
        return prove_rows(model, inputs)
    return Proof("it has no Caffe2 form for all batch sizes, in which to follow its rows")


def _example(
    prepared: PreparedModel,
    inputs: Sequence[TensorSpec],
    settings: Settings,
    state: Collection[str],
) -> dict[str, Array]:
    """Made-up inputs; none if the usual sizes come to more than a request can hold."""
    try:
        feeds = sample_feeds(net) if (net := prepared.plans.net) else plain_feeds(inputs)
    except LimitError:
        return {}
    feeds = {name: array for name, array in feeds.items() if name not in state}
    return feeds if sum(a.nbytes for a in feeds.values()) <= settings.max_body_bytes else {}


def _warm_up(
    prepared: PreparedModel,
    inputs: Sequence[TensorSpec],
    example: Mapping[str, Array],
    settings: Settings,
) -> Sequence[Blob]:
    """The example's outputs; none if it fails and may itself be at fault, being made up."""
    if len(example) < len(inputs):
        return ()
    try:
        # The first try may spend its time on compiling, which the second does not repeat.
        return _run_in_time(prepared, example, settings) or _run_in_time(
            prepared, example, settings
        )
    except (InputError, InvalidError, EngineError, LimitError) as error:
        must_compile = isinstance(error, EngineError) and not settings.options.get("fallback", True)
        if must_compile or _is_easy_to_feed(inputs):
            raise
        return ()


def _run_in_time(
    prepared: PreparedModel, example: Mapping[str, Array], settings: Settings
) -> Sequence[Blob]:
    """Return no outputs if the run passes the timeout. Made-up inputs may start an endless loop."""
    cancellation = Cancellation()
    timer = threading.Timer(min(settings.timeout, threading.TIMEOUT_MAX), cancellation.cancel)
    timer.daemon = True
    timer.start()
    try:
        with cancelled_by(cancellation):
            return prepared.run(example)
    except RunCancelled:
        return ()
    finally:
        timer.cancel()


def _is_easy_to_feed(inputs: Sequence[TensorSpec]) -> bool:
    """One tensor of floats with known sizes: there is nothing to guess wrong."""
    return len(inputs) < 2 and all(
        spec.dtype in FLOATS and spec.shape is not None and dims.is_static(spec.shape[1:])
        for spec in inputs
    )


def _placement(prepared: PreparedModel, example: Mapping[str, Array]) -> str:
    plans, placement = prepared.plans, prepared.bind(example)[0].placement
    if plans.net and placement:
        return f"{plans.options.device}: {report_partition(plans.net, placement).summary}"
    return f"{plans.options.device}: {plans.summary}"
