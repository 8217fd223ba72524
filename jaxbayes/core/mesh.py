"""Find the mass of a one-dimensional density, and cover it with Gauss-Legendre panels.

The bounds and the landmarks are *anchors*. Each gap between two is cut in the middle, and each
*half* is measured by the distance d from its anchor, in the coordinate v of

    d = peak * exp(width * sinh(v)).

Spikes at an anchor and heavy tails both decay fast in v, and units drop out. Panels in v are then
bisected where their error is largest. The search has no derivative, but the panels move with their
anchors, so derivatives of an integral include the terms from moving bounds and kinks.

Arrays have the batch's axes last.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbayes.core.landmarks import landmarks
from jaxbayes.core.precision import epsilon, float_type

ORDER = 20
"""Nodes in a panel."""

_GRID = 17
_LARGEST_COUNT = 1e12


class Halves(NamedTuple):
    """Stretches that run from `anchor` in the direction `sign`, in ascending order.

    Panels cover the distances from `near` to `far`. `stretch` is 1, with the derivative of the
    half's relative length.
    """

    anchor: Any
    sign: Any
    length: Any
    stretch: Any
    near: Any
    far: Any
    peak: Any
    width: Any

    def take(self, index: Any) -> "Halves":
        """The halves that `index` picks, along the first axis."""
        return Halves(*(take(field, index) for field in self))

    def distance(self, v: Any) -> Any:
        """The distance from the anchor at the coordinate `v`."""
        return self.stretch * self.peak * jnp.exp(self.width * jnp.sinh(v))

    def coordinate(self, distance: Any) -> Any:
        """The inverse of `distance`."""
        return jnp.arcsinh(jnp.log(distance / (self.stretch * self.peak)) / self.width)


class Panels(NamedTuple):
    """Intervals of v, each in one half. Unused ones have no width."""

    half: Any
    low: Any
    high: Any


class Gauss(NamedTuple):
    """A rule on [-1, 1]. `null` gives the two highest Legendre terms; `slope` differentiates."""

    nodes: np.ndarray
    weights: np.ndarray
    null: np.ndarray
    slope: np.ndarray


@functools.cache
def gauss() -> Gauss:
    """The rule of each panel."""
    legendre = np.polynomial.legendre
    nodes, weights = legendre.leggauss(ORDER)
    basis = legendre.legvander(nodes, ORDER - 1)
    slope = legendre.legval(nodes, legendre.legder(np.eye(ORDER))).T @ np.linalg.inv(basis)
    return Gauss(nodes, weights, np.sqrt(ORDER) * basis[:, -2:].T, slope)


def take(array: Any, index: Any) -> Any:
    """Pick along the first axis, for each element of the batch."""
    return jnp.take_along_axis(array, index, axis=0, mode="promise_in_bounds")


def leading(vector: Any, like: Any) -> Any:
    """A constant vector, on a new axis in front of those of `like`."""
    return jnp.asarray(vector, float_type()).reshape(-1, *[1] * jnp.ndim(like))


def evaluate(fn: Callable[[Any], Any], x: Any, batch: tuple[int, ...]) -> Any:
    """Map a function of one batch over the leading axes of `x`."""
    lead = x.shape[: x.ndim - len(batch)]
    values = jax.vmap(fn)(x.reshape(int(np.prod(lead)), *batch))
    return jax.tree.map(lambda a: a.reshape(*lead, *a.shape[1:]), values)


class Nodes(NamedTuple):
    """The nodes of panels, on a new first axis, with log weights for a panel of radius 1.

    Far from zero, rounding moves a node by a fair share of its distance, `jitter`. To first order
    the weights can follow it, by the factor `follow`, which they include.
    """

    x: Any
    log_weights: Any
    jitter: Any
    follow: Any

    def error(self, terms: Any) -> tuple[Any, Any]:
        """Each panel's error in `terms.sum(0)`: from its highest Legendre terms, and its jitter."""
        extra = range(2, 2 + terms.ndim - self.x.ndim)
        jitter, follow = (jnp.expand_dims(a, extra) for a in (self.jitter, self.follow))
        null = jnp.abs(jnp.tensordot(gauss().null.astype(terms.dtype), terms / follow, 1)).sum(0)
        noise = jnp.abs(terms * jitter)
        floor = jnp.minimum(null, 2 * noise.sum(0))
        return null - floor, 0.1 * floor + (noise * jnp.abs(jitter)).sum(0)


def nodes(halves: Halves, low: Any, high: Any) -> Nodes:
    """The nodes of the panels from `low` to `high`."""
    rule, radius = gauss(), (high - low) / 2
    v = low + radius * leading(1 + rule.nodes, low)
    distance = halves.distance(v)
    x = halves.anchor + halves.sign * distance
    weights = leading(rule.weights, low)
    speed = weights * halves.width * jnp.cosh(v)
    shift = lax.stop_gradient(jnp.abs(x - halves.anchor) / distance)
    shift = jnp.where(shift > 0.5, shift, 1)
    jitter = 2 * (shift - 1) / (shift + 1)
    drift = jnp.tensordot(rule.slope.T.astype(x.dtype), weights * jitter, 1)
    follow = 1 - drift / lax.stop_gradient(speed * jnp.where(radius > 0, radius, 1))
    follow = jnp.clip(follow, 0.01, 2)
    return Nodes(x, jnp.log(distance * speed * shift * follow), jitter, follow)


