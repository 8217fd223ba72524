"""What `batch` itself costs, beside the bare JAX loops that it wraps."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxbayes as jb
from benchmarks.harness import race


def catalogue(rows):
    rng = np.random.default_rng(0)
    return {
        "on": rng.poisson(6, rows),
        "off": rng.poisson(20, rows),
        "alpha": rng.uniform(0.1, 1, rows),
    }


def excess(row):
    """A row of a few operations, so that nearly all of the time is overhead."""
    signal = row["on"] - row["alpha"] * row["off"]
    return signal / jnp.sqrt(1 + row["on"] + row["alpha"] ** 2 * row["off"])


def iterated(row):
    """A row with a loop of its own length over a grid, as a fit has."""
    grid = jnp.linspace(0, 1, 256)

    def step(state):
        return state[0] + 1, jnp.exp(-row["alpha"] * state[1] * grid).mean()

    return lax.while_loop(lambda state: state[0] < row["on"], step, (0, 1.0))[1]


def against(work, fn, rows, name, bare, **options):
    table, bare = catalogue(rows), jax.jit(bare)

    def peer():
        with jax.enable_x64(True):
            return np.asarray(bare(table))

    return race(f"batch, {work}", lambda: jb.batch(fn, table), name, peer, **options)


def bench_rows_with_loops():
    def in_turn(table):
        return lax.map(iterated, table)

    yield against("100,000 rows with loops", iterated, 100_000, "jit(lax.map)", in_turn)
    yield against("100,000 rows with loops", iterated, 100_000, "jit(vmap)", jax.vmap(iterated))
    many = catalogue(1_000_000)
    yield race(
        "batch, 1,000,000 rows with loops",
        lambda: jb.batch(iterated, many),
        "10 times 100,000 rows",
        lambda: jb.batch(iterated, jax.tree.map(lambda x: x[:100_000], many)),
        agree=lambda ours, peer: np.testing.assert_array_equal(ours[: len(peer)], peer),
        peer_share=0.1,
    )


def bench_overhead():
    for rows in (10, 1_000_000):
        yield against(f"{rows:,} trivial rows", excess, rows, "jit(vmap)", jax.vmap(excess))


def bench_frames():
    import pandas as pd

    results = {
        "limits": np.random.default_rng(0).random((10**6, 2)),
        "status": np.zeros(10**6, int),
    }

    def by_hand():
        words = pd.Series(results["status"]).map({0: "OK"})
        lower, upper = results["limits"].T
        return pd.DataFrame({"limits[0]": lower, "limits[1]": upper, "status": words})

    def agree(ours, peer):
        pd.testing.assert_frame_equal(ours.astype(peer.dtypes), peer)

    yield race(
        "to_frame, 1,000,000 rows",
        lambda: jb.to_frame(results),
        "pandas by hand",
        by_hand,
        agree=agree,
    )
