"""Matrix products."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import reduce

from c2conv.converters.inference import Dim
from c2conv.converters.to_caffe2.builder import Builder, widened
from c2conv.converters.to_caffe2.registry import rule
from c2conv.converters.to_caffe2.stock import WIDER
from c2conv.converters.to_caffe2.values import Value, product
from c2conv.errors import InvalidError, UnsupportedError
from c2conv.netdef.blobs import FLOAT32


def _fully_connected(g: Builder, x: Value, weights: Value, bias: Value) -> Value:
    """Multiply x by the transposed weights, and add the bias."""
    depths = {dim for dim in (x.shape[-1], weights.shape[-1]) if isinstance(dim, int)}
    if weights.rank != 2 or len(depths) > 1:
        raise InvalidError("the matrices' shapes do not fit each other")
    shape, axis = [*x.shape[:-1], weights.shape[0]], x.rank - 1
    return g.emit("FC", _unflattened(x), weights, bias, axis=axis if axis != 1 else None).shaped(
        shape
    )


def _unflattened(x: Value) -> Value:
    """Look through an operator that only flattens each row, since FC does that itself."""
    if (step := x.made_by("Flatten")) and step.arguments["axis"] == 1:
        return step.inputs[0]
    if (step := x.made_by("Reshape")) and x.rank == 2 and x.shape[0] is not None:
        before = step.inputs[0].known_shape or ()
        if len(before) > 1 and before[0] == x.shape[0]:
            return step.inputs[0]
    return x


def _is_bias(bias: Value, width: Dim, rank: int) -> bool:
    shape = bias.known_shape
    if not shape or not bias.is_of(FLOAT32):
        return False
    return len(shape) <= rank and shape[-1] == width and product(shape[:-1]) == 1


def fused_bias(g: Builder, x: Value, bias: Value) -> Value | None:
    """Emit one FC, if x is a product with a matrix and this vector is added to it."""
    step = x.made_by("MatMul", "BatchMatMul")
    if step is None or step.arguments.get("trans_a"):
        return None
    a, b = step.inputs
    if b.rank != 2 or a.rank < 2 or 0 in b.shape or not _is_bias(bias, x.shape[-1], x.rank):
        return None
    if not step.arguments.get("trans_b"):
        if b.constant is None:
            return None
        b = b.transpose(1, 0)
    return _fully_connected(g, a, b, bias.reshape(-1))


def _untransposed(x: Value) -> tuple[Value, int | None]:
    """Look through a swap of the last two axes, which Caffe2's products can do themselves."""
    step = x.made_by("Transpose")
    if step and step.arguments["axes"] == [*range(x.rank - 2), x.rank - 1, x.rank - 2]:
        return step.inputs[0], 1
    return x, None


@rule("MatMul")
def matmul(g: Builder, a: Value, b: Value) -> Value:
    if b.rank == 1:
        return (a @ b.unsqueeze(1)).squeeze(-1)
    if a.rank == 1:
        return (a.unsqueeze(0) @ b).squeeze(-2)
    if a.dtype != FLOAT32 or a.shape[-1] == 0:
        return (a.unsqueeze(-1) * b.unsqueeze(-3)).reduce("Sum", -2)
    (a, trans_a), (b, trans_b) = _untransposed(a), _untransposed(b)
    if a.rank == b.rank == 2:
        return g.emit("MatMul", a, b, trans_a=trans_a, trans_b=trans_b)
    return g.emit("BatchMatMul", a, b, trans_a=trans_a, trans_b=trans_b, broadcast=1)


@rule("Gemm", infers=False, widens=False)
def gemm(
    g: Builder,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transa: int = 0,
    transb: int = 0,
) -> Value:
    if a.known_dtype in WIDER:
        wide = widened(a), widened(b), c and widened(c)
        return gemm(g, *wide, alpha=alpha, beta=beta, transa=transa, transb=transb).cast(a.dtype)
    a, b = (v.shaped([None, None]) if v.known_shape is None else v for v in (a, b))
    if a.rank == 0 or b.rank != 2:
        raise InvalidError(f"it takes two matrices, not ranks {a.rank} and {b.rank}")
    if a.rank == 1:
        row = g("Gemm", a.unsqueeze(0), b, c, alpha=alpha, beta=beta, transB=transb)
        return row.squeeze(0)
    a = a.move(-1, -2) if transa else a
    c = _scaled(c, beta) if c and beta else None
    if (
        c
        and alpha == 1
        and 0 not in (a.shape[-1], *b.shape)  # Caffe2's FC aborts on empty weights
        and _is_bias(c, b.shape[0 if transb else 1], 2)
        and (transb or b.constant is not None)
    ):
        return _fully_connected(g, a, b if transb else b.transpose(1, 0), c.reshape(-1))
    result = _scaled(a @ (b.transpose(1, 0) if transb else b), alpha)
    return result + c if c else result


