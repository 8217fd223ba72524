"""Objective Bayesian inference in JAX: from a likelihood to its Jeffreys posterior."""

from jaxbayes import checks, plot
from jaxbayes.core import batch, to_frame
from jaxbayes.core.status import InferenceError, InferenceWarning, Status
from jaxbayes.inference import (
    Fit,
    IntegratedPosterior,
    LaplacePosterior,
    Posterior,
    SampledPosterior,
    conjugate,
    fit_map,
    fit_mle,
    integrate,
    laplace,
    sample,
)
from jaxbayes.information import Fisher, fisher, log_jeffreys, observed_fisher
from jaxbayes.likelihoods import censored, density, poisson_process
from jaxbayes.likelihoods.parameters import Param
from jaxbayes.modeling import Model, from_numpyro, priors, with_jeffreys
from jaxbayes.summaries import (
    Contours,
    Interval,
    Summary,
    ess,
    eti,
    hpd,
    hpd_levels,
    hpd_mcse,
    hpd_region,
    mcse,
    mode,
    quantile,
    rhat,
    summary,
)

__version__ = "0.1.0"

__all__ = [
    "Contours",
    "Fisher",
    "Fit",
    "InferenceError",
    "InferenceWarning",
    "IntegratedPosterior",
    "Interval",
    "LaplacePosterior",
    "Model",
    "Param",
    "Posterior",
    "SampledPosterior",
    "Status",
    "Summary",
    "batch",
    "censored",
    "checks",
    "conjugate",
    "density",
    "ess",
    "eti",
    "fisher",
    "fit_map",
    "fit_mle",
    "from_numpyro",
    "hpd",
    "hpd_levels",
    "hpd_mcse",
    "hpd_region",
    "integrate",
    "laplace",
    "log_jeffreys",
    "mcse",
    "mode",
    "observed_fisher",
    "plot",
    "poisson_process",
    "priors",
    "quantile",
    "rhat",
    "sample",
    "summary",
    "to_frame",
    "with_jeffreys",
]
