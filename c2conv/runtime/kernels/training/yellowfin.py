"""YellowFin: momentum SGD that tunes its own rate and momentum (Zhang and Mitliagkas, 2017)."""

from __future__ import annotations

import numpy as np

from c2conv.errors import InvalidError
from c2conv.netdef.blobs import Array
from c2conv.netdef.net import Op
from c2conv.runtime.context import Context
from c2conv.runtime.registry import kernel


def _tuned(least: float, most: float, distance: float, variance: float) -> tuple[float, float]:
    """Return the rate and the momentum that suit a range of curvatures and a level of noise."""
    # The momentum's square root is the real solution of p x = (1 - x)^3, by Cardano's formula.
    p = (distance * least) ** 2 / (2 * variance)
    w = np.cbrt(-(np.sqrt(p * p + 4 / 27 * p**3) + p) / 2)
    ratio = np.sqrt(most / least)
    root = max(abs(1 + w - p / (3 * w)), abs(ratio - 1) / (ratio + 1))
    return (1 - root) ** 2 / least, root * root


@kernel("YellowFin")
def yellowfin(ctx: Context, op: Op, *inputs: Array) -> list[Array]:
    param, velocity, lr, mu, window, mean, squares, scalars, grad, count = inputs
    beta, epsilon = op.get_float("beta", 0.999), op.get_float("epsilon", 1e-6)
    time, width = count.item(), op.get_int("curv_win_width", 20)
    if time < 1 or window.shape != (width,):
        raise InvalidError(f"it needs an iteration count from 1 on, and {width} curvatures")
    debias = 1 / (1 - beta**time) if op.get_bool("zero_debias", True) else 1

    def averaged(old: Array, new: Array | float) -> Array:
        return (beta * old + (1 - beta) * new).astype(old.dtype)

    kept, grad = mu.item(), grad.reshape(param.shape)
    step = moved = kept * velocity + lr.item() * grad
    if op.get_bool("nesterov"):
        step = (1 + kept) * moved - kept * velocity

    mean, squares = averaged(mean, grad), averaged(squares, grad * grad)
    energy, window = max(float(np.vdot(grad, grad)), epsilon), window.copy()
    window[(time - 1) % width] = np.log(energy)
    seen = window[:time]
    # The scalars average the gradient's norm, its square, the logarithms of the least and the
    # greatest curvature, and the distance to the optimum.
    first = averaged(scalars[:4], np.array([energy**0.5, energy, seen.min(), seen.max()]))
    scalars = np.append(first, averaged(scalars[4:], first[0] / first[1]))
    if time > 1:
        _, energy, least, most, distance = scalars.astype(np.float64) * debias
        least, most = np.maximum(np.exp([least, most]), epsilon)
        variance = max(energy - float(np.vdot(mean, mean)) * debias**2, epsilon)
        lr, mu = map(averaged, (lr, mu), _tuned(least, most, distance, variance))
    return [param - step, moved, lr.copy(), mu.copy(), window, mean, squares, scalars]
