"""Change the prior of a sampled posterior, by importance weights."""

import dataclasses
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbayes import summaries
from jaxbayes.core import linalg
from jaxbayes.core.compiling import checked
from jaxbayes.core.control import cond, constant, fetch, stop_at_faults
from jaxbayes.core.kernels import compiled, compiled_for
from jaxbayes.core.mapping import map_points
from jaxbayes.core.precision import epsilon, float_type, working_precision, xp
from jaxbayes.core.status import Finding, Status, doubt, fault
from jaxbayes.inference.nuts.sampled import SampledPosterior
from jaxbayes.inference.posterior import Source
from jaxbayes.inference.probes import axis_scan
from jaxbayes.inference.probes.tails import improper_findings
from jaxbayes.inference.probes.vanishing import vanishing_findings
from jaxbayes.inference.probes.vantage import MOST_DENSE
from jaxbayes.inference.sources import flat, source_of
from jaxbayes.inference.target import by_parameter
from jaxbayes.modeling.coordinates import Axes, Coordinates
from jaxbayes.modeling.model import Model
from jaxbayes.modeling.problem import Problem
from jaxbayes.summaries.tails import pareto_k, pareto_k_of_weights

_FEWEST_DRAWS = 100


def reweight(
    posterior: SampledPosterior,
    prior: Any,
    *,
    model: Model | None = None,
    data: Any = None,
    inputs: Any = None,
) -> SampledPosterior:
    r"""The posterior under another prior, by the importance weights $p'(\theta)/p(\theta)$.

    The result is `INACCURATE` if the weights' Pareto k is above 0.7 (Vehtari et al. 2024), or if
    they leave fewer than 100 effective draws. A prior that reaches past a bound which the draws
    come near is an error: no weight can supply draws that were never made.

    Args:
        posterior: The result of `jb.sample`.
        prior: Any prior that a `Model` takes. A dict may name only some of the parameters.
        model: The posterior's model, if it has lost it on leaving `jit`, `vmap` or `batch`.
        data: Its data, likewise.
        inputs: Its inputs, likewise.

    Examples:
        >>> model = jb.Model(lambda x: dist.Poisson(x), {"x": 1.0}, jb.priors.log_uniform())
        >>> posterior = jb.sample(jax.random.key(0), model, 4)
        >>> print(posterior.reweight(dist.Exponential(0.25)).mean()["x"].round())
        4.0
    """
    old, data, inputs = source_of(posterior, model, data, inputs)
    new = old.with_prior(prior)
    for name, before, after in zip(
        old.params, *(m.params.values() for m in (old, new)), strict=True
    ):
        if (before.structure or after.structure) and type(before.support) is not type(
            after.support
        ):
            raise ValueError(
                f"The draws of {name} lie on {before.support}, but under the new prior it lies on "
                f"{after.support}. Declare the support in its Param, or sample again."
            )
    with working_precision(posterior.draws[posterior.names[0]].dtype):
        was, problem = old.bind(data, inputs, shapes_only=True), new.bind(data, inputs)
        if model is None and posterior._bound_priors is not None:
            was = was.replace(priors=posterior._bound_priors)
        result = _reweight(posterior, was, problem, _changed(old, new))
    return result._ordered(Source(new, data, inputs), problem)


def _changed(old: Model, new: Model) -> tuple[tuple[bool, ...], ...]:
    """Which terms of each model's prior the other lacks. The rest cancel."""
    return tuple(
        tuple(b.prior.get(names) is not prior for names, prior in a.prior.items())
        for a, b in ((old, new), (new, old))
    )


@checked("changed", on_host=True)
def _reweight(
    posterior: SampledPosterior, old: Problem, new: Problem, changed: Any
) -> tuple[SampledPosterior, list[Finding]]:
    shape = posterior.draws[posterior.names[0]].shape[:2]
    ratios, entries, was, after = fetch(_log_ratios(old, new, flat(posterior.draws), changed))
    if posterior.log_weights is not None:
        earlier = posterior.log_weights.ravel()
        ratios = xp.where(earlier == -np.inf, earlier, ratios + earlier)
    log_weights = ratios - xp.max(ratios)
    log_weights -= xp.log(xp.sum(xp.exp(log_weights)))
    entries, fixed = constant((entries, log_weights))
    here = constant(after).at(summaries.quantile(entries, 0.5, log_weights=xp.nan_to_num(fixed)))
    before = constant(was.axes)
    here = _confined(constant(new), here, before)
    findings = [
        _unvisited(new, entries, before, here.axes),
        fault(
            Status.INVALID_INPUT,
            xp.all(ratios == -np.inf),
            "The new prior is zero at every draw. Check it, or sample with it.",
        ),
        *fetch(_prior_findings(constant(new), here)),
        fault(
            Status.INVALID_INPUT,
            xp.isnan(log_weights),
            "The new log prior is NaN or +inf at some draws.",
        ),
    ]
    stop_at_faults(findings)
    frame = _frame(here.axes.inverse(entries), fixed)
    scan = axis_scan.scan(new, here, frame)
    k, doubts = _judge(fixed)
    findings += improper_findings(new, here.axes, scan.tails) + doubts
    findings += vanishing_findings(new, here, frame, scan.vanishes)
    fields = by_parameter(here, scan.tails.for_moments)
    fields["tails"] = {k: _tails(posterior, k, ends, fixed) for k, ends in fields["tails"].items()}
    result = dataclasses.replace(
        posterior, log_weights=log_weights.reshape(shape), pareto_k=k, **fields
    )
    return result, findings


