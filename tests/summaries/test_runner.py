import concurrent.futures
import multiprocessing
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.diagnostics import hpdi
from scipy import stats

import jaxbayes as jb
from jaxbayes.summaries import blocks, runner, selection
from jaxbayes.summaries.ranks import ranks

STATISTICS = {
    "hpd": lambda x: jb.hpd(x, axis=(0, 1)),
    "weighted": lambda x: jb.hpd(x, axis=(0, 1), weights=abs(x), bounds=(-9, 9)),
    "summary": jb.summary,
    "region": lambda x: (jb.mode(x, axis=(0, 1)), jb.hpd_region(x, axis=(0, 1))),
    "error": jb.hpd_mcse,
    "levels": lambda x: jb.hpd_levels(x[..., 0], x[..., 1], axis=(0, 1), size=32),
}


def products(xp, x, y):
    return {"dot": (x * y).sum(axis=1), "first": x[:, :2]}


def test_aligned_arrays_broadcast_and_keep_their_other_axes(rng, route, monkeypatch):
    monkeypatch.setattr(blocks, "_SMALLEST_BLOCK", 200)
    monkeypatch.setattr(runner, "_DEVICE_BYTES", 1000)
    x, y = rng.normal(size=(3, 4, 5, 6)), rng.normal(size=(1, 4, 5, 6))
    found = route(lambda x, y: runner.run(products, x, y, axis=(3, 1)), x, y)
    assert_allclose(found["dot"], (x * y).sum(axis=(1, 3)))
    assert_array_equal(found["first"], x[:, :2, :, 0].transpose(0, 2, 1))


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_vmap_maps_any_axis(rng, dim):
    x = jnp.asarray(rng.normal(size=(40, 50, 60)), jnp.float32)
    expected = hpdi(np.moveaxis(x, dim, 0), 0.9, axis=1).swapaxes(0, 1)
    mapped = jax.vmap(lambda x: jb.hpd(x, 0.9), dim)
    assert_array_equal([mapped(x), jax.jit(mapped)(x)], [expected] * 2)


def test_vmap_over_weights_or_prob_alone(rng):
    x, w = rng.normal(size=100).astype("f4"), rng.integers(1, 4, (3, 100))
    found = jax.vmap(lambda w: jb.hpd(x, 0.5, weights=w))(w)
    assert_array_equal(np.transpose(found), [hpdi(x.repeat(row), 0.5) for row in w])
    found = jax.vmap(lambda p: jb.hpd(x, p))(jnp.array([0.5, 0.75, 95]))
    assert_array_equal(np.transpose(found), [hpdi(x, 0.5), hpdi(x, 0.75), [np.nan] * 2])


def test_ranks_share_ties_and_tell_near_ties_apart(rng, route):
    x = rng.normal(size=(5, 300))
    x[0], x[1], x[2, 9], x[3, :3] = x[0].round(1), 1 + 1e-15 * x[1], np.nan, [np.inf, -np.inf, 0]
    x[1, 0] = -1e6
    assert_array_equal(route(lambda x: runner.run(ranks, x, axis=1), x), stats.rankdata(x, axis=1))


@pytest.mark.parametrize("name", STATISTICS)
def test_the_accelerator_route_agrees_in_float32(rng, name, monkeypatch):
    x, fn = rng.normal(size=(2, 500, 3)).astype("f4"), STATISTICS[name]
    expected = jax.tree.leaves(fn(x))
    monkeypatch.setattr(runner, "is_on_host", lambda x: not isinstance(x, jax.Array))
    for found, wanted in zip(jax.tree.leaves(fn(jnp.asarray(x))), expected, strict=True):
        assert isinstance(found, jax.Array)
        assert found.dtype == wanted.dtype == np.float32
        assert_allclose(found, wanted, rtol=5e-3, atol=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_a_device_selects_the_tails_that_a_sort_gives(rng, dtype):
    x = (1e4 * rng.normal(size=(3, 4001))).astype(dtype)
    x[1], x[2] = x[1] // 10_000, np.sort(x[2])
    misleading, with_nan = x.copy(), x.copy()
    misleading[0, ::4] += 10**6
    with_nan[0, 5] = np.nan if dtype is np.float32 else 0
    tails = jax.jit(lambda x: selection.tails(x, 201))
    assert "population_count" in str(tails.trace(x).jaxpr)
    for draws in x, misleading, -misleading, with_nan:
        assert_array_equal(tails(draws), [np.sort(draws)[:, :201], np.sort(draws)[:, -201:]])


def test_one_long_set_takes_few_copies_of_itself(rng):
    x = rng.normal(size=(4, 530_001))
    tracemalloc.start()
    jb.rhat(x), jb.ess(x, "sd")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * x.nbytes


@pytest.mark.parametrize("name", STATISTICS)
def test_no_sets_give_empty_results_and_eager_calls_compile_nothing(rng, name, no_compilation):
    x = rng.normal(size=(2, 200, 3)).astype("f4")
    first, second = jnp.asarray(x), jnp.asarray(x[::-1])
    STATISTICS[name](first)
    with no_compilation():
        assert all(isinstance(y, jax.Array) for y in jax.tree.leaves(STATISTICS[name](second)))
    empty = STATISTICS[name](np.ones((2, 200, 0, 3)))
    assert all(y.size == 0 for y in jax.tree.leaves(empty))


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_threads_and_forked_workers_give_the_same_answers(rng):
    arrays = list(rng.normal(size=(4, 2000, 200)))
    expected = [hpdi(x, 0.95) for x in arrays]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(jb.hpd, arrays)), expected)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert_array_equal(pool.map_async(jb.hpd, arrays).get(60), expected)


def test_an_error_in_a_block_reaches_the_caller():
    def fails(xp, x):
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        runner.run(fails, np.ones((1000, 1000)))
    assert blocks.threads() >= 1


@pytest.mark.parametrize("shape", [(2500, 4000), (4000, 2500), (10, 1_000_000), (1_000_000, 10)])
def test_extra_memory_is_a_small_part_of_a_large_input(rng, shape, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: {0, 1}, raising=False)
    x = rng.standard_normal(shape, np.float32)
    tracemalloc.start()
    jb.hpd(x, axis=int(np.argmax(shape)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4


@pytest.mark.parametrize("fn", [jb.hpd, jb.eti, jb.mode, jb.hpd_region])
def test_bad_traced_weights_void_their_own_row_alone(rng, fn):
    x, w = rng.normal(size=200).astype("f4"), rng.random((7, 200)).astype("f4")
    w[1], w[2], w[3, 5], w[4, 5], w[5, 5] = -1, 0, -1e3, np.nan, np.inf
    found = np.array(jax.tree.leaves(jax.vmap(lambda w: fn(x, weights=w))(w)))
    assert np.isnan(found[:, 1:6]).all()
    for row in 0, 6:
        assert_allclose(found[:, row], jax.tree.leaves(fn(x, weights=w[row])), rtol=1e-6)
