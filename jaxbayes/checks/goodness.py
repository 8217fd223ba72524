"""Tests of fit that compare a sample's empirical distribution with a given one, or another's."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpyro.distributions import Distribution

from jaxbayes.checks.nulls import merged, quadratic, supremum
from jaxbayes.checks.samples import TestResult, as_sample, as_samples, like
from jaxbayes.checks.uniforms import log_odds
from jaxbayes.core.precision import working_precision
from jaxbayes.summaries import ops
from jaxbayes.summaries.runner import run


def kolmogorov_smirnov(x: Any, distribution: Any, *, axis: int = 0) -> TestResult:
    r"""The Kolmogorov-Smirnov test, of the greatest distance between two distribution functions.

    $$D = \max_t |F_n(t) - F(t)|$$

    The p-value is for a distribution that was specified without looking at `x`. It is exact,
    except for two samples of unequal sizes when one has over 10,000 points. Ties between two
    samples make it too large, never too small. A sample that holds a NaN gives NaN.

    Args:
        x: Points along `axis`. Other axes hold separate samples.
        distribution: A continuous numpyro distribution, whose parameters broadcast to `x`. Or a
            second sample, of any length; a vector is set against every sample in `x`.
        axis: The axis of the points.

    Examples:
        >>> d, p = jb.checks.kolmogorov_smirnov([0.1, 0.2, 0.3, 0.4], dist.Uniform(0, 1))
        >>> print(f"{d:.1f} {p:.4f}")
        0.6 0.0674
    """
    return _test(_ks_one, _ks_two, x, distribution, axis)


def cramer_von_mises(x: Any, distribution: Any, *, axis: int = 0) -> TestResult:
    r"""The Cramér-von Mises test, of the mean squared distance between distribution functions.

    $$W^2 = n \int (F_n - F)^2 \, dF$$

    For two samples the statistic is Anderson's (1962) T, from midranks; its p-value assumes that
    ties are rare. The arguments are those of `kolmogorov_smirnov`.

    Examples:
        >>> t, p = jb.checks.cramer_von_mises([1, 2, 3], [4, 5, 6])
        >>> print(f"{t:.4f} {p:.2f}")
        0.5278 0.10
    """
    return _test(_cvm_one, _cvm_two, x, distribution, axis)


def anderson_darling(x: Any, distribution: Any, *, axis: int = 0) -> TestResult:
    r"""The Anderson-Darling test, which weighs the tails most.

    $$A^2 = n \int \frac{(F_n - F)^2}{F (1 - F)} \, dF$$

    For two samples the statistic is Scholz and Stephens's (1987) midrank form, standardised to mean
    0 and variance 1, as in SciPy. The arguments are those of `kolmogorov_smirnov`.

    Examples:
        >>> a, p = jb.checks.anderson_darling([-1.0, -0.3, 0.1, 0.6, 12.0], dist.Normal(0, 1))
        >>> print(f"{a:.2f} {p:.0e}")
        14.63 2e-07
    """
    return _test(_ad_one, _ad_two, x, distribution, axis)


def _test(
    one: Callable[..., TestResult], two: Callable[..., TestResult], x: Any, other: Any, axis: int
) -> TestResult:
    if not isinstance(other, Distribution):
        if isinstance(other, str) or callable(other) or hasattr(other, "cdf"):
            raise TypeError(
                "distribution must be a numpyro distribution, such as dist.Normal(0, 1), or a "
                f"second sample, not {other!r:.60}."
            )
        x, y, axis = as_samples(x, other, axis, "the second sample")
        return like(run(two, x, y, axis=axis), x, y)
    x, axis = as_sample(x, "x", axis)
    with working_precision():
        return like(run(one, log_odds(other, x), axis=axis), x)


def _excess(xp: Any, odds: Any) -> Any:
    """F at each of the sorted points, less the middle of the empirical function's step there."""
    n = odds.shape[1]
    return 0.5 * xp.tanh(0.5 * ops.sort(odds).astype(float)) - (xp.arange(n) - (n - 1) / 2) / n


