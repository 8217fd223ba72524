"""The empirical distribution of each row of draws: its quantiles and its narrowest window."""

import fractions
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxbayes.summaries import ops


class lazy:
    """`functools.cached_property`, without the lock that Python 3.11 shares among all threads."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        value = vars(instance)[self.compute.__name__] = self.compute(instance)
        return value


@functools.lru_cache(maxsize=256)
def window(prob: float, n: int) -> int:
    """floor(prob n), on the decimal as typed: 0.57 of 100 is 57, though 0.57 * 100 < 57."""
    return min(int(fractions.Fraction(str(prob)) * n), n - 1)


def narrowest(xp: Any, starts: Any, ends: Any) -> tuple[Any, Any]:
    """The first of each row's narrowest windows, as columns."""
    widths = ends - starts
    if widths.dtype.kind == "i":
        # A difference of signed integers may wrap around. Unsigned, it is right again.
        widths = widths.view(f"u{widths.dtype.itemsize}")
    if xp is np and len(widths) == 1:
        at = widths.argmin()
        return starts[:, at, None], ends[:, at, None]
    best = widths.argmin(axis=1, keepdims=True)
    return ops.take(starts, best), ops.take(ends, best)


class Empirical:
    """Rows of draws, sorted at most once, with their weights, bounds and period.

    A draw that doesn't count (masked, omitted, or of zero weight) becomes a weightless copy of the
    row's greatest. Draws on a circle are unwrapped about their circular mean.

    Attributes:
        unsorted: The draws in their own order.
        weights: Their weights, at most 1, or None if all count alike.
        void: Which rows have no meaning.
        count: How many draws count, in each row.
    """

    def __init__(
        self,
        xp: Any,
        x: Any,
        present: Any = None,
        weights: Any = None,
        lower: Any = None,
        upper: Any = None,
        period: Any = None,
        *,
        omit: bool = False,
    ) -> None:
        self.xp, self.is_weighted = xp, weights is not None
        self.is_discrete = x.dtype.kind in "biu"
        x = ops.compact(ops.floats(x))
        self.lower, self.upper, self.period = (
            None if value is None else value.astype(x.dtype) for value in (lower, upper, period)
        )
        if xp is np and weights is not None and weights.strides[0] == 0:
            weights = weights[:1]  # Shared by all rows, so prepared once.
        if omit:
            present = ~xp.isnan(x) if present is None else present & ~xp.isnan(x)
        if present is not None:
            weights = present if weights is None else xp.where(present, weights, 0)
        self.count = x.shape[1]
        unusable = False
        if weights is not None:
            counts = weights != 0
            if xp is not np or not counts.all():
                self.count = counts.sum(axis=1, keepdims=True)
                x = xp.where(counts, x, xp.where(counts, x, -xp.inf).max(axis=1, keepdims=True))
            signed = weights.astype(float)
            weights = abs(signed) / abs(signed).max(axis=1, keepdims=True)
            unusable = ((signed < 0) | xp.isnan(weights)).any(axis=1, keepdims=True)
        if period is not None:
            x = self._unwrapped(x, weights, self.period)
        self.unsorted, self.weights = x, weights
        self.least, self.greatest = x.min(axis=1, keepdims=True), x.max(axis=1, keepdims=True)
        # XLA's maximum may pass over a NaN.
        self.missing = xp.isnan(self.greatest if xp is np else x).any(axis=1, keepdims=True)
        self.outside = xp.zeros_like(self.missing)
        if lower is not None:
            self.outside = (self.least < self.lower) | (self.greatest > self.upper)
        self.void = self.missing | self.outside | unusable

    @lazy
    def ranked(self) -> tuple[Any, Any]:
        """The sorted draws, and the order that sorts them."""
        return ops.sort_with_order(self.unsorted)

    @lazy
    def x(self) -> Any:
        """The sorted draws. If their order is needed too, ask for `ranked` first."""
        if self.weights is None and "ranked" not in vars(self):
            return ops.sort(self.unsorted)
        return self.ranked[0]

    @lazy
    def cdf(self) -> Any:
        """The share of the weight up to and including each of `x`."""
        xp, n = self.xp, self.x.shape[1]
        if self.weights is None:
            return xp.broadcast_to(xp.arange(1, n + 1) / n, self.x.shape)
        cumulative = ops.running_sum(ops.take(self.weights, self.ranked[1]))
        cumulative /= cumulative[:, -1:].copy()
        return cumulative

    def average(self, values: Any) -> Any:
        """The weighted mean of one value for each of `unsorted`, as a column."""
        if self.weights is None:
            return values.mean(axis=1, keepdims=True)
        total = (values * self.weights).sum(axis=1, keepdims=True)
        return (total / self.weights.sum(axis=1, keepdims=True)).astype(values.dtype)

    @lazy
    def standardized(self) -> tuple[Any, Any, Any]:
        """The mean, the range, and deviations in units of it, whose powers can't overflow."""
        xp, span = self.xp, self.greatest - self.least
        rough = xp.clip(self.average(self.unsorted), self.least, self.greatest)
        deviations = self.unsorted - rough
        deviations /= xp.where(span > 0, span, 1)
        rest = self.average(deviations)
        deviations -= rest
        return xp.where(xp.isfinite(rough), rough + rest * span, rough), span, deviations

    @lazy
    def squares(self) -> Any:
        """The squares of those deviations."""
        return self.standardized[2] ** 2

    @lazy
    def std(self) -> Any:
        """The standard deviation, with Bessel's correction unless there are weights."""
        bessel = 1 if self.is_weighted else self.xp.divide(self.count, self.count - 1)
        return self.standardized[1] * self.xp.sqrt(self.average(self.squares) * bessel)

    def finish(self, result: Any) -> Any:
        """A result in the draws' precision, as NaN in the rows that have no meaning."""
        # A product, where `where` would give such a row a gradient of zero.
        factor = self.xp.where(self.void, np.nan, 1).astype(self.unsorted.dtype)
        return jax.tree.map(
            lambda y: y.astype(factor.dtype) * factor.reshape((-1,) + (1,) * (y.ndim - 1)), result
        )

    @lazy
    def effective_size(self) -> Any:
        """Kish's effective number of draws, as a column."""
        if self.weights is None:
            return self.xp.full((len(self.unsorted), 1), float(self.count))
        total = self.weights.sum(axis=1, keepdims=True)
        return total**2 / (self.weights**2).sum(axis=1, keepdims=True)

    def quantile(self, q: Any) -> Any:
        """NumPy's default quantiles, or `inverted_cdf` with weights. `q` is (rows or 1, k)."""
        xp, n = self.xp, self.x.shape[1]
        q = xp.broadcast_to(xp.asarray(q, float), (len(self.x), np.shape(q)[-1]))
        if self.is_weighted:
            index = ops.count_below(self.cdf, q - self.rounding)
            return ops.take(self.x, xp.where(q < 1, xp.minimum(index, n - 1), n - 1))
        position = q * (self.count - 1)
        index = xp.clip(xp.floor(position).astype(int), 0, n - 1)
        a, b = ops.take(self.x, index), ops.take(self.x, xp.minimum(index + 1, n - 1))
        t = position - index
        between = xp.where(t < 0.5, a + (b - a) * t, b - (b - a) * (1 - t))
        beside_infinity = xp.where(t == 0, a, a + b)
        return xp.where(xp.isinf(a) | xp.isinf(b), beside_infinity, between).astype(a.dtype)

    def windows(self, prob: Any) -> tuple[Any, Any]:
        """The ends of the shortest window from each draw that holds more than `prob`.

        `prob` is a number or a column. Where there is no such window, the first is repeated.
        """
        xp, x, n = self.xp, self.x, self.x.shape[1]
        ends = x if self.period is None else xp.concatenate([x, x + self.period], axis=1)
        if self.weights is None and isinstance(prob, float):
            w = window(prob, n)
            starts = n - w if self.period is None else n
            return x[:, :starts], ends[:, w : w + starts]
        slack = self.rounding
        if not isinstance(prob, float):
            slack = max(slack, float(np.finfo(prob.dtype).eps))
        if self.period is not None:
            reach = prob + slack + ops.shifted(self.cdf, 0)
            turns = xp.concatenate([self.cdf, 1 + self.cdf], axis=1)
            last = ops.count_below(turns / 2, reach / 2)
            return x, ops.take(ends, xp.minimum(last, xp.arange(n) + n - 1))
        rest = 1 - prob - slack
        below, above = self._tail_shares(rest)
        starts = min(ops.columns_needed(below < rest) + 1, below.shape[1])
        spare = rest - ops.shifted(below[:, :starts], 0)
        ends = ops.take(x, xp.maximum(n - 1 - ops.count_below(above, spare), 0))
        return xp.where(spare > 0, x[:, :starts], x[:, :1]), xp.where(spare > 0, ends, ends[:, :1])

    def _tail_shares(self, rest: Any) -> tuple[Any, Any]:
        """The running share of the weight inward from each end, at least as far as `rest`."""
        if self.weights is None:
            return self.cdf, self.cdf
        order, total = self.ranked[1], self.weights.sum(axis=1, keepdims=True)
        n = order.shape[1]
        count = int(1.5 * n * np.fmin(rest, 1).max(initial=0)) + 16 if self.xp is np else n
        while True:
            below, above = (
                ops.running_sum(ops.take(self.weights, end[:, :count])) / total
                for end in (order, order[:, ::-1])
            )
            if count >= n or not (np.minimum(below[:, -1:], above[:, -1:]) <= rest).any():
                return below, above
            count *= 4

    def hpd(self, prob: Any) -> tuple[Any, Any]:
        """The narrowest window, as columns. It ends on a bound where the density says so."""
        xp = self.xp
        starts, ends = self.windows(prob)
        low, high = narrowest(xp, starts, ends)
        if self.period is not None:
            return low - self.turns(low), high - self.turns(low)
        if self.lower is None or self.is_discrete:
            return low, high
        below, above = ends[:, :1], starts.max(axis=1, keepdims=True)
        at_lower = self._reaches(self.lower, 1, prob, below - self.lower - (high - low))
        at_upper = self._reaches(self.upper, -1, prob, self.upper - above - (high - low))
        at_lower &= ~at_upper | (below - self.lower <= self.upper - above)
        low = xp.where(at_lower, self.lower, xp.where(at_upper, above, low))
        return low, xp.where(at_lower, below, xp.where(at_upper, self.upper, high))

    def turns(self, angle: Any) -> Any:
        """The whole periods by which `angle` lies past the cycle that starts at the least draw."""
        cycles = (angle - self._origin) / self.period + 16 * np.finfo(angle.dtype).eps
        return self.xp.floor(cycles) * self.period

    def _reaches(self, bound: Any, side: int, prob: Any, excess: Any) -> Any:
        """Whether the interval that starts on `bound` is the HPD, as far as the draws can tell.

        It is if the density on the bound is at least that at its far end, and it is no wider than
        the narrowest window, by `excess`, than noise explains. The first density is a straight
        line fitted to a strip of draws, so that one that falls to zero at the bound is seen to.
        """
        xp, size = self.xp, self.effective_size
        rest = xp.minimum(prob, 1 - prob)
        strip = xp.minimum(2 * xp.sqrt(rest) / xp.cbrt(size), 0.5)
        half = xp.minimum(strip, rest / 2)
        inside = strip * np.append(np.arange(0.5, 16) / 16, 1)
        shares = xp.concatenate([inside, prob - half, prob + half], axis=1)
        depth = side * (self.quantile(shares if side > 0 else 1 - shares) - bound)
        width = depth[:, 16:17]
        density = strip / width * (4 - 6 * depth[:, :16].mean(axis=1, keepdims=True) / width)
        spacing = (depth[:, -1:] - depth[:, -2:-1]) / (2 * half)
        return (density * spacing >= 1) & (excess <= 3 * spacing * xp.sqrt(strip / size))

    @property
    def rounding(self) -> float:
        """Shares of the weight that differ by less than this are taken as equal."""
        return 1e-10 if self.xp is np or jax.config.jax_enable_x64 else 3e-7

    def _unwrapped(self, x: Any, weights: Any, turn: Any) -> Any:
        xp = self.xp
        self._origin = x.min(axis=1, keepdims=True)
        angle = (x - self._origin) * (2 * np.pi / turn)
        weights = 1 if weights is None else weights
        sine, cosine = ((f(angle) * weights).sum(axis=1, keepdims=True) for f in (xp.sin, xp.cos))
        centre = self._origin + xp.arctan2(sine, cosine) / (2 * np.pi) % 1 * turn
        return x - turn * xp.round((x - centre) / turn).astype(x.dtype)
