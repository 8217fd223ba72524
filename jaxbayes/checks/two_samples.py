"""The tests of two samples, as statistics of rows for the runner."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxbayes.checks.nulls import merged, supremum, ties
from jaxbayes.checks.samples import TestResult
from jaxbayes.summaries import ops

_NEGLIGIBLE = 0.1
"""Ties that move a large sample's Cramér-von Mises p-value by less than this leave it SciPy's."""


def kolmogorov_smirnov(xp: Any, x: Any, y: Any) -> TestResult:
    distance = xp.abs(_merge(xp, x, y).after).max(axis=1) / float(x.shape[1] * y.shape[1])
    return TestResult(distance, supremum.two_samples(xp, distance, x, y))


def cramer_von_mises(xp: Any, x: Any, y: Any) -> TestResult:
    n, m = x.shape[1], y.shape[1]
    both, total, pairs = _merge(xp, x, y), float(n + m), float(n * m)
    null = functools.partial(merged.cramer_von_mises, xp, n=n, m=m)
    squares = ops.dot(both.before, both.before) + ops.dot(both.after, both.after)
    distance = squares / (2 * pairs * total**2)
    if both.is_untied:
        return TestResult(distance, null(distance))

    def as_squares(first: Any, last: Any) -> ties.SumOfSquares:
        # A group's end counts half for each point of the group, and of the next.
        following = ops.take(last, xp.minimum(last + 1, n + m - 1))
        return ties.SumOfSquares((following - first + 1) / (2 * pairs), first, last, 0)

    # Anderson's T adds a term that the ties alone can make large, whatever the distributions.
    tied, lean = both.last - both.first + 1.0, (n - m) / total
    drift = lean * (tied**2 - 1) / 12 * lean + lean * tied * (both.after - both.before) / (
        4 * total
    )
    statistic = distance + drift.sum(axis=1) / pairs
    usual, pvalue = null(statistic), _given_ties(xp, distance, null, as_squares, both, n)
    close = (min(n, m) >= ties.FEW) & (xp.abs(usual - pvalue) < _NEGLIGIBLE * pvalue)
    return TestResult(statistic, xp.where(close, usual, pvalue))


def anderson_darling(xp: Any, x: Any, y: Any) -> TestResult:
    n, m = x.shape[1], y.shape[1]
    if n + m < 4:
        raise ValueError(f"The two samples need at least 4 points between them, not {n + m}.")
    both, total = _merge(xp, x, y), float(n + m)
    null = functools.partial(merged.anderson_darling, xp, n=n, m=m)

    def weight(first: Any, last: Any) -> Any:
        below = (first + last + 1) / 2
        return (
            (total - 1)
            * total
            / (n * m)
            / (below * (total - below) - total * (last - first + 1) / 4)
        )

    def as_squares(first: Any, last: Any) -> ties.SumOfSquares:
        return ties.SumOfSquares(weight(first, last) * (last - first + 1), first, last, 0.5)

    excess = (both.before + both.after) / (2 * total)
    statistic = (weight(both.first, both.last) * excess**2).sum(axis=1)
    pvalue = (
        null(statistic) if both.is_untied else _given_ties(xp, statistic, null, as_squares, both, n)
    )
    return TestResult((statistic - 1) / merged.anderson_darling_std(n, m), pvalue)


class _Merged(NamedTuple):
    """Samples of n and m points in one ascending order, with an entry for each point.

    Attributes:
        before: The gap n m (F_n - G_m) just below the point. It is NaN in a row that holds a NaN.
        after: The gap at the point, with all of its ties counted.
        first: The place, from 0, of the first of those ties.
        last: The place of the last.
        from_x: Whether the point is from the first sample.
        is_untied: Whether it is known that no row has ties.
    """

    before: Any
    after: Any
    first: Any
    last: Any
    from_x: Any
    is_untied: bool = False


def _merge(xp: Any, x: Any, y: Any) -> _Merged:
    n, m = x.shape[1], y.shape[1]
    ordered, order = ops.sort_with_order(xp.concatenate([x, y], axis=1))
    from_x, place = order < n, xp.arange(n + m)
    seen = xp.cumsum(from_x, axis=1, dtype=int)
    gap = float(m) * seen - float(n) * (place + 1 - seen)
    gap += xp.where(xp.isnan(ordered[:, -1:]), xp.nan, 0)
    before = ops.shifted(gap, 0)
    starts = ordered[:, 1:] != ordered[:, :-1]
    if xp is np and starts.all():
        return _Merged(before, gap, place, place, from_x, is_untied=True)
    edge = xp.ones_like(from_x[:, :1])
    first = ops.running_max(xp.concatenate([edge, starts], axis=1) * place)
    ends = xp.concatenate([starts, edge], axis=1)
    last = n + m - 1 - ops.running_max(ends * place[::-1], reverse=True)
    return _Merged(ops.take(before, first), ops.take(gap, last), first, last, from_x)


def _given_ties(
    xp: Any,
    statistic: Any,
    null: Callable[[Any], Any],
    as_squares: Callable[[Any, Any], ties.SumOfSquares],
    both: _Merged,
    n: int,
) -> Any:
    """The p-value of the statistic without ties that has the same standard score, or a count."""
    place = xp.arange(both.last.shape[1])[None]
    m, tied = place.size - n, as_squares(both.first, both.last)
    (mean, variance), (usual_mean, usual_variance) = (
        form.moments(xp, n, m) for form in (tied, as_squares(place, place))
    )
    # If all the points are tied there is no variance, and nothing to be surprised by.
    stretch = xp.sqrt(usual_variance / xp.where(variance > 0, variance, 1))
    matched = (usual_mean + (statistic - mean) * stretch) * (variance > 0)
    pvalue = null(xp.where((both.first == both.last).all(axis=1), statistic, matched))
    if min(n, m) < ties.FEW:
        pvalue = tied.recounted(xp, pvalue, both.from_x == (n <= m), min(n, m))
    return xp.where(xp.isnan(statistic), xp.nan, pvalue)
