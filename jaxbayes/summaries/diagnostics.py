"""How far MCMC draws can be trusted: R-hat, effective sample size and Monte Carlo error."""

from collections.abc import Callable
from typing import Any

from jaxbayes.core.arguments import check_choice, is_traced
from jaxbayes.summaries.chains import MIN_DRAWS, Chains
from jaxbayes.summaries.empirical import Empirical
from jaxbayes.summaries.inputs import Draws, map_draws, require_draws
from jaxbayes.summaries.intervals import Levels
from jaxbayes.summaries.sets import Options, Sets

_ERRORS = ("mean", "sd", "std", "median", "quantile")


def rhat(draws: Any, *, group_by_chain: bool | None = None) -> Any:
    r"""The rank-normalised split R-hat. Above 1.01, the chains have not yet mixed.

    $\hat R = \sqrt{(n - 1)/n + B/W}$, where $B$ is the variance of the means of the half chains,
    of $n$ draws each, and $W$ the mean of their variances. It is the greater of the values for
    the draws' normal scores, and for those of their distances from the median (Vehtari, Gelman,
    Simpson, Carpenter and Bürkner 2021).

    Args:
        draws: Shaped (chain, draw, ...), in any container that `hpd` takes. A vector is one chain.
        group_by_chain: False if there is no axis of chains. True to confirm that there are more
            chains than draws.

    Returns:
        One value for each parameter, in the structure of `draws`. It is NaN for draws that are
        constant, masked or not finite.

    Examples:
        >>> draws = np.random.default_rng(0).normal(size=(4, 1000))
        >>> print(jb.rhat(draws).round(2), jb.rhat(draws + [[0], [0], [0], [2]]).round(1))
        1.0 1.3
    """
    return over_chains(draws, group_by_chain, lambda sets, n: _run(sets, n, "rhat"))


def ess(
    draws: Any, kind: str = "bulk", *, prob: Any = None, group_by_chain: bool | None = None
) -> Any:
    r"""The effective sample size: how many independent draws would do as well.

    It is $N / (1 + 2 \sum_t \rho_t)$ over split chains, with the autocorrelations $\rho_t$ summed
    by Geyer's initial monotone sequence, and at most $N \log_{10} N$ (Vehtari et al. 2021).

    Args:
        draws: As for `rhat`.
        kind: What is to be estimated: `"bulk"` (the normal scores), `"tail"` (the worse of the 5%
            and 95% quantiles), `"mean"`, `"sd"` (or `"std"`), `"median"` or `"quantile"`.
        prob: The quantile, or an array of them, for `kind="quantile"`.
        group_by_chain: As for `rhat`.

    Examples:
        >>> draws = np.random.default_rng(0).normal(size=(4, 1000))
        >>> print(jb.ess(draws).round(-3), jb.ess(draws.repeat(10, axis=1)).round(-3))
        4000.0 4000.0
    """
    check_choice(kind, "kind", ("bulk", "tail", *_ERRORS))
    return over_chains(draws, group_by_chain, _of_kind("ess", kind, prob))


def mcse(
    draws: Any, kind: str = "mean", *, prob: Any = None, group_by_chain: bool | None = None
) -> Any:
    r"""The Monte Carlo standard error of an estimate from the draws.

    For the mean it is $s / \sqrt{\mathrm{ESS}}$. That of the standard deviation follows from the
    error of the mean square. For a quantile it is half the distance between the draws one
    standard error of rank either side (Vehtari et al. 2021).

    Args:
        draws: As for `rhat`.
        kind: `"mean"`, `"sd"` (or `"std"`), `"median"` or `"quantile"`.
        prob: The quantile, or an array of them, for `kind="quantile"`.
        group_by_chain: As for `rhat`.

    Examples:
        >>> print(jb.mcse(np.random.default_rng(0).normal(size=(4, 2500))).round(3))
        0.01
    """
    check_choice(kind, "kind", _ERRORS)
    error = _of_kind("mcse", kind, prob)
    return over_chains(
        draws, group_by_chain, lambda sets, n: sets.located(error(sets, n), spread=True)
    )


