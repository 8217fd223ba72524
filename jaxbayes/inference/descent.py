"""Minimise a loss in whitened coordinates with optax. `search` supplies the whitening."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxbayes.core.precision import epsilon

_MEMORY = 8
_TRIALS = 40
_USER_STEPS = 1000


class Point(NamedTuple):
    """A position, with its loss (inf where it or its gradient is not finite) and gradient."""

    z: Array
    loss: Array
    gradient: Array


Evaluate = Callable[[Array], Point]


def choose(condition: Any, a: Any, b: Any) -> Any:
    """`jnp.where`, for pytrees."""
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), a, b)


def lbfgs(
    evaluate: Evaluate, reach: Callable[[Array], Array], start: Point, steps: Any, tolerance: Any
) -> tuple[Point, Array]:
    """Up to `steps` steps of L-BFGS. `reach(direction)` is the longest multiple to try."""
    directions = optax.scale_by_lbfgs(_MEMORY, scale_init_precond=False)

    def step(state: Any) -> Any:
        point, memory, count, _ = state
        ascent, memory = directions.update(point.gradient, memory, point.z)
        moved, found = _line_search(evaluate, point, -ascent, reach(ascent))
        return moved, memory, count + found, found

    def going(state: Any) -> Array:
        point, _, count, found = state
        return found & (count < steps) & (jnp.linalg.norm(point.gradient) > tolerance)

    state = start, directions.init(start.z), jnp.int32(0), jnp.bool_(True)
    point, _, count, _ = lax.while_loop(going, step, state)
    return point, count


def _line_search(
    evaluate: Evaluate, start: Point, direction: Array, longest: Array
) -> tuple[Point, Array]:
    """A step that meets the weak Wolfe conditions, by bracketing (Lewis and Overton 2013).

    optax's searches want the strong conditions, which no step meets at a kink, and compare losses
    that differ by less than their rounding.
    """
    slope = start.gradient @ direction
    noise = 1e-5 + 16 * epsilon() * jnp.abs(start.loss)

    def attempt(state: Any) -> Any:
        best, t, low, high, factor, count, _ = state
        trial = evaluate(start.z + t * direction)
        trial_slope = trial.gradient @ direction
        lower = trial.loss < start.loss + 1e-4 * t * slope
        lower |= (trial.loss <= start.loss + noise) & (trial_slope < -0.5 * slope)
        lower &= trial.loss <= best.loss + noise
        done = lower & ((trial_slope > 0.3 * slope) | (t >= longest))
        low, high = jnp.where(lower, t, low), jnp.where(lower, high, t)
        inside = jnp.where(low > 0, jnp.sqrt(low) * jnp.sqrt(high), t / factor)
        t = jnp.where(jnp.isinf(high), jnp.minimum(t * factor, longest), inside)
        return choose(lower, trial, best), t, low, high, 1.5 * factor, count + 1, done

    zero = jnp.zeros_like(slope)
    state = start, jnp.minimum(1, longest), zero, zero + jnp.inf, zero + 2, 0, ~(slope < 0)
    best, _, low, *_ = lax.while_loop(lambda s: ~s[6] & (s[5] < _TRIALS), attempt, state)
    return best, low > 0


def follow(optimizer: Any, evaluate: Evaluate, start: Point) -> tuple[Point, Array]:
    """The best point that a user's optimizer finds, on its way to within a sigma of a minimum."""
    optimizer = optax.with_extra_args_support(optimizer)

    def step(state: Any) -> Any:
        point, best, memory, count = state
        extra = {
            "value": point.loss,
            "grad": point.gradient,
            "value_fn": lambda z: evaluate(z).loss,
        }
        update, memory = optimizer.update(point.gradient, memory, point.z, **extra)
        point = evaluate(optax.apply_updates(point.z, update))
        return point, choose(point.loss < best.loss, point, best), memory, count + 1

    def going(state: Any) -> Array:
        point, best, _, count = state
        far = jnp.linalg.norm(best.gradient) > 0.5
        return far & jnp.isfinite(point.loss) & (count < _USER_STEPS)

    _, best, _, count = lax.while_loop(
        going, step, (start, start, optimizer.init(start.z), jnp.int32(0))
    )
    return best, count
