"""Tests of fit, correlation, model comparison, prior sensitivity and coverage."""

from jaxbayes.checks.calibration import Coverage, bootstrap, coverage
from jaxbayes.checks.comparison import Comparison, compare
from jaxbayes.checks.correlation import pearson, rank, spearman
from jaxbayes.checks.goodness import anderson_darling, cramer_von_mises, kolmogorov_smirnov
from jaxbayes.checks.samples import TestResult
from jaxbayes.checks.sensitivity import Sensitivity, prior_sensitivity

__all__ = [
    "Comparison",
    "Coverage",
    "Sensitivity",
    "TestResult",
    "anderson_darling",
    "bootstrap",
    "compare",
    "coverage",
    "cramer_von_mises",
    "kolmogorov_smirnov",
    "pearson",
    "prior_sensitivity",
    "rank",
    "spearman",
]
