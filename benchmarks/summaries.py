"""Summaries of draws, beside numpyro, ArviZ, BlackJAX, NumPy and SciPy."""

import functools
import itertools
import pathlib
import tempfile
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.diagnostics
from scipy import signal, stats

import jaxbayes as jb
from benchmarks.harness import Result, close, geometric_mean, medians, race, timed

CHAINS = {"chain_axis": 0, "draw_axis": 1}


def normal(*shape, dtype=np.float64):
    return np.random.default_rng(0).standard_normal(shape, dtype)


def numpyro_hpd(x, prob=0.95, axis=0):
    return np.moveaxis(numpyro.diagnostics.hpdi(x, prob, axis), axis, 0)


def sorted_hpd(x):
    """The 95% HPD of one set, as it would be written in plain JAX."""
    x, w = jnp.sort(x), 95 * len(x) // 100
    best = jnp.argmin(x[w:] - x[:-w])
    return x[best], x[best + w]


def once(work, ours, peer_name, peer, *, agree=None, target=None, peer_share=1.0, warm_up=False):
    """Like `race`, for a peer too slow to repeat."""
    first, result = timed(ours)
    if warm_up:
        timed(peer)
    peer_time, expected = timed(peer)
    (agree or close())(result, expected)
    return Result(
        work, *medians(ours, seconds=0.2), peer_name, peer_time / peer_share, target, first
    )


def leading(count, check):
    """Compare a peer's results with those of our first `count` parameters."""
    return lambda ours, peer: check(jax.tree.map(lambda y: y[:count], ours), peer)


def bench_hpd_grid():
    draws = normal(10**7)
    for prob, target in (0.95, 3), (0.68, 1.5):
        results = []
        for dtype, axis in itertools.product((np.float32, np.float64), (0, 1)):
            for n in 100, 1_000, 10_000, 100_000, 1_000_000:
                x = draws.astype(dtype).reshape((-1, n) if axis else (n, -1))
                ours = functools.partial(jb.hpd, x, prob, axis=axis)
                peer = functools.partial(numpyro_hpd, x, prob, axis)
                close(0)(ours(), peer())
                our_time, peer_time = medians(ours, peer, seconds=0)
                work = f"hpd {prob:.0%}, {x.size // n:,} × {n:,}, {x.dtype}, axis {axis}"
                results.append(Result(work, our_time, "numpyro", peer_time, 1))
        yield geometric_mean(f"hpd {prob:.0%}, mean of 20 layouts", results, target=target)
        yield min(results, key=lambda result: result.ratio)


def bench_hpd_interfaces():
    x = normal(4000, 2500, dtype=np.float32)
    on_device, work = jnp.asarray(x), "hpd, 2,500 × 4,000 float32"
    yield race(f"{work}, NumPy", lambda: jb.hpd(x), "numpyro", lambda: numpyro_hpd(x))
    for name, fn in [
        ("JAX input", jb.hpd),
        ("jit", jax.jit(jb.hpd)),
        ("jit of vmap", jax.jit(jax.vmap(jb.hpd, 1))),
    ]:
        ours = functools.partial(fn, on_device)
        yield race(f"{work}, {name}", ours, "eager NumPy", lambda: jb.hpd(x), target=1 / 1.3)
    plain, part = jax.jit(jax.vmap(sorted_hpd, 1)), on_device[:, :250]
    yield once(
        work,
        lambda: jb.hpd(on_device),
        "vmap of jnp.sort",
        lambda: plain(part),
        agree=leading(250, close(0)),
        peer_share=0.1,
        warm_up=True,
    )


def bench_hpd_beside_arviz():
    from arviz_stats.base import array_stats as az

    small, x = normal(1000), normal(4000, 1000)
    yield race(
        "hpd, one set of 1,000",
        lambda: jb.hpd(small),
        "ArviZ",
        lambda: az.hdi(small, 0.95),
        target=1,
    )
    yield race("hpd, 1,000 × 4,000", lambda: jb.hpd(x), "ArviZ", lambda: az.hdi(x, 0.95, axis=0).T)


def bench_hpd_variants():
    x = normal(4000, 1000)
    weights = np.random.default_rng(1).integers(1, 4, len(x))
    expected = numpyro_hpd(np.repeat(x, weights, axis=0))
    yield race(
        "hpd with weights, 1,000 × 4,000",
        lambda: jb.hpd(x, weights=weights),
        "NumPy argsort and cumsum",
        lambda: weights[np.argsort(x, axis=0)].cumsum(axis=0),
        agree=lambda ours, _: close(0)(ours, expected),
        target=2,
    )
    yield race(
        "eti, 1,000 × 4,000", lambda: jb.eti(x), "NumPy", lambda: np.quantile(x, [0.025, 0.975], 0)
    )
    yield race(
        "quantile, 1,000 × 4,000",
        lambda: jb.quantile(x, 0.3),
        "NumPy",
        lambda: np.quantile(x, 0.3, 0),
    )


