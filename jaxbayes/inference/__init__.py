"""Fits, posteriors and conjugate updates."""

from jaxbayes.inference import conjugate
from jaxbayes.inference.approximation import LaplacePosterior, laplace
from jaxbayes.inference.fits import Fit, fit_map, fit_mle
from jaxbayes.inference.integration import IntegratedPosterior, integrate
from jaxbayes.inference.posterior import Posterior
from jaxbayes.inference.sampling import SampledPosterior, sample

__all__ = [
    "Fit",
    "IntegratedPosterior",
    "LaplacePosterior",
    "Posterior",
    "SampledPosterior",
    "conjugate",
    "fit_map",
    "fit_mle",
    "integrate",
    "laplace",
    "sample",
]
