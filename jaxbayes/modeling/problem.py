"""A model bound to its data and inputs: what the kernels of fits and posteriors take."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbayes.core.precision import float_type
from jaxbayes.core.status import Finding, static
from jaxbayes.likelihoods.calling import Likelihood
from jaxbayes.likelihoods.parameters import Layout, Param
from jaxbayes.modeling.prior_kinds import Prior, Scope, Values


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Problem:
    """Holds no user code, only traced programs, so kernels compile once and are never stale.

    Its log-densities assume values inside the bounds; `allows` tells whether they are.
    """

    likelihood: Likelihood | None
    params: dict[str, Param]
    priors: list[Prior]
    groups: tuple[tuple[str, ...], ...] = static()
    layout: Layout = static()
    uses_data: Any = None
    """If it is an array, False there leaves the prior alone, in the same compiled code."""

    def terms(self) -> Iterator[tuple[Prior, Scope]]:
        """Each prior, and what it covers."""
        for prior, names in zip(self.priors, self.groups, strict=True):
            yield prior, Scope(names, self.params, self.likelihood)

    def allows(self, values: Values) -> Array:
        return jnp.all(jnp.stack([p.allows(values[name]) for name, p in self.params.items()]))

    def log_likelihood(self, values: Values) -> Array:
        """Zero for a problem without data, which leaves the prior alone."""
        if self.likelihood is None or self.likelihood.data is None:
            return jnp.zeros((), float_type())
        return self.likelihood.log_likelihood(values)

    def log_prior(self, values: Values) -> Array:
        """The log prior, before `log_prior_mass` is taken off."""
        terms = (prior.log_density(values, scope) for prior, scope in self.terms())
        return sum(terms, jnp.zeros((), float_type()))

    def log_density(self, values: Values) -> Array:
        """The log posterior, up to a constant."""
        log_likelihood = self.log_likelihood(values)
        if self.uses_data is not None:
            log_likelihood = jnp.where(self.uses_data, log_likelihood, 0)
        return log_likelihood + self.log_prior(values)

    def log_prior_mass(self) -> tuple[Array, Array]:
        """The log of the constants that normalise the priors, and whether all are known."""
        total, known = jnp.zeros((), float_type()), jnp.ones((), bool)
        for prior, scope in self.terms():
            mass, proper = prior.log_mass(scope)
            total, known = total + mass, known & proper
        return total, known

    def prior_findings(self, values: Values) -> list[Finding]:
        return [found for prior, scope in self.terms() for found in prior.findings(values, scope)]

    def replace(self, **fields: Any) -> "Problem":
        return dataclasses.replace(self, **fields)
