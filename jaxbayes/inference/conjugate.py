"""Exact posteriors for conjugate priors, element by element."""

from typing import Any

import numpy as np
import numpyro.distributions as dist

from jaxbayes.inference.conjugacy import update_steps as steps
from jaxbayes.inference.conjugacy.update_steps import (
    coarse,
    improper,
    in_range,
    invalid,
    not_counts,
)
from jaxbayes.inference.conjugacy.updates import BetaUpdate, GammaUpdate, NormalUpdate
from jaxbayes.modeling.jeffreys_priors import Jeffreys
from jaxbayes.modeling.prior_kinds import Flat, PowerLaw, Schechter

__all__ = ["beta_binomial", "gamma_poisson", "normal_mean"]


@np.errstate(all="ignore")
def beta_binomial(successes: Any, trials: Any, prior: Any) -> BetaUpdate:
    r"""The posterior of a probability, after $s$ successes in $N$ trials.

    $$\mathrm{Beta}(a, b) \to \mathrm{Beta}(a + s,\ b + N - s)$$

    The prior is worth $a + b$ trials.

    Args:
        successes: Whole numbers. All arguments broadcast, and each element is its own problem.
        trials: Whole numbers, no smaller.
        prior: `dist.Beta`, `dist.Uniform(0, 1)`, or of `jb.priors`: `flat`, `jeffreys`,
            `log_uniform` or `power_law`.

    Examples:
        >>> posterior = jb.conjugate.beta_binomial(7, 10, jb.priors.flat())
        >>> posterior
        Beta(concentration1=8., concentration0=4.)
        >>> print(posterior.prior_size, posterior.effective_size)
        2.0 12.0
    """
    xp, given = steps.arguments(prior, _beta_prior, successes=successes, trials=trials)
    s, n, a, b, valid = given.values
    posterior = a + s, b + (n - s)
    checks = [
        not_counts(xp, s, "successes"),
        not_counts(xp, n, "trials"),
        invalid(s > n, "There are more successes than trials: $s in $n", s=s, n=n),
        invalid(valid == 0, "prior isn't a beta distribution on [0, 1] with valid parameters"),
        improper(posterior[0], s, "successes", "0"),
        improper(posterior[1], n - s, "failures", "1"),
        coarse(given.rounding(0, whole=True), xp.sqrt(xp.minimum(*posterior)), "successes"),
        coarse(given.rounding(1, whole=True), xp.sqrt(posterior[1]), "trials"),
    ]
    prior_mean = xp.where(a > 0, a / (a + b), xp.nan)
    return steps.conclude(xp, BetaUpdate, [*posterior, a + b, n, prior_mean, s / n], checks)


@np.errstate(all="ignore")
def gamma_poisson(counts: Any, prior: Any, *, exposure: Any = 1) -> GammaUpdate:
    r"""The posterior of a rate, after $k$ counts in an exposure $t$.

    $$\mathrm{Gamma}(a, b) \to \mathrm{Gamma}(a + k,\ b + t)$$

    $b$ is a rate, as in numpyro, so the prior is worth an exposure of $b$.

    Args:
        counts: Whole numbers. All arguments broadcast, and each element is its own problem: to
            pool observations of one rate, sum their counts and their exposures.
        prior: `dist.Gamma`, `dist.Exponential`, or of `jb.priors`: `flat`, `jeffreys`,
            `log_uniform`, `power_law` or `schechter`.
        exposure: What the rate is multiplied by to give the expected counts.

    Examples:
        >>> jb.conjugate.gamma_poisson(4, jb.priors.power_law(-2.5))
        Gamma(concentration=2.5, rate=1.)
    """
    xp, given = steps.arguments(prior, _gamma_prior, counts=counts, exposure=exposure)
    k, t, a, b, valid = given.values
    posterior = a + k, b + t
    checks = [
        not_counts(xp, k, "counts"),
        invalid(~((t >= 0) & (t < np.inf)), "exposure must be finite and not negative: $t", t=t),
        invalid((t == 0) & (k > 0), "There are $k counts in an exposure of 0", k=k),
        invalid(valid == 0, "prior has a parameter that is negative or not finite"),
        improper(posterior[0], k, "counts", "0"),
        improper(posterior[1], t, "exposure", "infinity"),
        coarse(given.rounding(0, whole=True), xp.sqrt(posterior[0]), "counts"),
    ]
    prior_mean = xp.where(a > 0, a / b, xp.nan)
    return steps.conclude(xp, GammaUpdate, [*posterior, b, t, prior_mean, k / t], checks)


