"""Densities of any shape: normalised by quadrature, or by a distribution with its own grid."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax

from jaxbayes.core.densities import mesh, scalars
from jaxbayes.core.densities.log_densities import log_prob
from jaxbayes.core.precision import epsilon, float_type
from jaxbayes.core.status import Finding, Status, fault
from jaxbayes.summaries.exact import lattice, peaks, regions, shortest
from jaxbayes.summaries.exact.grids import Edges, Grid, Law, noise, spread


def kernel_of(d: Any) -> scalars.Kernel:
    """A distribution's log-density, in the forms that keep their digits at large counts."""
    return scalars.kernel(d, log_prob)


def _fenced(kernel: scalars.Kernel) -> scalars.Kernel:
    """Between the integers past its bounds, a formula for counts may overflow."""

    def smooth_inside(k: Any) -> Any:
        return (k > kernel.lower - 1) & (k < kernel.upper + 1)

    return dataclasses.replace(
        kernel, log_density=lambda k: jnp.where(smooth_inside(k), kernel.log_density(k), -jnp.inf)
    )


class Searched(Law):
    """A law whose optima are bracketed on its grid."""

    def hpd(self, prob: Any) -> tuple[Any, Any]:
        return (lattice if self.discrete else shortest).search(self, prob)

    def mode(self) -> Any:
        """The highest point, and the least of several."""
        return peaks.highest(self)

    def region(self, prob: Any) -> tuple[Any, Any]:
        return regions.search(self, prob)


class Integrated(Searched):
    """A density that is known by its logarithm alone."""

    rivals = 3

    def __init__(self, kernel: scalars.Kernel) -> None:
        self.density = density = (_fenced(kernel) if kernel.discrete else kernel).univariate()
        self.lower, self.upper, self.shape = density.lower, density.upper, density.lower.shape
        self.discrete, self.size = density.discrete, kernel.size
        self.proper = jnp.isfinite(density.log_normalizer) & (self.lower <= self.upper)
        # Traced once for each shape, however often it is used.
        self._tails = jax.jit(density.tails)

    @classmethod
    def of(cls, d: Any) -> "Integrated":
        """The law of a scalar distribution with no atoms."""
        kernel = dataclasses.replace(kernel_of(d), shape=d.batch_shape)
        if isinstance(d, dist.VonMises):
            kernel = dataclasses.replace(kernel, lower=d.loc - np.pi, upper=d.loc + np.pi)
        return cls(kernel)

    def findings(self) -> list[Finding]:
        return self.density.findings()

    def log_prob(self, x: Any) -> Any:
        return self.density.log_prob(x)

    def tails(self, x: Any) -> tuple[Any, Any]:
        return self._tails(x)

    def icdf(self, q: Any, upper_tail: Any) -> Any:
        return self.density.icdf(q, upper_tail=upper_tail)

    def grid(self) -> Grid:
        density = self.density
        x, weights = lax.stop_gradient((density.rule.points, density.weights))
        order = jnp.argsort(x, axis=0)
        x, weights = mesh.take(x, order), mesh.take(weights, order)
        x = jnp.round(x) if self.discrete else x
        below, above = (lax.cumsum(weights, 0, reverse=r) - weights / 2 for r in (False, True))
        log_prob = lax.stop_gradient(self.log_prob(x))
        return Grid(x, jnp.where(jnp.isnan(log_prob), -jnp.inf, log_prob), below, above)

    def edges(self, grid: Grid) -> Edges:
        halves = jax.tree.map(lambda a: a.reshape(-1, 2, *self.shape), self.density.rule.halves)
        place, sign, near, length = lax.stop_gradient(
            (halves.anchor, halves.sign, halves.near, halves.length)
        )
        unit = spread(grid)
        step = jnp.maximum(near, 16 * epsilon() * unit)
        offsets = jnp.stack([near, -step, step, 8 * step, -8 * step])
        values, slopes = lax.stop_gradient(self.slope(place + sign * offsets, unit))
        ahead, behind = values[0], jnp.where(jnp.isnan(values[1]), -jnp.inf, values[1])
        outermost = jnp.stack([grid.log_prob[0], grid.log_prob[-1]])
        bound = place == jnp.stack([self.lower, self.upper])
        ahead = jnp.where(jnp.isnan(ahead), jnp.where(bound, outermost, -jnp.inf), ahead)
        # Across a smooth point, the change of slope shrinks with the step.
        smooth = jnp.abs(slopes[2] - slopes[1]) < jnp.abs(slopes[3] - slopes[4]) / 2
        smooth &= jnp.abs(values[2] - values[1]) < jnp.abs(values[3] - values[4]) / 2 + noise(ahead)
        return Edges(halves.anchor, jnp.where(length > 0, ahead, -jnp.inf), behind, ~smooth | bound)

    def rises(self, grid: Grid) -> Any:
        if self.discrete:
            return peaks.steps_up(self, grid.x)
        return lax.stop_gradient(self.slope(grid.x, spread(grid))[1]) > 0


class Gridded(Searched):
    """A distribution with a cheap `log_prob`, `cdf` and `icdf`, and a `grid` that resolves it."""

    def __init__(self, d: Any) -> None:
        self.d, self.shape = d, d.batch_shape
        self.lower, self.upper = (
            jnp.broadcast_to(jnp.asarray(end, float_type()), self.shape)
            for end in scalars.bounds(d)
        )
        self.table = lax.stop_gradient(d.grid())
        self.proper = ~jnp.isnan(self.table[2][len(self.table[2]) // 2])

    def findings(self) -> list[Finding]:
        return [fault(Status.INVALID_INPUT, ~self.proper, "The distribution holds NaN.")]

    def log_prob(self, x: Any) -> Any:
        return self.d.log_prob(x)

    def tails(self, x: Any) -> tuple[Any, Any]:
        below = self.d.cdf(x)
        return below, 1 - below

    def icdf(self, q: Any, upper_tail: Any) -> Any:
        q = jnp.where(upper_tail, 1 - q, q)
        q = jnp.broadcast_to(q, jnp.broadcast_shapes(q.shape, self.shape))
        inside = self.d.icdf(jnp.where((q > 0) & (q < 1), q, 0.5))
        return jnp.where(q <= 0, self.lower, jnp.where(q >= 1, self.upper, inside))

    def grid(self) -> Grid:
        x, log_prob, below = self.table
        return Grid(x, jnp.where(jnp.isnan(log_prob), -jnp.inf, log_prob), below, 1 - below)

    def edges(self, grid: Grid) -> Edges:
        place = jnp.stack([self.lower, self.upper])[None]
        # A point that has rounded onto a bound says nothing of the density beside it.
        inside = (grid.x > self.lower) & (grid.x < self.upper)
        index = jnp.stack([inside.argmax(0), len(inside) - 1 - inside[::-1].argmax(0)])
        ahead = jnp.where(jnp.isfinite(place), mesh.take(grid.log_prob, index), -jnp.inf)
        return Edges(place, ahead, jnp.full_like(place, -jnp.inf), jnp.ones(place.shape, bool))

    def rises(self, grid: Grid) -> Any:
        rises = grid.log_prob[1:] > grid.log_prob[:-1]
        return jnp.concatenate([rises, rises[-1:]])
