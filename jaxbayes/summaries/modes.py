"""The mode, the highest-density region and the density curve of draws."""

from typing import Any, NamedTuple

import numpy as np

from jaxbayes.core.arguments import check_count
from jaxbayes.summaries import exact, ops
from jaxbayes.summaries.empirical import Empirical
from jaxbayes.summaries.intervals import Interval, Levels
from jaxbayes.summaries.sets import Options, Sets
from jaxbayes.summaries.spacings import Spacings

_REFINEMENT = 8
_MOST_INTERVALS = 100_000


class Curve(NamedTuple):
    """A density on an ascending, uneven grid. Both have the grid on their last axis."""

    grid: Any
    density: Any


def mode(
    samples: Any,
    *,
    axis: Any = 0,
    weights: Any = None,
    log_weights: Any = None,
    bounds: Any = None,
    period: Any = None,
    nan_policy: str = "propagate",
) -> Any:
    r"""The value of highest density, $\arg\max_x \hat f(x)$.

    The estimate $\hat f$ smooths the spacings of the sorted draws (Parzen 1979), with a bandwidth
    that adapts along them. Where the density is highest at one of `bounds`, the mode is that
    bound. Integers are counted, and the least of the commonest is the mode. The arguments are
    those of `hpd`.

    Examples:
        >>> draws = np.random.default_rng(0).gamma(3.0, size=100_000)
        >>> print(jb.mode(draws).round(1), jb.mode([1, 4, 4, 7]))
        2.0 4.0
    """
    options = Options(axis, weights, log_weights, bounds, period, nan_policy)
    return options.map(samples, lambda sets: sets.located(sets.run(_mode)), lambda d: exact.mode(d))


def hpd_region(
    samples: Any,
    prob: Any = 0.95,
    *,
    max_intervals: int = 4,
    axis: Any = 0,
    weights: Any = None,
    log_weights: Any = None,
    bounds: Any = None,
    period: Any = None,
    nan_policy: str = "propagate",
) -> Any:
    r"""The highest-density region $\{x : f(x) \ge c\}$ that holds `prob` (Hyndman 1996).

    The density is that of `mode`. A gap that noise could explain is closed, and a region of one
    piece is the interval that `hpd` gives. Integers are counted, and each interval is a run of
    consecutive ones. The other arguments are those of `hpd`.

    Args:
        samples: Draws, a container of them, or a scalar numpyro distribution.
        prob: The probability, or an array of them, whose axes then lead the result.
        max_intervals: The length of the last axis. More intervals than this are merged across the
            smallest gaps, so the region then holds more than `prob`.

    Returns:
        An `Interval` of disjoint intervals, ascending, on a last axis padded with NaN.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> draws = rng.normal(rng.choice([-5, 5], size=100_000))
        >>> jb.hpd_region(draws, max_intervals=3).lower.round()
        array([-7.,  3., nan])
    """
    levels, count = Levels.of(prob), check_count(max_intervals, "max_intervals")
    if count > _MOST_INTERVALS:
        raise ValueError(f"max_intervals must be at most {_MOST_INTERVALS:,}, not {count:,}.")

    def of_draws(sets: Sets) -> Interval:
        levels.warn_if_few(sets)
        return Interval(*map(sets.located, levels.run(sets, _region, view=Spacings, count=count)))

    options = Options(axis, weights, log_weights, bounds, period, nan_policy)
    return options.map(samples, of_draws, lambda d: Interval(*exact.hpd_region(d, prob, count)))


def density_curve(samples: Any, **options: Any) -> Any:
    """The density estimate behind `mode` and `hpd_region`, as a `Curve`. The options are theirs.

    The grid runs from the least draw to the greatest, or on to a bound that they come close to,
    and is finest where the draws are densest. The trapezoid rule on it gives 1. Integers are
    smoothed like any other draws here.

    Examples:
        >>> grid, density = density_curve(np.random.default_rng(0).normal(size=10_000))
        >>> print(np.interp(0, grid, density).round(1))
        0.4
    """

    def of_draws(sets: Sets) -> Curve:
        grid, density = sets.run(_curve)
        return Curve(sets.draws.with_unit(grid), sets.draws.with_unit(density, -1))

    return Options(**options).map(samples, of_draws)


