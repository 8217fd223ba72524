"""The information of a scalar distribution, by quadrature of the score's covariance.

That form needs neither a normaliser nor a second derivative, so it holds at a kink too.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from jaxbayes.core.densities import scalars
from jaxbayes.core.densities.landmarks import landmarks
from jaxbayes.core.densities.log_densities import log_prob
from jaxbayes.core.densities.scalars import Kernel
from jaxbayes.core.densities.univariate import Univariate
from jaxbayes.core.precision import epsilon
from jaxbayes.core.status import Finding
from jaxbayes.information import kinks
from jaxbayes.information.regularity import moving_edges, tail_excess
from jaxbayes.likelihoods.censoring import Censored

_MOST_FACTORS = 8


class Parts(NamedTuple):
    """A distribution as a kernel, the log masses of its atoms, and the log of their total."""

    kernel: Kernel
    atoms: Array
    log_total: Callable[[], Any]


def parts_of(d: Any) -> Parts:
    """Take a scalar distribution apart."""
    if isinstance(d, Censored):
        *atoms, total = d.log_masses()
        kernel = dataclasses.replace(d.between(), shape=d.batch_shape)
        return Parts(
            kernel, jnp.stack([jnp.broadcast_to(a, d.batch_shape) for a in atoms]), lambda: total
        )
    kernel = dataclasses.replace(scalars.kernel(d, log_prob), shape=d.batch_shape)
    return Parts(
        kernel,
        jnp.zeros((0, *d.batch_shape)),
        lambda: 0.0 if kernel.normalised else kernel.univariate().log_normalizer,
    )


class Scores(NamedTuple):
    """For each direction (first axis) and each element of the batch (last axes).

    Attributes:
        columns: A factor of the information, with the nodes on its second axis.
        error: The root of the estimated error of the information's diagonal.
        irregular: Whether the information doesn't exist.
        broken: Whether the density can't be integrated. It has no first axis.
        findings: Why not, for a density of the user's.
        hidden: Whether the score jumps where the nodes don't follow; None if it can't.
    """

    columns: Array
    error: Array
    irregular: Array
    broken: Array
    findings: Sequence[Finding] = ()
    hidden: Array | None = None


def scores(
    build: Callable[[Sequence[Array]], Any], numbers: list[Array], tangents: list[Array]
) -> Scores:
    """The information of `build(numbers)`, along the directions on each tangent's first axis."""

    def along(fn: Callable[[Parts], Any]) -> Any:
        def one(tangent: list[Array]) -> Any:
            return jax.jvp(lambda x: fn(parts_of(build(x))), (numbers,), (tangent,))

        return jax.vmap(one, out_axes=(None, 0))(tangents)

    @jax.jit
    def score(x: Array) -> Array:
        return along(lambda p: jnp.broadcast_to(p.kernel.log_density(x), x.shape))[1]

    d = build(numbers)
    parts, counts_events = parts_of(d), getattr(d, "lists_events", False)
    units = _units(numbers, tangents)
    tangents = [t * units.reshape(-1, *[1] * (t.ndim - 1)) for t in tangents]
    few = len(units) <= _MOST_FACTORS
    density = parts.kernel.univariate((lambda x: score(x) ** 2) if few else None)
    rule = density.rule
    at_points = rule.evaluate(score)
    values = rule.extend(at_points)
    if len(parts.atoms):
        values = jnp.concatenate([values, jnp.moveaxis(along(lambda p: p.atoms)[1], 0, 1)])
    log_weights, level = probabilities(density, parts.atoms, counts_events)
    live = log_weights[:, None] > -jnp.inf
    values, roots = jnp.where(live, values, 0), jnp.exp(log_weights[:, None] / 2)
    mean = jnp.zeros(()) if counts_events else jnp.sum(roots**2 * values, 0)
    columns = roots * (values - mean)

    # The rest only judges the result. Scaled first, its squares fit in float32.
    fixed, mean = stop_gradient((columns, mean))
    scale = jnp.maximum(jnp.abs(fixed).max(0), epsilon() * jnp.abs(mean))
    scale = jnp.where(scale > 0, scale, 1)
    terms = (fixed / scale) ** 2
    total, rounding = terms.sum(0), 16 * epsilon() * jnp.abs(mean) / scale
    # A parameter that only scales the kernel leaves rounding noise, and no information.
    columns = jnp.where(total > (8 * rounding) ** 2, columns, 0)
    centred = stop_gradient(at_points - mean) / scale
    probes = rule.split(centred)[1]
    terms = terms[: len(rule.points)]
    excess, gain = tail_excess(rule, probes, rule.split(terms)[1].sum(0), stop_gradient(level))
    nodes, atoms = jnp.split(columns, [len(terms)])
    columns = jnp.concatenate([rule.scale_ends(nodes, jnp.sqrt(gain)), atoms])
    # In float32 the panels' error is mostly noise, of which their highest terms are a small sample.
    error = (
        (4 if epsilon() > 1e-10 else 1) * rule.error(terms)
        + excess
        + 2 * rounding * jnp.sqrt(total)
    )
    error += total * (density.error + 64 * epsilon())
    motion = along(lambda p: edges(p.kernel, density.lower.shape))
    irregular = moving_edges(rule, *stop_gradient(motion)) | jnp.isinf(excess)
    broken = jnp.isnan(density.log_normalizer)
    findings = density.findings(may_vanish=counts_events) if hasattr(d, "kernel") else []
    hidden = None
    if may_hide_kinks(build, numbers):
        points, weights, known = stop_gradient((rule.points, density.weights, motion[0]))
        spread = jnp.sqrt(total / stop_gradient(jnp.sum(roots**2, 0)))
        hidden = kinks.jumps(points, weights, centred / jnp.where(total > 0, spread, 1), known)
    units = units.reshape(-1, *[1] * len(d.batch_shape))
    columns, error = jnp.moveaxis(columns / units, 1, 0), scale * jnp.sqrt(error) / units
    return Scores(columns, error, irregular, broken, findings, hidden)


