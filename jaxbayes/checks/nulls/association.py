"""Null distributions of correlation coefficients."""

import functools
import math
from typing import Any

import numpy as np

from jaxbayes.checks.nulls import counting, ties
from jaxbayes.checks.nulls.curve import Curve, curve
from jaxbayes.summaries import ops

STUDENT_FROM = ties.FEW
"""The smallest sample for which Spearman's coefficient is given the distribution of Pearson's."""


def pearson(xp: Any, r: Any, n: int) -> Any:
    """P(|R| >= |r|) for `n` independent normal pairs."""
    if n <= 2:
        return xp.where(xp.isnan(r), xp.nan, xp.ones_like(r))
    return _pearson_curve(n).pvalue(xp, xp.arctanh(xp.abs(r)))


def spearman(xp: Any, rho: Any, x: Any, y: Any) -> Any:
    """P(|R| >= |rho|) when the rows `x` and `y`, of ranks less their mean, are paired at random."""
    n = x.shape[1]
    spread = (n**3 - n) / 12
    if n >= STUDENT_FROM:
        pvalue = pearson(xp, rho, n)
    else:
        log_p = xp.asarray(_spearman_table(n))
        squares = (1 - xp.abs(rho)) * spread
        pvalue = xp.exp(xp.interp(squares, xp.arange(len(log_p), dtype=float), log_p))
    # Student's formula gives 0 for perfect order, which 2 permutations in n! reach.
    pvalue = xp.maximum(pvalue, 2 * math.exp(-math.lgamma(n + 1)))
    lost = 1 - xp.minimum(ops.dot(x, x), ops.dot(y, y)) / spread
    if xp is np and not (lost > 1e-9).any():
        return pvalue
    patterns = xp.stack([ops.sort(x), ops.sort(y)], axis=1)
    if n < STUDENT_FROM:
        orders, complete = ties.permutations(n)
        wanted = ties.is_worth_counting(lost, complete)
        # Ranks are halves, so these sums are exact.
        observed = xp.abs(ops.dot(x, y))

        def null(pattern: Any) -> Any:
            return xp.abs(pattern[1].take(orders) @ pattern[0])

        pvalue = ties.recounted(xp, pvalue, null, patterns, observed, wanted, complete)
    # Permutations within ties change nothing, so at least they are as extreme.
    pvalue = xp.maximum(pvalue, xp.exp(_log_share_within_ties(xp, patterns).max(axis=1)))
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


def _log_share_within_ties(xp: Any, ordered: Any) -> Any:
    """The log of the product of g! over the groups of g ties, over n!, from sorted ranks."""
    n = ordered.shape[-1]
    place = xp.arange(1, n + 1)
    offset = place - (n + 1) / 2 - ordered
    return xp.log((2 * xp.abs(offset) + (offset >= 0)) / place).sum(axis=-1)
