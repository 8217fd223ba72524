"""Every statistic of the table, from one pass over the draws."""

from typing import Any

import numpy as np

from jaxbayes.core.arguments import as_array
from jaxbayes.summaries.chains import MIN_DRAWS, Chains
from jaxbayes.summaries.diagnostics import chain_axes
from jaxbayes.summaries.empirical import Empirical
from jaxbayes.summaries.inputs import named_draws
from jaxbayes.summaries.intervals import Levels
from jaxbayes.summaries.sets import Options, Sets, by_name
from jaxbayes.summaries.table import Row, Summary

_MOST_CHAINS = 64
_LOCATIONS = "mean", "median", "hpd_lower", "hpd_upper"
_SPREADS = "std", "mcse_mean", "mcse_std"


def summary(
    draws: Any,
    prob: Any = 0.95,
    *,
    weights: Any = None,
    log_weights: Any = None,
    group_by_chain: bool | None = None,
    bounds: Any = None,
    period: Any = None,
    nan_policy: str = "propagate",
) -> Summary:
    r"""The mean, standard deviation, median, HPD interval and diagnostics of each parameter.

    The columns are those of `quantile`, `hpd`, `mcse`, `ess` and `rhat`. `std` has ddof = 1. With
    weights it has ddof = 0, `ess_bulk` is Kish's $(\sum w)^2 / \sum w^2$, and the other
    diagnostics are NaN. With a period, draws are first unwrapped about their circular mean.

    Args:
        draws: Shaped (chain, draw, ...), in any container that `hpd` takes. A vector is one chain.
        prob: The probability of the HPD interval.
        weights: One non-negative weight for each draw.
        log_weights: Their logarithms, instead.
        group_by_chain: False if there is no axis of chains. True to confirm that an unlabelled
            array has over 64 chains, or more chains than draws.
        bounds: `(lower, upper)`, or a dict of such pairs by name.
        period: The period of an angle, or a dict by name.
        nan_policy: As for `hpd`. Chains with draws left out have no diagnostics.

    Examples:
        >>> draws = {"mu": np.random.default_rng(0).normal(10, 2, size=(4, 1000))}
        >>> table = jb.summary(draws)
        >>> print(table["mu"].mean.round(), table["mu"].std.round())
        10.0 2.0
    """
    levels = Levels.of(prob)
    if levels.shape:
        raise ValueError("prob must be one number here. hpd takes several.")
    options = Options(0, weights, log_weights, bounds, period, nan_policy)
    named = named_draws(draws)
    options.check_names(list(named))
    given = weights if log_weights is None else log_weights
    weight_shape: Any = () if given is None else as_array(given, "weights").shape
    # One weight for each of many rows shows that the rows are draws, not chains.
    by_row = group_by_chain is None and len(weight_shape) == 1 and weight_shape[0] > _MOST_CHAINS
    rows = {}
    for name, leaf in named.items():
        flat = by_row and weight_shape == leaf.values.shape[:1]
        axes = chain_axes(name, leaf, False if flat else group_by_chain, _MOST_CHAINS)
        sets = Sets(name, leaf, options._replace(axis=axes))
        levels.warn_if_few(sets)
        row = Row(*levels.run(sets, _row, chains=sets.size // leaf.values.shape[axes[-1]]))
        rows[name] = row._replace(
            **{
                f: sets.located(getattr(row, f), spread=f in _SPREADS)
                for f in _LOCATIONS + _SPREADS
            }
        )
    return Summary(rows, prob, {name: by_name(bounds, name) for name in rows})


def _row(draws: Empirical, prob: Any, chains: int) -> tuple[Any, ...]:
    xp, unknown = draws.xp, draws.xp.full_like(draws.least, np.nan)
    mcse_mean = mcse_std = ess_bulk = ess_tail = rhat = unknown
    if draws.is_weighted:
        ess_bulk = draws.effective_size
    elif draws.unsorted.shape[1] >= chains * MIN_DRAWS:
        split = Chains(draws, chains)
        rhat, ess_bulk, ess_tail, mcse_mean, mcse_std = (
            split.unless_degenerate(diagnostic())
            for diagnostic in (
                split.rhat,
                split.ess_bulk,
                split.ess_tail,
                split.mcse_mean,
                split.mcse_sd,
            )
        )
    median = draws.quantile(np.array([[0.5]]))
    lower, upper = draws.hpd(prob)
    if draws.period is not None:
        turns = draws.period * xp.round(((lower + upper) / 2 - median) / draws.period)
        lower, upper = lower - turns, upper - turns
    estimates = draws.standardized[0], draws.std, median, lower, upper
    return tuple(y[:, 0] for y in (*estimates, mcse_mean, mcse_std, ess_bulk, ess_tail, rhat))
