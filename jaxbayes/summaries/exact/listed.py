"""A `Categorical`, whose summaries are read off the running sums of its probabilities."""

from typing import Any

import jax.numpy as jnp

from jaxbayes.core.densities.mesh import take
from jaxbayes.core.precision import epsilon, float_type
from jaxbayes.core.status import Finding, Status, fault
from jaxbayes.summaries.exact.grids import Law, noise, numbered
from jaxbayes.summaries.exact.pieces import positions


class Listed(Law):
    """Outcomes 0, 1, ..., on the first axis of `mass`."""

    discrete = True

    def __init__(self, d: Any) -> None:
        mass = jnp.moveaxis(d.probs.astype(float_type()), -1, 0)
        self.shape, self.mass = d.batch_shape, mass / mass.sum(0)
        self.proper = ((mass >= 0) & (self.mass >= 0)).all(0)
        self.through, self.slack = self.mass.cumsum(0), max(1e-13, 4 * epsilon())

    def findings(self) -> list[Finding]:
        message = "The Categorical has probabilities that are NaN, negative or all zero."
        return [fault(Status.INVALID_INPUT, ~self.proper, message)]

    def icdf(self, q: Any, upper_tail: Any) -> Any:
        beyond = jnp.roll(self.mass[::-1].cumsum(0)[::-1], -1, 0).at[-1].set(0)
        index = jnp.where(
            upper_tail,
            _count_below(-beyond, -q * (1 + self.slack)),
            _count_below(self.through, q * (1 - self.slack)),
        )
        return jnp.where(upper_tail | (q < 1), index, len(beyond) - 1).astype(float_type())

    def mode(self) -> Any:
        """The least of the likeliest."""
        return self._at_least(self.mass.max(0)).argmax(0).astype(float_type())

    def hpd(self, prob: Any) -> tuple[Any, Any]:
        size, before = len(self.mass), self.through - self.mass
        ends = _count_below(self.through, before + prob - self.slack)
        widths = jnp.where(ends < size, ends - numbered(ends), size)
        held = take(self.through, jnp.minimum(ends, size - 1)) - before
        held = jnp.where(widths == widths.min(0), held, 0)
        start = (held >= held.max(0) - self.slack).argmax(0)
        return jnp.stack([start, start + widths.min(0)]).astype(float_type()), True

    def region(self, prob: Any) -> tuple[Any, Any]:
        falling = jnp.sort(self.mass, axis=0, descending=True)
        last = (falling.cumsum(0)[:-1] < prob - self.slack).sum(0, keepdims=True)
        inside = self._at_least(take(falling, last))
        padded = jnp.pad(inside, [(1, 1)] + [(0, 0)] * len(self.shape))
        (first, exists), (final, _) = (
            positions(inside & ~neighbour, (len(inside) + 1) // 2)
            for neighbour in (padded[:-2], padded[2:])
        )
        return jnp.where(exists, jnp.stack([first, final]).astype(float_type()), jnp.nan), True

    def _at_least(self, level: Any) -> Any:
        return jnp.log(self.mass) >= jnp.log(level) - noise(jnp.log(level))


def _count_below(ascending: Any, targets: Any) -> Any:
    """For each target, how many entries along the first axis are less."""
    search = jnp.vectorize(jnp.searchsorted, signature="(n),()->()")
    return search(jnp.moveaxis(ascending, 0, -1), targets)
