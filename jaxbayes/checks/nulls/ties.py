"""P-values given a sample's own ties, from rearrangements of its points.

Ties change a null distribution, so no table serves. The statistic is taken again for every
arrangement of the points or, where those are too many, for a fixed random sample of them.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import lax

from jaxbayes.summaries import ops

FEW = 30
"""A sample of fewer points than this is rearranged."""

HEAVY = 1e-3
"""The share of the ranks' variance that ties must take for a sample of arrangements to be used."""

_PERMUTATIONS, _SPLITS = 2**16, 2**14


def is_worth_counting(lost: Any, complete: bool) -> Any:
    """Whether ties that have taken the share `lost` of the ranks' variance call for a count."""
    return lost > (1e-9 if complete else HEAVY)


def recounted(
    xp: Any,
    guess: Any,
    null: Callable[[Any], Any],
    patterns: Any,
    observed: Any,
    wanted: Any,
    complete: bool,
) -> Any:
    """In each `wanted` row, the share of `null(pattern)` that reaches `observed`; else `guess`.

    Unless the arrangements are `complete`, a count can't resolve the far tail. There `guess`
    stands, so long as it is within three arrangements of the count.
    """

    def pvalue(hits: Any, total: int, guess: Any) -> Any:
        return xp.clip(guess, hits / total, (hits + 3 * (not complete)) / total)

    if xp is not np:

        def of_row(row: Any) -> Any:
            values = null(row[0])
            return pvalue((values >= row[1]).sum(), len(values), row[2]).astype(guess.dtype)

        rows = lax.stop_gradient((patterns, observed, guess))
        counted = lax.cond(
            wanted.any(), lambda: lax.map(of_row, rows, batch_size=64), lambda: guess
        )
        return xp.where(wanted, counted, guess)
    alike: dict[bytes, list[int]] = {}
    for row in np.flatnonzero(wanted).tolist():
        alike.setdefault(patterns[row].tobytes(), []).append(row)
    result = guess.copy()
    for same in alike.values():
        values = np.sort(null(patterns[same[0]]))
        hits = len(values) - values.searchsorted(observed[same])
        result[same] = pvalue(hits, len(values), guess[same])
    return result


@functools.lru_cache(maxsize=4)
def permutations(n: int) -> tuple[np.ndarray, bool]:
    """Orders of `n` points, as rows, and whether they are all that there are."""
    if math.factorial(n) <= _PERMUTATIONS:
        return np.array(list(itertools.permutations(range(n))), np.int8), True
    points = np.tile(np.arange(n, dtype=np.int8), (_PERMUTATIONS, 1))
    return np.random.default_rng(0).permuted(points, axis=1), False


@functools.lru_cache(maxsize=4)
def _splits(n: int, total: int) -> tuple[np.ndarray, bool]:
    """Ascending places of `n` points among `total`, as rows, and whether those are all."""
    if math.comb(total, n) <= _SPLITS:
        return np.array(list(itertools.combinations(range(total), n))), True
    rng = np.random.default_rng(0)
    gaps = rng.multinomial(total - n, rng.dirichlet(np.ones(n + 1), _SPLITS))
    return gaps[:, :n].cumsum(axis=1) + np.arange(n), False


class SumOfSquares(NamedTuple):
    """The statistic sum_g weight_g (c_g - E c_g)² of two merged samples, over the groups of ties.

    c_g counts one sample's points up to and including group g, less a share `left_out` of those
    in it. Each array has an entry for each point, which is that of the point's group.

    Attributes:
        first: The place, from 0, of the group's first point.
        last: The place of its last.
    """

    weight: Any
    first: Any
    last: Any
    left_out: float

    def moments(self, xp: Any, n: int, m: int) -> tuple[Any, Any]:
        """The mean, and the variance in the limit, where the counts are a Brownian bridge."""
        weight, share = self._at_ends(xp)
        inside = self.left_out * (1 - self.left_out) * (self.last - self.first + 1) / (n + m)
        weight = weight * (n * m / (n + m - 1))
        own, below = weight * (share * (1 - share) - inside), weight * share**2
        shared = weight * (1 - share) ** 2 * (below.cumsum(axis=1) - below)
        return own.sum(axis=1), 2 * (own**2 + 2 * shared).sum(axis=1)

    def recounted(self, xp: Any, guess: Any, chosen: Any, n: int) -> Any:
        """The p-value when the `n` points that are `chosen` might as well be any others."""
        total, left_out = chosen.shape[1], self.left_out
        splits, complete = _splits(n, total)
        weight, share = self._at_ends(xp)

        def onward(at_ends: Any, of_group: Any) -> Any:
            return at_ends[:, ::-1].cumsum(axis=1)[:, ::-1] - left_out * of_group

        # Expanding the square leaves a term for each of the n points, however many the others are.
        pairs, singles = onward(weight, self.weight), onward(weight * share, self.weight * share)
        patterns = xp.stack([pairs, singles, self.weight, self.first.astype(float)], axis=1)

        def terms(take: Callable[[int], Any]) -> Any:
            order = xp.arange(n)
            result = (2 * order + 1) * take(0) - 2 * n * take(1)
            if left_out:
                group = take(3)
                earlier = order - ops.running_max((group != ops.shifted(group, -1)) * order)
                result -= left_out * (1 - left_out) * (2 * earlier + 1) * take(2)
            return result.sum(axis=1)

        places = xp.argsort(~chosen, axis=1, stable=True)[:, :n]
        observed = terms(lambda i: ops.take(patterns[:, i], places))
        # Sums that are equal but for rounding are equally extreme.
        observed -= 8 * xp.finfo(observed.dtype).eps * n * n * pairs[:, 0]
        lost = ((self.last - self.first + 1.0) ** 2 - 1).mean(axis=1) / (total**2 - 1.0)
        wanted = is_worth_counting(lost, complete)
        return recounted(
            xp, guess, lambda p: terms(lambda i: p[i][splits]), patterns, observed, wanted, complete
        )

    def _at_ends(self, xp: Any) -> tuple[Any, Any]:
        """Each weight at its group's last point alone, and the share of all points in c_g."""
        total = self.last.shape[1]
        counted = self.last + 1 - self.left_out * (self.last - self.first + 1)
        return xp.where(self.last == xp.arange(total), self.weight, 0), counted / total
