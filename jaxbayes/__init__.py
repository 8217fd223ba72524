"""Objective Bayesian inference in JAX."""

from jaxbayes import checks
from jaxbayes.core import *
from jaxbayes.core.status import InferenceError, InferenceWarning, Status
from jaxbayes.inference import *
from jaxbayes.information import Fisher, fisher, log_jeffreys, observed_fisher
from jaxbayes.likelihoods import *
from jaxbayes.likelihoods.parameters import Param
from jaxbayes.modeling import *
from jaxbayes.summaries import *