@compiled_for("changed")
def _log_ratios(
    old: Problem, new: Problem, draws: dict[str, Array], changed: Any
) -> tuple[Array, Array, Coordinates, Coordinates]:
    """Each draw's log ratio of priors and its entries, and the old and new coordinates."""
    before, after = (Coordinates.of(p.params, p.layout) for p in (old, new))

    def one(values: dict[str, Array]) -> tuple[Array, Array]:
        was, now = (
            sum(
                (p.log_density(values, s) for (p, s), c in zip(m.terms(), flags, strict=True) if c),
                jnp.zeros((), float_type()),
            )
            for m, flags in zip((old, new), changed, strict=True)
        )
        return jnp.where(new.allows(values), now - was, -jnp.inf), after.entries(values)

    ratios, entries = map_points(one, draws)
    return ratios, entries, before, after


@compiled
def _prior_findings(problem: Problem, here: Coordinates) -> list[Finding]:
    return problem.prior_findings(here.values(here.axes.anchor))


def _confined(problem: Problem, here: Coordinates, before: Axes) -> Coordinates:
    """Keep an old bound, such as a rate's 0, if the new density is zero beyond it anyway."""
    axes = here.axes
    ends = xp.stack([before.lower, before.upper])
    lifted = xp.stack([axes.lower < before.lower, axes.upper > before.upper])
    beyond = xp.where(lifted, ends + (ends - axes.anchor) / 100, axes.anchor)
    closed = lifted & cond(
        xp.any(lifted), lambda: fetch(_impossible(problem, here, beyond)), lambda: lifted
    )
    lower, upper = xp.where(closed, ends, xp.stack([axes.lower, axes.upper]))
    axes = Axes(axes.anchor, lower, upper, axes.unit, axes.bounded or before.bounded)
    return dataclasses.replace(here, axes=axes)


@compiled
def _impossible(problem: Problem, here: Coordinates, points: Array) -> Array:
    """Whether the density is zero with one entry moved to its value in a row of `points`."""
    anchor = here.axes.anchor

    def at(place: Array) -> Array:
        entries = anchor.at[place % anchor.size].set(points.ravel()[place])
        return ~(problem.log_density(here.values(entries)) > -jnp.inf)

    return map_points(at, jnp.arange(points.size)).reshape(points.shape)


def _unvisited(problem: Problem, entries: Array, before: Axes, after: Axes) -> Finding:
    """The fault of a bound that is lifted, unless the posterior died out well short of it."""
    least, middle, most = summaries.quantile(entries, np.array([0, 0.5, 1]))
    low = (after.lower < before.lower) & (least - before.lower < (middle - least) / 2)
    high = (after.upper > before.upper) & (before.upper - most < (most - middle) / 2)
    return fault(
        Status.INACCURATE,
        low | high,
        "The new prior has a wider support: it lets $names past $bound, which the draws come near "
        "but could never cross. No weights can fill that in. Sample with the new prior.",
        labels=problem.layout.labels,
        bound=xp.where(low, before.lower, before.upper),
    )


def _frame(u: Array, log_weights: Array) -> Array:
    """A factor of the covariance of `u`, or only its scales if it is too large to estimate."""
    u = xp.where(log_weights[:, None] > -np.inf, u, 0)
    spread = u.T / math.sqrt(len(u))
    scales = xp.maximum(linalg.row_norms(spread), np.finfo(u.dtype).tiny ** 0.5)
    return linalg.triangular(spread) if u.shape[1] <= min(MOST_DENSE, len(u) / 4) else scales


def _judge(log_weights: Array) -> tuple[Array, list[Finding]]:
    """The weights' Pareto k, and the doubts about them."""
    count, effective = len(log_weights), 1 / xp.sum(xp.exp(2 * log_weights))
    k = pareto_k_of_weights(log_weights)
    # Weights that differ by rounding alone, or whose greatest are equal, have no tail.
    level = xp.max(log_weights) + math.log(count) < epsilon() ** 0.5
    k = xp.where(level | xp.isnan(k), 0, k).astype(log_weights.dtype)
    limit = min(0.7, 1 - 1 / math.log10(max(count, 100)))
    cure = "The new prior is too far from the sampled one. Sample with it."
    return k, [
        doubt(
            Status.INACCURATE,
            (k > limit) & (effective < 0.99 * count),
            f"The weights have a Pareto k of $k, above {limit:.2g}, so a few draws decide the "
            f"result. {cure}",
            k=xp.round(k, 2),
        ),
        doubt(
            Status.INACCURATE,
            effective < min(_FEWEST_DRAWS, count / 2),
            f"The weights leave only $effective effective draws of {count}. {cure}",
            effective=xp.round(effective),
        ),
    ]


def _tails(posterior: SampledPosterior, name: str, scanned: Any, log_weights: Array) -> Any:
    """The scan misses a heavy tail along a ridge. If there was one, the draws say if it stays."""
    draws = constant(flat(posterior.draws)[name])
    shapes = pareto_k(draws, log_weights=log_weights)
    return tuple(
        xp.where(xp.isinf(now) & xp.isfinite(was) & (k > 0.5), 1 / k, now).astype(now.dtype)
        for now, was, k in zip(scanned, posterior.tails[name], shapes, strict=True)
    )