def _either(estimate: Spacings, counted: Any, smoothed: Any, *args: Any) -> Any:
    """Each row's result by the method that suits it."""
    xp, rows = estimate.xp, estimate.is_counted
    if estimate.draws.is_discrete:
        return counted(estimate, *args)
    if xp is np and not rows.any():
        return smoothed(estimate, *args)
    pairs = zip(counted(estimate, *args), smoothed(estimate, *args), strict=True)
    return [xp.where(rows, a, b) for a, b in pairs]


def _mode(draws: Empirical) -> Any:
    (peak,) = _either(Spacings(draws), _commonest, _peak)
    return (peak if draws.period is None else peak - draws.turns(peak))[:, 0]


def _commonest(estimate: Spacings) -> list[Any]:
    mass = estimate.steps[1] - estimate.steps[0]
    top = mass >= mass.max(axis=1, keepdims=True) - estimate.draws.rounding
    return [ops.take(estimate.draws.x, top.argmax(axis=1, keepdims=True))]


def _peak(estimate: Spacings) -> list[Any]:
    xp, draws, edges, (level, error) = estimate.xp, estimate.draws, estimate.edges, estimate.fit
    # A few repeated draws far out can make a tall spike, but a very uncertain one.
    best = (level - 10 * xp.maximum(error - 0.25, 0)).argmax(axis=1, keepdims=True)
    last = level.shape[1] - 1
    left, top, right = (ops.take(level, xp.clip(best + i, 0, last)) for i in (-1, 0, 1))
    bend = 2 * top - left - right
    offset = xp.clip((right - left) / xp.where(bend > 0, 2 * bend, 1), -0.5, 0.5)
    peak = ops.interpolate(edges, best + 0.5 + offset)
    if draws.lower is None:
        return [peak]
    # A bound is the mode if the density stays level with the top all the way to it. The less
    # probability lies between them, the clearer a fall must be.
    cell, below = xp.arange(last + 1), xp.asarray(estimate.shares)[best]
    for bound, edge, between, share in [
        (draws.upper, edges[:, -1:], cell >= best, 1 - below),
        (draws.lower, edges[:, :1], cell <= best, below),
    ]:
        falls = between & (level < top - xp.maximum(4.5 - 9 * share, 1) * error)
        peak = xp.where((edge == bound) & ~falls.any(axis=1, keepdims=True), bound, peak)
    return [peak]


def _curve(draws: Empirical) -> tuple[Any, Any]:
    xp, estimate = draws.xp, Spacings(draws)
    edges = estimate.edges
    span = edges[:, -1:] - edges[:, :1]
    widths, density = xp.diff(edges, axis=1) / span, xp.exp(estimate.fit[0])

    def pooled(x: Any) -> Any:
        return xp.pad(x, ((0, 0), (1, 0))) + xp.pad(x, ((0, 0), (0, 1)))

    # Pooling the two cells at an edge keeps a peak from spilling into the wide gap beside it.
    widths = xp.maximum(widths, 1e-30)
    density = pooled(density * widths) / pooled(widths)
    return edges, density / (density * pooled(widths) / 2).sum(axis=1, keepdims=True) / span


def _region(estimate: Spacings, prob: Any, count: int) -> tuple[Any, Any]:
    xp, draws = estimate.xp, estimate.original
    lower, upper = _either(estimate, _counted_region, _smoothed_region, prob, count)
    if draws.period is None:
        return lower, upper
    turns = draws.turns(lower)
    order = xp.argsort(lower - turns, axis=1)
    return ops.take(lower - turns, order), ops.take(upper - turns, order)


