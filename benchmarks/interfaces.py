"""Every summary and test through every interface, beside its own eager call on NumPy draws.

The other modules set that eager call beside a peer. Each route reports the geometric mean over the
functions, and the worst of them.
"""

import functools

import jax
import numpy as np
import numpyro.distributions as dist

import jaxbayes as jb
from benchmarks.harness import Result, close, geometric_mean, medians, timed

NORMAL = dist.Normal(0.0, 1.0)


def of_two(fn):
    return lambda x: fn(x[: len(x) // 2], x[len(x) // 2 :])


def of_chain(fn):
    return functools.partial(fn, group_by_chain=False)


def of_law(fn, *args):
    return lambda x: fn(dist.Laplace(x[0], 1 + x[1] ** 2), *args)


TESTS = jb.checks.kolmogorov_smirnov, jb.checks.cramer_von_mises, jb.checks.anderson_darling

# Each takes draws along the first axis, and gives arrays whose first axis is the sets.
FUNCTIONS = {
    **{fn.__name__: fn for fn in (jb.hpd, jb.eti, jb.mode, jb.hpd_region)},
    "quantile": lambda x: jb.quantile(x, 0.3),
    "hpd_levels": of_two(lambda x, y: jb.hpd_levels(x, y, 0.9, size=16).levels),
    **{fn.__name__: of_chain(fn) for fn in (jb.rhat, jb.ess, jb.mcse, jb.hpd_mcse, jb.summary)},
    **{fn.__name__: functools.partial(fn, distribution=NORMAL) for fn in TESTS},
    **{
        f"{fn.__name__} of two": of_two(fn)
        for fn in (*TESTS, jb.checks.pearson, jb.checks.spearman)
    },
    "rank": lambda x: jb.checks.rank(x).T,
    **{f"exact {fn.__name__}": of_law(fn) for fn in (jb.hpd, jb.eti, jb.mode, jb.hpd_region)},
    "exact quantile": of_law(jb.quantile, 0.3),
}

ROUTES = {
    "JAX input": lambda fn, x: functools.partial(fn, jax.device_put(x)),
    "jit": lambda fn, x: functools.partial(jax.jit(fn), jax.device_put(x)),
    "jit of vmap": lambda fn, x: functools.partial(jax.jit(jax.vmap(fn, 1)), jax.device_put(x)),
    "batch": lambda fn, x: functools.partial(jb.batch, fn, x.T),
}


def summarised(work, results):
    yield geometric_mean(f"{work}: mean of {len(results)} summaries and tests", results)
    worst = min(results, key=lambda result: result.ratio)
    yield Result(f"{work}: worst, {worst.work}", worst.ours, worst.peer_name, worst.peer)


def through_each_route(draws, sets):
    x = np.random.default_rng(0).normal(size=(draws, sets))
    for route, prepare in ROUTES.items():
        results = []
        for name, fn in FUNCTIONS.items():
            with jax.enable_x64(True):
                ours, eager = prepare(fn, x), functools.partial(fn, x)
                close(1e-6, 1e-9)(ours(), eager())
                our_time, eager_time = medians(ours, eager, seconds=0.01)
            results.append(Result(name, our_time, "eager NumPy", eager_time))
        yield from summarised(f"{route}, {sets:,} × {draws:,}", results)


def bench_tiny():
    yield from through_each_route(100, 1)


def bench_large():
    yield from through_each_route(2000, 500)


def bench_fresh_shapes():
    """What a shape's first call costs: tables of null distributions, and any compilation."""
    rng, results = np.random.default_rng(0), []
    for name, fn in FUNCTIONS.items():
        fn(rng.normal(size=(1000, 50)))
        shapes = zip(2 * rng.integers(400, 600, 3), rng.integers(20, 100, 3), strict=True)
        calls = [functools.partial(fn, rng.normal(size=shape)) for shape in shapes]
        first, again = (np.median([timed(call)[0] for call in calls]) for _ in range(2))
        results.append(Result(name, first, "the same shape again", again))
    yield from summarised("a fresh random shape", results)