def _scaled(x: Value, factor: float) -> Value:
    if x.dtype.kind != "f" and not float(factor).is_integer():
        raise UnsupportedError("integers cannot be scaled by a fractional alpha or beta")
    return x * factor


@rule("Einsum", since=12)
def einsum(g: Builder, *operands: Value, equation: str) -> Value:
    terms, output = _labels(equation, operands)
    pairs = [_without_repeats(g, x, term) for x, term in zip(operands, terms)]
    x, labels = pairs[0]
    for position in range(1, len(pairs)):
        later = {*output, *(label for _, term in pairs[position + 1 :] for label in term)}
        x, labels = _contracted(x, labels, *pairs[position], later)
    x, labels = _summed(x, labels, set(output))
    return x.transpose(*map(labels.index, output))


def _labels(equation: str, operands: Sequence[Value]) -> tuple[list[list[str]], list[str]]:
    """Return each axis's label. Those under an ellipsis are numbered from the right."""
    left, arrow, right = equation.replace(" ", "").partition("->")

    def expanded(term: str, rank: int) -> list[str]:
        before, dots, after = term.partition("...")
        hidden = rank - len(before + after) if dots else 0
        return [*before, *(f".{n}" for n in range(hidden, 0, -1)), *after]

    terms = [expanded(term, x.rank) for term, x in zip(left.split(","), operands)]
    counts = Counter(label for term in terms for label in term)
    hidden = sum(label.startswith(".") for label in counts)
    if not arrow:
        right = "..." + "".join(sorted(k for k, n in counts.items() if n == 1 and k.isalpha()))
    output = expanded(right, hidden + len(right.replace("...", "")))
    if [len(term) for term in terms] != [x.rank for x in operands] or set(output) - set(counts):
        raise InvalidError(f"the equation {equation!r} does not fit the inputs")
    return terms, output


def _without_repeats(g: Builder, x: Value, labels: list[str]) -> tuple[Value, list[str]]:
    """Take the diagonal of axes that share a label."""
    for label, count in Counter(labels).items():
        if count > 1:
            same = [axis for axis, other in enumerate(labels) if other == label]
            rest = [axis for axis in range(x.rank) if axis not in same]
            size, x = x.dim(same[0]), x.transpose(*rest, *same)
            stride = reduce(lambda total, _: total * size + 1, same[1:], size.like(1))
            x = x.reshape(x.dims(0, len(rest)), count_of(x, len(rest), x.rank))
            x = x.take(g.arange(size) * stride, -1)
            labels = [*(labels[axis] for axis in rest), label]
    return x, labels


def _summed(x: Value, labels: list[str], kept: set[str]) -> tuple[Value, list[str]]:
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    return x.reduce("Sum", *axes), [label for label in labels if label in kept]


def _contracted(
    a: Value, left: list[str], b: Value, right: list[str], later: set[str]
) -> tuple[Value, list[str]]:
    """Contract two operands with one batched matrix product."""
    shared = [label for label in left if label in right and label not in later]
    # A summed axis of size 1 broadcasts, so each side sums it alone.
    lone = {k for k in shared if 1 in (a.shape[left.index(k)], b.shape[right.index(k)])}
    inner = [label for label in shared if label not in lone]
    a, left = _summed(a, left, later | set(inner))
    b, right = _summed(b, right, later | set(inner))
    batch = [label for label in left if label in right and label in later]
    rows = [label for label in left if label not in right]
    columns = [label for label in right if label not in left]

    def matrices(x: Value, labels: list[str], first: list[str], second: list[str]) -> Value:
        x = x.transpose(*map(labels.index, batch + first + second))
        start, middle = len(batch), len(batch) + len(first)
        return x.reshape(x.dims(0, start), count_of(x, start, middle), count_of(x, middle, x.rank))

    result = matrices(a, left, rows, inner) @ matrices(b, right, inner, columns)
    sizes = [a.dim(left.index(k)) for k in rows] + [b.dim(right.index(k)) for k in columns]
    return result.reshape(result.dims(0, len(batch)), *sizes), batch + rows + columns


def count_of(x: Value, start: int, end: int) -> Value:
    """Return the product of the sizes of some axes."""
    sizes = [x.dim(axis) for axis in range(start, end)]
    return reduce(Value.__mul__, sizes) if sizes else x.builder.value(1)
