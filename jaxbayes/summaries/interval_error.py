"""The Monte Carlo error of the ends of an HPD interval."""

import functools
from typing import Any

import numpy as np

from jaxbayes.summaries import ops
from jaxbayes.summaries.chains import Chains
from jaxbayes.summaries.diagnostics import fixed_levels, over_chains
from jaxbayes.summaries.empirical import Empirical, window
from jaxbayes.summaries.intervals import Interval
from jaxbayes.summaries.sets import Sets

_BATCHES = 32
_REPLICATES = 128
_NODES = 96
_BANDWIDTH = 0.4


def hpd_mcse(draws: Any, prob: Any = 0.95, *, group_by_chain: bool | None = None) -> Any:
    r"""The Monte Carlo standard error of each end of `hpd`, as an `Interval`.

    The narrowest window can slide with almost no change of width, so its ends settle only as
    $N^{-1/3}$ (Kim and Pollard 1990), and a quantile's error understates theirs. This is a smoothed
    bootstrap. It smooths the quantile function of each tail, adds noise made from the differences
    among 32 batches of consecutive draws, and takes the scatter of the narrowest window. The
    chains should forget their past within a batch.

    Args:
        draws: As for `rhat`.
        prob: The probability, or an array of them, whose axes then lead the result.
        group_by_chain: As for `rhat`.

    Examples:
        >>> error = jb.hpd_mcse(np.random.default_rng(0).normal(size=(4, 1000)))
        >>> print(error.lower.round(1), error.upper.round(1))
        0.1 0.1
    """
    levels = fixed_levels(prob)

    def of_draws(sets: Sets, chains: int) -> Interval:
        levels.warn_if_few(sets)
        errors = levels.run(
            sets, _errors, grid=_REPLICATES * min(_NODES, sets.size // 4), chains=chains
        )
        return Interval(*(sets.located(error, spread=True) for error in errors))

    return over_chains(draws, group_by_chain, of_draws)


def _errors(draws: Empirical, prob: float, chains: int) -> tuple[Any, Any]:
    xp, (x, order), (_, span, _) = draws.xp, draws.ranked, draws.standardized
    n = x.shape[1]
    w = window(prob, n)
    if n - w < 2:
        return (span[:, 0] * np.nan,) * 2
    nodes = np.unique(np.round((n - w - 1) * np.sin(np.linspace(0, np.pi / 2, _NODES)) ** 2))
    nodes = nodes.astype(int)
    batches = xp.asarray(np.arange(n) * _BATCHES // n)[order]
    low = _replicates(xp, (x[:, : n - w] - x[:, :1]) / span, batches[:, : n - w], nodes, n)
    # The upper tail is the lower tail of the mirror image.
    mirrored = (x[:, -1:] - x[:, w:][:, ::-1]) / span
    high = -_replicates(xp, mirrored, batches[:, w:][:, ::-1], nodes[-1] - nodes[::-1], n)[
        ..., ::-1
    ]
    best = (high - low).argmin(axis=2, keepdims=True)
    scatter = [xp.take_along_axis(end, best, axis=2).std(axis=1, ddof=1) for end in (low, high)]
    lower, upper = (Chains(draws, chains).unless_degenerate(span * y)[:, 0] for y in scatter)
    return lower, upper


def _replicates(xp: Any, tail: Any, batches: Any, nodes: np.ndarray, n: int) -> Any:
    """Noisy copies of a lower tail's draws at the ranks `nodes`, as (rows, replicates, nodes)."""
    from scipy.special import ndtri

    score = ndtri((nodes + 1) / (n + 1))
    steps = np.diff(score)
    slope = _slope(xp, xp.diff(tail[:, nodes], axis=1), np.diff(nodes), score)
    smooth = xp.cumsum((slope + ops.shifted(slope, 0)) / 2 * np.append(0, steps), axis=1)
    cells = batches * len(nodes) + np.searchsorted(nodes, np.arange(tail.shape[1]))
    counts = ops.histogram(cells, xp.ones_like(tail), _BATCHES * len(nodes))
    surplus = _multipliers() @ counts.reshape(-1, _BATCHES, len(nodes)).cumsum(axis=2)
    # A cube root makes a count's noise normal (Wilson and Hilferty 1931), even at the first ranks.
    rank = nodes + 1.0
    root = 1 - surplus / (3 * rank)
    beyond = np.concatenate([[0], rank, [10 * rank[-1]]])
    index = np.cumsum(np.diff(beyond) / np.pad(np.diff(rank), 1, "edge"))
    index = np.append(0, index) - index[0]
    position = xp.interp(rank * root * root * root, beyond, index)
    return ops.interpolate(smooth, position.reshape(len(tail), -1)).reshape(position.shape)


def _slope(xp: Any, rises: Any, counts: np.ndarray, score: np.ndarray) -> Any:
    """The smoothed slope of the draws against their normal scores.

    A heavy tail's grows exponentially, so straight lines are fitted to its logarithm. Ties have
    none, and count only in the local mean that then corrects the level.
    """
    steps = np.diff(score)
    offset = (score[1:] - steps / 2)[:, None] - score
    kernel = np.exp(-0.5 * (offset / _BANDWIDTH) ** 2) * counts[:, None]
    known, logs = (rises > 0) * 1.0, xp.log(xp.where(rises > 0, rises / steps, 1))
    s0, s1, s2 = (known @ (kernel * offset**k) for k in range(3))
    t0, t1 = (logs @ (kernel * offset**k) for k in range(2))
    s2 = s2 + 1e-3 * s0
    pilot = xp.exp((s2 * t0 - s1 * t1) / xp.where(s0 > 0, s0 * s2 - s1**2, 1))
    ratios = rises / steps / xp.sqrt(pilot[:, 1:]) / xp.sqrt(pilot[:, :-1])
    return pilot * (ratios @ kernel) / kernel.sum(axis=0)


@functools.cache
def _multipliers() -> np.ndarray:
    """Fixed normal weights for the batches. Each set sums to zero, so the total stays."""
    normal = np.random.default_rng(0).normal(size=(_REPLICATES, _BATCHES))
    return (normal - normal.mean(axis=1, keepdims=True)) * np.sqrt(_BATCHES / (_BATCHES - 1))
