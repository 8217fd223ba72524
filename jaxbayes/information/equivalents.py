"""Replace a distribution by simpler ones that hold the same information.

Information is unchanged by any invertible map of the data that doesn't depend on the parameters.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist

from jaxbayes.core.densities import scalars
from jaxbayes.core.packing import pack
from jaxbayes.likelihoods.blocks import Block, Tempered, unwrap
from jaxbayes.likelihoods.calling import unvalidated

MAX_DENSE = 1024
"""The largest event for which a structured covariance is written out in full."""

Rewrite = Callable[[Any], list[Any]]


def rewrite_for(d: Any, method: str) -> Rewrite | None:
    """How to simplify `d`, if at all. It holds 1 for each number that varies, and else 0."""
    if isinstance(d, scalars.HURDLES) and not d._is_discrete:
        return _hurdle
    if method == "monte_carlo" or (method == "quadrature" and not d.event_shape):
        return None
    if isinstance(d, dist.TransformedDistribution) and not _moves(d.transforms):
        return None if isinstance(d, dist.FoldedDistribution) else lambda d: [d.base_dist]
    if isinstance(d, dist.GaussianCopula) and not _moves(d.marginal_dist):
        return lambda d: [d.base_dist.expand(d.batch_shape)]
    if isinstance(d, dist.LowRankMultivariateNormal):
        dense = d.cov_factor or d.cov_diag or method == "hessian"
        return _dense if dense and d.event_shape[0] <= MAX_DENSE else None
    return None if getattr(d, "is_sparse", False) else _REWRITES.get(type(d))


def rewritten(block: Block, rewrite: Rewrite | None) -> list[Block]:
    """The blocks that stand for `block`."""
    if rewrite is None:
        return [block]
    d, blocks = block.unpack(), []
    with unvalidated():
        for simpler in rewrite(d):
            base, weights, shape = unwrap(simpler)
            extra = shape[len(d.batch_shape) :]
            if block.weights is not None:
                outer = jnp.reshape(block.weights, jnp.shape(block.weights) + (1,) * len(extra))
                weights = outer if weights is None else weights * outer
            blocks.append(Block(pack(base), weights, block.shape + extra, block.name))
    return blocks


def _moves(part: Any) -> bool:
    return any(pack(part).numbers)


def _hurdle(d: Any) -> list[Any]:
    logits = vars(d).get("gate_logits")
    gate = dist.BernoulliProbs(d.gate) if logits is None else dist.BernoulliLogits(logits)
    return [gate.expand(d.batch_shape), Tempered(d.base_dist, 1 - d.gate)]


def _sticks(d: Any) -> list[Any]:
    rest = jax.lax.cumsum(d.concentration, d.concentration.ndim - 1, reverse=True)
    return [dist.Beta(d.concentration[..., :-1], rest[..., 1:])]


def _steps(d: Any) -> list[Any]:
    return [dist.Normal(0.0, jnp.asarray(d.scale)[..., None]).expand(d.shape())]


def _fourier(d: Any) -> list[Any]:
    loc = jnp.broadcast_to(d.loc, d.shape())
    for transform in reversed(d.transforms[:-1]):
        loc = transform.inv(loc)
    return [dist.Normal(loc, unwrap(d.base_dist)[0].scale)]


def _dense(d: Any) -> list[Any]:
    if isinstance(d, dist.CAR):
        degrees = d.adj_matrix.sum(-1)[..., None] * jnp.eye(d.event_shape[0])
        precision = degrees - d.correlation[..., None, None] * d.adj_matrix
        precision *= d.conditional_precision[..., None, None]
        normal = dist.MultivariateNormal(d.loc, precision_matrix=precision)
    else:
        normal = dist.MultivariateNormal(d.loc, d.covariance_matrix)
    return [normal.expand(d.batch_shape)]


_REWRITES: dict[type, Rewrite] = {
    dist.CAR: _dense,
    dist.Dirichlet: _sticks,
    dist.GaussianRandomWalk: _steps,
    dist.CirculantNormal: _fourier,
}
