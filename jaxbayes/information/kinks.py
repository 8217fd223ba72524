"""Moving kinks that a method doesn't follow.

The score jumps at a kink that moves with a parameter. The derivative of the information then has a
term from the jump, which autodiff sees only if the nodes or draws move with it. Where the program
may hold such a kink the score is examined, and if one shows, the derivative is NaN.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core

from jaxbayes.core.densities.landmarks import is_intricate, is_smooth
from jaxbayes.core.jaxprs import Steps, flatten, is_call, primitives_in, reached_from
from jaxbayes.core.precision import epsilon

_SWITCHES = {"abs", "sign", "max", "min", "clamp", "lt", "le", "gt", "ge"}
# `landmarks` doesn't look for the kinks of these.
_UNMARKED = {
    *("cond", "floor", "ceil", "round", "sort", "top_k"),
    *("argmax", "argmin", "reduce_max", "reduce_min", "cummax", "cummin"),
}


def may_move(log_density: Callable[[Any, Array], Array], numbers: Any, x: Array) -> bool:
    """Whether a branch of `log_density(numbers, x)` depends on both of its arguments."""
    return bool(_branches(log_density, numbers, x)[1])


def may_hide(log_density: Callable[[Any, Array], Array], numbers: Any, x: Array) -> bool:
    """Whether such a branch of a scalar density may lie where `landmarks` doesn't find it."""
    flat, branches = _branches(log_density, numbers, x)
    if not branches:
        return False
    # A product of functions of x may change sign more often than `landmarks` looks for.
    of_x = reached_from(flat.eqns, flat.inputs[-1:])
    products = [eqn.outvars[0] for eqn in flat.eqns if _is_product(eqn, of_x)]
    curved = reached_from(flat.eqns, products)
    plain = all(e.primitive.name in _SWITCHES and e.outvars[0] not in curved for e in branches)
    return not plain or is_intricate(lambda x: log_density(numbers, x), x)


def _branches(log_density: Callable[..., Array], numbers: Any, x: Array) -> tuple[Steps, list[Any]]:
    flat = flatten(
        lambda both: log_density(*both), (numbers, x), lambda e: is_call(e) and not is_smooth(e)
    )
    both = reached_from(flat.eqns, flat.inputs[:-1]) & reached_from(flat.eqns, flat.inputs[-1:])
    steps = [eqn for eqn in flat.eqns if both.intersection(eqn.outvars) and not is_smooth(eqn)]
    return flat, [e for e in steps if _truncates(e) or primitives_in([e]) & (_SWITCHES | _UNMARKED)]


def _is_product(eqn: Any, of_x: set[Any]) -> bool:
    factors = sum(isinstance(atom, core.Var) and atom in of_x for atom in eqn.invars)
    return factors == {"mul": 2, "div": 2, "integer_pow": 1, "square": 1}.get(eqn.primitive.name)


def _truncates(eqn: Any) -> bool:
    if eqn.primitive.name != "convert_element_type":
        return False
    return bool(eqn.invars[0].aval.dtype.kind == "f" and eqn.outvars[0].aval.dtype.kind == "i")


def jumps(points: Array, weights: Array, scores: Array, known: Array) -> Array:
    """Whether each score, in units of its spread, jumps between nodes, away from `known` points.

    The nodes lie along the first axis, and the scores' directions along their second.
    """
    order = jnp.argsort(points, 0)
    x, weights = (jnp.take_along_axis(a, order, 0) for a in (points, weights))
    steps = jnp.abs(jnp.diff(jnp.take_along_axis(scores, order[:, None], 0), axis=0))
    widths = jnp.diff(x, axis=0)[:, None]
    slopes = steps / jnp.where(widths > 0, widths, jnp.inf)
    excess = steps[1:-1] - 4 * widths[1:-1] * jnp.maximum(slopes[:-2], slopes[2:])
    slack = 64 * epsilon() * jnp.abs(known[:, None])
    followed = ((x[1:-2] <= known[:, None] + slack) & (known[:, None] - slack <= x[2:-1])).any(0)
    below = jnp.cumsum(weights, 0)
    tail = jnp.where(followed, 0, jnp.minimum(below, below[-1] - below)[1:-2] / below[-1])
    return (tail[:, None] * excess > max(1e-5, 1e4 * epsilon())).any(0)


def drifts(changes: Array) -> Array:
    """Whether the mean score changes, by autodiff, though it is always zero.

    `changes` holds each draw's part of that change, along its last axis, over the information.
    """
    noise = changes.shape[-1] ** 0.5 * changes.std(-1, ddof=1)
    return jnp.abs(changes.sum(-1)) > 6 * noise + 0.002


@jax.custom_jvp
def without_slope(factor: Array, hidden: Array) -> Array:
    """`factor`, with NaN for the derivative of its `hidden` rows."""
    return factor


@without_slope.defjvp
def _without_slope_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    spoiled = jnp.where(primals[1], jnp.nan, 1).astype(tangents[0].dtype)
    return without_slope(*primals), tangents[0] * spoiled[:, None]
