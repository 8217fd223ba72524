"""A quadrature rule fitted to a one-dimensional density, or to a sum over integers."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbayes.core.densities import mesh
from jaxbayes.core.densities.landmarks import is_intricate
from jaxbayes.core.densities.mesh import Halves, leading, take
from jaxbayes.core.densities.panels import ORDER, Nodes, Panels, find_panels
from jaxbayes.core.densities.panels import nodes as panel_nodes
from jaxbayes.core.precision import epsilon, float_type
from jaxbayes.core.status import static

HEAD = 64
"""How many integers on each side of an anchor are summed one by one."""

EDGE = 11
"""How many of them also correct the integral that stands for the rest."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Rule:
    """Nodes and weights, along a first axis in front of the batch's.

    The nodes are those of the panels, then three for each end of each half, then the integers of a
    sum. The ends stand for what floats can't reach: there the log-density is probed, and continued
    as a straight line in log distance. So pass log-densities and scores through `extend`.

    Attributes:
        points: Where to evaluate. Nodes that hold no mass sit at a harmless point.
        log_weights: Their log weights, -inf where they hold no mass.
        live: Where they hold mass.
        log_distances: Of the probes from their anchors, shaped (3, 2, halves, ...).
        offsets: Of the ends' nodes from the first probe, in steps to the second.
        probed: The log-density at the probes, with no derivative, and -inf where there is no end.
        undefined: A point inside the bounds at which the density is NaN, or else NaN.
        divergent: An end at which the integral diverges, or else NaN.
        head: The number of integers that each half sums one by one; 0 for an integral.
    """

    halves: Halves
    panels: Panels
    nodes: Nodes
    points: Any
    log_weights: Any
    live: Any
    log_distances: Any
    offsets: Any
    probed: Any
    undefined: Any
    divergent: Any
    head: int = static()

    def split(self, values: Any) -> tuple[Any, Any, Any]:
        """The values at the panels (node, panel), ends (node, end, half) and integers (k, half)."""
        return _split(values, len(self.panels.half), len(self.halves.anchor), self.head)

    def evaluate(self, fn: Callable[[Any], Any]) -> Any:
        """An elementwise function at the points. Axes that it adds in front follow the nodes'."""
        return mesh.evaluate(fn, self.points, self.points.shape[1:])

    def extend(self, values: Any) -> Any:
        """Turn values at the points into values at the nodes, which differ at the ends."""
        panels, probes, integers = self.split(values)
        offsets = jnp.expand_dims(self.offsets, range(3, 3 + values.ndim - self.points.ndim))
        return _join(panels, probes[0] + offsets * (probes[1] - probes[0]), integers)

    def scale_ends(self, values: Any, factors: Any) -> Any:
        """Multiply the values at each end's nodes by that end's factor."""
        panels, ends, integers = self.split(values)
        return _join(panels, ends * factors, integers)

    def log_terms(self, values: Any) -> Any:
        """The log of each node's mass, from the log-density at the points."""
        return jnp.where(self.live, self.extend(values) + self.log_weights, -jnp.inf)

    def error(self, terms: Any) -> Any:
        """A bound on the panels' error in `terms.sum(0)`, from their highest Legendre terms."""
        panels, _, integers = self.split(terms)
        error = jnp.add(*self.nodes.error(panels, 2)).sum(0)
        if not self.head:
            return error
        # Where a sum turns into an integral, the first term left out is an eighth difference.
        stencil = np.diff(np.eye(9), 8, axis=0)[0] / (1 + edge_weights()[8::-1])
        rest = jnp.abs((leading(stencil, integers[0]) * integers[-9:]).sum(0))
        extra = range(1, 1 + terms.ndim - self.points.ndim)
        return error + jnp.where(
            jnp.expand_dims(continues(self.halves, self.head), extra), rest, 0
        ).sum(0)

    def power_law(self, probed: Any) -> tuple[Any, Any, Any]:
        """Each end's log integral of exp(probed) as a power law, its decay, and relative error."""
        return _power_law(probed, self.log_distances)


