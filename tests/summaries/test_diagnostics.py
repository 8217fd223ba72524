import jax
import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

import jaxbayes as jb
from jaxbayes.summaries.diagnostics import rhat_and_ess
from jaxbayes.summaries.tails import pareto_k, pareto_k_of_weights, tail_length

AXES = {"chain_axis": 0, "draw_axis": 1}


@pytest.fixture
def az():
    return pytest.importorskip("arviz_stats.base").array_stats


def autoregressive(rng, rho, shape):
    noise = rng.normal(size=(shape[0], shape[1] + 200, *shape[2:]))
    return signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], noise, axis=1)[:, 200:]


def every_diagnostic(x):
    found = {"rhat_rank": jb.rhat(x)}
    found |= {f"ess_{kind}": jb.ess(x, kind) for kind in ("bulk", "tail")}
    for fn in (jb.ess, jb.mcse):
        found |= {f"{fn.__name__}_{kind}": fn(x, kind) for kind in ("mean", "sd", "median")}
        quantiles = fn(x, "quantile", prob=[0.01, 0.1, 0.3])
        found |= {f"{fn.__name__}_quantile{p:02}": quantiles[i] for i, p in enumerate((1, 10, 30))}
    return found


def test_diagnostics_match_r(reference_data, route):
    folder = reference_data / "blocker"
    expected = pd.read_csv(folder / "reference_posterior.csv", index_col=0)
    chains = [pd.read_csv(folder / f"blocker.{i}.csv", comment="#") for i in (1, 2)]
    found = route(every_diagnostic, np.stack([chain.to_numpy()[:, 4:] for chain in chains]))
    assert set(found) == {column for column in expected if not column.endswith("_raw")}
    for column, values in found.items():
        np.testing.assert_allclose(values, expected[column], rtol=1e-8, err_msg=column)


@pytest.mark.parametrize("length", [4, 5, 9, 12, 100, 301, 2500])
@pytest.mark.parametrize("decimals", [0, 10])
def test_diagnostics_match_arviz(rng, az, length, decimals):
    x = np.stack([autoregressive(rng, rho, (3, length)) for rho in (-0.6, 0, 0.5, 0.97)], axis=-1)
    x = (3 * x).round(decimals)
    np.testing.assert_allclose(jb.rhat(x), az.rhat(x, **AXES), rtol=1e-9)
    tail = az.ess(x, method="tail", prob=(0.05, 0.95), **AXES)
    np.testing.assert_allclose(jb.ess(x, "tail"), tail, rtol=1e-9)
    for kind in ("bulk", "mean", "sd", "median"):
        np.testing.assert_allclose(jb.ess(x, kind), az.ess(x, method=kind, **AXES), rtol=1e-9)
    # Before version 1, ArviZ's error of the sd used another effective size than R's.
    old = pytest.importorskip("arviz_stats").__version__.startswith("0.")
    for kind in ("mean", "median") if old else ("mean", "median", "sd"):
        np.testing.assert_allclose(jb.mcse(x, kind), az.mcse(x, method=kind, **AXES), rtol=1e-9)


def test_antithetic_chains_have_a_positive_size(rng):
    x = autoregressive(rng, -0.99, (4, 1000))
    assert jb.ess(x, "mean") == pytest.approx(4000 * np.log10(4000))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scale", [1e-20, 1e22])
def test_units_dont_change_diagnostics(rng, scale, dtype):
    x = autoregressive(rng, 0.5, (4, 500))
    expected, found = every_diagnostic(x), every_diagnostic((scale * x).astype(dtype))
    for name, value in found.items():
        unit = scale if name.startswith("mcse") else 1
        assert value.dtype == dtype
        assert value / unit == pytest.approx(expected[name], rel=1e-3), name


def test_degenerate_draws_give_nan_and_leave_the_others(rng):
    x = rng.normal(size=(2, 200, 4))
    x[..., 0], x[0, 5, 1], x[1, 7, 2] = 0.1, np.nan, np.inf
    alone = every_diagnostic(x[..., 3])
    for name, values in every_diagnostic(x).items():
        assert np.isnan(values[:3]).all(), name
        assert values[3] == pytest.approx(alone[name]), name


def test_one_stuck_chain_raises_rhat(rng):
    x = rng.normal(size=(4, 1000))
    x[2] = 0.0
    assert jb.rhat(x) > 1.1


def test_the_shared_pass_gives_rhat_and_bulk_ess(rng, az):
    x = autoregressive(rng, 0.5, (4, 200, 3))
    expected = az.rhat(x, **AXES), az.ess(x, method="bulk", **AXES)
    np.testing.assert_allclose(jax.jit(rhat_and_ess)(x), expected, rtol=1e-4)
    assert np.isnan(rhat_and_ess(x[:, :3])).all()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: jb.rhat(np.ones((2, 3))), "too few"),
        (lambda: jb.ess(np.ones((1000, 4))), "swapped"),
        (lambda: jb.ess(np.ones((4, 100)), "middle"), "kind must be"),
        (lambda: jb.mcse(np.ones((4, 100)), "quantile"), "needs prob"),
        (lambda: jb.rhat(np.ones(100), group_by_chain=True), "chain, draw"),
    ],
)
def test_mistakes_are_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_pareto_k_matches_arviz_and_the_true_shape(rng, az, route):
    shapes = np.array([-0.3, 0.2, 0.5, 1.0])
    x = stats.genpareto(shapes).rvs((20_000, 4), random_state=rng)
    count = tail_length(len(x))
    tails = np.sort(x, axis=0)[-count - 1 :].T
    expected = [az._gpdfit(tail[1:] - tail[0])[0] for tail in tails]
    upper, lower, of_weights = route(
        lambda x: (pareto_k(x)[1], pareto_k(-x)[0], pareto_k_of_weights(jax.numpy.log(x) - 9)), x
    )
    np.testing.assert_allclose([upper, lower], [expected] * 2, atol=1e-8)
    np.testing.assert_allclose(of_weights, expected, atol=1e-3)
    np.testing.assert_allclose(upper, shapes, atol=0.25)


def test_one_overwhelming_weight_has_an_infinite_k(rng):
    assert pareto_k_of_weights(1e4 * rng.normal(size=1000)) == np.inf
