"""Ranks and correlations."""

from typing import Any

from jaxbayes.checks.nulls import association
from jaxbayes.checks.samples import TestResult, as_sample, as_samples, like
from jaxbayes.summaries import ops
from jaxbayes.summaries.ranks import ranks
from jaxbayes.summaries.runner import run


def rank(x: Any, *, axis: int = 0) -> Any:
    """The rank of each point in its sample, from 1. Ties share the mean of their ranks.

    A sample that holds a NaN has no ranks, and is all NaN.

    Examples:
        >>> jb.checks.rank([5.2, 2.1, 1.0, -1.1, 4.3])
        array([5., 3., 2., 1., 4.])
    """
    x, axis = as_sample(x, "x", axis)
    result = run(ranks, x, axis=axis)
    return ops.namespace(result).moveaxis(result, -1, axis)


def pearson(x: Any, y: Any, *, axis: int = 0) -> TestResult:
    r"""Pearson's linear correlation, and its two-sided p-value for independent normal variables.

    $$r = \frac{\sum_i (x_i - \bar x)(y_i - \bar y)}
    {\sqrt{\sum_i (x_i - \bar x)^2 \sum_i (y_i - \bar y)^2}}$$

    A sample that is constant, or holds a NaN, gives NaN.

    Args:
        x: Points along `axis`. Other axes hold separate samples.
        y: As many points again. A vector is set against every sample in `x`.
        axis: The axis of the points.

    Examples:
        >>> r, p = jb.checks.pearson([1, 2, 3, 4, 5], [10, 9, 2.5, 6, 4])
        >>> print(f"{r:.4f} {p:.4f}")
        -0.7426 0.1506
    """
    x, y, axis = _pairs(x, y, axis)
    return like(run(_pearson, x, y, axis=axis), x, y)


def spearman(x: Any, y: Any, *, axis: int = 0) -> TestResult:
    """Spearman's correlation, which is Pearson's of the ranks, and its two-sided p-value.

    Below 30 points the p-value is that of pairing the ranks at random, ties and all. From 30 it is
    Student's approximation to that. The arguments are those of `pearson`.

    Examples:
        >>> rho, p = jb.checks.spearman([1, 2, 3, 4, 5], [1, 4, 9, 16, 1000])
        >>> print(f"{rho:.1f} 1/{1 / p:.0f}")
        1.0 1/60
    """
    x, y, axis = _pairs(x, y, axis)
    return like(run(_spearman, x, y, axis=axis), x, y)


def _pairs(x: Any, y: Any, axis: int) -> tuple[Any, Any, int]:
    x, y, axis = as_samples(x, y, axis)
    if x.shape[axis] != y.shape[axis]:
        raise ValueError(
            f"A correlation needs pairs, but x and y have unequal lengths along axis {axis}: "
            f"{x.shape[axis]} and {y.shape[axis]}."
        )
    return x, y, axis


def _pearson(xp: Any, x: Any, y: Any) -> TestResult:
    r = _cosine(xp, _deviations(xp, x), _deviations(xp, y))
    return TestResult(r, association.pearson(xp, r, x.shape[1]))


def _spearman(xp: Any, x: Any, y: Any) -> TestResult:
    x, y = (ranks(xp, v) - (v.shape[1] + 1) / 2 for v in (x, y))
    rho = _cosine(xp, x, y)
    return TestResult(rho, association.spearman(xp, rho, x, y))


def _deviations(xp: Any, x: Any) -> Any:
    """Scaled so that no square overflows. Starting from one point leaves a constant exactly 0."""
    x = x.astype(float)
    x -= x[:, :1].copy()
    x -= x.mean(axis=1, keepdims=True)
    x *= 1 / xp.maximum(x.max(axis=1, keepdims=True), -x.min(axis=1, keepdims=True))
    return x


def _cosine(xp: Any, x: Any, y: Any) -> Any:
    return xp.clip(ops.dot(x, y) / xp.sqrt(ops.dot(x, x) * ops.dot(y, y)), -1, 1)
