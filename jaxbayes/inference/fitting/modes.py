"""The searches that a fit makes: several starts, the best of them, and its bounds."""

from typing import Any

import numpy as np
from jax import Array

from jaxbayes.core.control import choose, constant, while_loop
from jaxbayes.core.precision import epsilon, xp
from jaxbayes.inference.fitting.rounds import Peak, unexplored
from jaxbayes.inference.fitting.search import ROUGH, precise, searcher
from jaxbayes.modeling.coordinates import Axes, Coordinates
from jaxbayes.modeling.problem import Problem


def pressed(peak: Peak, axes: Axes) -> Array:
    """-1 or 1 for each entry that is on its way to a bound or to infinity in a log coordinate."""
    drifting = (xp.abs(peak.drift) > 0.1) & (xp.abs(peak.gradient) < 100 * epsilon() ** 0.5)
    return xp.sign(peak.gradient) * (peak.pinned | drifting & axes.has_bound)


def reached(peak: Peak, axes: Axes) -> Array:
    """The bound that each entry ended on, or NaN."""
    side = pressed(peak, axes)
    bound = xp.where(side < 0, axes.lower, axes.upper)
    outward = side * axes.at(peak.anchor).inward < 0
    return xp.where(outward & xp.isfinite(bound), bound, np.nan)


def find_mode(
    problem: Problem, start: Coordinates, quantiles: Any, optimizer: Any
) -> tuple[Peak, Peak]:
    """The highest mode in the user's parameters and, if that is on a bound, the peak in `u`.

    One search begins at the rough values, and one at each row of `quantiles`.
    """
    axes, climb = constant(start.axes), searcher(problem, start, optimizer)
    scattered = xp.where(
        xp.isfinite(axes.upper - axes.lower),
        axes.lower + quantiles * (axes.upper - axes.lower),
        axes(1.5 * xp.log(quantiles / (1 - quantiles))),
    )
    anchors = xp.concatenate([axes.anchor[None], scattered]).astype(axes.anchor.dtype)

    # One loop serves every search, so that a trace holds the search once. After the starts, a mode
    # on a bound gets the search in `u`, and one more from there if that found higher ground.
    def search(state: Any) -> Any:
        index, best, wide = state
        in_u = xp.equal(index, len(anchors))
        released = xp.where(xp.isnan(reached(best, axes)), best.anchor, axes.anchor)
        anchor = xp.where(in_u, released, wide.anchor)
        anchor = xp.where(index < len(anchors), anchors[index % len(anchors)], anchor)
        peak = climb(unexplored(anchor), in_u, xp.where(in_u, ROUGH, precise()))
        better = ~in_u & ((index == 0) | (peak.height > best.height + 1e-6))
        return index + 1, choose(better, peak, best), choose(in_u, peak, wide)

    def going(state: Any) -> Array:
        index, best, wide = state
        on_bound = ~xp.all(xp.isnan(reached(best, axes)))
        log_jacobian = xp.sum(axes.at(wide.anchor).log_slope(0 * wide.anchor))
        higher = wide.is_summit & (wide.height - log_jacobian > best.height)
        return index < len(anchors) + on_bound * xp.where(higher, 2, 1)

    first = unexplored(axes.anchor)
    return while_loop(going, search, (0, first, first))[1:]
