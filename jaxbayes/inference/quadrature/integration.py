"""`integrate`: a small posterior by deterministic quadrature, with its evidence."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxbayes.core.arguments import as_key, check_count
from jaxbayes.core.compiling import checked
from jaxbayes.core.control import cond, constant, fetch, staged
from jaxbayes.core.precision import epsilon, is_eager, to_caller, working_precision, xp
from jaxbayes.core.status import Finding, Status, doubt, fault, static
from jaxbayes.inference.posterior import Posterior, Source, result_type
from jaxbayes.inference.probes import axis_scan
from jaxbayes.inference.probes.tails import MARGIN, Tails, heavier
from jaxbayes.inference.probes.vantage import from_peak
from jaxbayes.inference.quadrature.derivatives import with_derivatives
from jaxbayes.inference.quadrature.joint import Joint, draw_jointly, joint_of
from jaxbayes.inference.quadrature.marginals import Marginal
from jaxbayes.inference.quadrature.turns import Turns, entry_of, take_turns
from jaxbayes.inference.target import by_parameter, log_prior_mass, prepare
from jaxbayes.likelihoods.parameters import Layout
from jaxbayes.modeling.coordinates import Axes, Coordinates
from jaxbayes.modeling.model import Model, require_data, require_model
from jaxbayes.modeling.problem import Problem

MAX_ENTRIES = 3


@result_type
class IntegratedPosterior(Posterior):
    """A posterior held as its marginal densities. It has the methods of `Posterior`.

    Attributes:
        log_evidence: The log of the integral of the likelihood times the prior.
        evidence_is_normalized: False if the prior isn't, so that the evidence has an arbitrary
            factor.
        error: The estimated relative error of the evidence, and the error of any probability.
    """

    log_evidence: Any
    evidence_is_normalized: Any
    error: Any
    _marginals: list[Marginal]
    _joint: Joint
    _layout: Layout = static()

    def marginal(self, name: str) -> Marginal:
        """The marginal posterior of a scalar, or of an entry such as `beta[0]`."""
        labels = self._layout.labels
        if name not in labels:
            raise ValueError(f"name must be one of {', '.join(map(repr, labels))}, not {name!r}.")
        return self._marginals[labels.index(name)]

    def sample(self, key: Array, n: int) -> dict[str, Any]:
        """`n` independent draws of all parameters together."""
        with working_precision(self.error.dtype):
            count = check_count(n, "n")
            entries = fetch(draw_jointly(as_key(key), self._marginals[0], self._joint, count))
            parts = self._layout.split(entries)
            slots = self._layout.slots
            return {s.name: to_caller(parts[s.name].T.reshape(n, *s.shape)) for s in slots}

    def _summarize(
        self, name: str, summarize: Callable[..., Any], *args: Any, bounded: bool
    ) -> Any:
        (slot,) = self._layout.only([name]).slots
        results = [summarize(self.marginal(label), *args) for label in slot.labels]
        if not slot.shape:
            return results[0]
        return jax.tree.map(lambda *x: xp.stack(x, -1).reshape(*x[0].shape, *slot.shape), *results)

    def _moments(self, name: str) -> tuple[Any, Any]:
        return self._summarize(name, Marginal.moments, bounded=False)


def integrate(
    model: Model,
    data: Any,
    *,
    inputs: Mapping[str, Any] | None = None,
    init: Mapping[str, Any] | None = None,
    dtype: Any = None,
) -> IntegratedPosterior:
    r"""The posterior of 1 to 3 scalar parameters, and the evidence.

    $$Z = \int p(x \mid \theta)\, p(\theta)\, d\theta$$

    The quadrature is adaptive and estimates its own error, which is usually below $10^{-6}$. Every
    summary is differentiable in the data, the inputs, the bounds and the prior's numbers.

    Args:
        model: The model.
        data: The observed values, or a dict of them by block.
        inputs: The likelihood's other arguments.
        init: Values that replace some or all of the `Param`s' rough ones.
        dtype: `jnp.float32` opts out of the float64 of an eager call.

    Examples:
        >>> params = {"rate": jb.Param(1.0, lower=0)}
        >>> model = jb.Model(lambda rate: dist.Poisson(rate), params, jb.priors.flat())
        >>> lower, upper = jb.integrate(model, 0).hpd(0.95)["rate"]
        >>> print(lower, upper.round(4))
        0.0 2.9957
    """
    with working_precision(dtype):
        problem = require_model(model).bind(require_data(data), inputs, init=init)
        if problem.layout.size > MAX_ENTRIES:
            raise ValueError(
                f"integrate takes at most {MAX_ENTRIES} scalar parameters, but the model has "
                f"{problem.layout.size}. Use jb.sample or jb.laplace."
            )
        if tied := [name for name, param in problem.params.items() if param.structure is not None]:
            raise ValueError(
                f"integrate takes parameters with simple bounds, but {tied[0]} has the support "
                f"{problem.params[tied[0]].support}. Use jb.sample or jb.laplace."
            )
        posterior = _integrate(problem)
    return posterior._ordered(Source(model, data, inputs), problem)


@checked(on_host=True)
def _integrate(problem: Problem) -> tuple[IntegratedPosterior, list[Finding]]:
    start, findings = prepare(problem)
    fields, found = _integral(problem.replace(uses_data=np.True_), start)
    log_mass, normalized = prior_evidence(problem, start)
    fields["log_evidence"] -= log_mass
    posterior = IntegratedPosterior(
        names=problem.layout.names,
        status=np.int32(0),
        evidence_is_normalized=normalized,
        _layout=problem.layout,
        **fields,
    )
    return posterior, findings + found


def prior_evidence(problem: Problem, start: Coordinates) -> tuple[Array, Array]:
    """The log of the prior's integral, by quadrature if need be, and whether it is known."""
    known = fetch(log_prior_mass(problem))
    if not any(prior.needs_quadrature for prior in problem.priors):
        return known
    alone = problem.replace(uses_data=np.False_)
    ones = xp.eye(problem.layout.size, dtype=start.axes.anchor.dtype)
    endless = xp.any(axis_scan.scan(alone, start, ones).tails.exponent <= MARGIN)

    def by_quadrature() -> tuple[Array, Array]:
        fields, findings = _integral(alone, start)
        doubts = [xp.any(f.found) for f in findings if f.status != Status.PRIOR_VANISHES]
        proper = ~xp.any(xp.stack(doubts))
        return xp.where(proper, fields["log_evidence"], known[0]), proper

    return cond(endless, lambda: known, by_quadrature)


