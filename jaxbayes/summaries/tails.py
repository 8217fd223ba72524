"""How heavy a tail is: the shape k of a generalised Pareto distribution fitted to it.

Moments of order 1/k and above don't exist. The fit is that of Zhang and Stephens (2009), with the
tail's length and the weak prior on k of Vehtari, Simpson, Gelman, Yao and Gabry (2024).
"""

import math
from typing import Any

import numpy as np

from jaxbayes.core.arguments import as_array
from jaxbayes.summaries import ops, selection
from jaxbayes.summaries.empirical import Empirical
from jaxbayes.summaries.runner import run
from jaxbayes.summaries.sets import Options

_SHORTEST_TAIL = 5


def pareto_k(samples: Any, *, axis: Any = 0, weights: Any = None, log_weights: Any = None) -> Any:
    """The Pareto k of the (lower, upper) tail of each set of draws.

    It is NaN for 20 draws or fewer, and for a tail that is largely one value. Its standard error
    is about (1 + k) / sqrt(tail_length(N)).

    Examples:
        >>> lower, upper = pareto_k(np.random.default_rng(0).pareto(1.0, 100_000))
        >>> print(lower < 0, abs(upper - 1) < 0.2)
        True True
    """
    return Options(axis, weights, log_weights).map(samples, lambda sets: sets.run(_of_draws))


def pareto_k_of_weights(log_weights: Any, *, axis: Any = 0) -> Any:
    """The Pareto k of importance weights. Above 0.7, estimates from them are unreliable.

    It is NaN for 20 weights or fewer, and where the greatest are largely equal.

    Examples:
        >>> print(pareto_k_of_weights(np.random.default_rng(0).exponential(0.5, 100_000)).round(1))
        0.5
    """
    return run(_of_log_weights, as_array(log_weights, "log_weights"), axis=axis)


def tail_length(n: int) -> int:
    """How many of `n` draws make up a tail."""
    return math.ceil(min(n / 5, 3 * math.sqrt(n)))


def _of_draws(draws: Empirical) -> tuple[Any, Any]:
    xp, n = draws.xp, draws.unsorted.shape[1]
    count = min(tail_length(n) + 1, n)
    if draws.weights is None:
        low, high = selection.tails(draws.unsorted, count)
    else:
        shares = (np.arange(count)[None] + 0.5) / n
        low, high = draws.quantile(shares), draws.quantile(1 - shares[:, ::-1])
    return _shape(xp, -low[:, ::-1]), _shape(xp, high)


def _of_log_weights(xp: Any, log_weights: Any) -> Any:
    n = log_weights.shape[1]
    high = selection.tails(ops.floats(log_weights), min(tail_length(n) + 1, n))[1]
    weights = xp.exp(high - high[:, -1:])
    # Where a few weights outweigh the rest beyond what a float can hold, nothing is heavier.
    return xp.where(weights[:, high.shape[1] // 4] < 1e-30, np.inf, _shape(xp, weights))


def _shape(xp: Any, tail: Any) -> Any:
    """The posterior mean of k, for ascending rows whose first entry is the threshold."""
    n = tail.shape[1] - 1
    if n < _SHORTEST_TAIL:
        return tail[:, 0] * np.nan
    excess = tail[:, 1:] - tail[:, :1]
    excess = excess / excess[:, int(n / 4 + 0.5) - 1, None]
    m = 30 + math.isqrt(n)
    grid = ((1 - np.sqrt(m / (np.arange(m) + 0.5))) / 3).astype(tail.dtype)
    theta = 1 / excess[:, -1:] + grid
    k = xp.log1p(-theta[:, :, None] * excess[:, None]).mean(axis=2)
    scale = xp.where(k == 0, excess.mean(axis=1, keepdims=True), -k / theta)
    profile = -n * (xp.log(scale) + k)
    posterior = xp.exp(profile - profile.max(axis=1, keepdims=True))
    best = (theta * posterior).sum(axis=1) / posterior.sum(axis=1)
    return (xp.log1p(-best[:, None] * excess).sum(axis=1) + 5) / (n + 10)
