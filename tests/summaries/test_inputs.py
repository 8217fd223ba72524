import collections
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.diagnostics import hpdi

import jaxbayes as jb


@pytest.fixture
def u():
    return pytest.importorskip("astropy.units")


@pytest.fixture
def tables():
    return pytest.importorskip("astropy.table")


@pytest.fixture
def x(rng):
    return rng.normal(size=(4, 100))


@pytest.mark.parametrize(
    "dress",
    [list, np.ndarray.tolist, pd.Series, lambda x: x.astype(">f8"), np.ma.array, xr.DataArray],
)
def test_a_vector_in_any_dress_gives_the_same(x, dress):
    x, w = x.ravel(), np.arange(400.0)
    assert_array_equal(jb.hpd(dress(x)), hpdi(x, 0.95))
    assert_array_equal(jb.hpd(x, weights=dress(w)), hpdi(x.repeat(np.arange(400)), 0.95))
    assert_array_equal(jb.summary(dress(x))["x"], jb.summary(x)["x"])


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16, jnp.bfloat16])
def test_any_real_dtype_is_summarised(x, dtype):
    x = abs(3 * x).round().astype(dtype)
    assert_allclose(np.array(jb.summary(x)["x"], float), jb.summary(x.astype(float))["x"], 0.01)
    assert_array_equal(np.array(jb.hpd(x.ravel()), float), hpdi(x.ravel().astype(float), 0.95))


def test_structure_is_kept(x):
    pair = collections.namedtuple("pair", "first second")
    found = jb.hpd({"b": pair(x[0], [x[1], x[2]]), "a": None})
    assert_array_equal(found["b"].second[1], hpdi(x[2], 0.95))
    assert list(jb.summary({"b": pair(x, {"c": x})})) == ["b.first", "b.second.c"]


@pytest.mark.parametrize("masked", [("numpy.ma", "array"), ("astropy.utils.masked", "Masked")])
def test_masked_draws_are_left_out(x, masked):
    x, masked = x.ravel(), getattr(pytest.importorskip(masked[0]), masked[1])
    draws, kept = masked(np.where(x > 1, np.nan, x), mask=x > 1), x[x <= 1]
    assert_array_equal(jb.hpd(draws), hpdi(kept, 0.95))
    row = jb.summary(draws)["x"]
    assert_allclose(row[:3], [kept.mean(), kept.std(ddof=1), np.median(kept)])
    assert np.isnan(row.rhat)


def test_tables_go_by_column(x, tables):
    columns = {"b": x[0], "a": x[1]}
    frame = pd.DataFrame(columns)
    for table in (
        frame,
        tables.Table(columns),
        frame.to_records(index=False),
        frame.astype("Float64"),
    ):
        assert list(jb.summary(table)) == ["b", "a"]
        assert_array_equal(jb.hpd(table)["a"], hpdi(x[1], 0.95))


def test_labelled_chains_and_draws_are_found_in_any_order(x):
    array = xr.DataArray(np.stack([x.T, x.T]), dims=("school", "draw", "chain"))
    dataset = xr.Dataset({"theta": array})
    expected = np.array(jb.summary(np.stack([x, x], -1))["x"])
    for draws in dataset, xr.DataTree.from_dict({"posterior": dataset}):
        assert_allclose(jb.summary(draws)["theta"], expected)
        assert_allclose(jb.hpd(draws)["theta"], expected[3:5])
    assert jb.hpd(array, axis="draw").lower.shape == (4, 2)
    frame = dataset.isel(school=0).to_dataframe().reset_index()
    assert_allclose(jb.summary(frame)["theta"], expected[:, 0])


def test_a_numpyro_sampler_is_read_by_chain():
    def model():
        numpyro.sample("mu", numpyro.distributions.Normal())

    sampler = numpyro.infer.BarkerMH(model)
    mcmc = numpyro.infer.MCMC(sampler, num_warmup=10, num_samples=100, progress_bar=False)
    mcmc.run(jax.random.key(0))
    assert_array_equal(jb.hpd(mcmc)["mu"], hpdi(mcmc.get_samples()["mu"], 0.95))
    assert jb.rhat(mcmc)["mu"] == jb.rhat(mcmc.get_samples(group_by_chain=True))["mu"]


def test_quantities_keep_their_unit(x, u, tables):
    draws = abs(x.ravel()) * u.km
    for fn in jb.hpd, jb.eti, jb.hpd_region, jb.hpd_mcse:
        assert_array_equal(fn(draws).upper.to_value(u.km), fn(draws.value).upper)
    assert jb.mode(draws).unit == jb.mcse(draws).unit == jb.quantile(draws, 0.5).unit == u.km
    assert jb.hpd(draws + 1 * u.km, bounds=(1000 * u.m, None)).lower == 1 * u.km
    assert jb.hpd_levels(draws, draws.value[::-1] * u.s).levels.unit == 1 / (u.km * u.s)
    table = jb.summary(tables.QTable({"d": draws}), bounds={"d": (0 * u.m, None)})
    assert table["d"].std.unit == u.km
    assert not hasattr(table["d"].rhat, "unit")
    assert "d (km)" in str(table)
    assert "d (km) & $< " in table.to_latex()
    assert table.to_pandas().loc["d", "unit"] == "km"
    magnitudes = jb.summary(draws.value * u.ABmag)["x"]
    assert (magnitudes.mean.unit, magnitudes.std.unit) == (u.ABmag, u.mag)
    with pytest.raises(TypeError, match="unit"):
        jb.hpd(draws.value, bounds=(0 * u.m, None))


def test_a_unit_that_astropy_doesnt_know_is_kept(x, u, tables):
    column = tables.Column(x.ravel(), unit=u.UnrecognizedUnit("Angstroms"))
    assert "x (Angstroms)" in str(jb.summary(column))


def test_a_mapped_file_is_never_loaded_whole(rng, tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: {0}, raising=False)
    x = rng.normal(size=(4, 500, 4000))
    np.save(tmp_path / "draws.npy", x.astype(">f8"))
    mapped = np.load(tmp_path / "draws.npy", mmap_mode="r")
    jb.summary(mapped[..., :100])
    tracemalloc.start()
    row = jb.summary(mapped)["x"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2
    assert_allclose(row.mean, x.mean(axis=(0, 1)), atol=1e-15)


@pytest.mark.parametrize("draws", [["a", "b"], np.ones(5, complex), [[1, 2], [3]], None])
def test_what_is_not_draws_is_refused(draws):
    with pytest.raises(TypeError, match="samples must"):
        jb.hpd(draws)
