"""Climbs that start far from the peak, made only when the draws or the scan give cause.

A tail may follow a ridge that no axis does. With one entry frozen far out and the others at their
best, Laplace's method gives its marginal density there.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxbayes.core import linalg
from jaxbayes.core.control import choose, cond, constant, while_loop
from jaxbayes.core.precision import epsilon, xp
from jaxbayes.core.status import Finding, Status, doubt
from jaxbayes.inference.fitting.rounds import Peak, unexplored
from jaxbayes.inference.fitting.search import ROUGH, searcher
from jaxbayes.inference.probes.axis_scan import deepest, tail_offsets
from jaxbayes.inference.probes.tails import Tails, heavier
from jaxbayes.inference.probes.vantage import Vantage
from jaxbayes.modeling.coordinates import Coordinates
from jaxbayes.modeling.prior_kinds import Distribution
from jaxbayes.modeling.problem import Problem

_MOST_ENTRIES = 3
_SLACK = 0.05
"""How far an exponent from Laplace's method may be off."""


class Report(NamedTuple):
    """The tails that were measured (NaN for the rest), and the doubt about a second peak."""

    tails: Tails
    finding: Finding


def explore(vantage: Vantage, suspicion: Array) -> Report:
    """Follow the tails with the most `suspicion` (entry, side) above 0, and the best bump.

    A ridge that leads to a bound is under suspicion too.
    """
    (offsets, bumpy), sigma = vantage.scan.bumps(), vantage.sigma
    suspicion = suspicion + _ridges(vantage)
    unknown = Tails(*xp.full((2, *suspicion.shape), np.nan, sigma.dtype))
    tails, farthest, place = cond(
        xp.any(suspicion > 0) | xp.any(bumpy),
        lambda: _explore(vantage, offsets, bumpy, suspicion),
        lambda: (unknown, xp.zeros(len(sigma), bool), 0 * sigma),
    )
    message = (
        "The posterior has another peak, near $names = $value, with a share of the mass that this "
        "result may miss. Choose one with bounds, or use jb.integrate, for up to 3 parameters."
    )
    labels = vantage.problem.layout.labels
    return Report(tails, doubt(Status.NOT_CONVERGED, farthest, message, labels=labels, value=place))


def tails_from_draws(vantage: Vantage, u: Array, unrest: Array) -> tuple[Tails, list[Finding]]:
    """The tails of a sampled posterior, and the doubt about a second peak.

    A tail is followed if the draws make it look heavy, or if the chains were troubled: `unrest` is
    then each entry's R-hat, and otherwise 0.
    """
    axes, scanned = vantage.here.axes, vantage.scan
    exponent = Tails.from_draws(axes(u)).exponent
    # The Pareto fit is rough, so by itself it only denies a moment that is clearly lacking.
    fitted = Tails(xp.where(exponent < 1.8, xp.maximum(exponent, 0.5), np.inf), 0 * exponent)
    if not vantage.searched:
        return heavier(fitted, scanned.tails), []
    heavy = xp.isinf(axes.limits) & (exponent < 3.5)
    wander = xp.nan_to_num(u.std((0, 1)) / vantage.sigma * unrest, nan=1)
    far = explore(vantage, wander[:, None] + 1e6 * heavy / exponent)
    missed = xp.isnan(far.tails.exponent)
    tails = Tails(*(xp.where(missed, a, b) for a, b in zip(fitted, far.tails, strict=True)))
    return heavier(tails, scanned.tails), [far.finding]


def _ridges(vantage: Vantage) -> Array:
    """Bounds within ten sigma that other entries can help to reach, as an efficiency's 0."""
    (problem, peak, here, _, _), sigma = vantage, vantage.sigma
    if all(isinstance(prior, Distribution) for prior in problem.priors) or len(sigma) == 1:
        return xp.zeros((len(sigma), 2), sigma.dtype)
    unit = peak.frame / linalg.row_norms(peak.frame)[:, None]
    tied = xp.sum((unit @ unit.T) ** 2, 1) > 1.02
    bounded = xp.isfinite(here.axes.limits)
    return bounded * (tied * (sigma > 0.1) * xp.minimum(sigma, 1))[:, None]


def _explore(
    vantage: Vantage, offsets: Array, bumpy: Array, suspicion: Array
) -> tuple[Tails, Array, Array]:
    (problem, peak, here), sigma = constant(vantage[:3]), vantage.sigma
    axes, size = here.axes, len(sigma)
    folds = xp.minimum(deepest(axes) / 1.5, 20 if epsilon() < 1e-10 else 8)[..., None]
    folds = xp.where(axes.has_bound[:, None, None], 1, 0.7) * folds * np.array([0.5, 1])
    folds = folds.astype(sigma.dtype)
    chosen = xp.argsort(-suspicion.ravel())[: 2 * _MOST_ENTRIES]
    frozen = xp.repeat(xp.arange(size) == (chosen // 2)[:, None], 2, axis=0)
    moves = frozen * tail_offsets(axes, sigma, folds).reshape(-1, 2)[chosen].reshape(-1, 1)
    bump = offsets[:, 1] * (xp.arange(size) == xp.argmax(bumpy))
    anchors = axes(xp.concatenate([moves, bump[None]]))
    frozen = xp.concatenate([frozen, xp.zeros((1, size), bool)])
    wanted = xp.append(xp.repeat(suspicion.ravel()[chosen] > 0, 2), xp.any(bumpy) & peak.is_summit)
    masses, last = _climb_all(problem, here, anchors, frozen, wanted)

    place = (xp.arange(2 * size)[:, None] == chosen)[..., None]
    found = xp.where(place, masses[:-1].reshape(-1, 2), 0).sum(1).reshape(size, 2, 2)
    found = xp.where(place.any(1).reshape(size, 2, 1), found, np.nan)
    found += xp.where(axes.has_bound[:, None, None], 0, folds + xp.log(sigma)[:, None, None])
    exponent = (found[..., 0] - found[..., 1]) / folds[..., 0] - _SLACK
    level = xp.where(peak.is_summit, found[..., 1] - _log_mass(peak), 0)

    apart = xp.abs(axes.inverse(last.anchor)) / sigma
    rival = wanted[-1] & (xp.max(apart) > 3) & (masses[-1] > _log_mass(peak) - 6)
    return Tails(exponent, level), rival & (apart == xp.max(apart)), last.anchor


def _log_mass(peak: Peak) -> Array:
    """The log of Laplace's estimate of the integral, up to powers of 2 pi. Frozen axes add 0."""
    return peak.height + linalg.log_volume(peak.frame)


def _climb_all(
    problem: Problem, here: Coordinates, anchors: Array, frozen: Array, wanted: Array
) -> tuple[Array, Peak]:
    """The log mass found from each wanted anchor (NaN if none), and the last climb's peak."""
    climb, places = searcher(problem, here), xp.arange(len(wanted))

    def one(state: Any) -> Any:
        waiting, masses, _ = state
        index = xp.argmax(waiting)
        peak = climb(unexplored(anchors[index]), 1, ROUGH, frozen[index])
        mass = choose(peak.is_summit, _log_mass(peak), np.nan * peak.height)
        return waiting & (places != index), xp.where(places == index, mass, masses), peak

    state = wanted, xp.full(len(wanted), np.nan, anchors.dtype), unexplored(anchors[0])
    _, masses, last = while_loop(lambda state: xp.any(state[0]), one, state)
    return masses, jax.tree.map(xp.asarray, last)
