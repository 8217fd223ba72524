"""Posteriors in ArviZ."""

import dataclasses

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxbayes as jb

az = pytest.importorskip("arviz_stats")
xarray = pytest.importorskip("xarray")

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(3, 1, 20)
MODEL = jb.Model(lambda mu: dist.Normal(mu, 1), {"mu": 1.0}, jb.priors.flat())


@pytest.fixture(scope="module")
def sampled():
    return jb.sample(KEY, MODEL, X)


@pytest.mark.parametrize("method", ["sample", "integrate", "laplace"])
def test_summary_loo_and_netcdf_work_on_every_posterior(method, sampled, tmp_path):
    tree = (sampled if method == "sample" else getattr(jb, method)(MODEL, X)).to_arviz()
    table = az.summary(tree, round_to="none")
    assert_allclose(table.loc["mu", ["mean", "sd"]].astype(float), [X.mean(), 20**-0.5], atol=0.02)
    # Without one point, the prediction is normal about the mean of the other 19.
    exact = stats.norm.logpdf(X, (X.sum() - X) / 19, (1 + 1 / 19) ** 0.5).sum()
    assert_allclose(az.loo(tree).elpd, exact, atol=0.15)
    assert_array_equal(tree["observed_data"]["data"], X)
    pytest.importorskip("h5netcdf")
    tree.to_netcdf(tmp_path / "posterior.nc", engine="h5netcdf")
    with xarray.open_datatree(tmp_path / "posterior.nc", engine="h5netcdf") as back:
        assert back.identical(tree)


def test_the_samplers_draws_and_statistics_are_passed_on(sampled):
    tree = sampled.to_arviz()
    assert_array_equal(tree["posterior"]["mu"], sampled.draws["mu"])
    assert {"diverging", "lp", "step_size", "n_steps", "acceptance_rate"} < set(
        tree["sample_stats"]
    )
    assert tree["sample_stats"]["diverging"].dtype == bool
    bare = dataclasses.replace(sampled, source=None)
    assert set(bare.to_arviz()) == {"posterior", "sample_stats"}
    assert bare.to_arviz(model=MODEL, data=X).identical(tree)
    assert "log_likelihood" not in sampled.to_arviz(log_likelihood=False)


def test_weights_become_repeated_draws(sampled):
    tree = sampled.reweight(dist.Normal(2.0, 0.5)).to_arviz()
    assert_allclose(tree["posterior"]["mu"].mean(), (X.sum() + 4 * 2) / 24, atol=0.02)
    expected = stats.norm.logpdf(X, tree["posterior"]["mu"].values[..., None])
    assert_allclose(tree["log_likelihood"]["data"], expected)


def test_blocks_keep_their_shapes_and_labels_and_lose_their_masked_entries(sampled):
    def blocks(mu):
        pairs = dist.MultivariateNormal(mu * np.ones(2), np.eye(2))
        return {"a/b": dist.Normal(mu), "count": dist.Poisson(mu), "pairs": pairs}

    data = {"a/b": np.ma.masked_invalid([1, np.nan, 3]), "count": 4, "pairs": X.reshape(10, 2)}
    labels = {"dims": {"pairs": ["star", "band"]}, "coords": {"band": ["g", "r"]}}
    tree = sampled.to_arviz(
        model=jb.Model(blocks, {"mu": 1.0}, jb.priors.flat()), data=data, **labels
    )
    mu, terms = sampled.draws["mu"][..., None], tree["log_likelihood"]
    assert_allclose(terms["a.b"], stats.norm.logpdf([1, 3], mu))
    assert_array_equal(terms["a.b_dim_0"], [0, 2])
    assert_allclose(terms["count"], stats.poisson.logpmf(4, mu))
    assert terms["pairs"].dims == ("chain", "draw", "star")
    assert_array_equal(tree["observed_data"]["pairs"].sel(band="r"), X[1::2])


def test_mistakes_and_too_much_output_are_refused(sampled):
    with pytest.raises(ValueError, match="log_likelihood=False"):
        sampled.to_arviz(model=MODEL, data=np.zeros(100_000))
    with pytest.raises(ValueError, match="dims has the unknown 'nu'"):
        sampled.to_arviz(dims={"nu": ["x"]})
    with pytest.raises(ValueError, match="stack"):
        jax.tree.map(lambda x: np.stack([x, x]), sampled).to_arviz()
