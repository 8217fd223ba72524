"""A one-dimensional log-density as polynomials on panels, which split until it is resolved.

A log-density is far smoother than the density, so a handful of panels serve most posteriors, and
tails keep their relative accuracy. Kinks, edges and second peaks draw the splits to themselves.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.polynomial import chebyshev, legendre

from jaxbayes.core.control import while_loop
from jaxbayes.core.precision import Array, epsilon, float_type, is_eager, xp

NODES = 15
PAIR = 2
"""A split makes two panels, so they are sampled two at a time."""
_DEPTH = 50.0
"""A panel's polynomial follows the density this far below the panel's highest node."""


class Rule(NamedTuple):
    """On [-1, 1]: Chebyshev nodes, a Gauss rule, and the maps from values at the nodes."""

    nodes: np.ndarray
    to_coefficients: np.ndarray
    points: np.ndarray
    weights: np.ndarray
    to_points: np.ndarray
    node_weights: np.ndarray


def rule() -> Rule:
    return _rule(float_type())


@functools.cache
def _rule(dtype: np.dtype) -> Rule:
    nodes, (points, weights) = chebyshev.chebpts2(NODES), legendre.leggauss(24)
    to_coefficients = np.linalg.inv(chebyshev.chebvander(nodes, NODES - 1)).T
    to_points = to_coefficients @ chebyshev.chebvander(points, NODES - 1).T
    arrays = nodes, to_coefficients, points, weights, to_points, to_points @ weights
    return Rule(*(x.astype(dtype) for x in arrays))


class Sampled(NamedTuple):
    """A log-density at a panel's nodes, each value's relative error, and what else to keep."""

    values: Array
    errors: Array
    extra: Any


class Panels(NamedTuple):
    """A fixed number of panels, in no order. Unused ones have no width and no mass.

    Attributes:
        ends: Shaped (panel, 2).
        masses: The log of each panel's integral, weighted by distance to the powers 0, 1 and 2.
        errors: The logs of those integrals' errors, from the polynomial's roughness.
        hopes: How high each of those integrands may be near each node.
    """

    ends: Array
    sampled: Sampled
    masses: Array
    errors: Array
    hopes: Array


def tolerance() -> float:
    """The error in probability that one panel may add."""
    return max(3e-6, 300 * epsilon())


def spanning(ends: Array, y: Array) -> Array:
    """The points `y` of [-1, 1], in each panel."""
    return ends[..., :1] + (ends[..., 1:] - ends[..., :1]) * (y + 1) / 2


def log_sum(x: Array, axis: int = -1) -> Array:
    """log(sum(exp(x))), in NumPy or JAX."""
    top = xp.max(x, axis, keepdims=True)
    top = xp.where(xp.isfinite(top), top, 0)
    return xp.log(xp.sum(xp.exp(x - top), axis)) + xp.squeeze(top, axis)


def levelled(values: Array) -> tuple[Array, Array]:
    """Each panel's highest value, and its values below that, cut off at a finite depth."""
    top = xp.max(values, -1, keepdims=True)
    return top, xp.maximum(xp.where(xp.isfinite(values), values - top, -_DEPTH), -_DEPTH)


def roughness(values: Array) -> Array:
    """An estimate of how far each panel's polynomial is from the log-density."""
    top, shape = levelled(values)
    error = xp.abs(shape @ rule().to_coefficients[:, -2:]).sum(-1)
    # Values that were cut off have a kink, even if these two coefficients chance to be small.
    error = xp.maximum(error, xp.any(values < top - _DEPTH, -1))
    return xp.maximum(error - 8 * epsilon() * xp.abs(xp.nan_to_num(top[..., 0], neginf=0)), 0)