def quadrature(
    log_density: Callable[[Any], Any],
    lower: Any,
    upper: Any,
    *,
    hints: Any = None,
    discrete: bool = False,
    listed: int = 0,
    unbounded: int = 0,
    factors: Callable[[Any], Any] | None = None,
) -> Rule:
    """Fit a rule to a density.

    Args:
        log_density: Maps an array of the batch's shape to one of the same shape, elementwise.
        lower: The lower bounds, in the batch's shape. They may be infinite or traced.
        upper: The upper bounds, likewise.
        hints: Points near which mass may lie, along a first axis.
        discrete: Sum over the integers.
        listed: If known, the most integers that the bounds hold.
        unbounded: How many of the two bounds are known to be infinite throughout.
        factors: Positive functions, along a first axis, whose means must be accurate too.
    """
    batch, head = lower.shape, max(HEAD, (listed + 1) // 2) if discrete else 0
    hints = jnp.zeros((0, *batch), lower.dtype) if hints is None else hints
    halves, level, marked = mesh.find_halves(log_density, lower, upper, hints, head)
    size, few = len(halves.anchor), math.prod(batch) <= 16
    # An infinite bound leaves a half empty, and so does an anchor that marks nothing.
    width = size - unbounded if marked else 2
    count = max(12, 32 // width) if few and width <= 32 else 10
    if listed:
        count = 1
    elif is_intricate(log_density, lower):
        count = max(count, (1024 if few else 64) // width)
    panels = find_panels(log_density, halves, level, (count, width), factors)

    nodes = panel_nodes(halves.take(panels.half), panels.low, panels.high)
    log_weights = nodes.log_distance + jnp.log(nodes.weights)
    probes, log_distances, open_ends = _probes(halves, head)
    integers, integer_weights = _integers(halves, head)
    points = _join(nodes.x, probes, integers)
    fixed = lax.stop_gradient(points)
    values = lax.stop_gradient(mesh.evaluate(log_density, fixed, batch))

    at_probes = _split(values, len(panels.half), size, head)[1]
    end_mass, decay, _ = _power_law(at_probes, log_distances)
    decays = open_ends & jnp.isfinite(end_mass)
    offsets, end_weights = _laguerre(log_distances, jnp.where(decays, decay, 1))
    end_weights = jnp.where(open_ends, end_weights + jnp.log(halves.stretch), -jnp.inf)
    log_weights = _join(log_weights, end_weights, integer_weights)

    # An end is judged by its first probe, whether or not it decays.
    first = jnp.where(open_ends, at_probes[0] + log_distances[0], -jnp.inf)
    terms = lax.stop_gradient(values + log_weights)
    inner, _, summed = _split(terms, len(panels.half), size, head)
    terms = _join(
        inner, jnp.broadcast_to(jnp.where(decays, end_mass, -jnp.inf), probes.shape), summed
    )
    top = jnp.argmax(jnp.where(jnp.isfinite(terms), terms, -jnp.inf), 0, keepdims=True)
    level, centre = take(terms, top), take(fixed, top)
    # Where a formula overflows its gradient is NaN, which even a weight of zero would pass on.
    live = jnp.isfinite(terms) & (terms >= level + 0.7 * np.log(jnp.finfo(terms.dtype).tiny))

    places = lax.stop_gradient(jnp.stack([halves.anchor, halves.sign * jnp.inf]))
    stuck = ~decays & (first >= level + np.log(epsilon())) & jnp.isfinite(first)
    excused = _excused(nodes, centre, level, halves, lower, upper)
    judged = _join(~excused, jnp.zeros(probes.shape, bool), jnp.ones(integers.shape, bool))
    judged &= log_weights > -jnp.inf
    undefined = _any_of(fixed, jnp.isnan(values) & judged)
    divergent = _any_of(
        jnp.concatenate([places.reshape(-1, *batch), fixed]),
        jnp.concatenate([stuck.reshape(-1, *batch), (values == jnp.inf) & judged]),
    )
    return Rule(
        halves,
        panels,
        nodes,
        jnp.where(live, points, centre),
        jnp.where(live, log_weights, -jnp.inf),
        live,
        log_distances,
        offsets,
        jnp.where(open_ends, at_probes, -jnp.inf),
        undefined,
        divergent,
        head,
    )


def _excused(nodes: Nodes, centre: Any, level: Any, halves: Halves, lower: Any, upper: Any) -> Any:
    """Where NaN or inf means no density: rounding next to an anchor, or overflow far in a tail."""
    x, log_distance, anchors = lax.stop_gradient((nodes.x, nodes.log_distance, halves.anchor))
    scale = jnp.abs(centre - anchors).min(0)
    slack = jnp.maximum(64 * epsilon() * jnp.abs(x), np.sqrt(epsilon()) * scale)
    outside = jnp.where(x > centre, jnp.isinf(upper), jnp.isinf(lower))
    far = outside & (jnp.abs(x - centre) > 40 * scale)
    return jnp.isfinite(level) & ((jnp.exp(log_distance) < slack) | far)


def _any_of(values: Any, found: Any) -> Any:
    return jnp.where(found.any(0), take(values, jnp.argmax(found, 0, keepdims=True))[0], jnp.nan)


def _probes(halves: Halves, head: int) -> tuple[Any, Any, Any]:
    """Three points that lead inwards from each end, their log distances, and which ends exist."""
    near = halves.near * leading([1, 2, 4], halves.near)
    far = halves.far / leading([1, 4, 16], halves.far)
    x = halves.anchor + halves.sign * halves.stretch * jnp.stack([near, far], 1)
    distances = jnp.abs(lax.stop_gradient(x - halves.anchor))
    exists = jnp.stack([(halves.length > 0) & (not head), jnp.isinf(halves.length)])
    return x, jnp.log(jnp.where(distances > 0, distances, 1)), exists


def _power_law(values: Any, log_distances: Any) -> tuple[Any, Any, Any]:
    extra = range(3, 3 + values.ndim - log_distances.ndim)
    u = jnp.expand_dims(log_distances, extra)
    steps = jnp.abs(u[1:] - u[:-1])
    decay, further = (values[1:] - values[:-1] + (u[1:] - u[:-1])) / steps
    noise = 8 * epsilon() * (1 + jnp.abs(values[0]) + jnp.abs(u[0]))
    log_mass = jnp.where(decay > noise, values[0] + u[0] - jnp.log(decay), jnp.inf)
    return log_mass, decay, jnp.abs(further - decay) / decay * (1 + 1 / decay)


def _laguerre(log_distances: Any, decay: Any) -> tuple[Any, Any]:
    """Gauss-Laguerre nodes past each end, as offsets from its probes, and their log weights."""
    t, weights = (leading(a, decay) for a in np.polynomial.laguerre.laggauss(3))
    step = log_distances[1] - log_distances[0]
    step = jnp.where(step == 0, 1, step)
    offsets = -t / (decay * jnp.abs(step))
    return offsets, jnp.log(weights / decay) + t + log_distances[0] + offsets * step


@functools.cache
def edge_weights() -> np.ndarray:
    """Weights on f(-1/2), f(-3/2), ... that give f(1/2) + f(3/2) + ... less the integral from 0.

    They match the Euler-Maclaurin series, f'/24 - 7 f'''/5760 + ..., for polynomials. Spare
    points keep them small, so that no weight of the sum turns negative.
    """
    series = [0, 1 / 24, 0, -7 / 960, 0, 31 / 8064, 0, -127 / 30720]
    powers = np.vander((-0.5 - np.arange(EDGE)) / EDGE, len(series), increasing=True)
    return np.linalg.lstsq(powers.T, series / float(EDGE) ** np.arange(len(series)))[0]


def _integers(halves: Halves, head: int) -> tuple[Any, Any]:
    """The integers next to each anchor, and their log weights."""
    if not head:
        return (jnp.zeros((0, *halves.anchor.shape), float_type()),) * 2  # type: ignore[return-value]
    distance = leading(np.arange(head) + 0.5, halves.anchor)
    correction = leading(np.pad(edge_weights(), (0, head - EDGE))[::-1], halves.anchor)
    weights = jnp.where(distance < halves.length, 1 + correction * continues(halves, head), 0)
    return halves.anchor + halves.sign * distance, jnp.log(weights)


def continues(halves: Halves, head: int) -> Any:
    """Whether an integral takes over from each half's integers, in it or in its partner."""
    longer = halves.length.reshape(-1, 2, *halves.length.shape[1:]).max(1)
    return jnp.repeat(longer > head, 2, axis=0)


def _join(panels: Any, ends: Any, integers: Any) -> Any:
    return jnp.concatenate(
        [lax.collapse(panels, 0, 2), lax.collapse(ends, 0, 3), lax.collapse(integers, 0, 2)]
    )


def _split(values: Any, panels: int, halves: int, head: int) -> tuple[Any, Any, Any]:
    shapes = (ORDER, panels), (3, 2, halves), (head, halves)
    first, second, third = jnp.split(values, np.cumsum([math.prod(s) for s in shapes[:2]]))
    rest = values.shape[1:]
    return (
        first.reshape(shapes[0] + rest),
        second.reshape(shapes[1] + rest),
        third.reshape(shapes[2] + rest),
    )
