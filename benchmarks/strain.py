"""Long loops of calls. A ratio of 1 is no slowing down, and "Extra MB" is what the loop kept."""

import gc

import numpy as np
import numpyro.distributions as dist

import jaxbayes as jb
from benchmarks.harness import Result, close, resident_megabytes, timed


def model(scale):
    return jb.Model(lambda mu: dist.Normal(mu, scale), {"mu": 0.0}, jb.priors.flat())


def draws(scale, size):
    return np.append(np.linspace(0, scale, 96), np.full(4, 9 * scale)).repeat(size)


# Each makes its functions afresh, closes over a new constant, and should return that constant.
CALLS = {
    "batch": lambda c, n: jb.batch(lambda x: c * x.mean(), np.ones((3, n)))[0],
    "hpd": lambda c, n: jb.hpd(draws(c, n), 0.955).upper,
    "exact hpd": lambda c, n: jb.hpd(dist.Exponential(np.full(n, np.log(20) / c))).upper[0],
    "exact hpd of a density": lambda c, n: (
        jb.hpd(jb.density(lambda x: -np.log(20) * x / c, lower=0)).upper
    ),
    "fisher": lambda c, n: jb.fisher(
        lambda mu: dist.Normal(mu, c * n**0.5), {"mu": 0.0}, data=np.zeros(n)
    ).std()["mu"],
    "fit_map": lambda c, n: jb.fit_map(model(c * n**0.5), np.ones(n)).std["mu"],
    "integrate": lambda c, n: jb.integrate(model(c * n**0.5), np.ones(n)).std()["mu"],
}


def loop(name, count, size=lambda i: 5):
    def calls(start):
        for i in range(start, start + count // 10):
            close(1e-5)(CALLS[name](1 + i / count, size(i)), 1 + i / count)

    CALLS[name](1.0, size(0))
    first, _ = timed(lambda: calls(0))
    gc.collect()
    before = resident_megabytes()
    times = [timed(lambda i=i: calls(i))[0] for i in range(count // 10, count, count // 10)]
    gc.collect()
    kept = before and resident_megabytes() - before
    work = f"{name}: the last tenth of {count:,} calls with fresh lambdas"
    return Result(work, times[-1], "the first tenth", first, 0.5, megabytes=kept)


def bench_many_calls():
    for name in ("batch", "hpd", "exact hpd", "fisher"):
        yield loop(name, 10_000)
    for name in ("exact hpd of a density", "fit_map", "integrate"):
        yield loop(name, 1000)
