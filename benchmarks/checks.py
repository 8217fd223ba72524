"""Tests of fit and correlations beside SciPy's vectorised calls, p-values included."""

import functools
import warnings

import jax
import numpy as np
import numpyro.distributions as dist
from scipy import stats

from benchmarks.harness import close, race
from jaxbayes import checks
from jaxbayes.checks.nulls import supremum

NORMAL = dist.Normal(0.0, 1.0)


def scipy_anderson_darling(x, y):
    """SciPy has no p-value against a given distribution, so it is spared that work."""
    x, n = np.sort(x, axis=-1), x.shape[-1]
    tails = stats.norm.logcdf(x) + stats.norm.logsf(x)[..., ::-1]
    return (-n - (tails * np.arange(1, 2 * n, 2)).sum(-1) / n,)


def scipy_anderson_ksamp(x, y):
    """It takes one pair at a time, and clips its p-value, so only the statistic is compared."""
    with warnings.catch_warnings(action="ignore"):
        pairs = zip(np.atleast_2d(x), np.atleast_2d(y), strict=True)
        return (np.array([stats.anderson_ksamp(pair).statistic for pair in pairs]),)


def pair(result):
    return result.statistic, result.pvalue


def one_sample(test):
    return lambda x, y: test(x, NORMAL, axis=-1)


def last_axis(fn):
    return functools.partial(fn, axis=-1)


# Ours, SciPy's, and the rows that SciPy is timed on where it loops over them in Python.
CASES = {
    "kolmogorov_smirnov": (
        one_sample(checks.kolmogorov_smirnov),
        lambda x, y: pair(stats.ks_1samp(x, stats.norm.cdf, axis=-1)),
        500,
    ),
    "cramer_von_mises": (
        one_sample(checks.cramer_von_mises),
        lambda x, y: pair(stats.cramervonmises(x, "norm", axis=-1)),
        None,
    ),
    "anderson_darling": (one_sample(checks.anderson_darling), scipy_anderson_darling, None),
    "kolmogorov_smirnov of two": (
        last_axis(checks.kolmogorov_smirnov),
        lambda x, y: pair(stats.ks_2samp(x, y, axis=-1)),
        500,
    ),
    "cramer_von_mises of two": (
        last_axis(checks.cramer_von_mises),
        lambda x, y: pair(stats.cramervonmises_2samp(x, y, axis=-1)),
        None,
    ),
    "anderson_darling of two": (last_axis(checks.anderson_darling), scipy_anderson_ksamp, 200),
    "pearson": (last_axis(checks.pearson), lambda x, y: pair(stats.pearsonr(x, y, axis=-1)), None),
    "spearman": (
        last_axis(checks.spearman),
        lambda x, y: pair(stats.pearsonr(*(stats.rankdata(v, axis=-1) for v in (x, y)), axis=-1)),
        None,
    ),
    "rank": (
        lambda x, y: (checks.rank(x, axis=-1),),
        lambda x, y: (stats.rankdata(x, axis=-1),),
        None,
    ),
}


def against_scipy(name, label, x, y, *, route=lambda fn: fn, put=np.asarray, target=None):
    ours, peer, rows = CASES[name]
    rows = rows if x.ndim > 1 else None
    ours, given = route(ours), (put(x), put(y))

    def agree(found, expected):
        found = [np.atleast_1d(v)[:rows] for v in found[: len(expected)]]
        close(rtol=1e-8, atol=1e-8)(found[0], expected[0])
        # SciPy's p-values for large samples are approximations.
        close(rtol=0, atol=1e-4 if x.ndim > 1 else 1e-3)(found, expected)

    return race(
        f"{name}, {label}",
        lambda: ours(*given),
        "SciPy",
        lambda: peer(x[:rows], y[:rows]),
        agree=agree,
        target=target,
        peer_share=rows / len(x) if rows else 1.0,
    )


def samples(*shape):
    return np.random.default_rng(0).normal(size=(2, *shape))


def bench_many_samples():
    for name in CASES:
        yield against_scipy(name, "10,000 × 200", *samples(10_000, 200), target=2)


def bench_one_large_sample():
    for name in CASES:
        yield against_scipy(name, "500,000 points", *samples(500_000), target=1)


def bench_samples_of_unequal_sizes():
    def afresh(test):
        # Each distance's p-value is remembered, which would flatter a repeat of the same data.
        return lambda x, y: (supremum._known.cache_clear(), test(x, y))[1]

    x, y = samples(9000)
    yield against_scipy(
        "kolmogorov_smirnov of two", "9,000 and 7,001 points", x, y[:7001], route=afresh, target=1
    )
    x, y = samples(10_000, 200)
    yield against_scipy(
        "kolmogorov_smirnov of two", "10,000 × (200 and 151)", x, y[:, :151], route=afresh, target=2
    )


def bench_ties():
    """SciPy ignores the ties, so it is spared the rearrangements and only statistics compare."""
    x, y = np.random.default_rng(0).poisson(2, (2, 200, 20)).astype(float)
    for name in ("anderson_darling of two", "spearman"):
        ours, peer = (functools.partial(fn, x, y) for fn in CASES[name][:2])
        work = f"{name}, 200 × 20 counts, given their ties"
        yield race(work, ours, "SciPy", peer, agree=lambda a, b: close(1e-8, 1e-12)(a[0], b[0]))


def bench_one_small_sample():
    for name in ("kolmogorov_smirnov", "pearson"):
        yield against_scipy(name, "50 points", *samples(50))


def bench_jax_routes():
    x, y = samples(10_000, 200)
    with jax.enable_x64(True):
        for name in ("anderson_darling", "spearman"):
            for label, route in [
                ("JAX input", lambda fn: fn),
                ("jit of vmap", lambda fn: jax.jit(jax.vmap(fn))),
            ]:
                yield against_scipy(
                    name, f"10,000 × 200, {label}", x, y, route=route, put=jax.device_put, target=2
                )