@np.errstate(all="ignore")
def normal_mean(observed: Any, error: Any, prior: Any) -> NormalUpdate:
    r"""The posterior of a mean, after one measurement $x$ with a known normal error $\sigma$.

    $$\mathcal N(m, s^2) \to \mathcal N\left(\frac{\sigma^2 m + s^2 x}{\sigma^2 + s^2},\
    \frac{\sigma^2 s^2}{\sigma^2 + s^2}\right)$$

    The prior is worth $\sigma^2 / s^2$ such measurements.

    Args:
        observed: The measurements. All arguments broadcast, and each element is its own problem:
            to pool $n$ measurements of one mean, pass their mean and its error.
        error: The standard deviation of each.
        prior: `dist.Normal`, `jb.priors.flat()` or `jb.priors.jeffreys()`, which is flat here.

    Examples:
        >>> jb.conjugate.normal_mean(10.0, 3.0, dist.Normal(0.0, 4.0))
        Normal(loc=6.4, scale=2.4)
    """
    xp, given = steps.arguments(prior, _normal_prior, observed=observed, error=error)
    x, sigma, m, s, valid = given.values
    # Only ratios are squared, so that no choice of units overflows.
    flat = s == np.inf
    finite = xp.where(flat, sigma, s)
    both = xp.hypot(sigma, finite)
    pull, keep = xp.where(flat, 0, sigma / both), xp.where(flat, 1, finite / both)
    mean, std = pull**2 * m + keep**2 * x, keep * sigma
    checks = [
        invalid(~xp.isfinite(x), "observed must be finite, not $x", x=x),
        invalid(~((sigma > 0) & (sigma < np.inf)), "error must be positive, not $e", e=sigma),
        invalid(valid == 0, "prior must have a finite mean and a positive scale"),
        coarse(keep**2 * given.rounding(0), std, "observed"),
        coarse(pull**2 * given.rounding(2), std, "The prior's mean"),
    ]
    fields = [mean, std, (pull / keep) ** 2, 1.0, xp.where(flat, xp.nan, m), x]
    return steps.conclude(xp, NormalUpdate, fields, checks)


# Each reader gives a prior's two conjugate parameters, and whether they are valid.


def _beta_prior(prior: Any) -> tuple[Any, Any, Any]:
    if isinstance(prior, dist.Beta):
        a, b = prior.concentration1, prior.concentration0
        return a, b, in_range(a) & in_range(b)
    if isinstance(prior, dist.Uniform):
        return 1.0, 1.0, (prior.low == 0) & (prior.high == 1)
    if isinstance(prior, Jeffreys):
        return 0.5, 0.5, True
    if isinstance(prior, Flat | PowerLaw):
        k = getattr(prior, "k", 0.0)
        return k + 1, 1.0, in_range(abs(k))
    raise _not_conjugate(prior, "a binomial", "dist.Beta", "flat, jeffreys or power_law")


def _gamma_prior(prior: Any) -> tuple[Any, Any, Any]:
    if isinstance(prior, dist.Gamma | dist.Exponential):
        a = getattr(prior, "concentration", 1.0)
        return a, prior.rate, in_range(a) & in_range(prior.rate)
    if isinstance(prior, Jeffreys):
        return 0.5, 0.0, True
    if isinstance(prior, Flat | PowerLaw):
        k = getattr(prior, "k", 0.0)
        return k + 1, 0.0, in_range(abs(k))
    if isinstance(prior, Schechter):
        return prior.alpha + 1, 1 / prior.x_star, in_range(abs(prior.alpha)) & (prior.x_star > 0)
    raise _not_conjugate(prior, "a Poisson", "dist.Gamma", "flat, jeffreys, power_law or schechter")


def _normal_prior(prior: Any) -> tuple[Any, Any, Any]:
    if isinstance(prior, dist.Normal):
        return prior.loc, prior.scale, in_range(abs(prior.loc)) & (prior.scale > 0)
    if isinstance(prior, Flat | Jeffreys):
        return 0.0, np.inf, True
    raise _not_conjugate(prior, "a normal", "dist.Normal", "flat or jeffreys")


def _not_conjugate(prior: Any, likelihood: str, family: str, limits: str) -> ValueError:
    name = f"The function {prior.__name__}" if hasattr(prior, "__name__") else type(prior).__name__
    return ValueError(
        f"prior: {name} isn't conjugate to {likelihood} likelihood. Pass {family}, or call "
        f"jb.priors' {limits}. Any other prior needs jb.integrate."
    )
