"""Smooth the log-densities of cells of known probability, by local parabolas of adaptive width."""

import functools
from typing import Any, NamedTuple

import numpy as np

_CAUTION = 3.0
"""The price of a degree of freedom, where 2 would estimate the risk without bias."""

_RELUCTANCE = 2.5
"""The evidence that a finer smoother needs. Repeated draws make spikes that normal noise won't."""


class _Design(NamedTuple):
    """The smoothers for one number of cells, from none to the coarsest. They act on rows."""

    smoothers: np.ndarray
    leverage: np.ndarray
    variance: np.ndarray
    neighbourhoods: np.ndarray


class _Fit(NamedTuple):
    """Each cell's log-density, its share of the risk, and its variance for a noise of 1."""

    level: Any
    risk: Any
    variance: Any


def edge_shares(cells: int) -> np.ndarray:
    """The probability below each edge. Cells are finer in the tails, where densities vary most."""
    steps = np.arange(cells + 1) / cells
    return 0.25 * steps + 0.75 * np.sin(np.pi * steps / 2) ** 2


def smooth(xp: Any, raw: Any, noise: Any, bounded: Any = None) -> tuple[Any, Any]:
    """Rows of log-densities, whose variances are `noise` over each cell's mass, and their errors.

    In normal scores a normal's log-density is a parabola, which no bandwidth distorts. But one
    that ends on a step levels off there, and is nearer a parabola in the scores of a half-normal.
    So the cells that are `bounded` take whichever fits them better.
    """
    design = _design(raw.shape[1], stepped=False)
    fit = _adaptive(xp, raw, noise, design)
    if bounded is not None:
        stepped = _adaptive(xp, raw, noise, _design(raw.shape[1], stepped=True))
        fit = _lesser_risk(xp, fit, stepped, design.neighbourhoods[-1], 1, bounded)
    return fit.level, xp.sqrt(fit.variance * noise)


def _adaptive(xp: Any, raw: Any, noise: Any, design: _Design) -> _Fit:
    """From fine to coarse, each smoother takes over where its risk is the lesser nearby."""
    levels = raw @ design.smoothers
    # The deviance of a gamma-distributed width: a wide gap is telling, a chance clump less so.
    excess = xp.clip(levels - raw, -1.5, 5)
    deviance = (xp.expm1(excess) - excess) * (2 * np.diff(edge_shares(raw.shape[1])) / noise)
    risks = deviance + _CAUTION * design.leverage[:, None]
    fit = _Fit(raw, risks[0], design.variance[0])
    for k, nearby in enumerate(design.neighbourhoods, 1):
        coarser = _Fit(levels[k], risks[k], design.variance[k])
        fit = _lesser_risk(xp, fit, coarser, nearby, _RELUCTANCE)
    return fit


def _lesser_risk(
    xp: Any, fit: _Fit, other: _Fit, nearby: np.ndarray, head_start: float, allowed: Any = True
) -> _Fit:
    share = (1 + xp.tanh((fit.risk - other.risk) @ nearby / 4 + head_start)) * (allowed / 2)
    return _Fit(*(a + share * (b - a) for a, b in zip(fit, other, strict=True)))


@functools.lru_cache(maxsize=4)
def _design(cells: int, stepped: bool) -> _Design:
    from scipy.special import ndtri

    shares = edge_shares(cells)
    mass, middles = np.diff(shares), (shares[1:] + shares[:-1]) / 2
    inward = np.where(middles[:, None] < 0.5, middles, 1 - middles)
    place = ndtri((1 + inward) / 2 if stepped else inward)
    lag = np.arange(cells) - np.arange(cells)[:, None]
    powers = (place - np.diag(place)[:, None])[..., None] ** np.arange(3)
    smoothers, neighbourhoods = [np.eye(cells)], []
    for bandwidth in 2.0 ** np.arange(np.log2(cells) - 1 - stepped):
        kernel = np.exp(-0.5 * np.minimum(abs(lag) / bandwidth, 12) ** 2)
        weighted = (kernel * mass)[..., None] * powers
        smoothers.append((weighted @ np.linalg.inv(powers.mT @ weighted)[..., :1])[..., 0])
        neighbourhoods.append(kernel)
    stacked = np.stack(smoothers)
    leverage = np.diagonal(stacked, axis1=1, axis2=2)
    return _Design(stacked.mT.copy(), leverage, stacked**2 @ (1 / mass), np.array(neighbourhoods))
