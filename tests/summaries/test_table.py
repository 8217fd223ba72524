import pickle

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxbayes as jb
from jaxbayes.summaries.digits import format_value


@pytest.fixture
def z(rng):
    return rng.normal(size=(4, 1000))


@pytest.mark.parametrize("length", [200, 201])
def test_each_column_is_its_own_function(rng, route, length):
    x, axis = rng.gamma(2, size=(3, length, 2, 2)), (0, 1)
    row = route(lambda x: jb.summary(x, 0.9), x)["x"]
    expected = [
        *(x.mean(axis), x.std(axis, ddof=1), np.median(x, axis), *jb.hpd(x, 0.9, axis=axis)),
        *(jb.mcse(x), jb.mcse(x, "sd"), jb.ess(x), jb.ess(x, "tail"), jb.rhat(x)),
    ]
    assert_allclose(row, expected, rtol=1e-9)


def test_flat_draws_are_one_chain(rng):
    x = rng.normal(size=(500, 3))
    assert_allclose(jb.summary(x, group_by_chain=False)["x"], jb.summary(x[None])["x"])
    assert_allclose(jb.summary(x[:, 0])["x"], jb.summary(x[None, :, 0])["x"])


@pytest.mark.parametrize("shape", [(1000, 4), (65, 1000), (30, 20)])
def test_a_doubtful_layout_is_refused_until_confirmed(rng, shape):
    x = rng.normal(size=shape)
    with pytest.raises(ValueError, match="swapped"):
        jb.summary(x)
    assert jb.summary(x, group_by_chain=True)["x"].mean == pytest.approx(x.mean())


def test_constant_draws_give_a_point_and_no_diagnostics():
    table = jb.summary(np.full((4, 100), 0.1))
    assert_array_equal(table["x"], [0.1, 0, 0.1, 0.1, 0.1, *[np.nan] * 5])
    assert str(table).splitlines()[1].split() == ["x", "0.1", "0", "0.1", "0.1", "0.1"]


def test_angles_are_summarised_about_their_circular_mean(z):
    row = jb.summary({"phase": (0.01 + 0.05 * z) % 1}, period={"phase": 1})["phase"]
    assert_allclose(row, jb.summary(0.01 + 0.05 * z)["x"], rtol=1e-6)


@pytest.mark.parametrize(
    ("value", "uncertainty", "text"),
    [
        (3e-13, 4e-14, "3.00e-13"),
        (2459000.5012, 0.0003, "2459000.50120"),
        (1.2345e22, 5e20, "1.234e+22"),
        (12345.6, 250, "12350"),
        (-0.001, 1, "0.0"),
        (0.999, 0.0999, "1.00"),
        (9.96e21, 9.96e21, "1.0e+22"),
        (np.float32(0.1), 0, "0.1"),
        (2459000.5012, np.nan, "2459000.5012"),
        (np.inf, 1e-9, "inf"),
    ],
)
def test_digits_follow_the_uncertainty(value, uncertainty, text):
    assert format_value(value, uncertainty) == text


def test_the_table_prints_small_and_offset_values(z):
    text = str(jb.summary({"flux": 3e-13 + 1e-15 * z, "epoch": 2459000.5012 + 3e-4 * z}))
    assert "3.000e-13" in text
    assert "2459000.5012" in text
    assert "!" not in text


def test_a_table_fits_a_hundred_columns(z):
    plain = str(jb.summary({"sigma": 200 + 30 * z})).splitlines()
    assert len(plain) == 2 and "95% HPD" in plain[0]
    wide = str(jb.summary({"epoch_of_transit": 2459000.5012 + 3e-4 * z + [[0], [0], [0], [1e-3]]}))
    assert "! R-hat" in wide and wide.count("epoch_of_transit") == 2
    assert max(map(len, plain + wide.splitlines())) <= 100


def test_a_long_table_is_shortened_but_keeps_a_stuck_chain_in_view(rng):
    x = rng.normal(size=(4, 500, 100))
    x[1, :, 50] = 0
    table = jb.summary({"b": x})
    (line,) = [line for line in str(table).splitlines() if line.startswith("b[50]")]
    assert "! R-hat" in line
    assert len(str(table).splitlines()) < 40 < 100 < len(table.to_text().splitlines())
    assert_array_equal(table.to_pandas().loc["b[50]"], np.array(table["b"])[:, 50])


def test_names_stay_text(z):
    table = jb.summary({"<b>": z, "a_1%": z})
    assert "<b>" not in table._repr_html_()
    assert "&lt;b&gt;" in table._repr_html_()
    assert r"\textless{}b\textgreater{} &" in table.to_latex()
    assert r"a\_1\% &" in table.to_latex()
    assert r"$\beta$ &" in table.to_latex({"<b>": r"$\beta$"})


def test_latex_tells_measurements_from_limits():
    table = jb.Summary(
        {
            "a": (1.2e-13, 1e-14, 1.2e-13, 1.05e-13, 1.45e-13),
            "b": (1, 1, 0.7, 0, 2.996),
            "c": (np.nan, np.inf, -0.7, -2.996, 0),
        },
        bounds={"b": (0, None), "c": (None, 0)},
    )
    latex = table.to_latex()
    assert r"a & $1.20^{+0.25}_{-0.15} \times 10^{-13}$" in latex
    assert "b & $< 3.0$" in latex
    assert "c & $> -3.0$" in latex
    assert "rhat" not in str(table)


def test_a_summary_survives_pickle_jit_and_vmap(z):
    z = z.astype("f4")

    def summarise(z):
        return jb.summary({"z": z, "a": abs(z)}, 0.9, bounds={"a": (0, None)})

    table = summarise(z)
    for copy in (
        pickle.loads(pickle.dumps(table)),
        jax.jit(lambda t: t)(table),
        jax.jit(summarise)(z),
    ):
        assert list(copy) == ["z", "a"]
        assert (str(copy), copy.to_latex()) == (str(table), table.to_latex())
    assert jax.vmap(summarise)(np.stack([z, z])).to_latex().count("$< 1.") == 2
