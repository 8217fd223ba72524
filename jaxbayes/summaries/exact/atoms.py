"""Distributions with point masses at their ends: censored ones, and hurdles."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist

from jaxbayes.core.densities import scalars
from jaxbayes.core.precision import epsilon, float_type
from jaxbayes.core.status import Finding
from jaxbayes.summaries.exact.grids import Law
from jaxbayes.summaries.exact.laws import Integrated, kernel_of

FLAGGED = scalars.named(*(f"{side}CensoredDistribution" for side in ("Left", "Right", "Interval")))
"""numpyro's censored classes, which hold flags and not limits."""


def are_hidden(d: Any) -> bool:
    """Whether a mixture or a transform that counts as continuous is built on point masses."""
    if isinstance(d, dist.MixtureGeneral):
        parts = d.component_distributions
    elif isinstance(d, dist.MixtureSameFamily):
        parts = [d.component_distribution]
    else:
        parts = [d.base_dist] if isinstance(d, dist.TransformedDistribution) else []
    return not scalars.is_discrete(d) and any(
        isinstance(p, dist.Delta) or scalars.has_atoms(p) or scalars.is_discrete(p) or are_hidden(p)
        for p in map(scalars.unwrap, parts)
    )


def law(d: Any) -> Law:
    """The law of a distribution that `has_atoms`."""
    if not hasattr(d, "log_masses"):
        kernel = dataclasses.replace(kernel_of(d.base_dist), shape=d.batch_shape)
        return Ended(Integrated(kernel), d.gate, 0.0)
    below, above, total = d.log_masses()
    kernel = dataclasses.replace(d.between(), shape=d.batch_shape)
    if not kernel.discrete:
        return Ended(Integrated(kernel), jnp.exp(below - total), jnp.exp(above - total))

    def log_density(k: Any) -> Any:
        inside = kernel.log_density(k)
        return jnp.where(k < kernel.lower, below, jnp.where(k > kernel.upper, above, inside))

    lower, upper = kernel.lower - (below > -jnp.inf), kernel.upper + (above > -jnp.inf)
    return Integrated(
        dataclasses.replace(kernel, log_density=log_density, lower=lower, upper=upper)
    )


class Ended(Law):
    """A continuous density, with a point mass at each of its bounds."""

    def __init__(self, inner: Integrated, below: Any, above: Any) -> None:
        self.inner, self.shape, self.proper = inner, inner.shape, inner.proper
        self.lower, self.upper = inner.lower, inner.upper
        self.bounds = jnp.stack([self.lower, self.upper])
        self.masses = jnp.stack([jnp.broadcast_to(m, self.shape) for m in (below, above)])
        self.masses = self.masses.astype(float_type())
        self.rest = jnp.maximum(1 - self.masses.sum(0), epsilon())

    def findings(self) -> list[Finding]:
        return self.inner.findings()

    def icdf(self, q: Any, upper_tail: Any) -> Any:
        passed = jnp.where(upper_tail, self.masses[1], self.masses[0])
        return self.inner.icdf(jnp.clip((q - passed) / self.rest, 0, 1), upper_tail)

    def hpd(self, prob: Any) -> tuple[Any, Any]:
        """The shortest of the intervals that hold the lower atom, neither, or the upper one."""
        fits = prob < self.rest
        neither, settled = self.inner.hpd(jnp.where(fits, prob / self.rest, 0.5))
        far = self.icdf(prob, jnp.array([False, True]).reshape(2, *[1] * len(self.shape)))
        best = jnp.stack([self.lower, far[0]])
        for ends, allowed in ((neither, fits), (jnp.stack([far[1], self.upper]), True)):
            best = jnp.where(allowed & (ends[1] - ends[0] < best[1] - best[0]), ends, best)
        heavier = jnp.where(self.masses[1] > self.masses[0], self.upper, self.lower)
        return jnp.where(self.masses.max(0) >= prob, heavier, best), settled

    def mode(self) -> Any:
        """The heavier atom, unless both are too light for floats to notice."""
        heavier = jnp.where(self.masses[1] > self.masses[0], self.upper, self.lower)
        return jnp.where(self.masses.max(0) > epsilon(), heavier, self.inner.mode())

    def region(self, prob: Any) -> tuple[Any, Any]:
        """The atoms, the heavier first, and then as much of the density as is still needed."""
        needed = (prob - self.masses.sum(0)) / self.rest
        ends, settled = self.inner.region(jnp.where(needed > 0, needed, 0.5))
        second = jnp.stack([self.masses[0] < self.masses[1], self.masses[0] >= self.masses[1]])
        used = (self.masses > epsilon()) & ~(second & (self.masses.max(0) >= prob))
        points = jnp.stack([jnp.where(used, self.bounds, jnp.nan)] * 2)
        ends = jnp.concatenate(
            [points[:, :1], jnp.where(needed > 0, ends, jnp.nan), points[:, 1:]], 1
        )
        return jnp.take_along_axis(ends, jnp.argsort(jnp.isnan(ends[:1]), axis=1), 1), settled
