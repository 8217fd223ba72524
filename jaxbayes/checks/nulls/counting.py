"""Distributions of sums, found by carrying a whole table through one term at a time.

Each function adds only positive numbers, so a probability of 1e-30 is as precise as one of 0.5.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

Ways = list[tuple[Any, np.ndarray]]
"""The steps into a point of the lattice: the cost of each, and the table that it comes from."""


def over_order_statistics(
    cost: Callable[[float, np.ndarray], np.ndarray], n: int, top: float, cells: int, bins: int
) -> tuple[np.ndarray, np.ndarray]:
    """Values s up to `top`, and P(sum_i cost((i - 1/2) / n, logit U_(i)) > s), for uniform U.

    The integral over u_1 < ... < u_n is taken one variable at a time, on `cells` cells of u.
    """
    v = np.linspace(-4.2, 4.2, cells)
    logit = 1.5 * np.sinh(v)
    weights = (np.cosh(v) / np.cosh(logit / 2) ** 2)[:, None]
    # Dithering keeps the rounding of costs to bins from favouring either side.
    dither = np.arange(n * cells).reshape(n, cells) * 0.6180339887498949 % 1
    # At [u, bins + s]: the mass of the points so far with all below u, and a sum of at least s.
    mass = np.zeros((cells, 2 * bins))
    mass[:, : bins + 1] = 1
    for i in range(n):
        shifts = np.minimum(cost((i + 0.5) / n, logit) * bins / top + dither[i], bins).astype(int)
        last = weights * sliding_window_view(mass, bins, axis=1)[np.arange(cells), bins - shifts]
        total = np.zeros(bins)
        for cell, row in enumerate(last):
            # Two points in one cell are in the right order half of the time.
            mass[cell, bins:] = total + row / 2
            total += row
        mass[:, :bins] = mass[:, bins, None]
    return (np.arange(1, bins) - 0.5) * top / bins, total[1:] / total[0]


def every_interleaving(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A sum, for each order in which two samples can merge.

    After i points of the first sample and j of the second, the next adds `first[i, j]` or
    `second[i, j]`, by the sample that it is from.
    """
    return _lattice(first, second, 0, lambda ways: np.concatenate([c + sums for c, sums in ways]))


def over_interleavings(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """P(sum >= s) for s = 0, 1, ..., among the sums of `every_interleaving`, for integer terms."""

    def join(ways: Ways) -> np.ndarray:
        total = np.zeros(max(cost + len(counts) for cost, counts in ways))
        for cost, counts in ways:
            total[cost : cost + len(counts)] += counts
        return total

    above = np.cumsum(_lattice(first, second, 1, join)[::-1])[::-1]
    return above / above[0]


def _lattice(
    first: np.ndarray, second: np.ndarray, start: float, join: Callable[[Ways], np.ndarray]
) -> np.ndarray:
    n, m = len(first), second.shape[1]
    tables = [np.full(1, start, float)] * (m + 1)
    for i in range(n + 1):
        for j in range(i == 0, m + 1):
            ways = [(first[i - 1, j], tables[j])] if i else []
            tables[j] = join([*ways, (second[i, j - 1], tables[j - 1])] if j else ways)
    return tables[m]


def over_permutations(n: int, top: int) -> np.ndarray:
    """How many permutations p of n have sum_i (p_i - i)^2 / 2 equal to each of 0, ..., `top`.

    That sum is also the total, over k, of how far p_1 + ... + p_k exceeds its least value. So only
    the set of the first k matters, and a set that must overshoot `top` is dropped.
    """
    from scipy.sparse import csr_array

    place = np.arange(n)
    sets, counts = np.zeros(1, np.int64), np.eye(1, top + 1)
    for k in range(1, n + 1):
        parent, added = np.nonzero(sets[:, None] >> place & 1 == 0)
        sets, child = np.unique(sets[parent] | 1 << added, return_inverse=True)
        cheapest = np.argsort(sets[:, None] >> place & 1 == 0, axis=1, kind="stable") - place
        kept = (cheapest**2).sum(axis=1) <= 2 * top
        sets, excess = sets[kept], cheapest[kept, :k].sum(axis=1)
        merged = csr_array((np.ones(len(child)), (child, parent)))[kept] @ counts
        windows = sliding_window_view(np.pad(merged, ((0, 0), (top, 0))), top + 1, axis=1)
        counts = windows[np.arange(len(sets)), top - excess]
    return counts[0]
