"""Conjugate updates beside the same arithmetic by hand, in a SciPy distribution, unchecked."""

import jax
import numpy as np
import numpyro.distributions as dist
from scipy import stats

import jaxbayes as jb
from benchmarks.harness import race

BETA, GAMMA, NORMAL = dist.Beta(2.0, 3.0), dist.Gamma(2.0, 3.0), dist.Normal(1.0, 4.0)

CASES = {
    "beta_binomial": (
        lambda k, n: jb.conjugate.beta_binomial(k, n, BETA).mean,
        lambda k, n: stats.beta(2 + k, 3 + n - k).mean(),
    ),
    "gamma_poisson": (
        lambda k, t: jb.conjugate.gamma_poisson(k, GAMMA, exposure=t).mean,
        lambda k, t: stats.gamma(2 + k, scale=1 / (3 + t)).mean(),
    ),
    "normal_mean": (
        lambda x, e: jb.conjugate.normal_mean(x, e, NORMAL).mean,
        lambda x, e: stats.norm((e**2 + 16 * x) / (e**2 + 16), 4 * e / np.hypot(e, 4)).mean(),
    ),
}


def against_scipy(name, size, label="", route=lambda fn: fn):
    rng = np.random.default_rng(0)
    data = rng.integers(0, 50, size), rng.integers(50, 100, size)
    ours, peer = route(CASES[name][0]), CASES[name][1]
    work = f"{name} and its mean, {size:,} elements{label}"
    return race(work, lambda: ours(*data), "SciPy by hand", lambda: peer(*data))


def bench_updates():
    for name in CASES:
        yield against_scipy(name, 10)
        yield against_scipy(name, 1_000_000)
    yield against_scipy("beta_binomial", 1_000_000, ", jit of vmap", lambda f: jax.jit(jax.vmap(f)))
