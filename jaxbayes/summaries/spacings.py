"""A density estimate from the spacings of the draws, smoothed along their ranks.

The draws are cut into cells of known probability, and a cell's density is that probability over its
width (Parzen 1979). Smoothing along ranks has no scale in x, so a long tail gets wide cells, a
narrow peak gets narrow ones wherever it lies, and no mass crosses a bound.
"""

from typing import Any

import numpy as np

from jaxbayes.summaries import ops, smoothing
from jaxbayes.summaries.empirical import Empirical, lazy, narrowest

_PROMINENCE = 3.5
"""Standard errors by which a peak must top a valley, to be more than noise."""

_ATOM = 40


class Spacings:
    """The estimate for rows of draws.

    Attributes:
        draws: The draws. A circle is cut where it is emptiest.
        shares: The probability below each edge of the cells.
    """

    def __init__(self, draws: Empirical) -> None:
        self.xp, self.original = draws.xp, draws
        self.draws = draws if draws.period is None else _cut_at_gap(draws)
        n = draws.unsorted.shape[1]
        self.shares = smoothing.edge_shares(int(np.clip(2 ** np.round(np.log2(n**0.55)), 8, 512)))

    @lazy
    def _may_tie(self) -> bool:
        x = self.draws.x
        return self.xp is not np or bool((x[:, 1:] == x[:, :-1]).any())

    @lazy
    def steps(self) -> tuple[Any, Any]:
        """The share of the weight below each sorted draw's value, and up to and including it."""
        xp, x, cdf = self.xp, self.draws.x, self.draws.cdf
        first = x != ops.shifted(x, np.nan)
        last = xp.roll(first, -1, axis=1)
        below = ops.running_max(xp.where(first, ops.shifted(cdf, 0), 0))
        return below, -ops.running_max(xp.where(last, -cdf, -1), reverse=True)

    @lazy
    def is_counted(self) -> Any:
        """Rows of integers, or of floats that are whole and repeat as counts do."""
        draws = self.draws
        few = 4 * (draws.greatest - draws.least) < draws.count
        whole = self._may_tie and (draws.x == self.xp.round(draws.x)).all(axis=1, keepdims=True)
        return (whole & few) | draws.is_discrete

    @lazy
    def _knots(self) -> tuple[Any, Any]:
        """The sorted draws, with infinite ones moved in, and the share of the weight at each."""
        xp, x = self.xp, self.draws.x
        if xp is not np or np.isinf(x[:, [0, -1]]).any():
            least = xp.where(x > -np.inf, x, np.inf).min(axis=1, keepdims=True)
            greatest = xp.where(x < np.inf, x, -np.inf).max(axis=1, keepdims=True)
            x = xp.where(x < least, least, xp.where(x > greatest, greatest, x))
        elif self.draws.weights is None and not self._may_tie:
            # One row of shares serves every row of draws.
            return x, np.r_[0, np.arange(1.5, x.shape[1] - 1) / x.shape[1], 1][None, : x.shape[1]]
        return x, xp.where(x == x[:, :1], 0, xp.where(x == x[:, -1:], 1, sum(self.steps) / 2))

    def value_at(self, shares: Any) -> Any:
        """Quantiles that spread tied draws between their neighbours, and run on to a near bound."""
        xp, draws, (x, middle) = self.xp, self.draws, self._knots
        shares = xp.broadcast_to(shares, (len(middle), shares.shape[-1]))
        index = ops.count_below(middle, shares)
        before, after = xp.maximum(index - 1, 0), xp.minimum(index, x.shape[1] - 1)
        low, high = ops.take(x, before), ops.take(x, after)
        start, stop = ops.take(middle, before), ops.take(middle, after)
        if self._may_tie:
            below, through = self.steps
            # A value that repeats far more than its neighbour is an atom, which keeps its place.
            border = ops.take(through, before)
            left, right = border - ops.take(below, before), ops.take(through, after) - border
            repeats_low = ops.take(x, xp.maximum(before - 1, 0)) == low
            repeats_high = ops.take(x, xp.minimum(after + 1, x.shape[1] - 1)) == high
            start = xp.where(repeats_low & (left > _ATOM * right), border, start)
            stop = xp.where(repeats_high & (right > _ATOM * left), border, stop)
        part = xp.clip((shares - start) / xp.where(stop > start, stop - start, 1), 0, 1)
        values = low + (high - low) * part
        if draws.lower is None:
            return values
        inner = draws.quantile(self.shares[None, [1, -2]])
        near_lower = draws.least - draws.lower <= 3 * (inner[:, :1] - draws.least)
        near_upper = draws.upper - draws.greatest <= 3 * (draws.greatest - inner[:, 1:])
        values = xp.where(near_lower & (shares <= 0), draws.lower, values)
        return xp.where(near_upper & (shares >= 1), draws.upper, values)

    @lazy
    def edges(self) -> Any:
        """The edges of the cells."""
        return self.value_at(self.shares)

    @lazy
    def fit(self) -> tuple[Any, Any]:
        """Each cell's log-density, in units of the whole range, and its standard error."""
        xp, draws, mass = self.xp, self.draws, np.diff(self.shares)
        span = self.edges[:, -1:] - self.edges[:, :1]
        widths = xp.diff(self.edges, axis=1) / xp.where(span > 0, span, 1)
        # An atom has no width. It gets the highest density in its row, and then some.
        finest = xp.where(widths > 0, widths, 1).min(axis=1, keepdims=True)
        raw = xp.log(mass / xp.where(widths > 0, widths, finest / 16))
        # Repeated draws add noise, which neighbouring cells reveal. The median of |Z| is 0.6745.
        bends = xp.diff(raw, 2, axis=1) ** 2 * mass[1:-1] / 6
        median = ops.sort(bends)[:, len(mass) // 2 - 1, None]
        noise = xp.maximum(median / 0.6745**2, 1 / draws.effective_size)
        bounded = None
        if draws.lower is not None:
            lower_half = xp.arange(len(mass)) < len(mass) // 2
            reached = self.edges[:, :1] == draws.lower, self.edges[:, -1:] == draws.upper
            bounded = xp.where(lower_half, *reached)
        return smoothing.smooth(xp, raw, noise, bounded)

    @lazy
    def valleys(self) -> Any:
        """The cells from which the density rises significantly, both ways, before it falls."""
        xp, (level, error) = self.xp, self.fit
        rise = level[:, None] - level[..., None]
        decisive = (rise < 0) | (
            rise**2 > _PROMINENCE**2 * (error[:, None] ** 2 + error[..., None] ** 2)
        )

        def climbs(rise: Any, decisive: Any) -> Any:
            ahead = decisive & ~np.tri(level.shape[1], dtype=bool)
            first = ahead.argmax(axis=2, keepdims=True)
            return ahead.any(axis=2) & (xp.take_along_axis(rise, first, axis=2)[..., 0] > 0)

        backwards = climbs(rise[:, ::-1, ::-1], decisive[:, ::-1, ::-1])
        return climbs(rise, decisive) & backwards[:, ::-1]


def _cut_at_gap(draws: Empirical) -> Empirical:
    xp, x, turn = draws.xp, draws.unsorted, draws.period
    low, high = narrowest(xp, *draws.windows(0.98))
    x = x - turn * xp.round((x - (low + high) / 2) / turn)
    line = Empirical(xp, x, weights=draws.weights)
    line.is_discrete = draws.is_discrete
    return line
