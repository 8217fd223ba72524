"""What the searches need of a distribution. Arrays have the batch's axes last."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxbayes.core.densities.mesh import take
from jaxbayes.core.precision import epsilon
from jaxbayes.core.status import Finding


class Grid(NamedTuple):
    """Ascending points that resolve a density, with the rough mass on each side of them."""

    x: Any
    log_prob: Any
    below: Any
    above: Any


class Edges(NamedTuple):
    """Bounds, jumps and kinks, shaped (edge, side, ...). Only `place` has a derivative.

    Side 0 looks upwards from each, as the lower end of an interval does, and side 1 downwards.

    Attributes:
        ahead: The log-density just past the edge, in that direction; -inf for an unused entry.
        behind: The log-density just before it.
        sharp: Whether the density is other than smooth there.
    """

    place: Any
    ahead: Any
    behind: Any
    sharp: Any


class Law:
    """A batch of normalised densities. Arguments may add axes in front of the batch's.

    Attributes:
        proper: Where the density could be normalised.
        rivals: How many local optima a search polishes before it compares them.
        size: The number of outcomes, if they are listed and need not vary smoothly.
    """

    lower: Any
    upper: Any
    shape: tuple[int, ...]
    proper: Any = True
    discrete = False
    rivals = 1
    size = 0

    def findings(self) -> list[Finding]:
        """What is wrong with the density."""
        return []

    def log_prob(self, x: Any) -> Any:
        """The log-density, inside the bounds."""
        raise NotImplementedError

    def tails(self, x: Any) -> tuple[Any, Any]:
        """P(X <= x) and P(X > x)."""
        raise NotImplementedError

    def icdf(self, q: Any, upper_tail: Any) -> Any:
        """The least x with P(X <= x) >= q or, where `upper_tail`, with P(X > x) <= q."""
        raise NotImplementedError

    def grid(self) -> Grid:
        """Points that resolve the density, with no derivative."""
        raise NotImplementedError

    def edges(self, grid: Grid) -> Edges:
        """The places at which an optimum need not be stationary."""
        raise NotImplementedError

    def rises(self, grid: Grid) -> Any:
        """Whether the density rises from each point of the grid."""
        raise NotImplementedError

    def hpd(self, prob: Any) -> tuple[Any, Any]:
        """The two ends of the shortest interval, and whether the search settled."""
        raise NotImplementedError

    def region(self, prob: Any) -> tuple[Any, Any]:
        """The same for the highest-density region, shaped (end, interval, ...), NaN if unused."""
        ends, settled = self.hpd(prob)
        return ends[:, None], settled

    def slope(self, x: Any, unit: Any) -> tuple[Any, Any]:
        """The log-density, and its change over `unit`, which keeps any scale in range."""
        return jax.jvp(self.log_prob, (x,), (jnp.broadcast_to(unit, x.shape),))


def numbered(array: Any) -> Any:
    """The index of each entry along the first axis."""
    return lax.broadcasted_iota(int, array.shape, 0)


def least(scores: Any, count: int) -> tuple[Any, Any]:
    """The indices of the `count` least scores along the first axis, and those scores."""
    if count == 1:
        index = jnp.argmin(scores, 0, keepdims=True)
        return index, take(scores, index)
    negated, index = lax.top_k(-jnp.moveaxis(scores, 0, -1), min(count, len(scores)))
    return jnp.moveaxis(index, -1, 0).astype(int), -jnp.moveaxis(negated, -1, 0)


def noise(log_prob: Any) -> Any:
    """The difference below which two log-densities count as equal."""
    scale = 1 + jnp.where(jnp.isfinite(log_prob), jnp.abs(log_prob), 0)
    return max(1e-13, 4 * epsilon()) * scale


def spread(grid: Grid) -> Any:
    """A length over which the density changes: roughly the interquartile range."""
    inner = (grid.below > 0.25) & (grid.above > 0.25)
    low = jnp.where(~inner & (grid.below < 0.5), grid.x, grid.x[0]).max(0)
    return jnp.where(~inner & (grid.above < 0.5), grid.x, grid.x[-1]).min(0) - low