def find_halves(
    log_density: Callable[[Any], Any], lower: Any, upper: Any, hints: Any, head: int
) -> Halves:
    """Cut the support at its landmarks, and find the peak of the mass in each half.

    For a sum, anchors lie between integers, and panels leave out the `head` integers next to each.
    """
    points = jnp.concatenate([landmarks(log_density, lower, upper), lax.stop_gradient(hints)])
    if head:
        lower, upper = lax.stop_gradient((jnp.ceil(lower) - 0.5, jnp.floor(upper) + 0.5))
        points = jnp.floor(lax.stop_gradient(points)) + 0.5
    halves, height = _zoom(log_density, _cut(lower, upper, points, head), head)
    if head and not len(hints):
        # A sum is near its integral only where the terms vary slowly, which they may not at a mode.
        best = halves.take(jnp.argmax(height, 0, keepdims=True))
        points = jnp.concatenate([points, jnp.floor(best.anchor + best.sign * best.peak) + 0.5])
        halves, _ = _zoom(log_density, _cut(lower, upper, points, head), head)
    return halves


def _cut(lower: Any, upper: Any, points: Any, head: int) -> Halves:
    if not len(points):
        points = jnp.full((1, *lower.shape), jnp.nan, lower.dtype)
    valid = jnp.isfinite(points)
    spare = jnp.where(
        valid.any(0), take(points, jnp.argmax(valid, 0, keepdims=True)), 0.5 * bool(head)
    )
    spare = jnp.where(jnp.isfinite(lower), lower, jnp.where(jnp.isfinite(upper), upper, spare))
    points = jnp.where(valid, points, spare)
    points = jnp.where(points < lower, lower, jnp.where(points > upper, upper, points))
    points = jnp.concatenate([lower[None], upper[None], points])
    # Anchors that coincide must move as one, with the first of them.
    fixed = lax.stop_gradient(points)
    close = jnp.abs(fixed[:, None] - fixed) < 64 * epsilon() * jnp.abs(fixed) * (not head)
    first = jnp.argmax(close | (fixed[:, None] == fixed), 0)
    points = take(points, take(first, jnp.argsort(take(fixed, first), axis=0)))

    anchor = jnp.repeat(points, 2, axis=0)[1:-1]
    sign = jnp.broadcast_to(leading([1, -1] * (len(points) - 1), lower), anchor.shape)
    gap = jnp.repeat(points[1:] - points[:-1], 2, axis=0)
    finite = jnp.isfinite(gap) & (gap > 0)
    stretch = jnp.where(finite, gap, 1) / lax.stop_gradient(jnp.where(finite, gap, 1))
    length = lax.stop_gradient(jnp.where(jnp.isfinite(anchor) & (gap > 0), gap / 2, 0))
    if head:
        length = jnp.where(sign > 0, jnp.ceil(length), jnp.floor(length))
    # An infinite bound has an empty half, which takes the place of the anchor next to it.
    anchor = jnp.where(jnp.isfinite(anchor), anchor, jnp.where(sign > 0, points[1], points[-2]))
    anchor = jnp.where(jnp.isfinite(anchor), anchor, 0)

    tiny, huge = (1e-150, 1e150) if epsilon() < 1e-10 else (1e-35, 1e37)
    rounding = 8 * epsilon() * jnp.abs(lax.stop_gradient(anchor))
    near = jnp.full_like(length, head) if head else jnp.clip(rounding, tiny, length / 4)
    far = jnp.where(
        jnp.isinf(length), jnp.maximum(_LARGEST_COUNT if head else huge, 64 * near), length
    )
    near, far = (jnp.where(far > near, end, max(head, 1)) for end in (near, far))
    return Halves(anchor, sign, length, stretch, near, far, near, near)


