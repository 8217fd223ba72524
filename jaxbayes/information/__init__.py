"""Fisher information: families, expectations and the labelled matrix."""

from jaxbayes.information.calls import fisher, log_jeffreys, observed_fisher
from jaxbayes.information.matrix import Fisher

__all__ = ["Fisher", "fisher", "log_jeffreys", "observed_fisher"]