def may_hide_kinks(build: Callable[[Sequence[Array]], Any], numbers: list[Array]) -> bool:
    """Whether a scalar distribution's program may hold a moving kink that `edges` misses."""
    d = build(numbers)
    return not parts_of(d).kernel.discrete and kinks.may_hide(
        lambda numbers, x: parts_of(build(numbers)).kernel.log_density(x),
        numbers,
        jnp.zeros(d.batch_shape),
    )


def _units(numbers: list[Array], tangents: list[Array]) -> Array:
    """Steps that change some number by its own size, so that scores stay within float32's range."""
    rates = [
        jnp.abs(t / jnp.where(x == 0, jnp.inf, x)).reshape(len(t), -1).max(1, initial=0)
        for x, t in stop_gradient([*zip(numbers, tangents, strict=True)])
    ]
    fastest, limit = jnp.stack(rates).max(0), float(jnp.finfo(rates[0].dtype).max) ** 0.6
    return jnp.where(fastest > 0, 1 / jnp.clip(fastest, 1 / limit, limit), 1)


def probabilities(density: Univariate, atoms: Array, counts_events: bool) -> tuple[Array, Any]:
    """The log weights of the nodes and the atoms, and the log of the total that they are parts of.

    A process's weights add up to its expected count.
    """
    nodes, total = density.log_weights, density.log_normalizer
    if counts_events:
        return nodes + total, 0.0
    if not len(atoms):
        return nodes, total
    whole = jax.nn.logsumexp(jnp.concatenate([total[None], atoms]), 0)
    return jnp.concatenate([nodes + (total - whole), atoms - whole]), whole


def edges(kernel: Kernel, shape: tuple[int, ...]) -> Array:
    """The bounds, and the points at which the kernel may jump."""
    ends = jnp.stack(
        [jnp.broadcast_to(jnp.asarray(x, float), shape) for x in (kernel.lower, kernel.upper)]
    )
    if kernel.discrete:
        return ends
    inner = landmarks(lambda x: jnp.broadcast_to(kernel.log_density(x), shape), *ends, peaks=False)
    return jnp.concatenate([ends, inner])


def mean_log_prob(truth: Any) -> Callable[[Any], Array]:
    """The mean, under `truth`, of the log-density of another distribution of its family."""
    parts, counts_events = parts_of(truth), getattr(truth, "lists_events", False)
    density = parts.kernel.univariate()
    weights = jnp.exp(probabilities(density, parts.atoms, counts_events)[0])

    def mean(d: Any) -> Array:
        other, rule = parts_of(d), density.rule
        values = rule.evaluate(lambda x: jnp.broadcast_to(other.kernel.log_density(x), x.shape))
        values = jnp.concatenate([rule.extend(values), other.atoms])
        total = jnp.exp(other.log_total()) if counts_events else other.log_total()
        return jnp.sum(weights * jnp.where(weights > 0, values, 0), 0) - total

    return mean
