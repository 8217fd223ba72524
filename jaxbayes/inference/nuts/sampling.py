"""`sample`: a posterior by NUTS, with its checks."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxbayes.core.arguments import as_key, check_count, check_probability
from jaxbayes.core.compiling import checked
from jaxbayes.core.control import fetch, refuse_derivative, stop_at_faults, while_loop
from jaxbayes.core.precision import is_eager, working_precision, xp
from jaxbayes.core.progress import progress_bar
from jaxbayes.core.status import Finding, Status, doubt
from jaxbayes.inference.fitting.search import no_gradient
from jaxbayes.inference.nuts.chains import run_chains
from jaxbayes.inference.nuts.sampled import SampledPosterior
from jaxbayes.inference.nuts.transitions import STATS, Sampler, Tuning
from jaxbayes.inference.posterior import Source
from jaxbayes.inference.probes.ridges import tails_from_draws
from jaxbayes.inference.probes.tails import improper_findings
from jaxbayes.inference.probes.vantage import MOST_DENSE, Vantage, from_peak, from_start
from jaxbayes.inference.target import by_parameter, prepare, values_at
from jaxbayes.modeling.model import Model, require_data, require_model
from jaxbayes.modeling.problem import Problem
from jaxbayes.summaries.diagnostics import rhat_and_ess

_MOST_NUMBERS = 10**9
_SHORT_WARMUP, _LONG_WARMUP = 200, 1000
_FIRST_TARGET, _CAREFUL_TARGET = 0.85, 0.98
_NO_DERIVATIVE = (
    "jb.sample has no derivative, because NUTS makes discrete choices. Use jb.integrate, "
    "jb.laplace or jb.fit_map, or pass its arguments through jax.lax.stop_gradient."
)


def sample(
    key: Array,
    model: Model,
    data: Any,
    *,
    inputs: Mapping[str, Any] | None = None,
    init: Mapping[str, Any] | None = None,
    num_chains: int = 4,
    num_samples: int = 1000,
    num_warmup: int | None = None,
    target_accept_prob: float | None = None,
    max_tree_depth: int = 10,
    progress: bool | None = None,
    dtype: Any = None,
) -> SampledPosterior:
    r"""Draw from $p(\theta \mid x) \propto p(x \mid \theta)\, p(\theta)$ with numpyro's NUTS.

    The chains start about the posterior's peak, in coordinates whitened by its width there
    (Hoffman and Gelman 2014). If they diverge or disagree, they are run once more, with a longer
    warm-up and shorter steps. What is still wrong then sets the status.

    Args:
        key: A random key.
        model: The model.
        data: The observed values, or a dict of them by block.
        inputs: The likelihood's other arguments.
        init: Values that replace some or all of the `Param`s' rough ones.
        num_chains: The number of chains.
        num_samples: The draws kept from each.
        num_warmup: The steps before those. By default 200, or 1000 if there is no clear peak.
        target_accept_prob: What the step size aims at. By default 0.85, and 0.98 in a second run.
            If it is given there is no second run.
        max_tree_depth: A draw takes at most 2 to this power of gradients.
        progress: Whether to show a bar. By default, only on a terminal or in a notebook.
        dtype: `jnp.float32` opts out of the float64 of an eager call.

    Examples:
        >>> params = {"rate": jb.Param(1.0, lower=0)}
        >>> model = jb.Model(lambda rate: dist.Poisson(rate), params, jb.priors.jeffreys())
        >>> print(jb.sample(jax.random.key(0), model, 100).mean()["rate"].round(-1))
        100.0
    """
    sampler = Sampler(
        check_count(num_chains, "num_chains"),
        check_count(num_samples, "num_samples"),
        check_count(max_tree_depth, "max_tree_depth"),
    )
    warmup = -1 if num_warmup is None else check_count(num_warmup, "num_warmup", minimum=0)
    if target_accept_prob is not None:
        check_probability(target_accept_prob, "target_accept_prob")
    with working_precision(dtype):
        key, problem = as_key(key), require_model(model).bind(require_data(data), inputs, init=init)
        count = sampler.num_chains * sampler.buffer * (problem.layout.size + len(STATS))
        if count > _MOST_NUMBERS:
            raise ValueError(
                f"sample is limited to {_MOST_NUMBERS:,} numbers, but {sampler.num_chains:,} "
                f"chains of {sampler.buffer:,} draws of {problem.layout.size:,} scalar parameters "
                f"take {count:,}. Lower num_chains or num_samples."
            )
        posterior = _sample(key, problem, warmup, target_accept_prob, sampler, progress)
    return posterior._ordered(Source(model, data, inputs), problem)


@checked("sampler", "progress", on_host=True)
def _sample(
    key: Array, problem: Problem, warmup: Any, target: Any, sampler: Sampler, progress: Any
) -> tuple[SampledPosterior, list[Finding]]:
    problem = refuse_derivative(problem, _NO_DERIVATIVE)
    start, findings = prepare(problem)
    vantage = (from_peak if problem.layout.size <= MOST_DENSE else from_start)(problem, start)
    peak, here = vantage.peak, vantage.here
    early = [no_gradient(peak)] * vantage.searched
    stop_at_faults(early + improper_findings(problem, here.axes, vantage.scan.tails))

    u, stats, rhat, ess = _draw(key, vantage, warmup, target, sampler, progress)
    draws, diverging = values_at(here, u), stats[..., STATS.index("diverging")] > 0
    mixing = _mixing_findings(problem.layout.labels, diverging, rhat, ess)
    troubled = ~peak.is_summit | xp.any(diverging) | xp.any(mixing[1].found)
    tails, rival = tails_from_draws(vantage, u, troubled * rhat)
    findings += vantage.findings(tails, mixing + rival)
    named = dict(zip(STATS, xp.moveaxis(stats, -1, 0), strict=True))
    named |= {"diverging": diverging, "n_steps": named["n_steps"].astype(np.int32)}
    posterior = SampledPosterior(
        names=problem.layout.names,
        status=np.int32(0),
        draws=draws,
        stats=named,
        **by_parameter(here, tails.for_moments),
    )
    return posterior, findings


def _draw(
    key: Array, vantage: Vantage, warmup: Any, target: Any, sampler: Sampler, progress: Any
) -> tuple[Array, Array, Array, Array]:
    """The draws of `u`, their statistics, R-hat and ESS: from a second run if the first is poor."""
    problem, peak, here, frame, _ = vantage
    size, kind = len(frame), frame.dtype
    bits = fetch(jax.random.key_data(key))[-2:]  # whatever kind of key was given

    def attempt(state: Any) -> Any:
        runs, *_ = state
        second = xp.greater(runs, 0)
        usual = xp.where(peak.is_summit & ~second, _SHORT_WARMUP, _LONG_WARMUP)
        steps = xp.where(warmup < 0, usual, warmup)
        aim = xp.where(second, _CAREFUL_TARGET, _FIRST_TARGET) if target is None else target
        # Shorter steps mix more slowly, so a second run keeps every other draw.
        log_step, thinning = xp.asarray(-np.log(size) / 4, kind), xp.asarray(1 + second, np.int32)
        tuning = Tuning(frame, log_step, xp.asarray(aim, kind), thinning)
        seed = xp.append(bits, xp.asarray(second, np.uint32))
        with _bar(sampler, steps, progress) as advance:
            u, stats = run_chains(problem, here, seed, tuning, steps, sampler, advance)
        return runs + 1, u, stats, *rhat_and_ess(u)

    def again(state: Any) -> Any:
        runs, _, stats, rhat, _ = state
        poor = xp.any(stats[..., STATS.index("diverging")] > 0) | xp.any(
            rhat > _most_rhat(sampler.num_chains * sampler.num_samples)
        )
        return (runs == 0) | (runs == 1) & poor & (target is None)

    shape, nothing = (sampler.num_chains, sampler.num_samples), xp.zeros(size, kind)
    state = (
        0,
        xp.zeros((*shape, size), kind),
        xp.zeros((*shape, len(STATS)), kind),
        nothing,
        nothing,
    )
    return while_loop(again, attempt, state)[1:]


def _bar(sampler: Sampler, warmup: Any, progress: Any) -> Any:
    if not is_eager():
        return progress_bar(0, False, unit="step")
    total = sampler.num_chains * (int(warmup) + sampler.num_samples)
    return progress_bar(total, progress, unit="step", label="NUTS")


def _most_rhat(draws: int) -> float:
    """Short chains that have mixed pass 1.01 by chance, so they are allowed up to 1.05."""
    return min(max(1.01, 1 + 40 / draws), 1.05)


def _mixing_findings(labels: Any, diverging: Array, rhat: Array, ess: Array) -> list[Finding]:
    enough = diverging.shape[1] >= 8
    return [
        doubt(
            Status.DIVERGENT,
            diverging,
            "$count of the transitions diverged, so the draws may miss part of the posterior. "
            "Write a hierarchical model in non-centred form, declare every edge of the support as "
            "a bound, and check that the gradient is never NaN inside it.",
            count=diverging.sum(),
        ),
        doubt(
            Status.NOT_CONVERGED,
            ~((rhat <= _most_rhat(diverging.size)) & (ess >= 50)) | (not enough),
            "The chains have not mixed in $names: R-hat is $rhat, and the effective sample size "
            "$ess. Draw more samples, or look for several peaks or a funnel.",
            labels=labels,
            rhat=xp.round(rhat, 3),
            ess=xp.round(ess),
        ),
    ]
