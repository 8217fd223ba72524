"""Tests of fit, correlation, model comparison, prior sensitivity and coverage."""

from jaxbayes.checks.correlation import pearson, rank, spearman
from jaxbayes.checks.goodness import anderson_darling, cramer_von_mises, kolmogorov_smirnov
from jaxbayes.checks.samples import TestResult

__all__ = [
    "TestResult",
    "anderson_darling",
    "cramer_von_mises",
    "kolmogorov_smirnov",
    "pearson",
    "rank",
    "spearman",
]
