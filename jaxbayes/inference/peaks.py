"""The one compiled search that fits and posteriors share: several starts, and the best of them."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logit

from jaxbayes.core.compiling import compiled
from jaxbayes.core.precision import epsilon
from jaxbayes.inference.descent import choose
from jaxbayes.inference.search import Peak, searcher, unexplored
from jaxbayes.inference.target import start_of
from jaxbayes.modeling.coordinates import Axes
from jaxbayes.modeling.problem import Problem

_ROUGH = 0.02
"""In sigmas: near enough to the top for a posterior that is only centred there."""


def pressed(peak: Peak, axes: Axes) -> Array:
    """-1 or 1 for each entry that is on its way to a bound or to infinity in a log coordinate."""
    drifting = (jnp.abs(peak.newton) > 0.1) & (jnp.abs(peak.gradient) < 100 * epsilon() ** 0.5)
    return jnp.sign(peak.gradient) * (peak.pinned | drifting & axes.has_bound)


def reached(peak: Peak, axes: Axes) -> Array:
    """The bound that each entry ended on, or NaN."""
    side = pressed(peak, axes)
    bound = jnp.where(side < 0, axes.lower, axes.upper)
    return jnp.where((side != 0) & jnp.isfinite(bound), bound, jnp.nan)


def _find(
    problem: Problem, quantiles: Array, jacobian: bool, exact: bool, optimizer: Any
) -> tuple[Peak, Peak]:
    start = lax.stop_gradient(start_of(problem))
    axes, climb = start.axes, searcher(problem, start, optimizer)
    scattered = jnp.where(
        jnp.isfinite(axes.upper - axes.lower),
        axes.lower + quantiles * (axes.upper - axes.lower),
        axes(1.5 * logit(quantiles)),
    )
    anchors = jnp.concatenate([axes.anchor[None], scattered])
    tolerance = 1e-9 if epsilon() < 1e-10 else 3e-4

    def search(state: Any) -> Any:
        index, best, _ = state
        last = index == len(anchors)
        on_bound = ~jnp.isnan(reached(best, axes))
        anchor = jnp.where(
            last, jnp.where(on_bound, axes.anchor, best.anchor), anchors[index % len(anchors)]
        )
        weight = (jacobian | last).astype(anchor.dtype)
        peak = climb(unexplored(anchor), weight, jnp.where(exact & ~last, tolerance, _ROUGH))
        better = ~last & ((index == 0) | (peak.height > best.height + 1e-6))
        return index + 1, choose(better, peak, best), peak

    def going(state: Any) -> Array:
        index, best, _ = state
        on_bound = ~jacobian & ~jnp.all(jnp.isnan(reached(best, axes)))
        return index < len(anchors) + on_bound

    first = unexplored(axes.anchor)
    return lax.while_loop(going, search, (0, first, first))[1:]


_compiled_find = compiled(_find, "optimizer")


def find_mode(problem: Problem, quantiles: Any, optimizer: Any = None) -> tuple[Peak, Peak]:
    """The highest mode in the user's parameters and, if that is on a bound, the peak in `u`.

    One search begins at the rough values, and one at each row of `quantiles`.
    """
    return _compiled_find(problem, quantiles, False, True, optimizer)


def find_peak(problem: Problem, *, exact: bool = False) -> Peak:
    """The peak of the density of `u`."""
    return _compiled_find(problem, np.zeros((0, problem.layout.size)), True, exact, None)[0]
