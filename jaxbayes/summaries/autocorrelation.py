"""The effective size of split chains, from their autocorrelations (Geyer 1992)."""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from jaxbayes.summaries import ops

_FIRST_LAGS = 12
_PIECE = 2048
_LONG = 2**20


def effective_size(xp: Any, chains: Any) -> Any:
    """The effective size of each row of `chains`, shaped (rows, chains, draws), as a column."""
    _, count, n = chains.shape
    means = chains.mean(axis=2, keepdims=True)
    between = means.var(axis=1, ddof=1)
    if xp is np and n > 4 * _FIRST_LAGS:
        time = _time_by_stages(chains, means, between)
    else:
        time = _time(xp, _by_transform(xp, chains, means, n), between, n)[0]
    # Antithetic chains can have a time near zero, or below it.
    return count * n / xp.maximum(time, 1 / math.log10(count * n))[:, None]


def _time_by_stages(chains: np.ndarray, means: np.ndarray, between: np.ndarray) -> np.ndarray:
    """Most sequences end early, so each row takes only as many lags as it turns out to need."""
    n = chains.shape[2]
    probe = chains[:, 0, :256] - means[:, 0]
    power = np.vecdot(probe, probe)
    quick = np.count_nonzero(np.vecdot(probe[:, 1:], probe[:, :-1]) > power / 2) <= len(probe) / 2
    first = _by_products(chains, means) if quick else _by_transform(np, chains, means, n // 4)
    time, ended = _time(np, first, between, n)
    for lags in (n // 4, n) if quick else (n,):
        slow = ~ended
        if slow.any():
            covariances = _by_transform(np, chains[slow], means[slow], lags)
            time[slow], ended[slow] = _time(np, covariances, between[slow], n)
    return time


def _time(xp: Any, covariances: Any, between: Any, n: int) -> tuple[Any, Any]:
    """The autocorrelation time by the initial monotone sequence, and whether that ended."""
    variance = covariances[:, :1]
    rho = 1 - (variance * (n / (n - 1)) - covariances) / (variance + between)
    rho = xp.where(xp.arange(rho.shape[1]) == 0, 1, rho)
    count = min(rho.shape[1] // 2, max((n - 1) // 2, 1))
    even = rho[:, : 2 * count : 2]
    pairs = even + rho[:, 1 : 2 * count : 2]
    floor = -ops.running_max(-pairs)
    last = xp.minimum((floor > 0).sum(axis=1, keepdims=True), count - 1)
    index = xp.arange(count)
    closing = xp.where((index == last) & ((even > 0) | (pairs >= 0)), even, 0)
    time = (xp.where(index < last, 2 * floor, 0) + closing).sum(axis=1) - 1
    # Constant chains count in full, as an indicator that is always true should.
    return xp.where((variance + between)[:, 0] == 0, 1, time), ~(floor[:, -1] > 0)


def _by_transform(xp: Any, chains: Any, means: Any, lags: int) -> Any:
    """The mean autocovariance of each row's chains, at the first `lags` lags."""
    import scipy.fft

    rows, count, n = chains.shape
    size = scipy.fft.next_fast_len(n + lags, real=True)
    if xp is np and rows * size > _LONG and count > 1:
        # One chain at a time keeps the transform's temporaries a small part of the draws.
        parts = (_by_transform(np, chains[:, [i]], means[:, [i]], lags) for i in range(count))
        return sum(parts) / count
    if xp is not np:
        spectrum = xp.fft.rfft(chains - means, size)
        power = (spectrum.real**2 + spectrum.imag**2).sum(axis=1)
        return xp.fft.irfft(power, size)[:, :lags] / (count * n)
    padded = np.zeros((rows, count, size), chains.dtype)
    np.subtract(chains, means, out=padded[..., :n])
    parts = scipy.fft.rfft(padded).view(chains.dtype)
    squares = np.einsum("rcf,rcf->rf", parts, parts)
    return scipy.fft.irfft(squares[:, ::2] + squares[:, 1::2], size)[:, :lags] / (count * n)


def _by_products(chains: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Dot products of the chains laid end to end, with zeros between, in pieces that fit L1."""
    rows, count, n = chains.shape
    length = count * (n + _FIRST_LAGS)
    pieces = -(-length // _PIECE)
    piece = -(-length // pieces)
    line = np.zeros((rows, pieces * piece + _FIRST_LAGS), chains.dtype)
    np.subtract(chains, means, out=line[:, :length].reshape(rows, count, n + _FIRST_LAGS)[..., :n])
    row, step = line.strides
    shifted = as_strided(line, (rows, pieces, _FIRST_LAGS, piece), (row, piece * step, step, step))
    return np.vecdot(shifted, shifted[:, :, :1]).sum(axis=1) / (count * n)
