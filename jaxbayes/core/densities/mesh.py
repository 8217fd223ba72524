"""Find the mass of a one-dimensional density.

The bounds and the landmarks are *anchors*. Each gap between two is cut in the middle, and each
*half* is measured by the distance d from its anchor, in the coordinate v of

    d = peak * exp(width * sinh(v)).

Spikes at an anchor and heavy tails both decay fast in v, and units drop out. The search has no
derivative, but each half moves with its anchor, so the derivatives of an integral include the terms
from moving bounds and kinks.

Arrays have the batch's axes last.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbayes.core.densities.landmarks import landmarks
from jaxbayes.core.precision import epsilon, float_type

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
        return self.stretch * self.peak * jnp.exp(self.width * hyperbolic(v)[0])

    def coordinate(self, distance: Any) -> Any:
        """The inverse of `distance`."""
        return jnp.arcsinh(jnp.log(distance / (self.stretch * self.peak)) / self.width)


def hyperbolic(v: Any) -> tuple[Any, Any]:
    """sinh and cosh, from one exponential."""
    rising = jnp.exp(v) / 2
    return rising - 0.25 / rising, rising + 0.25 / rising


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


def find_halves(
    log_density: Callable[[Any], Any], lower: Any, upper: Any, hints: Any, head: int
) -> tuple[Halves, Any, bool]:
    """Cut the support at its landmarks, and find the peak of the mass in each half.

    For a sum, anchors lie between integers, and panels leave out the `head` integers next to each.
    Also returns the log of the highest peak, and whether there were any landmarks or hints.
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
        halves, height = _zoom(log_density, _cut(lower, upper, points, head), head)
    return halves, height.max(0), len(points) > 0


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
        mass = jnp.where(jnp.isfinite(mass) & (far > near), mass + jnp.log(distance), -jnp.inf)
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
        # Closer in, a power law errs less than the rounding of the nodes would.
        balanced = 0.25 * peak * (epsilon() * jnp.abs(anchor) / peak) ** (2 / 3)
        balanced = jnp.minimum(balanced, epsilon() ** 0.5 * jnp.abs(anchor))
        near = jnp.maximum(near, jnp.where(anchor == 0, peak / reach, balanced))
        # The panels must start where a probe can stand.
        near = jnp.abs(anchor + sign * near - anchor)
        near = jnp.where(halves.length > 0, near, far)
    far = jnp.where(jnp.isinf(halves.length), jnp.minimum(far, peak * reach), far)
    return halves._replace(near=near, far=far, peak=peak, width=width), height
