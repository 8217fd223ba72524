"""Parameters, models, priors and the bridge to numpyro."""

from jaxbayes.modeling import priors
from jaxbayes.modeling.bridge import from_numpyro, with_jeffreys
from jaxbayes.modeling.model import Model

__all__ = ["Model", "from_numpyro", "priors", "with_jeffreys"]
