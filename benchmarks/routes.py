"""Fits and posteriors through every interface, beside a loop of their own eager calls.

`posteriors` sets the eager calls beside peers. The data's length is drawn afresh at each run.
"""

import functools

import jax
import numpy as np

import jaxbayes as jb
from benchmarks.harness import close, race
from tests import problems

MODEL = problems.hubble()[0]
KEY = jax.random.key(0)
ROWS = 20


def described(posterior):
    summaries = posterior.mean(), posterior.hpd(), posterior.mode(), posterior.quantile(0.2)
    return jax.tree.leaves([summary["H0"] for summary in summaries])


ANALYSES = {
    "fit_map": lambda v, inputs: [jb.fit_map(MODEL, v, inputs=inputs).params["H0"]],
    "fit_mle": lambda v, inputs: [jb.fit_mle(MODEL, v, inputs=inputs).params["H0"]],
    "laplace": lambda v, inputs: described(jb.laplace(MODEL, v, inputs=inputs)),
    "integrate": lambda v, inputs: described(jb.integrate(MODEL, v, inputs=inputs)),
    "sample": lambda v, inputs: described(jb.sample(KEY, MODEL, v, inputs=inputs)),
}


def loop(fn, rows):
    return list(np.array([fn(row) for row in rows]).T)


ROUTES = {
    "JAX input": lambda fn, rows: functools.partial(loop, fn, list(jax.device_put(rows))),
    "jit": lambda fn, rows: functools.partial(loop, jax.jit(fn), rows),
    "jit of vmap": lambda fn, rows: functools.partial(jax.jit(jax.vmap(fn)), rows),
    "batch": lambda fn, rows: functools.partial(jb.batch, fn, rows),
}


def problem(name, size, count):
    rng = np.random.default_rng()
    r = rng.uniform(0, 2, rng.integers(size, size + size // 5))
    rows = 424 * r + rng.normal(0, 220, (count, len(r)))
    # Draws differ between routes, so they agree to a standard error.
    agree = close(atol=220 / np.linalg.norm(r)) if name == "sample" else close(1e-5)
    return functools.partial(ANALYSES[name], inputs={"r": r}), rows, agree


def through_each_route(name):
    fn, rows, agree = problem(name, 20, ROWS)
    eager = functools.partial(loop, fn, rows)
    with jax.enable_x64(True):
        eager()
        for route, prepare in ROUTES.items():
            work = f"`{name}`, {ROWS} sets of about 20 points, {route}"
            yield race(work, prepare(fn, rows), "eager calls", eager, agree=agree)


def with_more_data(name):
    (fn, rows, _), (tenth, few, _) = problem(name, 20_000, 1), problem(name, 2000, 1)
    yield race(
        f"`{name}`, about 20,000 points",
        functools.partial(fn, rows[0]),
        "ten times a tenth of the data",
        functools.partial(tenth, few[0]),
        agree=close(0.1),
        target=0.5,
        peer_share=0.1,
    )


def bench_fit():
    for name in ("fit_map", "fit_mle"):
        yield from through_each_route(name)
    yield from with_more_data("fit_map")


def bench_laplace():
    yield from through_each_route("laplace")
    yield from with_more_data("laplace")


def bench_integrate():
    yield from through_each_route("integrate")
    yield from with_more_data("integrate")


def bench_sample():
    yield from through_each_route("sample")
    yield from with_more_data("sample")