def _ks_one(xp: Any, odds: Any) -> TestResult:
    n = odds.shape[1]
    distance = xp.abs(_excess(xp, odds)).max(axis=1) + 0.5 / n
    return TestResult(distance, supremum.one_sample(xp, distance, n))


def _cvm_one(xp: Any, odds: Any) -> TestResult:
    n = odds.shape[1]
    statistic = (_excess(xp, odds) ** 2).sum(axis=1) + 1 / (12 * n)
    return TestResult(statistic, quadratic.cramer_von_mises(xp, statistic, n))


def _ad_one(xp: Any, odds: Any) -> TestResult:
    n, z = odds.shape[1], ops.sort(odds).astype(float)
    # The textbook's sum cancels against n. This one adds divergences of F from its expected place.
    place = xp.arange(0.5, n) / n
    entropy = -place * xp.log(place)
    divergence = xp.log1p(xp.exp(-xp.abs(z)))
    divergence += xp.maximum(place[::-1] * z, -place * z)
    divergence -= entropy + entropy[::-1]
    statistic = 2 * divergence.sum(axis=1) + quadratic.least_anderson_darling(n)
    return TestResult(statistic, quadratic.anderson_darling(xp, statistic, n))


class _Merged(NamedTuple):
    """Samples of n and m points in one ascending order, with an entry for each point.

    Attributes:
        before: The gap n m (F_n - G_m) just below the point. It is NaN in a row that holds a NaN.
        after: The gap at the point, with all of its ties counted.
        first: The place, from 0, of the first of those ties.
        last: The place of the last.
        gap: The gap at the point, with only the ties before it counted.
        from_x: Whether the point is from the first sample.
    """

    before: Any
    after: Any
    first: Any
    last: Any
    gap: Any
    from_x: Any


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
        return _Merged(before, gap, place, place, gap, from_x)
    edge = xp.ones_like(from_x[:, :1])
    first = ops.running_max(xp.concatenate([edge, starts], axis=1) * place)
    ends = xp.concatenate([starts, edge], axis=1)
    last = n + m - 1 - ops.running_max(ends * place[::-1], reverse=True)
    return _Merged(ops.take(before, first), ops.take(gap, last), first, last, gap, from_x)


def _ks_two(xp: Any, x: Any, y: Any) -> TestResult:
    distance = xp.abs(_merge(xp, x, y).after).max(axis=1) / float(x.shape[1] * y.shape[1])
    return TestResult(distance, supremum.two_samples(xp, distance, x, y))


def _cvm_two(xp: Any, x: Any, y: Any) -> TestResult:
    # Anderson's sum of squared rank differences cancels against a constant. This one is centred.
    n, m = float(x.shape[1]), float(y.shape[1])
    both = _merge(xp, x, y)
    total, tie = n + m, (both.first + both.last) / 2 - xp.arange(n + m)
    squares = (both.gap + (n / 2 + m * tie) - both.from_x * (total * (0.5 + tie))) ** 2
    statistic = (squares.sum(axis=1) / (n * m) - (tie**2).sum(axis=-1)) / total**2 + 0.25 / total
    return TestResult(statistic, merged.cramer_von_mises(xp, statistic, x.shape[1], y.shape[1]))


def _ad_two(xp: Any, x: Any, y: Any) -> TestResult:
    n, m = x.shape[1], y.shape[1]
    if n + m < 4:
        raise ValueError(f"The two samples need at least 4 points between them, not {n + m}.")
    both, total = _merge(xp, x, y), float(n + m)
    below, ties = (both.first + both.last + 1) / 2, both.last - both.first + 1
    variance = below * (total - below) - total * ties / 4
    statistic = ((both.before + both.after) ** 2 / variance).sum(axis=1)
    statistic *= (total - 1) / (4 * total * n * m)
    standardised = (statistic - 1) / merged.anderson_darling_std(n, m)
    return TestResult(standardised, merged.anderson_darling(xp, statistic, n, m))
