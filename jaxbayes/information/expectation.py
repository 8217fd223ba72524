"""The expected information of a list of blocks, by whichever method applies."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbayes.core import linalg
from jaxbayes.core.precision import epsilon
from jaxbayes.core.programs import trace
from jaxbayes.core.status import Finding, Status, fault
from jaxbayes.information.families import FAMILIES
from jaxbayes.likelihoods.blocks import Block

METHODS = ("auto", "exact", "quadrature", "monte_carlo", "hessian")


class Information(NamedTuple):
    """An information matrix, its numerical error, and its factor (see `core.linalg`) if known."""

    matrix: Array
    factor: Array | None
    error: Array
    findings: list[Finding]

    def half_log_det(self) -> Array:
        """The logarithm of Jeffreys' prior: -inf where the matrix is singular."""
        if self.factor is not None:
            return linalg.half_log_det(self.factor)
        scales = jax.lax.stop_gradient(jnp.sqrt(jnp.diagonal(self.matrix)))
        value = jnp.linalg.slogdet(self.matrix / scales / scales[:, None])[1] / 2
        return jnp.where(jnp.any(self.unseen()), -jnp.inf, value + jnp.sum(jnp.log(scales)))

    def unseen(self) -> Array:
        """Which parameters take part in a combination that the data can't see."""
        factor = linalg.factor_of(self.matrix) if self.factor is None else self.factor
        return linalg.dependent_rows(factor)


def expected(
    blocks_at: Callable[[Array], list[Block]],
    theta: Array,
    labels: Sequence[str],
    *,
    method: str = "auto",
    key: Array | None = None,
    reference: Array | None = None,
) -> Information:
    """The expected information about the vector `theta`, whose entries are called `labels`.

    `reference` is a fixed, typical value of `theta`, for a prior that is evaluated at many.
    """
    blocks_at = program = trace(blocks_at, theta)
    if method == "hessian":
        return _through_hessian(blocks_at, theta, program.varies())
    # Forward mode: the cost grows with the parameters, and no N × N matrix appears.
    blocks, tangents = jax.vmap(
        lambda direction: jax.jvp(lambda x: _floats(blocks_at(x)), (theta,), (direction,)),
        out_axes=(None, 0),
    )(jnp.eye(theta.size, dtype=theta.dtype))
    factors, findings = [jnp.zeros((theta.size, 0), theta.dtype)], []
    for block, tangent, varies in zip(blocks, tangents, program.varies(), strict=True):
        if any(varies.distribution.numbers):
            factor, found = _exact(block, tangent, varies, labels)
            factors.append(factor)
            findings += found
    factor = jnp.concatenate(factors, axis=1)
    norms = linalg.row_norms(jax.lax.stop_gradient(factor))
    message = "The information about $names is NaN or infinite: check the derivative of the model."
    findings.append(fault(Status.INVALID_INPUT, ~jnp.isfinite(norms), message, labels=labels))
    return Information(
        factor @ factor.T, factor, 16 * epsilon() * jnp.outer(norms, norms), findings
    )


def _floats(tree: Any) -> Any:
    return jax.tree.map(lambda x: jnp.asarray(x, float), tree)


def _family(block: Block) -> Any:
    kind = type(block.distribution.view())
    if kind not in FAMILIES:
        raise ValueError(f"The information of {kind.__name__} has no closed form here.")
    return FAMILIES[kind]


def _exact(
    block: Block, tangent: Block, varies: Block, labels: Sequence[str]
) -> tuple[Array, list[Finding]]:
    family, d = _family(block), block.unpack()

    def along(change: Any) -> tuple[Array, Array, Array]:
        change = dataclasses.replace(block, distribution=change).unpack()
        terms, columns = family.whiten(d, change, varies.distribution.view()), []
        for term in terms:
            counts = block.counts(term.values.shape[: term.values.ndim - term.event_dim])
            root = jnp.sqrt(jnp.where(counts > 0, counts, 1))
            root = jnp.where(counts > 0, root, 0).reshape(jnp.shape(root) + (1,) * term.event_dim)
            columns.append(jnp.ravel(root * term.values))
        infinite = jnp.any(jnp.array([term.infinite for term in terms]))
        return (
            jnp.concatenate(columns),
            infinite,
            jnp.any(jnp.array([t.leaves_family for t in terms])),
        )

    factor, infinite, leaves = jax.vmap(along)(tangent.distribution)
    return factor, [
        fault(
            Status.INVALID_INPUT,
            leaves,
            f"A change in $names alone leaves the {type(d).__name__} family: probabilities must "
            "sum to 1, and a matrix must stay symmetric or triangular. Declare the constraint, as "
            "in jb.Param(p, support=constraints.simplex), positive_definite or lower_cholesky.",
            labels=labels,
        ),
        fault(
            Status.NON_REGULAR,
            infinite,
            f"The information about $names is infinite here, on the edge of the {type(d).__name__} "
            "family (a rate of 0, or a probability of 0 or 1). Move inside the bounds.",
            labels=labels,
        ),
    ]


def _through_hessian(
    blocks_at: Callable[[Array], list[Block]], theta: Array, varies: list[Block]
) -> Information:
    def mean_log_likelihood(x: Array) -> Array:
        total = jnp.zeros((), theta.dtype)
        for truth, block, flags in zip(blocks_at(theta), blocks_at(x), varies, strict=True):
            if any(flags.distribution.numbers):
                cross = _family(block).cross(truth.unpack(), block.unpack())
                total += jnp.sum(block.counts(cross.shape) * cross)
        return total

    return from_hessian(mean_log_likelihood, theta)


def from_hessian(log_likelihood: Callable[[Array], Array], theta: Array) -> Information:
    """Minus the Hessian, as information."""
    hessian = jax.hessian(log_likelihood)(theta)
    matrix = -(hessian + hessian.T) / 2
    scales = jnp.sqrt(jnp.abs(jnp.diagonal(jax.lax.stop_gradient(matrix))))
    message = "The Hessian of the log-likelihood is NaN or infinite at these parameters."
    broken = fault(Status.INVALID_INPUT, ~jnp.isfinite(matrix), message)
    return Information(matrix, None, 64 * epsilon() * jnp.outer(scales, scales), [broken])
