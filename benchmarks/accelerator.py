"""Work that stays on a GPU. Without one, these yield nothing."""

import importlib.util

import jax
import jax.numpy as jnp
import numpy as np

import jaxbayes as jb
from benchmarks import catalogues
from benchmarks.harness import Result, close, medians, race, timed
from tests import problems


def has_gpu():
    return jax.default_backend() == "gpu"


def narrowest(xp, ordered):
    """The lower end of the 95% HPD of each sorted row, in any array library."""
    n = ordered.shape[1]
    inside = n * 95 // 100
    start = (ordered[:, inside:] - ordered[:, : n - inside]).argmin(1)
    return ordered[xp.arange(len(ordered)), start]


def sorting_peers(x):
    by_jax = jax.jit(lambda x: narrowest(jnp, jnp.sort(x, stable=False)))
    yield "a full sort in JAX", lambda: by_jax(x)
    if has_gpu() and importlib.util.find_spec("torch"):
        import torch

        tensor = torch.from_dlpack(x)
        yield "a full sort in torch", lambda: narrowest(torch, tensor.sort().values).cpu().numpy()
    if has_gpu() and importlib.util.find_spec("cupy"):
        import cupy

        array = cupy.from_dlpack(x)
        yield "a full sort in CuPy", lambda: narrowest(cupy, cupy.sort(array)).get()


def hpd(sets):
    x = jax.random.normal(jax.random.key(0), (sets, 4000))
    work = f"HPD 95% by selection on the GPU, {sets:,} × 4,000 float32"
    for peer in sorting_peers(x):
        yield race(work, lambda: jb.hpd(x, axis=1).lower, *peer, target=2)
    read = jax.jit(lambda x: x.max(1))
    ours, floor = medians(lambda: jb.hpd(x, axis=1), lambda: read(x))
    rate = f"reading the draws once, at {x.nbytes / floor / 1e9:,.0f} GB/s"
    yield Result(f"{work}: share of memory bandwidth", ours, rate, floor)


def summary(parameters):
    x = jax.random.normal(jax.random.key(0), (4, 1000, parameters))
    work, on_host = f"`summary` on the GPU, 4 × 1,000 × {parameters:,}", np.asarray(x)
    yield race(
        work,
        lambda: jb.summary(x)["x"],
        "the same on the CPU",
        lambda: jb.summary(on_host)["x"],
        agree=close(5e-3, 1e-3),
    )
    from blackjax import diagnostics

    peer = jax.jit(
        lambda x: (diagnostics.rhat(x), diagnostics.ess_bulk(x), diagnostics.ess_tail(x))
    )
    yield race(
        work,
        lambda: jb.summary(x)["x"],
        "BlackJAX's diagnostics",
        lambda: peer(x),
        agree=lambda ours, theirs: close(1e-3)(ours.rhat, theirs[0]),
        target=2,
    )


def on_off(rows):
    catalogue = problems.on_off_catalogue(rows, seed=2)
    first, interval = timed(lambda: jb.batch(catalogues.limits, catalogue))
    for i in range(3):
        below = problems.on_off_cdf(np.array(interval)[:, i], *(x[i] for x in catalogue.values()))
        close(0, 1e-3)(below[1] - below[0], 0.9)
    seconds, _ = timed(lambda: jb.batch(catalogues.limits, catalogue))
    work = f"{rows:,} on/off posteriors with HPDs on the GPU"
    yield Result(work, seconds, "the budget for an H100", 2e-6 * rows, 1, first)


def bench_hpd():
    if has_gpu():
        yield from hpd(100_000)


def bench_summary():
    if has_gpu():
        yield from summary(1000)


def bench_on_off():
    if has_gpu():
        yield from on_off(1_000_000)