def _zoom(log_density: Callable[[Any], Any], halves: Halves, head: int) -> tuple[Halves, Any]:
    """Close in on the peak of the mass per unit of log distance, until it spans the grid's step."""
    anchor, sign, _, _, near, far, _, _ = lax.stop_gradient(halves)
    grid = leading(np.linspace(0, 1, _GRID), anchor)

    def closer(state: Any) -> Any:
        peak, low, high, _, _, done = state
        distance = jnp.clip(peak * jnp.exp(low + (high - low) * grid), near, far)
        mass = lax.stop_gradient(evaluate(log_density, anchor + sign * distance, anchor.shape[1:]))
        mass = jnp.where(jnp.isnan(mass) | (far <= near), -jnp.inf, mass + jnp.log(distance))
        # On a plateau that rounding made, the mass lies further out.
        best = _GRID - 1 - jnp.argmax(mass[::-1], 0, keepdims=True)
        below, height, above = take(
            mass, jnp.clip(best + leading([-1, 0, 1], anchor).astype(int), 0, _GRID - 1)
        )
        step, drop = (high - low) / (_GRID - 1), height - jnp.minimum(below, above)
        resolved = ~jnp.isfinite(height) | (drop < 4) | (step < 4 * epsilon())
        width = jnp.where(jnp.isfinite(height), step * lax.rsqrt(jnp.clip(drop, 0.25, 4)), 1)
        peak = jnp.where(height > -jnp.inf, take(distance, best)[0], peak)
        low, high = -step * (best[0] > 0), step * (best[0] < _GRID - 1)
        moved = peak, low, high, jnp.maximum(width, epsilon()), height, resolved
        return jax.tree.map(lambda old, new: jnp.where(done, old, new), state, moved)

    span = (jnp.log(far) - jnp.log(near)) / 2
    start = jnp.sqrt(near) * jnp.sqrt(far), -span, span, span, span, jnp.zeros(span.shape, bool)
    peak, _, _, width, height, _ = lax.while_loop(lambda s: ~jnp.all(s[-1]), closer, start)
    # Past this reach a density is a power law, or nothing, and the user's formula may overflow.
    reach = jnp.exp(
        jnp.minimum(12 * width - 2 * np.log(epsilon()), -0.45 * np.log(jnp.finfo(peak.dtype).tiny))
    )
    if not head:
        # The panels must start where a probe can stand.
        near = jnp.abs(anchor + sign * jnp.maximum(near, peak / reach) - anchor)
        near = jnp.where(halves.length > 0, near, far)
    far = jnp.where(jnp.isinf(halves.length), jnp.minimum(far, peak * reach), far)
    return halves._replace(near=near, far=far, peak=peak, width=width), height


def find_panels(
    log_density: Callable[[Any], Any],
    halves: Halves,
    count: int,
    factors: Callable[[Any], Any] | None,
) -> Panels:
    """Bisect the worst panel until the density, and its products with `factors`, are resolved."""
    halves = lax.stop_gradient(halves)
    size, *rest = halves.anchor.shape
    batch = tuple(rest)
    slot = jnp.arange(count).reshape(-1, *[1] * len(batch))
    tolerance = max(1e-9, 30 * epsilon())

    def integrands(x: Any) -> Any:
        ones = jnp.ones((1, *batch), x.dtype)
        return log_density(x)[None], ones if factors is None else jnp.concatenate(
            [ones, factors(x)]
        )

    def split(state: Any) -> Any:
        panels, level, sums, errors, worst, _, used = state
        half, low, high = (take(field, worst) for field in panels)
        # A half is first cut at its peak.
        middle = jnp.where((low < -0.5) & (high > 0.5), 0, (low + high) / 2)
        lows, highs = jnp.concatenate([low, middle]), jnp.concatenate([middle, high])
        x, log_weights, _, _ = rule = nodes(halves.take(half), lows, highs)
        terms, values = lax.stop_gradient(evaluate(integrands, x, batch))
        terms += (log_weights + jnp.log((highs - lows) / 2))[:, :, None]
        terms = jnp.where(jnp.isfinite(terms), terms, -jnp.inf)
        top = jnp.maximum(level, terms.max((0, 1, 2)))
        terms = jnp.exp(terms - top) * values
        terms = jnp.where(jnp.isfinite(terms), terms, 0)
        new_errors = rule.error(terms)[0]

        def put(old: Any, new: Any, axes: Any = ()) -> Any:
            first, second = (jnp.expand_dims(slot == i, axes) for i in (worst, used))
            return jnp.where(first, new[0], jnp.where(second, new[-1], old))

        shrink = jnp.exp(level - top)
        sums, errors = put(sums * shrink, terms.sum(0), 1), put(errors * shrink, new_errors, 1)
        panels = Panels(*map(put, panels, (half, lows, highs)))
        share = (errors / jnp.maximum(sums.sum(0), jnp.finfo(x.dtype).tiny)).max(1)
        # Halves that haven't been looked at go first.
        unseen = (slot < size) & (panels.low == whole.low) & (panels.high == whole.high)
        share = jnp.where(unseen & (whole.high > whole.low), jnp.inf, share)
        worst = jnp.argmax(share, 0, keepdims=True)
        return panels, top, sums, errors, worst, jnp.any(share.sum(0) > tolerance), used + 1

    def pad(field: Any) -> Any:
        return jnp.pad(field, [(0, count - size)] + [(0, 0)] * len(batch))

    low, high = halves.coordinate(halves.near), halves.coordinate(halves.far)
    whole = Panels(jnp.broadcast_to(slot % size, (count, *batch)), pad(low), pad(high))
    zeros = jnp.zeros((count, *jax.eval_shape(integrands, low[0])[1].shape), low.dtype)
    level = jnp.full(batch, jnp.finfo(low.dtype).min, low.dtype)
    worst = jnp.argmax(high > low, 0, keepdims=True)
    state = whole, level, zeros, zeros, worst, True, size
    return lax.while_loop(lambda s: s[-2] & (s[-1] < count), split, state)[0]