def rhat_and_ess(draws: Any) -> tuple[Any, Any]:
    """R-hat and bulk ESS of an array shaped (chain, draw, ...), sharing the ranks.

    Nothing is refused: chains too short for a diagnostic give NaN.
    """
    sets = Sets("draws", Draws(draws), Options(axis=(0, 1)))
    if draws.shape[1] < MIN_DRAWS:
        return (draws[0, 0] * float("nan"),) * 2
    return tuple(sets.run(_diagnose, chains=len(draws), calls=(("rhat",), ("ess_bulk",))))


def chain_axes(
    name: str, draws: Draws, group_by_chain: bool | None, most: int | None = None
) -> tuple[int, ...]:
    """The axes of the draws: (0, 1) for (chain, draw, ...), or (0,) for one flat chain."""
    shape = draws.values.shape
    if draws.dims and draws.sample_axes:
        return tuple(range(draws.sample_axes))
    if group_by_chain is not None:
        if group_by_chain and len(shape) < 2:
            raise ValueError(
                f"group_by_chain=True needs (chain, draw, ...), but {name} is {shape}."
            )
        return (0, 1) if group_by_chain or draws.sample_axes == 2 else (0,)
    if draws.sample_axes or len(shape) < 2:
        return tuple(range(draws.sample_axes or 1))
    if shape[1] and shape[0] > min(shape[1], most or shape[1]):
        raise ValueError(
            f"{name} has shape {shape}, which reads as {shape[0]} chains of {shape[1]} draws. If "
            "chains and draws are swapped, put the chains first. If there is no axis of chains, "
            "pass group_by_chain=False. If the shape is right, pass group_by_chain=True."
        )
    return 0, 1


def over_chains(samples: Any, group_by_chain: bool | None, fn: Callable[[Sets, int], Any]) -> Any:
    """Call `fn(sets, number_of_chains)` for each parameter, in the structure of `samples`."""

    def visit(name: str, draws: Draws) -> Any:
        axes = chain_axes(name, require_draws(name, draws), group_by_chain)
        sets = Sets(name, draws, Options(axis=axes))
        length = draws.values.shape[axes[-1]]
        if length < MIN_DRAWS:
            raise ValueError(
                f"{name} has {length} draws in each chain: too few. A diagnostic needs at least "
                f"{MIN_DRAWS}, shaped (chain, draw, ...)."
            )
        return fn(sets, sets.size // length)

    return map_draws(visit, samples)


def _of_kind(family: str, kind: str, prob: Any) -> Callable[[Sets, int], Any]:
    if (kind == "quantile") != (prob is not None):
        raise ValueError("kind='quantile' needs prob, and no other kind takes it.")
    if kind not in ("median", "quantile"):
        return lambda sets, n: _run(sets, n, f"{family}_{kind.replace('std', 'sd')}")
    levels = fixed_levels(0.5 if prob is None else prob)
    calls = tuple((f"{family}_quantile", p) for p in levels.typed)
    return lambda sets, n: levels.stacked(
        [(y,) for y in sets.run(_diagnose, chains=n, calls=calls)]
    )[0]


def fixed_levels(prob: Any) -> Levels:
    """Probabilities that decide a statistic's shapes, and so can't be traced."""
    if is_traced(prob):
        raise TypeError("prob must be known here. Close over it, or make it a static argument.")
    return Levels.of(prob)


def _run(sets: Sets, chains: int, method: str) -> Any:
    return sets.run(_diagnose, chains=chains, calls=((method,),))[0]


def _diagnose(draws: Empirical, chains: int, calls: tuple[Any, ...]) -> list[Any]:
    split = Chains(draws, chains)
    return [split.unless_degenerate(getattr(split, name)(*args))[:, 0] for name, *args in calls]
