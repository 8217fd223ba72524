"""Objective Bayesian inference in JAX: from a likelihood to its Jeffreys posterior."""

import importlib
import typing

if typing.TYPE_CHECKING:
    from jaxbayes import checks, plot
    from jaxbayes.core import InferenceError, InferenceWarning, Status, batch, to_frame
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
    from jaxbayes.likelihoods import Param, censored, density, poisson_process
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

_LAYERS = ("core", "summaries", "likelihoods", "information", "modeling", "inference")


def __getattr__(name: str) -> typing.Any:
    """Load a public name on first use, with only the layers under it, so that importing is free."""
    if name in (*_LAYERS, "checks", "plot"):
        return importlib.import_module(f"{__name__}.{name}")
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = next(layer for layer in map(__getattr__, _LAYERS) if name in layer.__all__)
    return globals().setdefault(name, getattr(home, name))


def __dir__() -> list[str]:
    return __all__
