"""Null distributions of correlation coefficients."""

import functools
import itertools
import math
from typing import Any

import numpy as np
from jax import lax

from jaxbayes.checks.nulls import counting
from jaxbayes.checks.nulls.curve import Curve, curve

ENUMERATED_UP_TO = 8
"""The largest sample with ties whose permutations are all tried."""

STUDENT_FROM = 30
"""The smallest sample for which Spearman's coefficient is given the distribution of Pearson's."""


def pearson(xp: Any, r: Any, n: int) -> Any:
    """P(|R| >= |r|) for `n` independent normal pairs."""
    if n <= 2:
        return xp.where(xp.isnan(r), xp.nan, xp.ones_like(r))
    return _pearson_curve(n).pvalue(xp, xp.arctanh(xp.abs(r)))


def spearman(xp: Any, rho: Any, x: Any, y: Any) -> Any:
    """P(|R| >= |rho|) when the rows of ranks `x` and `y` are paired at random."""
    n = x.shape[1]
    if n >= STUDENT_FROM:
        # Student's formula gives 0 for perfect order, which 2 permutations in n! reach.
        return xp.maximum(pearson(xp, rho, n), 2 * math.exp(-math.lgamma(n + 1)))
    log_p = _spearman_table(n)
    squares = (1 - xp.abs(rho)) * (n**3 - n) / 12
    pvalue = xp.exp(xp.interp(squares, xp.arange(len(log_p), dtype=float), xp.asarray(log_p)))
    # Permutations within ties change nothing, so at least they are as extreme.
    same = xp.maximum(_log_arrangements(xp, x), _log_arrangements(xp, y))
    pvalue = xp.maximum(pvalue, xp.exp(same - math.lgamma(n + 1)))
    if n <= ENUMERATED_UP_TO:
        pvalue = xp.where(same > 0, _enumerated(xp, x, y, same > 0), pvalue)
    return xp.where(xp.isnan(rho), xp.nan, pvalue)


@functools.lru_cache(maxsize=256)
def _pearson_curve(n: int) -> Curve:
    """In z = atanh |r|. (1 + R) / 2 has the distribution Beta(a, a), with a = n / 2 - 1."""
    from scipy.special import betainc

    root = math.sqrt(n - 2)
    end = math.acosh(math.exp(min(680 / (n - 2), 18)))  # Here p is about to underflow, or r is 1.
    z = np.sinh(np.linspace(0, math.asinh(root * end), 300)) / root
    p = 2 * betainc(n / 2 - 1, n / 2 - 1, 1 / (1 + np.exp(2 * z)))
    return curve((z, np.log(p)), slope=-(n - 2) * math.tanh(end))


@functools.lru_cache(maxsize=STUDENT_FROM)
def _spearman_table(n: int) -> np.ndarray:
    """The two-sided log p, with no ties, for half a sum of squared differences of 0, 1, ...

    Up to n = 14 it is all counted. Past that the far tail is, and the rest is the beta distribution
    with the exact variance and kurtosis, bent to meet the count. The shape of the bend is fitted
    to importance samples.
    """
    from scipy.special import betainc

    mean = (n**3 - n) / 12
    top = min(math.ceil(mean), int(230 * min(1, 17 / n) ** 1.2))
    log_p = np.log(2 * np.cumsum(counting.over_permutations(n, top))) - math.lgamma(n + 1)
    if top < mean:
        kurtosis = 3 * (25 * n**3 - 38 * n**2 - 35 * n + 72) / (25 * n * (n * n - 1))
        a = 3 / (3 - kurtosis) - 1.5
        rho = 1 - (np.arange(top, math.ceil(mean) + 1) + 0.5) / mean
        beta = np.log(2 * betainc(a, a, 0.5 - 0.5 * rho / math.sqrt((2 * a + 1) / (n - 1))))
        bend = rho**10 / np.sqrt(1 - rho**2)
        log_p = np.concatenate([log_p[:-1], beta + (log_p[-1] - beta[0]) * bend / bend[0]])
    return np.minimum(log_p, 0)


def _log_arrangements(xp: Any, ranks: Any) -> Any:
    """The log of the product of g!, over each row's groups of g ties."""
    place = xp.argsort(xp.argsort(ranks, axis=1), axis=1) + 1
    return xp.log(2 * xp.abs(place - ranks) + (place >= ranks)).sum(axis=1)


@functools.cache
def _permutations(n: int) -> np.ndarray:
    return np.array(list(itertools.permutations(range(n))))


def _enumerated(xp: Any, x: Any, y: Any, wanted: Any) -> Any:
    """The share of pairings that are as far from zero. Ranks are halves, so sums are exact."""
    n = x.shape[1]
    x, y = x - (n + 1) / 2, y - (n + 1) / 2

    def sizes(a: Any, b: Any) -> Any:
        return xp.abs((b[_permutations(n)] * a).sum(axis=1))

    observed = xp.abs((x * y).sum(axis=1))
    if xp is not np:
        return lax.map(lambda v: (sizes(*v[:2]) >= v[2]).mean(), (x, y, observed), batch_size=256)
    # Only the pattern of ties matters, and few patterns occur.
    rows = np.flatnonzero(wanted)
    patterns, kind = np.unique(np.sort(np.stack([x, y], 1)[rows]), axis=0, return_inverse=True)
    share = np.ones(len(x))
    for i, pattern in enumerate(patterns):
        null, mine = np.sort(sizes(*pattern)), rows[kind == i]
        share[mine] -= null.searchsorted(observed[mine]) / len(null)
    return share
