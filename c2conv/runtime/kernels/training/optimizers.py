"""Optimizers' updates, of whole parameters and of chosen rows.

A rule maps a parameter, its state and a gradient to their new values. As in Caffe2, the learning
rate is added, so most callers give a negative one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from c2conv.errors import InvalidError
from c2conv.netdef.blobs import Array
from c2conv.netdef.net import Op
from c2conv.ops.core import dims
from c2conv.ops.nn.activations import clip_bounds
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.core import ragged
from c2conv.runtime.kernels.core.arrays import as_matrix, suit_a_loop
from c2conv.runtime.registry import kernel

Rule = Callable[..., Sequence[Array]]
_BLOCK = 1 << 14


def _dense(rule: Rule, param: Array, *others: Array) -> list[Array]:
    """Update a whole parameter by `rule`. `others` are its state and its gradient.

    A large one is updated in blocks, so that the rule's intermediate arrays stay in the cache.
    """
    arrays = [each.reshape(param.shape).ravel() for each in (param, *others)]
    results: list[Array] = []
    for start in range(0, max(param.size, 1), _BLOCK):
        parts = rule(*(each[start : start + _BLOCK] for each in arrays))
        results = results or [np.empty(param.shape, part.dtype) for part in parts]
        for result, part in zip(results, parts):
            result.ravel()[start : start + _BLOCK] = part
    return results


def _sparse(
    ctx: Context, rule: Rule, tables: Sequence[Array], indices: Array, grad: Array, *more: Array
) -> list[Array]:
    """Update the rows of a parameter and its state. A row that is listed again is updated again.

    The rule's further arguments `more`, and its further result, have a row for each index.
    """
    indices = indices.ravel()
    for table in tables:
        dims.same(len(table), len(tables[0]), "the rows of the parameter and of its state")
    ragged.check_indices(indices, len(tables[0]))
    grad = grad.reshape(len(indices), *tables[0].shape[1:])
    tables, extra = [ctx.writable(table) for table in tables], np.zeros_like(grad)
    # Round n updates every row that is listed for the nth time, so no round has a row twice.
    order = np.argsort(indices, kind="stable")
    repeats = ragged.positions(np.unique(indices, return_counts=True)[1])
    rounds = np.split(order[np.argsort(repeats, kind="stable")], np.bincount(repeats).cumsum())
    for items in rounds[:-1] or rounds:
        rows = indices[items]
        results = rule(*(table[rows] for table in tables), *(a[items] for a in (grad, *more)))
        for table, result in zip(tables, results):
            if table.dtype.kind != "f" and result.dtype.kind == "f":
                raise InvalidError(f"a blob that it updates is {table.dtype}. Feed it as floats")
            table[rows] = result
        if len(results) > len(tables):
            extra[items] = results[len(tables)]
    return [*tables, extra]


def _as_column(values: Array, rows: Array) -> Array:
    return values.reshape(len(rows), *[1] * (rows.ndim - 1))


def _squares(op: Op, grad: Array, like: Array) -> Array:
    if not op.type.startswith("RowWise"):
        return grad * grad
    return as_matrix(grad * grad).mean(1).reshape(like.shape)


def _root(op: Op, squares: Array, rows: Array) -> Array:
    root = np.sqrt(squares) + op.get_float("epsilon", 1e-5)
    return _as_column(root, rows) if op.type.startswith("RowWise") else root


def _momentum(op: Op, lr: Array, param: Array, velocity: Array, grad: Array) -> list[Array]:
    kept = op.get_float("momentum", 0)
    step = new = kept * velocity + lr.item() * grad
    if op.get_bool("nesterov"):
        step = (1 + kept) * new - kept * velocity
    return [param - step, new, step]


@kernel("MomentumSGD", "MomentumSGDUpdate", mutates=True)
def momentum(
    ctx: Context, op: Op, grad: Array, velocity: Array, lr: Array, param: Array | None = None
) -> list[Array]:
    if param is None or not suit_a_loop(param, velocity, grad):
        results = _dense(
            partial(_momentum, op, lr), grad if param is None else param, velocity, grad
        )
        return results[::-1]
    from c2conv.runtime.jit.training import momentum_update

    # The loop checks no bounds, so these reshapes must fail where the sizes differ.
    velocity, grad = velocity.reshape(param.shape), grad.reshape(param.shape)
    param, velocity = ctx.writable(param), ctx.writable(velocity).reshape(param.shape)
    steps = ctx.output(param.shape, param.dtype)
    rates = lr.item(), op.get_float("momentum", 0), op.get_bool("nesterov")
    momentum_update(param.ravel(), velocity.ravel(), grad.ravel(), *rates, steps.ravel())
    return [steps, velocity, param]


@kernel("FP16MomentumSGDUpdate", "FP32MomentumSGDUpdate")
def decayed_momentum(
    ctx: Context, op: Op, grad: Array, velocity: Array, lr: Array, param: Array
) -> list[Array]:
    op.get_bool("fp32_update")  # without it a GPU rounds every product to float16. We never do
    stored = grad, velocity, param
    grad, velocity, param = (x.astype(np.float32).reshape(param.shape) for x in stored)
    results = _momentum(op, lr, param, velocity, grad + op.get_float("weight_decay", 0) * param)
    return [result.astype(x.dtype) for result, x in zip(results[::-1], stored)]


@kernel("SparseMomentumSGDUpdate", mutates=True)
def sparse_momentum(
    ctx: Context, op: Op, grad: Array, velocity: Array, lr: Array, param: Array, indices: Array
) -> list[Array]:
    param, velocity, step = _sparse(
        ctx, partial(_momentum, op, lr), [param, velocity], indices, grad
    )
    return [step.reshape(grad.shape), velocity, param]


def _adagrad(op: Op, lr: Array, param: Array, history: Array, grad: Array) -> list[Array]:
    if weight_decay := op.get_float("weight_decay", 0):
        grad = grad + weight_decay * param
    decay = op.get_float("decay", 1)
    if decay != 1 and op.type != "Adagrad":
        raise InvalidError("only the dense Adagrad takes the argument 'decay'")
    history = decay * history + _squares(op, grad, history)
    rate = lr.item() / _root(op, history, param)
    step = rate * grad
    return [param + step, history, rate, step]


@kernel("Adagrad")
def adagrad(
    ctx: Context, op: Op, param: Array, history: Array, grad: Array, lr: Array
) -> list[Array]:
    return _dense(partial(_adagrad, op, lr), param, history, grad)


@kernel("SparseAdagrad", "RowWiseSparseAdagrad", mutates=True)
def sparse_adagrad(
    ctx: Context,
    op: Op,
    param: Array,
    history: Array,
    indices: Array,
    grad: Array,
    lr: Array,
    counts: Array | None = None,
) -> list[Array]:
    """The last result holds each listed row as it was just before its update."""
    halflife, weight_decay = op.get_int("counter_halflife", -1), op.get_float("weight_decay", 0)
    if history.dtype.kind != "f":  # DLRM feeds integer zeros, which Caffe2 turns into floats
        history = history.astype(np.float32)

    def rule(rows: Array, history: Array, grad: Array, counts: Array | None = None) -> list[Array]:
        if counts is not None:  # rows that are seldom updated decay by more
            more = _as_column(np.where(counts > 0, halflife / counts, 1) - 1, rows)
            grad = grad + weight_decay * more.astype(rows.dtype) * rows
        return [*_adagrad(op, lr, rows, history, grad)[:2], rows]

    if counts is None or halflife <= 0:
        return _sparse(ctx, rule, [param, history], indices, grad)
    ragged.check_indices(indices, len(counts))
    return _sparse(ctx, rule, [param, history], indices, grad, counts[indices.ravel()])


def _fused_with(*reductions: str) -> list[str]:
    return [
        f"{rows}SparseAdagradFusedWithSparseLengths{reduction}Gradient{approximate}"
        for rows in ("", "RowWise")
        for reduction in reductions
        for approximate in ("", "Approx")
    ]


@kernel(*_fused_with("Sum", "Mean"), mutates=True)
def fused_adagrad(ctx: Context, op: Op, *inputs: Array) -> list[Array]:
    """Update an embedding table from the gradient of the sums or means that were looked up."""
    param, history, indices, dy, lr, lengths, *counts = inputs
    owners = ragged.segment_ids(lengths.reshape(len(dy)), indices.size)
    if "Mean" in op.type:
        dy = dy / _as_column(np.maximum(lengths, 1), dy).astype(dy.dtype)
    return sparse_adagrad(ctx, op, param, history, indices, dy[owners], lr, *counts)


@kernel(*_fused_with("WeightedSum"), mutates=True)
def fused_weighted_adagrad(ctx: Context, op: Op, *inputs: Array) -> list[Array]:
    """Each row has its own weight, as on Caffe2's GPU. Its CPU reuses the first segment's."""
    param, history, weights, indices, dy, lr, lengths, *counts = inputs
    ragged.check_indices(indices, len(param))
    dy = dy[ragged.segment_ids(lengths.reshape(len(dy)), indices.size)]
    rows, grad = param[indices], dy * _as_column(weights, dy)
    param, history, latest = sparse_adagrad(ctx, op, param, history, indices, grad, lr, *counts)
    if op.type.endswith("Approx"):  # a row that is listed again has been updated by then
        rows = latest
    return [param, history, as_matrix(dy * rows).sum(1)]


@kernel("RowWiseCounter", mutates=True)
def count_rows(
    ctx: Context, op: Op, last_seen: Array, counts: Array, indices: Array, count: Array
) -> list[Array]:
    """Count how often each row is used. Earlier uses fade, by half in `counter_halflife` steps."""
    halflife, time = op.get_int("counter_halflife", -1), count.item()
    if halflife <= 0:
        return [ctx.writable(last_seen), ctx.writable(counts)]

    def rule(last_seen: Array, counts: Array, _: Array) -> list[Array]:
        now = np.maximum(last_seen, time)
        return [now, 1 + counts * 0.5 ** ((now - last_seen) / halflife)]

    tables = last_seen, counts
    flat = _sparse(ctx, rule, [table.reshape(-1) for table in tables], indices, indices)
    return [result.reshape(table.shape) for result, table in zip(flat, tables)]


def _betas(op: Op) -> tuple[float, float]:
    return op.get_float("beta1", 0.9), op.get_float("beta2", 0.999)


def _adam(
    op: Op, lr: Array, count: Array, param: Array, mean: Array, squares: Array, grad: Array
) -> list[Array]:
    (first, second), time = _betas(op), count.item() + 1
    mean = first * mean + (1 - first) * grad
    squares = second * squares + (1 - second) * _squares(op, grad, squares)
    step = (1 - second**time) ** 0.5 / (1 - first**time) * mean / _root(op, squares, param)
    if op.type == "SparseAdam" and op.get_bool("enableRAdam"):
        # Rectified Adam uses plain momentum until `squares` averages enough gradients.
        most = 2 / (1 - second) - 1
        length = most - 2 * time * second**time / (1 - second**time)
        if length < 5:
            step = mean / (1 - first**time)
        else:
            step *= ((length - 4) * (length - 2) * most / ((most - 4) * (most - 2) * length)) ** 0.5
    return [param + lr.item() * step, mean, squares, step]


@kernel("Adam")
def adam(
    ctx: Context,
    op: Op,
    param: Array,
    mean: Array,
    squares: Array,
    grad: Array,
    lr: Array,
    count: Array,
) -> list[Array]:
    return _dense(partial(_adam, op, lr, count), param, mean, squares, grad)


@kernel("SparseAdam", "RowWiseSparseAdam", mutates=True)
def sparse_adam(ctx: Context, op: Op, *inputs: Array) -> list[Array]:
    param, mean, squares, indices, grad, lr, count = inputs
    return _sparse(ctx, partial(_adam, op, lr, count), [param, mean, squares], indices, grad)


@kernel("SmartDecaySparseAdam", mutates=True)
def smart_decay_adam(ctx: Context, op: Op, *inputs: Array) -> list[Array]:
    """Adam in which a row first makes up for the steps since its last use."""
    *tables, indices, grad, lr, count = inputs
    (first, second), time = _betas(op), count.item() + 1

    def rule(param: Array, mean: Array, squares: Array, seen: Array, grad: Array) -> list[Array]:
        gap = _as_column(time - seen, param).astype(param.dtype)
        missed = np.where(gap > 1, mean * (first - first**gap) / (1 - first), 0)
        mean = first**gap * mean + (1 - first) * grad
        squares = second**gap * squares + (1 - second) * grad * grad
        step = (mean + missed) / _root(op, squares, param)
        return [param + lr.item() * step, mean, squares, np.full_like(seen, time)]

    return _sparse(ctx, rule, tables, indices, grad)


@kernel("DecayAdagrad")
def decay_adagrad(ctx: Context, op: Op, *inputs: Array) -> list[Array]:
    param, mean, squares, grad, lr, count = inputs
    first, grad = _betas(op)[0], grad.reshape(param.shape)
    mean, squares = first * mean + (1 - first) * grad, squares + grad * grad
    bias = 1 - first ** (count.item() + 1) if op.get_bool("bias_correction_first", True) else 1
    step = mean / bias / _root(op, squares, param) + op.get_float("weight_decay", 0) * param
    return [param + lr.item() * step, mean, squares]


def _adadelta(
    op: Op, lr: Array, param: Array, squares: Array, steps: Array, grad: Array
) -> list[Array]:
    decay, epsilon = op.get_float("decay", 0.95), op.get_float("epsilon", 1e-5)
    squares = decay * squares + (1 - decay) * grad * grad
    step = np.sqrt(steps + epsilon) / np.sqrt(squares + epsilon) * grad
    return [param + lr.item() * step, squares, decay * steps + (1 - decay) * step * step]


@kernel("Adadelta")
def adadelta(
    ctx: Context, op: Op, param: Array, squares: Array, steps: Array, grad: Array, lr: Array
) -> list[Array]:
    return _dense(partial(_adadelta, op, lr), param, squares, steps, grad)


@kernel("SparseAdadelta", mutates=True)
def sparse_adadelta(ctx: Context, op: Op, *inputs: Array) -> list[Array]:
    param, squares, steps, indices, grad, lr = inputs
    return _sparse(ctx, partial(_adadelta, op, lr), [param, squares, steps], indices, grad)


@kernel("RmsProp")
def rms_prop(
    ctx: Context, op: Op, grad: Array, squares: Array, velocity: Array, lr: Array
) -> list[Array]:
    squares = squares + (1 - op.get_float("decay", 0.9)) * (
        grad * grad - squares.reshape(grad.shape)
    )
    step = lr.item() * grad / np.sqrt(op.get_float("epsilon", 1e-5) + squares)
    step += op.get_float("momentum", 0) * velocity
    return [step, squares, step.copy()]


def _ftrl(op: Op, alpha: Array | None, param: Array, state: Array, grad: Array) -> list[Array]:
    rate = op.get_float("alpha", 0.005) if alpha is None else alpha.item()
    old, linear = np.moveaxis(state.reshape(*param.shape, 2), -1, 0)
    squares = old + grad * grad
    linear = linear + grad - (np.sqrt(squares) - np.sqrt(old)) / rate * param
    bound, size = op.get_float("lambda1", 0.001), np.abs(linear)
    if op.type == "GFtrl":  # each input feature's weights are kept or dropped together
        bound, size = bound * len(param) ** 0.5, np.sqrt((linear * linear).sum(0))
    divisor = (op.get_float("beta", 1) + np.sqrt(squares)) / rate + op.get_float("lambda2", 0.001)
    param = np.where(size > bound, linear * (bound / size - 1) / divisor, 0)
    return [param, np.stack([squares, linear], -1).reshape(state.shape)]


@kernel("Ftrl", "GFtrl")
def ftrl(
    ctx: Context, op: Op, param: Array, state: Array, grad: Array, alpha: Array | None = None
) -> list[Array]:
    return _ftrl(op, alpha, param, state, grad.reshape(param.shape))


@kernel("SparseFtrl", mutates=True)
def sparse_ftrl(
    ctx: Context,
    op: Op,
    param: Array,
    state: Array,
    indices: Array,
    grad: Array,
    alpha: Array | None = None,
) -> list[Array]:
    return _sparse(ctx, partial(_ftrl, op, alpha), [param, state], indices, grad)


@kernel("Wngrad", "SparseWngrad", mutates=True)
def wngrad(ctx: Context, op: Op, param: Array, history: Array, *others: Array) -> list[Array]:
    *indices, grad, lr = others
    divisor = history.item() + op.get_float("epsilon", 1e-5)
    step = lr.item() / divisor * grad
    history = history + np.vdot(grad, grad) / (history if indices else divisor)
    if indices:
        return [
            _sparse(ctx, lambda rows, step: [rows + step], [param], indices[0], step)[0],
            history,
        ]
    return [param + step.reshape(param.shape), history, lr / divisor, step]


@kernel("Storm", "SparseStorm", mutates=True)
def storm(
    ctx: Context, op: Op, param: Array, mean: Array, history: Array, grad: Array, *others: Array
) -> list[Array]:
    *indices, lr = others
    history = history + np.vdot(grad, grad)
    rate = lr.item() / (op.get_float("beta", 0.1) + history.item()) ** (1 / 3)
    kept = 1 - op.get_float("momentum", 10) * rate * rate

    def rule(param: Array, mean: Array, grad: Array) -> list[Array]:
        mean = grad + kept * (mean - grad)
        return [param + rate * mean, mean]

    if indices:
        return [*_sparse(ctx, rule, [param, mean], indices[0], grad)[:2], history]
    return [*_dense(rule, param, mean, grad), history]


@kernel("ScatterWeightedSum", mutates=True)
def scatter_weighted_sum(
    ctx: Context, op: Op, param: Array, weight: Array, indices: Array, *terms: Array
) -> Array:
    if not terms or len(terms) % 2:
        raise InvalidError("after the indices, its inputs must be pairs of rows and a weight")
    ragged.check_indices(indices := indices.ravel(), len(param))
    param = ctx.writable(param)
    if weight.item() != 1:
        np.multiply.at(param, indices, weight.item())
    for rows, factor in zip(terms[::2], terms[1::2]):
        np.add.at(param, indices, rows.reshape(len(indices), *param.shape[1:]) * factor.item())
    return param


@kernel(
    "SparseNormalize",
    "Float16SparseNormalize",
    "SparseLpRegularizer",
    "EnsureClipped",
    mutates=True,
)
def constrain(
    ctx: Context, op: Op, param: Array, indices: Array | None = None, grad: Array | None = None
) -> Array:
    if indices is None:
        return _constrained(op, param)
    rows = np.empty((indices.size, *param.shape[1:]), param.dtype)
    return _sparse(ctx, lambda rows, _: [_constrained(op, rows)], [param], indices, rows)[0]


def _constrained(op: Op, rows: Array) -> Array:
    if op.type == "EnsureClipped":
        return rows.clip(*clip_bounds(op))
    if op.type == "SparseLpRegularizer":
        strength = op.get_float("reg_lambda", 1e-5)
        if (order := op.get_float("p", 2)) not in (1, 2):
            raise InvalidError(f"argument 'p' must be 1 or 2, not {order}")
        return rows * (1 - strength) if order == 2 else rows - rows.clip(-strength, strength)
    rows, wanted = rows.astype(np.float32), op.get_float("norm", 1)
    norms = _as_column(np.linalg.norm(as_matrix(rows), axis=1), rows)
    is_kept = (norms <= wanted) & op.get_bool("use_max_norm", True)
    return np.where(is_kept, rows, rows * (wanted / (norms + 1e-12)))
