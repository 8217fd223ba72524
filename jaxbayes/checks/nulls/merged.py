"""Null distributions of the quadratic statistics of two samples, merged in a random order."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from jaxbayes.checks.nulls import counting, quadratic

LISTED_UP_TO = 200_000
"""The most orders whose statistics are listed one by one. Past it, they are counted in bins."""

_ANDERSON_DARLING_VARIANCE = 2 * (math.pi**2 - 9) / 3


def cramer_von_mises(xp: Any, statistic: Any, n: int, m: int) -> Any:
    """P(T >= statistic), for Anderson's (1962) T."""
    total, small = n + m, _small(n, m)
    if _is_countable(n, m) and (small or max(n, m) < 30):
        u = n * m * (total * statistic + (4 * n * m - 1) / 6)
        return _cramer_von_mises_table(max(n, m), min(n, m)).pvalue(xp, u)
    spread = 4 * n * m * total - 3 * (n * n + m * m) - 2 * n * m
    variance = (total + 1) * spread / (180 * total**2 * n * m)
    wanted = 1 / 45 - (1 / (60 * small) if small else 0)
    matched = 1 / 6 + (statistic - (1 + 1 / total) / 6) * math.sqrt(wanted / variance)
    return quadratic.cramer_von_mises(xp, matched, small)


def anderson_darling(xp: Any, statistic: Any, n: int, m: int) -> Any:
    """P(A² >= statistic), for Scholz and Stephens's (1987) midrank statistic, not standardised."""
    if _is_countable(n, m):
        return _anderson_darling_table(max(n, m), min(n, m)).pvalue(xp, statistic)
    small = _small(n, m)
    wanted = _ANDERSON_DARLING_VARIANCE + ((10 - math.pi**2) / small if small else 0)
    matched = 1 + (statistic - 1) * math.sqrt(wanted) / anderson_darling_std(n, m)
    return quadratic.anderson_darling(xp, matched, small)


@functools.lru_cache(maxsize=256)
def anderson_darling_std(n: int, m: int) -> float:
    """The statistic's standard deviation, by Scholz and Stephens's equation 4 for two samples."""
    total, inverses = n + m, 1 / np.arange(1, n + m)
    sizes, h = 1 / n + 1 / m, inverses.sum()
    g = inverses[1:] @ np.cumsum(inverses[:0:-1])
    cubic = [
        4 * g - 6 + (10 - 6 * g) * sizes,
        12 * g + 8 * h - 22 + (2 * g - 14 * h - 4) * sizes,
        36 * h + 4 + (2 * h - 6) * sizes,
        24,
    ]
    return math.sqrt(np.polyval(cubic, total) / ((total - 1) * (total - 2) * (total - 3)))


def _is_countable(n: int, m: int) -> bool:
    """Whether every order of the two samples can be counted in a fraction of a second."""
    return n * m <= 10_000 and max(n, m) <= 250


def _small(n: int, m: int) -> int | None:
    """Against a large sample, a small one's statistic is nearly its one-sample statistic."""
    return min(n, m) if min(n, m) < quadratic.SMALL else None


class _Table(NamedTuple):
    """`above[i]` is the p-value of a sum that is over `limits[i - 1]`, and at most `limits[i]`."""

    limits: np.ndarray
    above: np.ndarray

    def pvalue(self, xp: Any, total: Any) -> Any:
        # Sums that are equal but for rounding are equally extreme.
        least = total * (1 - 16 * xp.finfo(total.dtype).eps)
        index = xp.searchsorted(xp.asarray(self.limits[:-1]), least)
        return xp.where(xp.isnan(total), xp.nan, xp.asarray(self.above)[index])


def _counted(first: np.ndarray, second: np.ndarray, unit: int = 0) -> _Table:
    """The distribution of a sum along the merged samples, of multiples of `unit` if given."""
    n, m = len(first), second.shape[1]
    orders = math.comb(n + m, n)
    if orders <= LISTED_UP_TO:
        sums = np.sort(counting.every_interleaving(first, second))
        return _Table(sums * (1 + 1e-12), np.arange(orders, 0, -1) / orders)
    greatest = first[:, 0].sum() + second[-1].sum()
    step = max(unit, greatest / min(2**18, 3e8 / (n * m)))

    def rounded(terms: np.ndarray, axis: int) -> np.ndarray:
        # Running totals are rounded, so that errors don't pile up along a run from one sample.
        return np.diff(np.rint(terms.cumsum(axis) / step).astype(int), axis=axis, prepend=0)

    above = counting.over_interleavings(rounded(first, 0), rounded(second, 1))
    index = np.arange(len(above))
    if step != unit:
        # Where few orders are as extreme, rounding must not lose the one that was observed.
        padded = above[np.maximum(index - min(n, m) - 2, 0)]
        above = np.minimum.accumulate(np.where(above * orders < 1000, padded, above))
    return _Table((index + 0.125) * step, above)


@functools.lru_cache(maxsize=16)
def _cramer_von_mises_table(n: int, m: int) -> _Table:
    i, j = np.indices((n + 1, m + 1))
    return _counted((n * j**2)[:-1], (m * i**2)[:, :-1], math.gcd(n, m))


@functools.lru_cache(maxsize=16)
def _anderson_darling_table(n: int, m: int) -> _Table:
    i, j = np.indices((n + 1, m + 1))
    total, below = n + m, i + j + 0.5
    weight = (total - 1) / (total * n * m) / (below * (total - below) - total / 4)
    first, second = (weight * (i * m - j * n + move / 2) ** 2 for move in (m, -n))
    return _counted(first[:-1], second[:, :-1])
