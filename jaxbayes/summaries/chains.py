"""Rank-normalised split diagnostics of rows of draws (Vehtari et al. 2021)."""

import math
from typing import Any

import jax
import numpy as np

from jaxbayes.core import roots
from jaxbayes.summaries import ops
from jaxbayes.summaries.autocorrelation import effective_size
from jaxbayes.summaries.empirical import Empirical, lazy
from jaxbayes.summaries.ranks import normal_scores

ONE_SIGMA = math.erfc(0.5**0.5) / 2, math.erfc(-(0.5**0.5)) / 2
"""The shares of a normal distribution below -1 and +1."""

MIN_DRAWS = 4
"""Each half of a chain needs two draws to have a variance."""


class Chains:
    """Rows that each hold `count` chains end to end. Every diagnostic is a column."""

    def __init__(self, draws: Empirical, count: int) -> None:
        self.draws, self.xp, self.count = draws, draws.xp, count
        self.rows, self.size = draws.unsorted.shape
        self.half = self.size // count // 2

    def unless_degenerate(self, diagnostic: Any) -> Any:
        """NaN where draws are constant, not finite or incomplete."""
        span = self.draws.greatest - self.draws.least
        usable = (span > 0) & (span < np.inf) & (self.draws.count == self.size)
        return diagnostic * self.xp.where(usable, 1, np.nan)

    def split(self, values: Any) -> Any:
        """Each chain's halves, as (rows, 2 count, half). An odd chain loses its middle draw."""
        if self.size > 2 * self.count * self.half:
            values = values.reshape(self.rows, self.count, 2 * self.half + 1)
            values = self.xp.concatenate([values[..., : self.half], values[..., -self.half :]], 2)
        return values.reshape(self.rows, 2 * self.count, self.half)

    def rhat(self) -> Any:
        """The greater of the split R-hats of the ranks, and of the ranks folded at the median."""
        folded = self._split_rhat(self._scores_of(*self._folded()))
        return self.xp.fmax(self._split_rhat(self._scores), folded)

    def ess_bulk(self) -> Any:
        return effective_size(self.xp, self._scores)

    def ess_tail(self) -> Any:
        return self.xp.minimum(self.ess_quantile(0.05), self.ess_quantile(0.95))

    def ess_mean(self) -> Any:
        return effective_size(self.xp, self.split(self.draws.standardized[2]))

    def ess_sd(self) -> Any:
        return effective_size(self.xp, self.split(self.draws.squares))

    def ess_quantile(self, prob: float) -> Any:
        below = self.draws.unsorted <= self.draws.quantile(np.array([[prob]]))
        return effective_size(self.xp, self.split(below).astype(self.draws.unsorted.dtype))

    def mcse_mean(self) -> Any:
        return self.draws.std / self.xp.sqrt(self.ess_mean())

    def mcse_sd(self) -> Any:
        variance = self.draws.average(self.draws.squares)
        error = self.draws.average((self.draws.squares - variance) ** 2) / self.ess_sd()
        return self.draws.standardized[1] * self.xp.sqrt(error / variance) / 2

    def mcse_quantile(self, prob: float) -> Any:
        """Half the distance between the draws one standard error of rank either side."""
        xp, size = self.xp, self.ess_quantile(prob)
        rank = _beta_one_sigma(xp, size * prob + 1, size * (1 - prob) + 1) * self.size - 1
        index = xp.concatenate([xp.floor(rank[:, :1]), xp.ceil(rank[:, 1:])], axis=1)
        ends = ops.take(self.draws.x, xp.clip(index.astype(int), 0, self.size - 1))
        return (ends[:, 1:] - ends[:, :1]) / 2

    @lazy
    def _ranked(self) -> tuple[Any, Any]:
        kept = 2 * self.count * self.half
        if kept == self.size:
            return self.draws.ranked
        return ops.sort_with_order(self.split(self.draws.unsorted).reshape(self.rows, kept))

    @lazy
    def _scores(self) -> Any:
        return self._scores_of(*self._ranked)

    def _scores_of(self, ordered: Any, order: Any) -> Any:
        return normal_scores(ordered, order).reshape(self.rows, 2 * self.count, self.half)

    def _folded(self) -> tuple[Any, Any]:
        """The sorted distances from the median, and the order of the draws that they are of."""
        ordered, order = self._ranked
        middle = ordered.shape[1] // 2
        median = (ordered[:, middle - 1 : middle] + ordered[:, middle : middle + 1]) / 2
        folded, refold = ops.sort_with_order(abs(ordered - median))
        return folded, ops.take(order, refold)

    def _split_rhat(self, halves: Any) -> Any:
        means = halves.mean(axis=2, keepdims=True)
        deviations = halves - means
        squares = self.xp.einsum("rcn,rcn->rc", deviations, deviations)
        within = squares.mean(axis=1, keepdims=True) / (self.half - 1)
        return self.xp.sqrt(means.var(axis=1, ddof=1) / within + (self.half - 1) / self.half)


def _beta_one_sigma(xp: Any, a: Any, b: Any) -> Any:
    """The quantiles of Beta(a, b) that match a normal's at -1 and +1."""
    shares = np.array(ONE_SIGMA)
    if xp is np:
        from scipy.special import betaincinv

        return betaincinv(a, b, shares)
    # They only choose draws, so they have no derivative. Older JAX has no `betaincinv`.
    a, b = jax.lax.stop_gradient((a, b))
    zero = xp.zeros((len(a), 2), float)
    return roots.bisect(lambda x: jax.scipy.special.betainc(a, b, x) >= shares, zero, zero + 1)
