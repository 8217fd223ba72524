"""Summaries of draws that stay on a GPU. Without one, these yield nothing."""

import importlib.util

import jax
import jax.numpy as jnp

import jaxbayes as jb
from benchmarks.harness import Result, close, medians, race


def has_gpu():
    return jax.default_backend() == "gpu"


def narrowest(xp, ordered):
    """The lower end of the 95% HPD of each sorted row, in any array library."""
    n = ordered.shape[1]
    inside = n * 95 // 100
    start = (ordered[:, inside:] - ordered[:, : n - inside]).argmin(1)
    return ordered[xp.arange(len(ordered)), start]


def sorting_peers(x):
    by_jax = jax.jit(lambda x: narrowest(jnp, jnp.sort(x)))
    yield "a sort in JAX", lambda: by_jax(x)
    if importlib.util.find_spec("torch"):
        import torch

        tensor = torch.from_dlpack(x)
        yield "a sort in torch", lambda: narrowest(torch, tensor.sort().values).cpu().numpy()
    if importlib.util.find_spec("cupy"):
        import cupy

        array = cupy.from_dlpack(x)
        yield "a sort in CuPy", lambda: narrowest(cupy, cupy.sort(array)).get()


def hpd(sets):
    x = jax.random.normal(jax.random.key(0), (sets, 4000))
    work = f"HPD 95% on the GPU, {sets:,} × 4,000 float32"
    results = [
        race(work, lambda: jb.hpd(x, axis=1).lower, *peer, target=2) for peer in sorting_peers(x)
    ]
    yield min(results, key=lambda result: result.ratio)
    read = jax.jit(lambda x: x.max(1))
    ours, floor = medians(lambda: jb.hpd(x, axis=1), lambda: read(x))
    yield Result(f"{work}: share of memory bandwidth", ours, "reading the draws once", floor)


def summary(parameters):
    from blackjax import diagnostics

    x = jax.random.normal(jax.random.key(0), (4, 1000, parameters))
    peer = jax.jit(
        lambda x: (diagnostics.rhat(x), diagnostics.ess_bulk(x), diagnostics.ess_tail(x))
    )
    yield race(
        f"`summary` on the GPU, 4 × 1,000 × {parameters:,}",
        lambda: jb.summary(x)["x"],
        "BlackJAX's diagnostics",
        lambda: peer(x),
        agree=lambda ours, theirs: close(1e-3)(ours.rhat, theirs[0]),
        target=2,
    )


def bench_hpd():
    if has_gpu():
        yield from hpd(100_000)


def bench_summary():
    if has_gpu() and importlib.util.find_spec("blackjax"):
        yield from summary(1000)
