"""Calling a likelihood and matching it to data; custom densities and processes."""

from jaxbayes.likelihoods.censoring import censored
from jaxbayes.likelihoods.densities import density
from jaxbayes.likelihoods.parameters import Param
from jaxbayes.likelihoods.processes import poisson_process

__all__ = ["Param", "censored", "density", "poisson_process"]
