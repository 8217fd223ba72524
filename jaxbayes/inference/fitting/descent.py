"""Minimise a loss in whitened coordinates with optax. `search` supplies the whitening."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from jaxbayes.core.control import choose, fetch, while_loop
from jaxbayes.core.kernels import compiled
from jaxbayes.core.precision import Array, epsilon, xp

_MEMORY = 12
_TRIALS = 40
_USER_STEPS = 1000
_LBFGS = optax.scale_by_lbfgs(_MEMORY, scale_init_precond=False)
_direction = compiled(_LBFGS.update)


class Point(NamedTuple):
    """A position, with its loss (inf where it or its gradient is not finite) and gradient."""

    z: Array
    loss: Array
    gradient: Array


Evaluate = Callable[[Array], Point]


def lbfgs(
    evaluate: Evaluate, reach: Callable[[Array], Array], start: Point, steps: Any, tolerance: Any
) -> tuple[Point, Array]:
    """Up to `steps` steps of L-BFGS. `reach(direction)` is the longest multiple to try."""

    def step(state: Any) -> Any:
        point, memory, count, _ = state
        ascent, memory = _direction(point.gradient, memory, point.z)
        ascent = fetch(ascent)
        moved, found = _line_search(evaluate, point, -ascent, reach(ascent))
        return moved, memory, count + found, found

    def going(state: Any) -> Array:
        point, _, count, found = state
        return found & (count < steps) & (xp.linalg.norm(point.gradient) > tolerance)

    state = start, _no_memory(start.z.shape, start.z.dtype), np.int32(0), np.True_
    point, _, count, _ = while_loop(going, step, state)
    return point, count


@functools.lru_cache(maxsize=16)
def _no_memory(shape: tuple[int, ...], dtype: Any) -> Any:
    """L-BFGS's first state, which is all zeros, made without compiling anything."""
    shapes = jax.eval_shape(_LBFGS.init, jax.ShapeDtypeStruct(shape, dtype))
    return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)


class _Bracket(NamedTuple):
    """A line search: `t` is the next step to try, which grows or shrinks by `factor`."""

    best: Point
    t: Array
    low: Array
    high: Array
    factor: Array
    trials: Any
    done: Array


def _line_search(
    evaluate: Evaluate, start: Point, direction: Array, longest: Array
) -> tuple[Point, Array]:
    """A step that meets the weak Wolfe conditions, by bracketing (Lewis and Overton 2013).

    optax's searches want the strong conditions, which no step meets at a kink, and compare losses
    that differ by less than their rounding.
    """
    slope = start.gradient @ direction
    noise = 1e-5 + 16 * epsilon() * xp.abs(start.loss)

    def attempt(last: _Bracket) -> _Bracket:
        t, factor = last.t, last.factor
        trial = evaluate(start.z + t * direction)
        trial_slope = trial.gradient @ direction
        # Asking for a fifth of the promised fall stops a leap onto a distant plateau.
        lower = trial.loss < start.loss + 0.2 * t * slope
        lost = (trial.loss <= start.loss + noise) & (-t * slope < 20 * noise)
        lower |= lost & (trial_slope < -0.5 * slope)
        lower &= trial.loss <= last.best.loss + noise
        done = lower & ((trial_slope > 0.3 * slope) | (t >= longest))
        low, high = xp.where(lower, t, last.low), xp.where(lower, last.high, t)
        inside = xp.where(low > 0, xp.sqrt(low) * xp.sqrt(high), t / factor)
        t = xp.where(xp.isinf(high), xp.minimum(t * factor, longest), inside).astype(slope.dtype)
        best = choose(lower, trial, last.best)
        return _Bracket(best, t, low, high, 1.5 * factor, last.trials + 1, done)

    zero = xp.zeros_like(slope)
    first = _Bracket(start, xp.minimum(1, longest), zero, zero + xp.inf, zero + 2, 0, ~(slope < 0))
    last = while_loop(lambda last: ~last.done & (last.trials < _TRIALS), attempt, first)
    return last.best, last.low > 0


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
        far = xp.linalg.norm(best.gradient) > 0.5
        return far & xp.isfinite(point.loss) & (count < _USER_STEPS)

    _, best, _, count = while_loop(
        going, step, (start, start, optimizer.init(start.z), np.int32(0))
    )
    return best, count
