"""Parameters, models, priors and the bridge to numpyro."""

from jaxbayes.modeling import priors
from jaxbayes.modeling.model import Model

__all__ = ["Model", "priors"]
