"""Null distributions of the Cramér-von Mises and Anderson-Darling statistics."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxbayes.checks.nulls import counting
from jaxbayes.checks.nulls.curve import Curve, curve, stretched

SMALL = 15
"""Below this size, a sample's null distribution is integrated; from it on, a series serves."""

_GLAISHER = 1.2824271291006226
_RATE = math.pi**2 / 2  # of the exponential tail of the Cramér-von Mises limit

_REMAINDER = (
    [0, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.7, 1, 1.5, 2, 3, 4],
    np.array([0, -15, -20, -26, -54, -89, -121, -168, -201, -195, -155, -91, -64]) / 1000,
)
"""A², and n times what `_anderson_darling`'s formula leaves of the integral's log p, at n = 25."""


def cramer_von_mises(xp: Any, statistic: Any, n: int | None) -> Any:
    """P(W² >= statistic) for a sample of `n`, or in the limit."""
    if n is None:
        return _cramer_von_mises_limit().pvalue(xp, statistic)
    return _cramer_von_mises(n).pvalue(xp, stretched(xp, 3 * statistic / n))


def anderson_darling(xp: Any, statistic: Any, n: int | None) -> Any:
    """P(A² >= statistic) for a sample of `n`, or in the limit."""
    return _anderson_darling(n).pvalue(xp, statistic)


@functools.lru_cache(maxsize=256)
def least_anderson_darling(n: int) -> float:
    """A² of the sample that fits best, with F = (i - 1/2) / n: -n - 4 sum F log F."""
    if n > 1000:
        # The sum cancels against n. This is its expansion, with Glaisher's constant A.
        return (math.log(n / 2) / 6 + 2 * math.log(_GLAISHER)) / n
    places = (np.arange(n) + 0.5) / n
    return float(-n - 4 * (places * np.log(places)).sum())


def _tail(transform: Callable[[Any], Any], rate: float, x: np.ndarray) -> np.ndarray:
    """exp(rate x) times the function whose integral against exp(s x) is `transform(s) / s`.

    For `transform(s)` = E[exp(s X)] - 1 that function is P(X > x). The inversion is along Talbot's
    contour (Weideman 2006), moved to the first singularity, `rate`, to keep small tails precise.
    """
    angle = -np.pi * (np.arange(16) + 0.5) / 16
    cotangent = 1 / np.tan(0.6407 * angle)
    node = 32 * (0.5017 * angle * cotangent - 0.6122 + 0.2645j * angle)
    speed = 0.5017 * (cotangent - 0.6407 * angle * (1 + cotangent**2)) + 0.2645j
    s = rate - node / x[:, None]
    return 2 * (np.exp(node) * speed * transform(s) / s).imag.sum(axis=1) / x


