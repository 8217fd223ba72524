"""One block's share of the information, by the route that was chosen for it."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbayes.core import linalg
from jaxbayes.core.densities.univariate import tolerance
from jaxbayes.core.status import Finding, Status, doubt, fault
from jaxbayes.information import kinks, long_batches, monte_carlo, quadrature
from jaxbayes.information.families import closed_form
from jaxbayes.information.monte_carlo import Draws
from jaxbayes.information.quadrature import Scores
from jaxbayes.likelihoods.blocks import Block, family_name

MAX_SCORES = 100_000
"""The most elements times parameters for a quadrature that can't be taken in chunks."""

_MOVING_EDGE = (
    "The Fisher information about $names doesn't exist: the support of {family} moves with it, or "
    "its density jumps at a point that does, or the score has no finite variance. There is then no "
    "Jeffreys prior. For a scale such as the end of a uniform, use jb.priors.log_uniform(); for a "
    "position, jb.priors.flat()."
)


class Moving(NamedTuple):
    """A block as a function `at` of theta, its value here, and its derivatives on a first axis."""

    at: Callable[[Array], Block]
    theta: Array
    here: Block
    tangents: Block


class Share(NamedTuple):
    """A factor of a block's information.

    Attributes:
        error: The root of its diagonal's error; None if it is exact.
        hidden: For each row, whether a kink spoils its derivative; None if there can be none.
        stepwise: Whether it comes from draws that jump as the parameters change.
    """

    factor: Array
    findings: list[Finding]
    error: Array | None = None
    random: bool = False
    hidden: Array | None = None
    stepwise: bool = False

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

    def share(self, blocks: Moving, labels: Sequence[str]) -> Share:
        """The block's information."""
        block, tangent = blocks.here, blocks.tangents
        if self.route == "exact":
            return self._exact(block, tangent, labels)
        counts = block.counts(self.varies.batch_shape)
        used, root, random = counts > 0, _root(counts), self.route == "monte_carlo"
        made = self._draws(block, len(labels)) if random else None
        found = self._scores(block, tangent, used, made)

        def rows(x: Array) -> Array:
            return jnp.where(used, x, jnp.zeros((), x.dtype)).reshape(len(labels), -1)

        factor = rows(root * jnp.where(used, found.columns, 0))
        errors = rows(jax.lax.stop_gradient(root) * found.error)
        scales = linalg.row_scales(errors)
        # Random errors add in quadrature, and these are their roots.
        power = 4 if random else 2
        error = scales * jnp.sum((errors / scales[:, None]) ** power, 1) ** (1 / power)
        name = family_name(self.varies)
        message = f"The density of {name} is NaN inside its support, or can't be normalised."
        irregular = rows(found.irregular).any(1)
        findings = [
            *found.findings,
            fault(Status.INVALID_INPUT, found.broken & used, message),
            fault(Status.NON_REGULAR, irregular, _MOVING_EDGE.format(family=name), labels=labels),
        ]
        hidden = None if found.hidden is None else rows(found.hidden).any(1)
        if self.varies.event_shape and monte_carlo.may_hide_kinks(*self._family(block)):
            hidden = self._drifts(*jax.lax.stop_gradient((blocks, factor, counts)))
        return Share(factor, findings, error, random, hidden, made is not None and made.stepwise)

    def mean_log_prob(self, truth: Block, directions: int) -> Callable[[Any], Array]:
        """The mean, under `truth`, of the log-density of another distribution of its family."""
        if self.route == "monte_carlo":
            return monte_carlo.mean_log_prob(self._draws(truth, directions))
        if self.route == "quadrature":
            return quadrature.mean_log_prob(truth.unpack())
        family: Any = closed_form(self.varies)
        return lambda d: family.cross(truth.unpack(), d)

    def _scores(self, block: Block, tangent: Block, used: Any, made: Draws | None) -> Scores:
        family, tangents = self._family(block), self._moving(tangent)
        if made is not None:
            found = monte_carlo.scores(made, *family, tangents)
            if self.varies.event_shape or not quadrature.may_hide_kinks(*family):
                return found
            return found._replace(hidden=self._scores(block, tangent, used, None).hidden)
        if long_batches.applies(block.distribution, self.moving):
            return long_batches.scores(block.distribution, self.moving, tangents, used)
        size, directions = math.prod(self.varies.batch_shape), len(tangents[0])
        if size * directions > MAX_SCORES:
            raise ValueError(
                f"The quadrature of {size:,} different {family_name(self.varies)} distributions "
                f"in {directions} parameters is past the limit of {MAX_SCORES:,} for their "
                "product. Use one of numpyro's families, or add the information of parts."
            )
        return quadrature.scores(*family, tangents)

    def _drifts(self, blocks: Moving, factor: Array, counts: Any) -> Array:
        """The directions along which the draws miss a kink. See `kinks.drifts`."""

        def change(direction: Array) -> Array:
            def mean_score(theta: Array) -> Array:
                block, tangent = jax.jvp(blocks.at, (theta,), (direction,))
                made = self._draws(block, len(factor))
                terms = monte_carlo.weighted_score(
                    made, *self._family(block), self._moving(tangent)
                )
                return jnp.where(counts > 0, counts * terms, 0).reshape(len(terms), -1).sum(1)

            return jax.jvp(mean_score, (blocks.theta,), (direction,))[1]

        norms = linalg.row_norms(factor)
        return kinks.drifts(jax.lax.map(change, jnp.diag(1 / norms)))

    def _moving(self, block: Block) -> list[Array]:
        return [block.distribution.numbers[i] for i in self.moving]

    def _family(self, block: Block) -> tuple[Callable[[Sequence[Array]], Any], list[Array]]:
        """The distribution as a function of the numbers that vary, and their values."""

        def build(varied: Sequence[Array]) -> Any:
            packed = block.distribution.replace(dict(zip(self.moving, varied, strict=True)))
            return dataclasses.replace(block, distribution=packed).unpack()

        return build, self._moving(block)

    def _draws(self, block: Block, directions: int) -> Draws:
        reference = self.reference and self._moving(self.reference)
        return monte_carlo.draws(self.key, *self._family(block), directions, reference)

    def _exact(self, block: Block, tangent: Block, labels: Sequence[str]) -> Share:
        family: Any = closed_form(self.varies)
        d, name = block.unpack(), family_name(self.varies)

        def along(change: Any) -> tuple[Array, list[Any]]:
            change = dataclasses.replace(block, distribution=change).unpack()
            terms, columns = family.whiten(d, change, self.varies), []
            for term in terms:
                root = _root(block.counts(term.values.shape[: term.values.ndim - term.event_dim]))
                columns.append(
                    jnp.ravel(root.reshape(root.shape + (1,) * term.event_dim) * term.values)
                )
            counted = bool(d.has_enumerate_support or d.event_shape) and hasattr(d, "total_count")
            flags = [
                [term.leaves_family for term in terms],
                [term.infinite for term in terms],
                [counted and jnp.any(change.total_count != 0)],
            ]
            return jnp.concatenate(columns), [*map(_either, flags)]

        factor, (leaves, infinite, moves) = jax.vmap(along)(tangent.distribution)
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
        return Share(factor, [finding for finding in findings if finding.found is not None])


def _either(flags: list[Any]) -> Array | None:
    """Whether any flag is set. None if none can be, which spares a kernel the check."""
    possible = [flag for flag in flags if flag is not False]
    return functools.reduce(jnp.logical_or, possible) if possible else None


def _root(counts: Any) -> Array:
    return jnp.where(counts > 0, jnp.sqrt(jnp.where(counts > 0, counts, 1)), 0)
