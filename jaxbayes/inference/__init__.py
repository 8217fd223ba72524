"""Fits, posteriors and conjugate updates.

The words that these modules share:

- An *entry* is one free scalar of the parameters, in the user's units.
- `u` is the vector of unconstrained coordinates, one for each entry: a log or a logit if it has
  bounds. `u` is 0 at the *anchor*. `start` is anchored at the rough values, `here` at a peak.
- A *frame* is a matrix whose columns span one sigma of `u`, and u = frame @ z.
"""

from jaxbayes.inference import conjugate
from jaxbayes.inference.approximation import LaplacePosterior, laplace
from jaxbayes.inference.fitting.fits import Fit, fit_map, fit_mle
from jaxbayes.inference.nuts.sampled import SampledPosterior
from jaxbayes.inference.nuts.sampling import sample
from jaxbayes.inference.posterior import Posterior
from jaxbayes.inference.quadrature.integration import IntegratedPosterior, integrate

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
