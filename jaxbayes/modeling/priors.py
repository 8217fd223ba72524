"""Priors that numpyro doesn't have: Jeffreys', and those that may be improper."""

from collections.abc import Mapping
from typing import Any

from jax import Array

from jaxbayes.core.arguments import as_floats, as_key, check_choice
from jaxbayes.information.routes import METHODS
from jaxbayes.modeling.jeffreys_priors import IndependenceJeffreys, Jeffreys
from jaxbayes.modeling.prior_kinds import Flat, PowerLaw, Schechter

__all__ = ["flat", "independence_jeffreys", "jeffreys", "log_uniform", "power_law", "schechter"]


def jeffreys(
    *, at: Mapping[str, Any] | str | None = None, method: str = "auto", key: Array | None = None
) -> Jeffreys:
    r"""Jeffreys' prior, $p(\theta) \propto \sqrt{\det I(\theta)}$, on the parameters it is given.

    It is the same distribution in every parametrisation (Jeffreys 1946). For a normal's mean and
    standard deviation, jointly, it is $1/\sigma^2$.

    Args:
        at: Where the model's other parameters are held, if it has any: a dict of values, or
            `"current"`. The latter follows them, and so reweights their priors too.
        method: As for `jb.fisher`.
        key: A random key, for Monte Carlo.

    Examples:
        >>> rate = jb.Model(lambda x: dist.Poisson(x), {"x": 1.0}, jb.priors.jeffreys())
        >>> print(np.exp(rate.log_prior({"x": 4.0})).round(6))
        0.5
    """
    check_choice(method, "method", METHODS)
    follows = isinstance(at, str) and at == "current"
    held = None if at is None or follows else _held(at, ' or "current"')
    return Jeffreys(held, None if key is None else as_key(key), follows, method)


def independence_jeffreys(
    at: Mapping[str, Any], *, method: str = "auto", key: Array | None = None
) -> IndependenceJeffreys:
    r"""The product of each parameter's own Jeffreys prior, $\prod_i \sqrt{I_{ii}(\theta_i)}$.

    In each factor the other parameters are held at the values `at`. The entries of an array count
    as separate parameters, unless a constraint ties them. For a normal it is $1/\sigma$.

    Examples:
        >>> at = {"mu": 0.0, "sigma": 1.0}
        >>> normal = lambda mu, sigma: dist.Normal(mu, sigma)
        >>> model = jb.Model(normal, at, jb.priors.independence_jeffreys(at))
        >>> print(np.exp(model.log_prior(at) - model.log_prior(at | {"sigma": 3.0})).round(6))
        3.0
    """
    check_choice(method, "method", METHODS)
    return IndependenceJeffreys(_held(at), None if key is None else as_key(key), False, method)


def flat() -> Flat:
    r"""$p(x) \propto 1$. It is normalised if both bounds are finite.

    Examples:
        >>> params = {"p": jb.Param(0.5, lower=0.25, upper=0.75)}
        >>> model = jb.Model(lambda p: dist.Bernoulli(p), params, jb.priors.flat())
        >>> print(np.exp(model.log_prior({"p": 0.3})).round(6))
        2.0
    """
    return Flat()


def log_uniform() -> PowerLaw:
    r"""$p(x) \propto 1/x$ for $x > 0$, the one prior that a change of units leaves alone.

    Examples:
        >>> jb.priors.log_uniform()
        PowerLaw(k=array(-1.))
    """
    return power_law(-1.0)


def power_law(k: Any) -> PowerLaw:
    r"""$p(x) \propto x^k$ for $x > 0$. It is normalised if the bounds make it proper.

    Examples:
        >>> params = {"flux": jb.Param(2.0, lower=1)}
        >>> model = jb.Model(lambda flux: dist.Poisson(flux), params, jb.priors.power_law(-2.5))
        >>> print(np.exp(model.log_prior({"flux": 1.0})).round(6))
        1.5
    """
    return PowerLaw(as_floats(k, "k"))


def schechter(alpha: Any, x_star: Any) -> Schechter:
    r"""$p(x) \propto x^\alpha e^{-x / x_*}$ for $x > 0$ (Schechter 1976).

    It is normalised if $\alpha > -1$, or if there is a lower bound above 0.

    Examples:
        >>> model = jb.Model(lambda x: dist.Poisson(x), {"x": 1.0}, jb.priors.schechter(1, 1))
        >>> print(model.log_prior({"x": 1.0}).round(6))
        -1.0
    """
    return Schechter(as_floats(alpha, "alpha"), as_floats(x_star, "x_star"))


def _held(at: Any, alternative: str = "") -> dict[str, Any]:
    if not isinstance(at, Mapping):
        raise ValueError(f"at must be a dict of parameter values{alternative}, not {at!r}.")
    return {k: as_floats(getattr(v, "init", v), f"at[{k!r}]") for k, v in at.items()}
