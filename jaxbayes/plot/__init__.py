"""Pictures of posteriors, priors and catalogues. matplotlib is imported on first use."""

from jaxbayes.plot.catalogues import intervals
from jaxbayes.plot.chains import energy, ranks, traces
from jaxbayes.plot.corners import corner
from jaxbayes.plot.marginals import marginal
from jaxbayes.plot.models import jeffreys, prior_to_posterior

__all__ = [
    "corner",
    "energy",
    "intervals",
    "jeffreys",
    "marginal",
    "prior_to_posterior",
    "ranks",
    "traces",
]
