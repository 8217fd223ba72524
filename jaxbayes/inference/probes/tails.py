"""How a posterior's tails fall, which decides whether it, and each of its moments, exists.

A tail whose mass beyond x falls as x^-a has the exponent a. Towards a bound, x is one over the
distance from it.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbayes.core.control import cond, constant, fetch
from jaxbayes.core.kernels import compiled
from jaxbayes.core.precision import xp
from jaxbayes.core.status import Finding, Status, doubt, fault
from jaxbayes.modeling.coordinates import Axes
from jaxbayes.modeling.problem import Problem
from jaxbayes.summaries.tails import pareto_k, tail_length

MARGIN = 2e-4
"""A tail whose exponent is within this of a moment's order counts as lacking that moment."""
_NEGLIGIBLE = 40.0
"""A log-density this far below the peak's holds no mass that could show in a result."""
_UNTHINKABLE = 100.0
"""A plateau this far below, such as that beside a strong line, is not worth a warning."""


class Tails(NamedTuple):
    """For each entry and side: the tail's exponent, and its log mass per e-fold of distance."""

    exponent: Array
    level: Array

    @classmethod
    def from_probes(cls, levels: Array, folds: Array) -> "Tails":
        """Read a tail from three probes. The outermost may be lost to overflow or rounding."""
        slopes = -xp.diff(levels) / xp.diff(folds)
        kept = xp.isfinite(levels[..., 2]) | (levels[..., 2] == np.inf)
        exponent = xp.where(kept, xp.max(slopes, -1), slopes[..., 0])
        exponent = xp.where(xp.isnan(exponent) | (folds[..., 0] < 1), np.inf, exponent)
        level = xp.where(kept, levels[..., 2], levels[..., 1])
        # A moment that is lacking only because of such a remote tail is given all the same.
        remote = (level + 2 * folds[..., 2] < -10 * _NEGLIGIBLE) & (exponent > MARGIN)
        return cls(xp.where(remote, np.inf, exponent), level)

    @classmethod
    def from_draws(cls, entries: Array) -> "Tails":
        """Fit Pareto tails to draws shaped (chain, draw, entry), erring on the heavy side."""
        k = xp.stack(pareto_k(entries, axis=(0, 1)), 1)
        k += (1 + k) / tail_length(entries.shape[0] * entries.shape[1]) ** 0.5  # one standard error
        return cls(xp.where(k > 0.01, 1 / k, 100), xp.zeros_like(k))

    @property
    def for_moments(self) -> Array:
        """The exponents, where a remote plateau counts as cut off."""
        cut_off = (self.exponent <= MARGIN) & (self.level <= -_NEGLIGIBLE)
        return xp.where(cut_off, np.inf, self.exponent)


def heavier(a: Tails, b: Tails) -> Tails:
    """For each entry and side, whichever tail falls more slowly."""
    first = (a.for_moments < b.for_moments) | (a.for_moments == b.for_moments) & (
        a.exponent < b.exponent
    )
    return Tails(*(xp.where(first, x, y) for x, y in zip(a, b, strict=True)))


def improper_findings(problem: Problem, axes: Axes, tails: Tails) -> list[Finding]:
    """The fault of a tail that never falls, or a doubt if it lies far below the peak."""
    endless = (tails.exponent <= MARGIN) & (tails.level > -_UNTHINKABLE)
    suspect = cond(
        xp.any(endless),
        lambda: fetch(_lacks_proper_prior(constant(problem))),
        lambda: endless[:, 0],
    )
    cause = "The posterior is improper: its integral diverges as $names goes to $limit"
    cure = "Give it a bound there, or a prior that falls faster; or add data that constrain it."
    remote = "though so far below the peak that any sensible bound would give this same result"
    faults, doubts, labels = [], [], problem.layout.labels
    for side, limit in enumerate([axes.lower, axes.upper]):
        found = endless[:, side] & suspect
        matters = found & (tails.level[:, side] > -_NEGLIGIBLE)
        faults.append(
            fault(Status.IMPROPER, matters, f"{cause}. {cure}", labels=labels, limit=limit)
        )
        doubts.append(
            doubt(Status.IMPROPER, found, f"{cause}, {remote}. {cure}", labels=labels, limit=limit)
        )
    return faults + doubts


@compiled
def _lacks_proper_prior(problem: Problem) -> Array:
    """A proper prior may be flat for longer than the probes reach, and still fall in the end.

    numpyro's transforms to a simplex or a matrix saturate, so those aren't judged either.
    """
    proper = {k: prior.log_mass(scope)[1] for prior, scope in problem.terms() for k in scope.names}
    proper |= {k: True for k, param in problem.params.items() if param.structure is not None}
    return ~jnp.concatenate([jnp.full(s.size, proper[s.name]) for s in problem.layout.slots])
