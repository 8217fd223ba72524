"""Null distributions of the Kolmogorov-Smirnov distance."""

import functools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbayes.checks.nulls.curve import Curve, curve, stretched

EXACT_UP_TO = 10_000
"""The largest sample for which two samples of unequal sizes get the exact p-value."""

_LONG = 3000
"""From this size of both samples, counting half of the lattice in NumPy beats SciPy's count."""


def one_sample(xp: Any, distance: Any, n: int) -> Any:
    """P(D >= distance) for a sample of `n`."""
    return _one_sample_curve(n).pvalue(xp, stretched(xp, distance))


def two_samples(xp: Any, distance: Any, x: Any, y: Any) -> Any:
    """P(D >= distance) for samples of the sizes of the rows of `x` and `y`."""
    n, m = x.shape[1], y.shape[1]
    if n != m and max(n, m) > EXACT_UP_TO:
        return one_sample(xp, distance, round(n * m / (n + m)))
    steps = xp.rint(xp.nan_to_num(distance) * math.lcm(n, m)).astype(int)
    if n == m:
        pvalue = xp.asarray(_equal_sizes(n))[steps]
    elif xp is np:
        pvalue = _on_host(steps, x, y)
    else:
        pvalue = _crossing(steps, min(n, m), max(n, m))
    return xp.where(xp.isnan(distance), xp.nan, pvalue)


@functools.lru_cache(maxsize=256)
def _one_sample_curve(n: int) -> Curve:
    from scipy import special, stats

    root = math.sqrt(n)

    def between(low: float, high: float, count: int) -> tuple[np.ndarray, np.ndarray]:
        t = np.geomspace(stretched(np, low), stretched(np, high), count)
        return t, -np.expm1(-t)

    # The tail starts where crossing on both sides is too rare to count. 1 / n is a corner.
    tail = min(0.5, 1.75 / root)
    corner = min(1 / n, tail)
    t, d = between(0.5 / n, corner, 32)
    inside = np.exp(special.gammaln(n + 1) + special.xlogy(n, np.maximum(2 * d - 1 / n, 0)))
    start = t, np.log1p(-inside)

    t, d = between(corner, tail, 128)
    # Vrbik's (2018) correction of the limit is quick, and as good for a huge n or a p near 1.
    p = special.kolmogorov(root * d + 1 / (6 * root) + (root * d - 1) / (4 * n))
    exact = (n <= 140) | ((n <= 30_000) & (root * d > 0.3))
    p[exact] = stats.kstwo.sf(d[exact], n)
    body = t, np.log(p)

    t, d = between(tail, min(1 - 0.5 / n, 19.3 / root), 1024 if n <= 20 else 96)
    end = t, math.log(2) + _log_one_sided(d, n)
    return curve(start, body, end, slope=-n) if n > 1 else Curve(t[:1], np.c_[[0, 0, -1, 0]])


def _log_one_sided(distance: np.ndarray, n: int) -> np.ndarray:
    """Birnbaum and Tingey's sum. A long one's terms are smooth, so a few hundred stand for all."""
    from scipy.special import gammaln, logsumexp

    stride, d = math.ceil(n / 400), distance[:, None]
    j = np.arange(stride // 2, n, stride)
    with np.errstate(divide="ignore"):
        terms = (n - j) * np.log(np.maximum(1 - d - j / n, 0)) + (j - 1) * np.log(d + j / n)
    terms += gammaln(n + 1) - gammaln(j + 1) - gammaln(n - j + 1)
    return np.log(stride * distance) + logsumexp(terms, axis=1)


@functools.lru_cache(maxsize=16)
def _equal_sizes(n: int) -> np.ndarray:
    """P(D >= h / n) for each h, by reflection: 2 sum_k (-1)^(k+1) C(2n, n - kh) / C(2n, n)."""
    j = np.arange(n)
    ratios = np.concatenate([[1], np.cumprod((n - j) / (n + j + 1))])
    table = np.zeros(n + 1)
    for k in range(1, min(n, 6 * math.isqrt(n) + 6) + 1):
        table[: n // k + 1] -= 2 * (-1) ** k * ratios[::k]
    table[:2] = 1
    return np.minimum(table, 1)


@functools.lru_cache(maxsize=16)
def _known(n: int, m: int) -> dict[int, float]:
    return {0: 1.0}


def _on_host(steps: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A count of lattice paths, made once for each distance that occurs."""
    from scipy.stats import ks_2samp

    n, m = sorted([x.shape[1], y.shape[1]])
    known = _known(n, m)
    if n >= _LONG:
        # A complement has digits to spare only in the body, here down to a p-value of 1e-4.
        body = steps[steps < 2.2 * math.sqrt(1 / n + 1 / m) * math.lcm(n, m)]
        known.update({step: 1 - _share_within(step, n, m) for step in {*body.tolist()} - {*known}})
    if new := {step: row for row, step in enumerate(steps.tolist()) if step not in known}:
        samples = (v[list(new.values())].astype(float) for v in (x, y))
        known.update(zip(new, ks_2samp(*samples, axis=1).pvalue, strict=True))
    return np.array([known[step] for step in steps.tolist()])


def _share_within(step: int, n: int, m: int) -> float:
    """The share of paths to (n, m) that stay within the limit. The halves mirror each other."""
    middle, limit = np.arange(n // 2 + 1) * m, step * math.gcd(n, m)
    lows, highs = np.maximum((middle - limit) // n + 1, 0), -(-(middle + limit) // n)
    paths, log_scale, halves = np.eye(1, m + 1)[0], 0.0, []
    for i, (low, high) in enumerate(zip(lows.tolist(), highs.tolist(), strict=True)):
        band = paths[low:high]
        np.add.accumulate(band, out=band)
        if not i % 32 and band.any():
            log_scale += math.log(band[-1])
            band /= band[-1]
        if i >= (n - 1) // 2:
            halves.append((np.pad(band, (low, m + 1 - low - len(band))), log_scale))
    (there, a), (back, b) = halves[0], halves[-1]
    log_all = math.lgamma(n + m + 1) - math.lgamma(n + 1) - math.lgamma(m + 1)
    return min(float(np.exp(np.log(there @ back[::-1]) + a + b - log_all)), 1)


def _crossing(steps: Any, n: int, m: int) -> Any:
    """The same count on a device, as the chance that a path to (i, j) has crossed the limit."""
    i, shared = jnp.arange(n + 1), math.gcd(n, m)

    def diagonal(k: Any, crossed: Any) -> Any:
        j = k - i
        crossed = (i * jnp.roll(crossed, 1, axis=1) + jnp.maximum(j, 0) * crossed) / k
        outside = jnp.abs(i * (m // shared) - j * (n // shared)) >= steps[:, None]
        return jnp.where(j < 0, 0, jnp.where(outside, 1, crossed))

    return lax.fori_loop(1, n + m + 1, diagonal, jnp.zeros((len(steps), n + 1)))[:, n]