def _threshold(xp: Any, level: Any, mass: Any, prob: Any) -> Any:
    """The greatest level such that the cells at or above it hold more than `prob`."""
    return Empirical(xp, level, weights=mass).quantile(xp.ones((1, 1)) - prob)


def _counted_region(estimate: Spacings, prob: Any, count: int) -> tuple[Any, Any]:
    xp, x, cdf = estimate.xp, estimate.draws.x, estimate.draws.cdf
    mass = estimate.steps[1] - estimate.steps[0]
    inside = mass >= _threshold(xp, mass, cdf - ops.shifted(cdf, 0), prob) - estimate.draws.rounding
    return _pieces(xp, x, x, inside, lambda previous: x - ops.take(x, previous) > 1, count)


def _smoothed_region(estimate: Spacings, prob: Any, count: int) -> list[Any]:
    xp, cells = estimate.xp, len(estimate.shares) - 1
    position = np.arange(cells * _REFINEMENT + 1) / _REFINEMENT
    shares = np.interp(position, np.arange(cells + 1), estimate.shares)
    edges = estimate.value_at(shares)
    centers = np.clip((position[1:] + position[:-1]) / 2 - 0.5, 0, cells - 1)
    centers = xp.broadcast_to(centers, (len(edges), len(centers)))
    level = ops.interpolate(estimate.fit[0], centers)
    # A cell is lower where it spans a stretch far emptier than its level allows.
    widths = xp.diff(edges, axis=1) / (edges[:, -1:] - edges[:, :1])
    level = xp.minimum(level, 1.5 + xp.log(np.diff(shares) / xp.where(widths > 0, widths, 1e-30)))
    threshold = _threshold(xp, level, xp.broadcast_to(np.diff(shares), level.shape), prob)
    deepest = level.reshape(-1, cells, _REFINEMENT).argmin(axis=2, keepdims=True)
    floors = estimate.valleys[..., None] & (xp.arange(_REFINEMENT) == deepest)
    valleys = (floors.reshape(level.shape) & (level < threshold)).cumsum(axis=1)
    lower, upper = _pieces(
        xp,
        edges[:, :-1],
        edges[:, 1:],
        level >= threshold,
        lambda previous: valleys > ops.take(valleys, previous),
        max(count, 2),
    )
    single = xp.isnan(lower[:, 1:2]) & (xp.arange(lower.shape[1]) == 0)
    low, high = estimate.original.hpd(prob)
    lower, upper = xp.where(single, low, lower), xp.where(single, high, upper)
    if count == 1:
        return [lower[:, :1], xp.fmax(upper[:, :1], upper[:, 1:])]
    return [lower, upper]


def _pieces(xp: Any, lows: Any, highs: Any, inside: Any, is_apart: Any, count: int) -> Any:
    """Join the cells that are `inside` into at most `count` intervals, split at the widest gaps.

    `is_apart(previous)` says whether each cell is separate from the last before it that is inside.
    """
    n = inside.shape[1]
    latest = ops.running_max(xp.where(inside, xp.arange(n), -1))
    before = ops.shifted(latest, -1)
    previous = xp.maximum(before, 0)
    splits = inside & (before >= 0) & is_apart(previous)
    gaps = xp.where(splits, lows - ops.take(highs, previous), -1)
    widest = xp.argsort(-gaps, axis=1, stable=True)[:, : count - 1]
    cuts = xp.sort(xp.where(ops.take(splits, widest), widest, n), axis=1)
    cuts = xp.pad(cuts, ((0, 0), (0, count - cuts.shape[1])), constant_values=n)
    starts = xp.concatenate([inside.argmax(axis=1, keepdims=True), cuts[:, :-1]], axis=1)
    ends = xp.maximum(ops.take(latest, cuts - 1), 0)
    lower, upper = ops.take(lows, xp.minimum(starts, n - 1)), ops.take(highs, ends)
    return xp.where(starts < n, lower, np.nan), xp.where(starts < n, upper, np.nan)
