"""Fits, posteriors and conjugate updates."""

from jaxbayes.inference import conjugate
from jaxbayes.inference.fits import Fit, fit_map, fit_mle

__all__ = ["Fit", "conjugate", "fit_map", "fit_mle"]