def bench_summary():
    import arviz_stats
    import xarray

    def arviz(x):
        tree = xarray.DataTree.from_dict(
            {"posterior": xarray.Dataset({"x": (("chain", "draw", "p"), x)})}
        )
        table = arviz_stats.summary(tree, ci_prob=0.95, ci_kind="hdi", round_to="none")
        return [table[name].to_numpy() for name in ("mean", "sd", "mcse_mean", "ess_bulk", "r_hat")]

    def ours(x):
        row = jb.summary(x)["x"]
        return [row.mean, row.std, row.mcse_mean, row.ess_bulk, row.rhat]

    arviz(normal(4, 100, 2))
    for shape, rho, share in [
        ((4, 1000, 1000), 0, 0.25),
        ((4, 1000, 1000), 0.9, 0.25),
        ((4, 100, 10_000), 0, 0.05),
        ((4, 50_000, 20), 0, 0.25),
    ]:
        x, count = signal.lfilter([1], [1, -rho], normal(*shape), axis=1), int(share * shape[2])
        yield once(
            f"summary, {shape[2]:,} parameters of 4 × {shape[1]:,}, autocorrelation {rho}",
            functools.partial(ours, x),
            "ArviZ",
            functools.partial(arviz, x[..., :count]),
            agree=leading(count, close(1e-6, 1e-12)),
            target=20,
            peer_share=share,
        )


def bench_summary_in_jax():
    from blackjax import diagnostics

    x = jnp.asarray(normal(4, 1000, 1000, dtype=np.float32))
    part = x[..., :100]
    peer = jax.jit(
        lambda x: (diagnostics.rhat(x), diagnostics.ess_bulk(x), diagnostics.ess_tail(x))
    )

    def ours(x):
        row = jb.summary(x)["x"]
        return row.rhat, row.ess_bulk, row.ess_tail

    for name, fn in ("JAX input", ours), ("jit", jax.jit(ours)):
        yield once(
            f"summary, 1,000 parameters of 4 × 1,000, {name}",
            functools.partial(fn, x),
            "BlackJAX R-hat and ESS",
            lambda: peer(part),
            agree=leading(100, close(0.05)),
            target=10,
            peer_share=0.1,
            warm_up=True,
        )


def bench_summary_growth():
    """A ratio of 1 is time in proportion to size."""
    small = normal(4, 1000, 200)
    for name, shape in ("draws", (4, 10_000, 200)), ("parameters", (4, 1000, 2000)):
        large = functools.partial(jb.summary, normal(*shape))
        ours, peer = medians(large, lambda: jb.summary(small), seconds=0)
        yield Result(f"summary, ten times the {name}", ours, "ten small calls", 10 * peer, 1 / 1.5)
    with tempfile.TemporaryDirectory() as folder:
        x = normal(4, 1000, 8000)
        np.save(pathlib.Path(folder, "draws.npy"), x)
        mapped = np.load(pathlib.Path(folder, "draws.npy"), mmap_mode="r")
        ours, peer = medians(lambda: jb.summary(mapped), lambda: jb.summary(x), seconds=0)
        tracemalloc.start()
        jb.summary(mapped)
        megabytes = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
    yield Result("summary of a mapped 256 MB file", ours, "in memory", peer, megabytes=megabytes)


def bench_diagnostics():
    from arviz_stats.base import array_stats as az

    for count in 1, 200:
        x, size = normal(4, 1000, count), f"4 × 1,000 × {count}"
        for name in "rhat", "ess", "mcse":
            peer = functools.partial(getattr(az, name), x, **CHAINS)
            yield race(f"{name}, {size}", functools.partial(getattr(jb, name), x), "ArviZ", peer)
    x = x[..., :20]

    def bootstrap():
        picks = np.random.default_rng(1).integers(0, 4000, (4000, 128))
        return numpyro_hpd(x.reshape(4000, -1)[picks]).std(axis=1)

    yield race(
        "hpd_mcse, 4 × 1,000 × 20",
        lambda: jb.hpd_mcse(x),
        "bootstrap of numpyro's hpdi",
        bootstrap,
        agree=lambda ours, peer: close(0.3)(np.mean(ours), np.mean(peer)),
    )


def bench_densities():
    from arviz_stats.base import array_stats as az

    x = normal(200, 4000)
    yield race(
        "mode, 200 × 4,000",
        lambda: jb.mode(x, axis=1),
        "ArviZ",
        lambda: az.mode(x, axis=1),
        agree=lambda ours, peer: close(0, 0.1)(np.mean(ours), np.mean(peer)),
    )
    two = x + np.resize([-5, 5], 4000)
    yield race(
        "hpd_region, 200 × 4,000",
        lambda: jb.hpd_region(two, axis=1, max_intervals=2),
        "ArviZ",
        lambda: az.hdi(two, 0.95, axis=1, method="multimodal", max_modes=2),
        agree=lambda ours, peer: close(0, 0.3)(np.mean(ours, 1).T, np.sort(peer, 1).mean(0)),
    )
    pair = x[:2]
    yield once(
        "hpd_levels, 4,000 draws",
        lambda: jb.hpd_levels(*pair).levels,
        "SciPy's gaussian_kde at the draws",
        lambda: np.quantile(stats.gaussian_kde(pair)(pair), [0.32, 0.05]),
        agree=close(0.2),
    )
