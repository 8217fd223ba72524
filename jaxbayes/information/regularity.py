"""Whether the information exists, judged by how a density behaves next to its anchors."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient

from jaxbayes.core.densities.quadrature import Rule
from jaxbayes.core.precision import epsilon


def moving_edges(rule: Rule, edges: Array, speeds: Array) -> Array:
    """The directions that move an edge at which the density doesn't vanish faster than linearly.

    `edges` holds the bounds and then any kinks, and `speeds` their derivatives in each direction.
    """
    moves = (speeds != 0) & jnp.isfinite(edges)
    if rule.head:
        return moves.any(1)
    halves = stop_gradient(rule.halves)
    values, u = rule.probed[:, 0], rule.log_distances[:, 0]
    power = (values[1] - values[0]) / (u[1] - u[0])
    holds = (values[0] > -jnp.inf) & (power < 1 + np.sqrt(epsilon()) + 0.01)
    at = jnp.abs(halves.anchor - edges[:, None]) <= 64 * epsilon() * jnp.abs(halves.anchor)
    above, below = (
        jnp.where(at & holds & (halves.sign == side), values[0], -jnp.inf).max(1)
        for side in (1, -1)
    )
    # A continuous density changes across the anchor about as much as between two probes.
    drift = jnp.where(at & holds, jnp.abs(values[1] - values[0]), 0).max(1)
    noise = 64 * epsilon() * (1 + jnp.abs(jnp.maximum(above, below)))
    jumps = (above != below) & ~(jnp.abs(above - below) <= 4 * drift + noise + np.sqrt(epsilon()))
    return (moves & jumps).any(1)


def tail_excess(rule: Rule, scores: Array, counted: Array, log_total: Array) -> tuple[Array, Array]:
    """How much of the squared score's mean the rule may miss at its ends; inf if that diverges.

    `scores` holds the values at the probes, and `counted` the share that the rule gives each end.
    The rule takes a score there for a straight line in log distance. One that is a power of the
    distance is integrated as such instead; the second result is the factor that this puts on each
    end's share.
    """
    u = rule.log_distances[:, :, :, None]
    slopes = jnp.diff(scores, axis=0) / jnp.diff(u, axis=0)
    bend = jnp.abs((slopes[1] - slopes[0]) * (u[1] - u[0]) / scores[0])
    values = rule.probed[:, :, :, None] - log_total + 2 * jnp.log(jnp.abs(scores))
    log_mass, decay, _ = rule.power_law(values)
    matters = (counted > 0) & (values[0] + u[0] > np.log(epsilon()))
    curved = matters & (bend > 0.02)
    mass = jnp.where(decay > np.sqrt(epsilon()), jnp.exp(log_mass), jnp.inf)
    excess = jnp.where(curved, jnp.abs(mass - counted), jnp.where(matters, counted * bend, 0))
    # An error in the density's decay weighs three times as much in the mean of a square.
    _, falling, unsure = rule.power_law(rule.probed)
    bent = 3 * counted * (unsure + epsilon() * jnp.abs(rule.probed[0]) / falling)[:, :, None]
    excess += jnp.where(matters & jnp.isfinite(bent), jnp.abs(bent), 0)
    return excess.sum((0, 1)), jnp.where(curved & jnp.isfinite(mass), mass / counted, 1)
