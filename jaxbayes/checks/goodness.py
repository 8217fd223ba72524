"""Tests of fit that compare a sample's empirical distribution with a given one, or another's."""

from collections.abc import Callable
from typing import Any

from numpyro.distributions import Distribution

from jaxbayes.checks import two_samples
from jaxbayes.checks.nulls import quadratic, supremum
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
    return _test(_kolmogorov_smirnov, two_samples.kolmogorov_smirnov, x, distribution, axis)


def cramer_von_mises(x: Any, distribution: Any, *, axis: int = 0) -> TestResult:
    r"""The Cramér-von Mises test, of the mean squared distance between distribution functions.

    $$W^2 = n \int (F_n - F)^2 \, dF$$

    For two samples the statistic is Anderson's (1962) T, from midranks, as in SciPy. With ties and
    unequal sizes T drifts with the ties alone, so the p-value is that of T less its drift. The
    arguments are those of `kolmogorov_smirnov`.

    Examples:
        >>> t, p = jb.checks.cramer_von_mises([1, 2, 3], [4, 5, 6])
        >>> print(f"{t:.4f} {p:.2f}")
        0.5278 0.10
    """
    return _test(_cramer_von_mises, two_samples.cramer_von_mises, x, distribution, axis)


def anderson_darling(x: Any, distribution: Any, *, axis: int = 0) -> TestResult:
    r"""The Anderson-Darling test, which weighs the tails most.

    $$A^2 = n \int \frac{(F_n - F)^2}{F (1 - F)} \, dF$$

    For two samples the statistic is Scholz and Stephens's (1987) midrank form, standardised to mean
    0 and variance 1, as in SciPy. Its p-value allows for ties. The arguments are those of
    `kolmogorov_smirnov`.

    Examples:
        >>> a, p = jb.checks.anderson_darling([-1.0, -0.3, 0.1, 0.6, 12.0], dist.Normal(0, 1))
        >>> print(f"{a:.2f} {p:.0e}")
        14.63 2e-07
    """
    return _test(_anderson_darling, two_samples.anderson_darling, x, distribution, axis)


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


def _kolmogorov_smirnov(xp: Any, odds: Any) -> TestResult:
    n = odds.shape[1]
    distance = xp.abs(_excess(xp, odds)).max(axis=1) + 0.5 / n
    return TestResult(distance, supremum.one_sample(xp, distance, n))


def _cramer_von_mises(xp: Any, odds: Any) -> TestResult:
    n = odds.shape[1]
    statistic = (_excess(xp, odds) ** 2).sum(axis=1) + 1 / (12 * n)
    return TestResult(statistic, quadratic.cramer_von_mises(xp, statistic, n))


def _anderson_darling(xp: Any, odds: Any) -> TestResult:
    n, z = odds.shape[1], ops.sort(odds).astype(float)
    # The textbook's sum cancels against n. This one adds divergences of F from its expected place.
    place = xp.arange(0.5, n) / n
    entropy = -place * xp.log(place)
    divergence = xp.log1p(xp.exp(-xp.abs(z)))
    divergence += xp.maximum(place[::-1] * z, -place * z)
    divergence -= entropy + entropy[::-1]
    statistic = 2 * divergence.sum(axis=1) + quadratic.least_anderson_darling(n)
    return TestResult(statistic, quadratic.anderson_darling(xp, statistic, n))
