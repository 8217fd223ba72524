"""One block's share of the information, by the route that was chosen for it."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbayes.core import linalg
from jaxbayes.core.densities.univariate import tolerance
from jaxbayes.core.packing import Packed
from jaxbayes.core.status import Finding, Status, doubt, fault
from jaxbayes.information import long_batches, monte_carlo, quadrature
from jaxbayes.information.families import closed_form
from jaxbayes.likelihoods.blocks import Block, family_name

MAX_SCORES = 100_000
"""The most elements times parameters for a quadrature that can't be taken in chunks."""

_MOVING_EDGE = (
    "The Fisher information about $names doesn't exist: the support of {family} moves with it, or "
    "its density jumps at a point that does, or the score has no finite variance. There is then no "
    "Jeffreys prior. For a scale such as the end of a uniform, use jb.priors.log_uniform(); for a "
    "position, jb.priors.flat()."
)


class Share(NamedTuple):
    """A factor of a block's information, and the root of its diagonal's error (None if exact)."""

    factor: Array
    findings: list[Finding]
    error: Array | None = None
    random: bool = False

    def doubt(self, relative: Array, labels: Sequence[str]) -> Finding:
        """The verdict on this share's error, as a fraction of the whole information."""
        cause = (
            "Monte Carlo converges slowly, as it does for a score with heavy tails"
            if self.random
            else "the quadrature can't resolve the density, or its formula loses digits (x64 helps)"
        )
        return doubt(
            Status.INACCURATE,
            ~(relative < (0.25 if self.random else tolerance())),
            f"The information about $names may be off by a fraction $error: {cause}.",
            labels=labels,
            error=relative,
        )


@dataclasses.dataclass(frozen=True)
class Plan:
    """How to treat one block.

    Attributes:
        route: "exact", "quadrature" or "monte_carlo".
        varies: The distribution, with 1 for each number that the parameters reach.
        moving: The positions of those numbers.
        reference: For Monte Carlo, the block at a typical value of the parameters, or None.
    """

    route: str
    varies: Any
    moving: list[int]
    key: Any = None
    reference: Block | None = None

    def share(self, block: Block, tangent: Block, labels: Sequence[str]) -> Share:
        """The block's information. `tangent` holds its derivatives along a first axis."""
        if self.route == "exact":
            return self._exact(block, tangent, labels)
        build, numbers = self._builder(block), self._moving(block)
        tangents, shape = self._moving(tangent), self.varies.batch_shape
        if self.route == "monte_carlo":
            found = monte_carlo.scores(self._draws(block, len(labels)), build, numbers, tangents)
        elif long_batches.applies(block.distribution, self.moving):
            found = long_batches.scores(
                block.distribution, self.moving, tangents, block.counts(shape) > 0
            )
        elif math.prod(shape) * len(labels) <= MAX_SCORES:
            found = quadrature.scores(build, numbers, tangents)
        else:
            raise ValueError(
                f"The quadrature of {math.prod(shape):,} different {family_name(self.varies)} "
                f"distributions in {len(labels)} parameters is past the limit of {MAX_SCORES:,} "
                "for their product. Use one of numpyro's families, or add the information of parts."
            )
        counts = block.counts(shape)
        used, root = counts > 0, _root(counts)
        factor = (root * jnp.where(used, found.columns, 0)).reshape(len(labels), -1)
        errors = jax.lax.stop_gradient(root) * jnp.where(used, found.error, 0)
        errors, random = errors.reshape(len(labels), -1), self.route == "monte_carlo"
        scales = linalg.row_scales(errors)
        # Random errors add in quadrature, and these are their roots.
        power = 4 if random else 2
        error = scales * jnp.sum((errors / scales[:, None]) ** power, 1) ** (1 / power)
        name = family_name(self.varies)
        message = f"The density of {name} is NaN inside its support, or can't be normalised."
        irregular = (found.irregular & used).reshape(len(labels), -1).any(1)
        findings = [
            *found.findings,
            fault(Status.INVALID_INPUT, found.broken & used, message),
            fault(Status.NON_REGULAR, irregular, _MOVING_EDGE.format(family=name), labels=labels),
        ]
        return Share(factor, findings, error, random)

    def mean_log_prob(self, truth: Block, directions: int) -> Callable[[Any], Array]:
        """The mean, under `truth`, of the log-density of another distribution of its family."""
        if self.route == "monte_carlo":
            return monte_carlo.mean_log_prob(self._draws(truth, directions))
        if self.route == "quadrature":
            return quadrature.mean_log_prob(truth.unpack())
        family: Any = closed_form(self.varies)
        return lambda d: family.cross(truth.unpack(), d)

    def _moving(self, block: Block) -> list[Array]:
        return [block.distribution.numbers[i] for i in self.moving]

    def _builder(self, block: Block) -> Callable[[Sequence[Array]], Any]:
        def build(varied: Sequence[Array]) -> Any:
            changed, packed = dict(zip(self.moving, varied, strict=True)), block.distribution
            numbers = [changed.get(i, x) for i, x in enumerate(packed.numbers)]
            return dataclasses.replace(block, distribution=Packed(numbers, packed.recipe)).unpack()

        return build

    def _draws(self, block: Block, directions: int) -> monte_carlo.Draws:
        reference = self.reference and self._moving(self.reference)
        return monte_carlo.draws(
            self.key, self._builder(block), self._moving(block), directions, reference
        )

    def _exact(self, block: Block, tangent: Block, labels: Sequence[str]) -> Share:
        family: Any = closed_form(self.varies)
        d, name = block.unpack(), family_name(self.varies)

        def along(change: Any) -> tuple[Array, ...]:
            change = dataclasses.replace(block, distribution=change).unpack()
            terms, columns = family.whiten(d, change, self.varies), []
            for term in terms:
                root = _root(block.counts(term.values.shape[: term.values.ndim - term.event_dim]))
                columns.append(
                    jnp.ravel(root.reshape(root.shape + (1,) * term.event_dim) * term.values)
                )
            trials = (
                getattr(change, "total_count", 0) if d.has_enumerate_support or d.event_shape else 0
            )
            return (
                jnp.concatenate(columns),
                jnp.any(jnp.array([term.leaves_family for term in terms])),
                jnp.any(jnp.array([term.infinite for term in terms])),
                jnp.any(trials != 0),
            )

        factor, leaves, infinite, moves = jax.vmap(along)(tangent.distribution)
        findings = [
            fault(
                Status.INVALID_INPUT,
                leaves,
                f"A change in $names alone leaves the {name} family: probabilities must sum to 1, "
                "and a matrix must stay symmetric or triangular. Declare the constraint, as in "
                "jb.Param(p, support=constraints.simplex), positive_definite or lower_cholesky.",
                labels=labels,
            ),
            fault(
                Status.NON_REGULAR,
                infinite,
                f"The information about $names is infinite here, on the edge of the {name} family "
                "(a rate of 0, or a probability of 0 or 1). Move inside the bounds.",
                labels=labels,
            ),
            fault(Status.NON_REGULAR, moves, _MOVING_EDGE.format(family=name), labels=labels),
        ]
        return Share(factor, findings)


def _root(counts: Any) -> Array:
    return jnp.where(counts > 0, jnp.sqrt(jnp.where(counts > 0, counts, 1)), 0)
