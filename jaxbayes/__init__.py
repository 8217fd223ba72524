"""Objective Bayesian inference in JAX."""

from jaxbayes import checks
from jaxbayes.core import *
from jaxbayes.core.status import InferenceError, InferenceWarning, Status
from jaxbayes.inference import conjugate
from jaxbayes.likelihoods import *
from jaxbayes.summaries import *