def refine(
    evaluate: Callable[[Array, Array], Sampled],
    distance: Callable[[Array], Array],
    edges: Array,
    empty: Sampled,
    bump_depth: float,
) -> Panels:
    """Resolve a log-density, starting from the panels between `edges`.

    Args:
        evaluate: Samples it at the nodes of a pair of panels, given their `distance` too.
        distance: The log of one plus the distance from the peak, in sigmas. Moments need the
            density further out than probabilities do.
        edges: Ascending.
        empty: Room for the samples of every panel. Its length is the most panels.
        bump_depth: A local maximum this far down may still be the flank of a narrow peak.
    """
    capacity, kind = len(empty.values), edges.dtype
    powers = np.arange(3, dtype=kind)
    # The errors that matter, in probability and in the two moments.
    allowed = np.log(np.array([1, 3, 10]) * tolerance()).astype(kind)

    def put(array: Array, pair: Array, values: Array) -> Array:
        if not is_eager():
            return array.at[pair[0]].set(values[0]).at[pair[1]].set(values[1])
        array = np.array(array)
        array[pair] = values
        return array

    def measure(ends: Array, far: Array, sampled: Sampled) -> tuple[Array, Array, Array]:
        """Each panel's masses and errors, and how high the weighted density may be at each node."""
        values = sampled.values
        left, middle, right = values[:, :-2], values[:, 1:-1], values[:, 2:]
        curve = xp.nan_to_num(2 * middle - left - right, posinf=0, neginf=0)
        bump = (middle > xp.maximum(left, right)) & (middle > -bump_depth)
        gain = xp.where(bump, xp.minimum(curve / 2, 5 - xp.minimum(middle, 4)), 0)
        weighted = values[:, None] + powers[:, None] * far[:, None]
        hopes = weighted + xp.pad(gain, [(0, 0), (1, 1)])[:, None]

        width = xp.log((ends[:, 1:] - ends[:, :1]) / 2)
        error = roughness(values) - xp.minimum(2 * xp.max(sampled.errors, 1), 0.01)
        rough = (error > 0.02)[:, None]
        # The nodes' own rule is good enough for these, which only steer the splits.
        masses = log_sum(weighted + np.log(rule().node_weights)) + width
        errors = xp.where(
            rough, xp.max(hopes, -1) + 1 + width, masses + xp.log(xp.maximum(error, 0))[:, None]
        )
        return masses, errors, hopes

    def halves(panels: Panels, worst: Array, totals: Array) -> Array:
        """The ends of two panels: dead ends are dropped, and a cliff gets a narrow panel."""
        ends = panels.ends[worst]
        floor = totals + allowed - 7 - xp.log(ends[1] - ends[0])
        live = xp.any(panels.hopes[worst] > floor[:, None], 0)
        first = xp.min(xp.where(live, np.arange(NODES), NODES - 1))
        last = xp.max(xp.where(live, np.arange(NODES), first))
        nodes = xp.asarray(rule().nodes)
        low, high = nodes[xp.maximum(first - 1, 0)], nodes[xp.minimum(last + 1, NODES - 1)]
        cut = xp.where(
            (first == 0) & (last > 0) & (last < NODES - 1), nodes[last], (low + high) / 2
        )
        cut = xp.where((last == NODES - 1) & (first > 0) & (first < last), nodes[first], cut)
        return spanning(ends, xp.stack([low, cut, cut, high])).reshape(2, 2)

    def step(state: Any) -> Any:
        panels, pair, ends, count, _ = state
        t = spanning(ends, rule().nodes)
        far = distance(t)
        sampled = evaluate(t, far)
        new = Panels(ends, sampled, *measure(ends, far, sampled))
        panels = jax.tree.map(lambda old, values: put(old, pair, values), panels, new)

        totals = log_sum(panels.masses, 0)
        excess = xp.max(xp.nan_to_num(panels.errors - totals - allowed, nan=-np.inf), -1)
        excess = xp.where(panels.ends[:, 1] - panels.ends[:, 0] < 100 * epsilon(), -np.inf, excess)
        worst, seeding = xp.argmax(excess), count < seeds
        split = (excess[worst] > 0) & (count < capacity)
        pair = xp.stack([xp.where(seeding, count + 1, worst), count]).astype(np.int32)
        ends = xp.where(
            seeding, first[xp.minimum(pair, len(first) - 1)], halves(panels, worst, totals)
        )
        return panels, pair, ends, count + 1 + seeding, seeding | split

    first = xp.stack([edges[:-1], edges[1:]], 1)
    wide = first[:, 1] > first[:, 0]
    first, seeds = first[xp.argsort(~wide)], wide.sum()
    nothing = xp.full((capacity, 3, NODES), -np.inf, kind)
    panels = Panels(xp.zeros((capacity, 2), kind), empty, nothing[..., 0], nothing[..., 0], nothing)
    state = panels, np.arange(PAIR, dtype=np.int32), first[:PAIR], np.int32(PAIR), np.True_
    return while_loop(lambda state: state[4], step, state)[0]