def _cramer_von_mises_series(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """log p in the limit, and the relative term in 1 / n (Csörgő and Faraway 1996)."""

    def moments(s: Any) -> tuple[Any, Any]:
        # (z / sin z)^(1/2), written so that no root crosses its cut in the upper half plane.
        z = np.sqrt(2 * s)
        turn = np.exp(2j * z)
        m = np.sqrt(-2j * z) * np.exp(0.5j * z) / np.sqrt(1 - turn)
        z_cot_z = -1j * z * (1 + turn) / (1 - turn)
        return m - 1, m * (1 / 12 + s / 72 - m**2 / 36 - m**4 / 32 - 7 / 288 * z_cot_z)

    limit, term = (_tail(lambda s, i=i: moments(s)[i], _RATE, x) for i in (0, 1))  # type: ignore[misc]
    return np.log(limit) - _RATE * x, term / limit


@functools.cache
def _cramer_von_mises_limit() -> Curve:
    x = np.geomspace(0.004, 160, 400)
    return curve((x, _cramer_von_mises_series(x)[0]), slope=-_RATE)


@functools.cache
def _excess_rate() -> Callable[[np.ndarray], np.ndarray]:
    """The large-deviation rate of y = W² / n beyond its terms in y and y², from `stretched(3 y)`.

    The rate is the least Kullback-Leibler divergence from the uniform of a density exp(w) at a
    distance y. There, w makes half a swing of an oscillator with the potential exp(w) - w.
    """
    from scipy.interpolate import CubicSpline
    from scipy.special import lambertw

    energy = 1 + np.geomspace(2e-3, 600, 120)[:, None]
    low, high = (np.log(-lambertw(-np.exp(-energy), branch).real) for branch in (0, -1))
    angle = np.pi * (np.arange(400) + 0.5) / 400
    w = (low + high) / 2 + (high - low) / 2 * np.cos(angle)
    kinetic = energy - np.exp(w) + w
    time = np.exp(w) / np.sqrt(kinetic) * (high - low) / 2 * np.sin(angle) * np.pi / 400
    period = time.sum(axis=1)
    y = 4 * (time * kinetic).sum(axis=1) / period**3
    excess = (time * w).sum(axis=1) / period - _RATE * y - math.pi**4 / 24 * y**2
    spline = CubicSpline(stretched(np, 3 * y), excess / y**3)
    return lambda t: spline(t) * (-np.expm1(-t) / 3) ** 3


@functools.lru_cache(maxsize=256)
def _cramer_von_mises(n: int) -> Curve:
    """In t = `stretched(3 W² / n)`. As W² nears its greatest value n / 3, log p falls as -n t."""
    least = 1 / (12 * n)
    if n < SMALL:

        def cost(place: float, logit: np.ndarray) -> np.ndarray:
            return (1 / (1 + np.exp(-logit)) - place) ** 2

        x, log_p = _integrated(cost, n, least, [min(0.5, n / 6), 0.95 * n / 3 - least])
        return curve((stretched(np, 3 * x / n), log_p), slope=-n)
    t = np.geomspace(0.012 / n, min(stretched(np, min(480 / n, 0.999)), 5), 300)
    x = -n / 3 * np.expm1(-t)
    limit, term = _cramer_von_mises_series(x)
    term /= n
    # In the tail the series goes negative: it is the start of an exponential. The last term of
    # that exponential's logarithm is fitted to the integral at n = 15 and 30.
    summed = term - n * _excess_rate()(t) + 0.42 * (3 * x / n) ** 2
    share = np.sin(np.pi / 2 * np.clip(-10 * term - 1, 0, 1)) ** 2
    log_p = limit + share * summed + (1 - share) * np.log1p(np.maximum(term, -0.5))
    return curve((t, log_p), slope=-n)


@functools.lru_cache(maxsize=256)
def _anderson_darling(n: int | None) -> Curve:
    from scipy.interpolate import CubicSpline

    if n is not None and n < SMALL:

        def cost(place: float, logit: np.ndarray) -> np.ndarray:
            below, above = np.log(place), np.log1p(-place)
            return 2 * (
                np.logaddexp(0, logit) - place * logit + place * below + (1 - place) * above
            )

        return curve(_integrated(cost, n, least_anderson_darling(n), [2.5, 40]), slope=-1)

    def moments(s: Any) -> Any:
        # (-2 pi s / cos w)^(1/2), again with no root across its cut.
        w = np.pi / 2 * np.sqrt(1 + 8 * s)
        return np.sqrt(-4 * np.pi * s) * np.exp(0.5j * w) / np.sqrt(1 + np.exp(2j * w)) - 1

    x = np.geomspace(0.03, 750, 300)
    log_p = np.log(_tail(moments, 1, x)) - x
    if n is not None:
        # Far out, p is (2 y / 3)^(1/2) times the limit's. The rest is fitted to the integral.
        y, remainder = x / n, CubicSpline(*_REMAINDER)(np.minimum(x, 4))
        log_p += np.log1p(0.9 * y + (2 * y / 3) ** 3) / 6 + remainder / n
    return curve((x, log_p), slope=-1)


def _integrated(
    cost: Callable[[float, np.ndarray], np.ndarray], n: int, least: float, tops: list[float]
) -> tuple[np.ndarray, np.ndarray]:
    """A statistic that is `least` plus a sum of costs, and its log p: body first, then tail."""
    (near, body), (far, tail) = (
        counting.over_order_statistics(cost, n, top, max(640, 4096 // n), 1024) for top in tops
    )
    beyond = far > near[-1] + far[0]
    x = np.concatenate([[0], near, far[beyond]])
    return least + x, np.log(np.concatenate([[1], body, tail[beyond]]))