@staged
def _integral(problem: Problem, start: Coordinates) -> tuple[dict[str, Any], list[Finding]]:
    vantage, labels = from_peak(problem, start), problem.layout.labels
    here, (turns, log_unit) = vantage.here, take_turns(vantage)
    if not is_eager():
        turns = turns._replace(values=with_derivatives(turns, (problem, here)))
    marginals = [
        Marginal(
            entry_of(here.axes, i),
            turns.width[i],
            turns.ends[i],
            turns.values[i],
            turns.open_ended[i],
        )
        for i in range(len(labels))
    ]
    tails = heavier(_tails(marginals, turns), vantage.scan.tails)
    log_masses = xp.stack([marginal.log_mass for marginal in marginals])
    error = _error(constant(marginals), turns, constant(log_masses), tails, here)
    tails = heavier(tails, _collapsed(*constant((marginals, start.axes)), error))
    own = [
        fault(
            Status.INACCURATE,
            ~(xp.isfinite(log_masses) & (turns.error[:, 0] < 10)),
            "The quadrature failed. The posterior may be improper, as where a scale can shrink "
            "to 0 about equal data, or the start may be too far from its mass.",
        ),
        doubt(
            Status.INACCURATE,
            ~(error < max(5e-4, 3e4 * epsilon())),
            "The marginal of $names may be off by a fraction $error. The posterior has more "
            "structure than the quadrature resolves: several peaks, an edge that no Param "
            "declares, or the noise of float32. Declare its bounds, use x64, or use jb.sample.",
            labels=labels,
            error=error,
        ),
    ]
    fields = by_parameter(here, tails.for_moments) | {
        "log_evidence": log_masses[0] + log_unit,
        "error": xp.max(error),
        "_marginals": marginals,
        "_joint": joint_of(problem, here, turns),
    }
    return fields, vantage.findings(tails, own)


def _tails(marginals: list[Marginal], turns: Turns) -> Tails:
    exponent = constant(xp.stack([marginal.exponents for marginal in marginals]))
    # The outermost slabs are rough, so with several entries an exponent is known to about 1%.
    exponent = xp.where(turns.open_ended, exponent - 0.01 * (len(marginals) > 1), np.inf)
    return Tails(exponent, constant(xp.stack([marginal.levels for marginal in marginals])))


def _collapsed(marginals: list[Marginal], start: Axes, error: Array) -> Tails:
    """Tails that never fall, where the mass runs to 0 until rounding ends it.

    A scale does that about equal data. The quadrature is then lost, far from the start.
    """
    medians = []
    for marginal in marginals:
        middle = xp.clip(xp.sum(marginal.below < 0.5) - 1, 0, len(marginal.ends) - 1)
        medians.append(marginal.axis(marginal.width * xp.sinh(marginal.ends[middle].mean())))
    far = axis_scan.SIDES * start.inverse(xp.stack(medians))[:, None] > -0.8 * np.log(epsilon())
    # Beside any bound but 0, or with no other entry to narrow, floats may simply have run out.
    lost = ~xp.all(error < 0.1) & (len(marginals) > 1)
    exponent = xp.where(far & (start.limits == 0) & lost, 0, np.inf)
    return Tails(exponent.astype(error.dtype), xp.zeros(exponent.shape, error.dtype))


def _error(
    marginals: list[Marginal],
    turns: Turns,
    log_masses: Array,
    tails: Tails,
    here: Coordinates,
) -> Array:
    """Each marginal's error, with that of the moments that exist counted at a tenth."""
    endless = xp.isinf(here.axes.limits)
    heaviest = xp.min(xp.where(endless, tails.for_moments, np.inf), 1)
    exists = heaviest[:, None] > np.arange(3) + MARGIN
    own = xp.max(xp.where(exists, turns.error * np.array([1, 0.1, 0.1], log_masses.dtype), 0), 1)
    # A tail that is extrapolated from close by, as floats force beside a bound, is less sure.
    beyond = xp.stack([m.beyond @ xp.maximum(xp.exp(-xp.abs(m.rims)), 0.003) for m in marginals])
    cut_short = xp.any(_tails(marginals, turns).for_moments < 0.01, 1)
    return own + cut_short + beyond + xp.expm1(xp.max(log_masses) - log_masses)
