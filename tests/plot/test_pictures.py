"""What the pictures draw, read back from their artists."""

import subprocess
import sys

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.integrate import cumulative_trapezoid

import jaxbayes as jb
from jaxbayes import plot

X, Y = np.random.default_rng(0).normal(size=(2, 40_000))


def line(ax, gid):
    (found,) = (item for item in ax.lines if gid in (item.get_gid(), item.get_label()))
    return np.array(found.get_data())


def shaded(ax):
    ends = [fill.get_paths()[0].vertices[:, 0] for fill in ax.collections]
    return np.array([(x.min(), x.max()) for x in ends])


def test_matplotlib_is_needed_only_to_draw():
    code = (
        "import sys; sys.modules['matplotlib'] = None\n"
        "from jaxbayes import plot; print('imported'); plot.marginal(list(range(100)))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "imported\n"
    assert "pip install 'jaxbayes[plot]'" in done.stderr


def test_a_distribution_shows_its_density_and_both_intervals():
    given, peer = plt.subplots()[1], stats.expon(scale=1e-13)
    ax = plot.marginal(dist.Exponential(1e13), prob=0.9, ax=given)
    x, density = ax.lines[0].get_data()
    assert ax is given
    assert_allclose(density, peer.pdf(x))
    assert_allclose(shaded(ax), [peer.ppf([0, 0.9])])
    assert_allclose(line(ax, "eti")[0], peer.ppf([0.05, 0.5, 0.95]))


def test_each_peak_is_shaded_apart():
    assert_allclose(shaded(plot.marginal(X + 5 * np.sign(Y))), [[-7, -3], [3, 7]], atol=0.15)


def test_weights_and_bounds_reach_the_curve():
    draws = np.linspace(0, 8, 40_000).reshape(4, -1)
    ax = plot.marginal(draws, axis=(0, 1), log_weights=-draws, bounds=(0, None))
    x, density = ax.lines[0].get_data()
    assert ax.get_xlim()[0] == shaded(ax)[0, 0] == 0
    assert_allclose(cumulative_trapezoid(density, x, initial=0), stats.expon.cdf(x), atol=0.01)


def test_integers_are_counted():
    ax = plot.marginal(np.repeat([0, 1, 2], [20, 50, 30]), prob=0.7)
    assert_allclose(ax.lines[0].get_ydata()[::2], [0.2, 0.5, 0.3])
    assert_array_equal(shaded(ax), [[0.5, 2.5]])


def in_units(x, unit):
    return pytest.importorskip("astropy.units").Quantity(x, unit)


def test_names_stay_text_and_units_move_into_the_label():
    ax = plot.marginal({"$t_0$": in_units(2459000.5 + 1e-3 * X, "day")})
    ax.figure.draw_without_rendering()
    assert ax.get_xlabel() == r"(\$t_0\$ [d] $-$ 2459000.5) / $10^{-3}$"
    assert ax.xaxis.get_major_formatter()(2459000.502) == "2"
    ax.set_xlabel("epoch")
    ax.figure.draw_without_rendering()
    assert ax.get_xlabel() == "(epoch $-$ 2459000.5) / $10^{-3}$"


def test_contours_hold_their_probability_up_to_a_bound():
    draws = {"a": 1e-13 * np.abs(X), "b": 2459000.5 + 1e-3 * (Y + X**2 / 2)}
    panel = plot.corner(draws, bounds={"a": (0, None)})[1, 0]
    outer, inner = panel.collections[0].get_paths()
    assert outer.vertices[:, 0].min() == inner.vertices[:, 0].min() == panel.get_xlim()[0] == 0
    points = panel.transData.transform(np.column_stack([*draws.values()]))
    bands = [path.transformed(panel.transData) for path in (inner, outer)]
    assert_allclose(
        np.cumsum([band.contains_points(points).mean() for band in bands]), [0.68, 0.95], atol=0.01
    )


def test_fisher_ellipses_overlay_by_name():
    info = jb.fisher(
        lambda b, a, x: dist.Normal(a + b * x), {"a": 0.0, "b": 1.0}, inputs={"x": [0.0, 1.0]}
    )
    draws = {"a": X, "b": Y, "c": X + Y**2}
    panels = plot.corner(draws, info, weights=[np.exp(X / 9), None], legend=["_draws", "Fisher"])
    for ellipse, prob in zip(panels[1, 0].lines, [0.95, 0.68], strict=True):
        a, b = ellipse.get_data()
        assert_allclose(a**2 + (a + b - 1) ** 2, stats.chi2(2).ppf(prob))
    assert not panels[2, 0].lines
    assert panels[0, 0].figure.legends[0].get_texts()[0].get_text() == "_draws"


def test_the_posterior_is_the_product_of_prior_and_likelihood():
    params = {"flux": jb.Param(1e-12, lower=1.5e-13)}
    model = jb.Model(lambda flux: dist.Normal(flux, 1e-13), params, jb.priors.power_law(-2.5))
    ax = plot.prior_to_posterior(model, 5e-13)
    peaks = [x[y.argmax()] for x, y in (line(ax, "likelihood"), line(ax, "posterior"))]
    # Hogg and Turner's (1998) correction for Eddington bias.
    assert_allclose(peaks, [5e-13, 5e-13 * (1 + np.sqrt(1 - 10 / 25)) / 2], rtol=0.003)
    x, prior = line(ax, "prior")
    assert_allclose(prior / prior[0], (x / x[0]) ** -2.5)


def test_the_jeffreys_prior_of_one_parameter_or_two():
    def normal(mu, sigma):
        return dist.Normal(mu, sigma)

    x, prior = plot.jeffreys(normal, {"sigma": (0, 1e-13)}, at={"mu": 0.0}).lines[0].get_data()
    assert_allclose(prior, x[0] / x)
    bands = plot.jeffreys(normal, {"mu": (-1, 1), "sigma": (1, 100)}).collections[0]
    assert_allclose(bands.zmin, -2 * np.log10((100 - 99 / 96) / (1 + 99 / 96)))


def test_intervals_on_a_bound_become_arrows_and_failures_are_marked():
    ends = jb.Interval(np.array([0, 1, np.nan, 2.0]), np.array([2, 3, np.nan, 5.0]))
    ax = plot.intervals({"flux": ends}, bounds=(0, 5), x=[10, 20, 30, 40])
    assert_array_equal(line(ax, "upper limit"), [[10], [2]])
    assert_array_equal(line(ax, "lower limit"), [[40], [2]])
    assert_array_equal(ax.collections[0].get_segments(), [[[20, 1], [20, 3]]])
    assert line(ax, "failed")[0] == 30


def test_a_batch_of_distributions_brings_its_own_bound():
    ax = plot.intervals(dist.Exponential(np.array([1.0, 2.0])), prob=0.9, names=["_a", "$b$"])
    assert_allclose(line(ax, "upper limit")[0], np.log(10) / np.array([1, 2]))
    assert [text.get_text() for text in ax.get_yticklabels()] == ["_a", r"\$b\$"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot.marginal({"a": X, "b": Y}), "one scalar parameter of a, b"),
        (lambda: plot.marginal(X.reshape(4, -1)), r"axis=\(0, 1\)"),
        (lambda: plot.marginal(np.append(X, np.nan)), "NaN"),
        (lambda: plot.marginal(np.ones(99)), "doesn't vary"),
        (lambda: plot.marginal(X, bounds=(0, None)), "outside its bounds"),
        (lambda: plot.corner({"a": X}, labels={"b": "b"}), "not a parameter"),
        (lambda: plot.corner({"a": X}, {"a": Y}, weights=X**2), "one entry for each"),
        (lambda: plot.corner({"a": in_units(X, "m")}, {"a": in_units(Y, "km")}), "units"),
        (lambda: plot.intervals(jb.Interval(X, X + 1), x=[1, 2]), "one entry for each"),
        (lambda: plot.jeffreys(dist.Poisson, {"rate": (2, 1)}), "the lower first"),
    ],
)
def test_bad_input_is_named_before_a_figure_opens(call, message):
    with pytest.raises(ValueError, match=message):
        call()
    assert not plt.get_fignums()


def test_traces_are_handed_to_arviz():
    pytest.importorskip("arviz")
    drawn = plot.traces({"a": X[:400].reshape(4, -1)})
    assert_array_equal(drawn.data["a"], X[:400].reshape(4, -1))


def test_a_posterior_brings_its_exact_marginals_and_its_order():
    model = jb.Model(
        lambda b, a: dist.Normal(jnp.stack([a, b])), {"a": 0.0, "b": 1.0}, jb.priors.flat()
    )
    panels = plot.corner(jb.laplace(model, np.array([2.0, -3.0])))
    x, density = line(panels[0, 0], "marginal")
    assert panels[1, 0].get_xlabel() == "b"
    assert_allclose(density, stats.norm.pdf(x, -3), rtol=1e-5)
    inner = panels[1, 0].collections[1].get_paths()[1].vertices
    assert_allclose(np.hypot(*(inner - [-3, 2]).T), stats.rayleigh.ppf(0.68), rtol=0.04)
