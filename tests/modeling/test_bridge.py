"""numpyro models, against information matrices worked out by hand."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers, sample
from numpyro.contrib.control_flow import scan
from numpyro.distributions import constraints
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO
from numpyro.infer.autoguide import AutoDelta
from numpyro.infer.util import log_density
from scipy import stats

import jaxbayes as jb

X = np.array([0.5, 1.0, 2.0, 3.0])
Y = np.array([1.2, 1.9, 4.3, 5.8])
KEEP = np.array([True, False, True, True])
POINT = {"slope": 2.0, "noise": 0.5}


def improper(support):
    return dist.ImproperUniform(support, (), ())


def on_off(on, off, alpha):
    signal = sample("signal", improper(constraints.positive))
    background = sample("background", dist.Exponential(5.0))
    sample("on", dist.Poisson(signal + alpha * background), obs=on)
    sample("off", dist.Poisson(background), obs=off)


def latents():
    return sample("slope", dist.Normal(9, 1)), sample("noise", improper(constraints.positive))


def line(x, y=None):
    slope, noise = latents()
    with numpyro.plate("points", len(x)):
        sample("y", dist.Normal(numpyro.deterministic("mean", slope * x), noise), obs=y)


def masked(x, y):
    slope, noise = latents()
    with numpyro.plate("points", 4), handlers.mask(mask=KEEP):
        sample("y", dist.Normal(slope * np.where(KEEP, x, np.nan), noise), obs=y)


def partly_observed(x, y):
    slope, noise = latents()
    with numpyro.plate("points", 4):
        sample("y", dist.Normal(slope * x, noise), obs=y, obs_mask=KEEP)


def scaled(x, y):
    slope, noise = latents()
    with handlers.scale(scale=X):
        sample("y", dist.Normal(slope * x, noise), obs=y)


def subsampled(x, y):
    slope, noise = latents()
    with numpyro.plate("points", 4, subsample_size=2) as rows:
        sample("y", dist.Normal(slope * jnp.asarray(x)[rows], noise), obs=jnp.asarray(y)[rows])


def scanned(x, y):
    slope, noise = latents()
    scan(lambda _, p: (None, sample("y", dist.Normal(slope * p[0], noise), obs=p[1])), None, (x, y))


def penalised(x, y):
    slope, noise = latents()
    numpyro.factor("penalty", -(slope**2))
    sample("y", dist.Normal(slope * x, noise), obs=y)


def groups(y):
    spread = sample("spread", dist.HalfNormal(1.0))
    with numpyro.plate("groups", 4):
        sample("y", dist.Poisson(sample("rates", dist.LogNormal(0, spread))), obs=y)


def information(weights):
    return np.diag([np.sum(weights * X**2), 2 * np.sum(weights)]) / 0.5**2


def factor(model, values, *args):
    with numpyro.validation_enabled(False), handlers.trace() as sites:
        handlers.substitute(handlers.seed(model, 0), values)(*args)
    return sum(s["fn"].log_factor for name, s in sites.items() if name.startswith("_jeffreys"))


ONES = np.ones(4)
WEIGHTS = {line: ONES, masked: KEEP, partly_observed: KEEP, scaled: X, subsampled: ONES}


@pytest.mark.parametrize("model", [*WEIGHTS, scanned], ids=lambda model: model.__name__)
def test_each_draw_counts_as_in_numpyro(model):
    weights, likelihood = WEIGHTS.get(model, ONES), jb.from_numpyro(model, X, Y)
    fisher = jb.fisher(likelihood, POINT)
    assert fisher.names == ("slope", "noise")
    assert_allclose(fisher.matrix, information(weights), atol=1e-10)
    value = jb.Model(likelihood, POINT, jb.priors.flat()).log_likelihood(POINT, Y)
    assert_allclose(value, np.sum(weights * stats.norm.logpdf(Y, 2 * X, 0.5)))
    prior = factor(jb.with_jeffreys(model, ["slope", "noise"]), POINT, X, Y)
    assert_allclose(prior, np.linalg.slogdet(information(weights))[1] / 2, rtol=1e-5)


def test_a_likelihood_brings_its_params_and_data_and_takes_new_inputs():
    likelihood = pickle.loads(pickle.dumps(jb.from_numpyro(line, X, y=Y)))
    assert repr(likelihood.params) == "{'slope': Param(0.0), 'noise': Param(1.0, lower=0.0)}"
    model = jb.Model(likelihood, likelihood.params, jb.priors.flat())
    for data in (Y, {"y": Y}, likelihood.data):
        assert_allclose(model.log_likelihood(POINT, data), stats.norm.logpdf(Y, 2 * X, 0.5).sum())
    value = model.log_likelihood(POINT, Y, inputs={"x": X / 2})
    assert_allclose(value, stats.norm.logpdf(Y, X, 0.5).sum())


def test_arrays_that_a_float32_jit_holds_keep_their_digits():
    x = X / 3
    held = jax.jit(lambda slope: slope * x)
    held(1.0)
    matrix = jb.fisher(jb.from_numpyro(line, x, Y), POINT).matrix
    assert_allclose(matrix[0, 0], 4 * x @ x, rtol=1e-13)


def test_observations_without_a_plate_all_count_whatever_the_sites_are_called():
    def model(counts):
        sample("counts", dist.Poisson(sample("lambda", dist.Exponential(1.0))), obs=counts)

    likelihood = jb.from_numpyro(model, np.ones((2, 5)))
    assert_allclose(jb.fisher(likelihood, {"lambda": 4.0}).matrix, [[10 / 4]])


def test_a_simplex_site_gets_dirichlet_one_half():
    def model(counts):
        sample("counts", dist.Multinomial(10, sample("p", dist.Dirichlet(ONES[:3]))), obs=counts)

    counts, points = np.array([2, 3, 5]), np.array([[0.2, 0.3, 0.5], [0.7, 0.2, 0.1]])
    objective = jb.with_jeffreys(model, "p")
    values = [log_density(objective, (counts,), {}, {"p": p})[0] for p in points]
    assert_allclose(np.diff(values), np.diff(stats.dirichlet.logpdf(points.T, counts + 0.5)), 1e-5)
    assert jb.from_numpyro(model, counts).params["p"].support is constraints.simplex


@pytest.mark.parametrize(("at", "noise"), [({"noise": 2.0}, 2.0), ("current", 0.5)])
def test_other_sites_are_held_where_at_says(at, noise):
    value = factor(jb.with_jeffreys(line, ["slope"], at=at), POINT, X, Y)
    assert_allclose(value, np.log(np.linalg.norm(X) / noise), rtol=1e-5)


def test_priors_nest_and_data_may_come_from_an_outer_condition():
    inner = jb.with_jeffreys(line, "slope", at={"noise": 1.0})
    both = handlers.condition(jb.with_jeffreys(inner, "noise", at={"slope": 1.0}), {"y": Y})
    assert_allclose(factor(both, POINT, X), np.log(np.linalg.norm(X) * 8**0.5 / 0.5), rtol=1e-5)


def test_a_hyperparameter_needs_no_at_and_gets_no_prior():
    values = {"spread": 1.0, "rates": X}
    value = factor(jb.with_jeffreys(groups, "rates"), values, ONES)
    assert_allclose(value, -np.log(X).sum() / 2, rtol=1e-5)
    with pytest.raises(ValueError, match=r"'spread'.*only through other latent sites"):
        factor(jb.with_jeffreys(groups, "spread", at="current"), values, ONES)


def test_a_factor_is_a_prior_and_is_never_dropped_in_silence():
    with pytest.warns(jb.InferenceWarning, match="factor 'penalty'"):
        likelihood = jb.from_numpyro(penalised, X, Y)
    assert_allclose(jb.fisher(likelihood, POINT).matrix, information(ONES), atol=1e-10)
    with pytest.warns(jb.InferenceWarning, match="prior_factors"):
        factor(jb.with_jeffreys(penalised, list(POINT)), POINT, X, Y)
    model = jb.with_jeffreys(penalised, list(POINT), prior_factors=["penalty"])
    expected = stats.norm.logpdf(Y, 2 * X, 0.5).sum() + np.linalg.slogdet(information(ONES))[1] / 2
    assert_allclose(log_density(model, (X, Y), {}, POINT)[0], expected - 4, atol=1e-5)


def test_plain_mcmc_reproduces_the_on_off_quantiles(reference_data):
    model = jb.with_jeffreys(on_off, ["signal", "background"])
    table = np.loadtxt(reference_data / "on_off_quantiles.csv", delimiter=",", skiprows=1)
    probs = np.array([0.16, 0.5, 0.84, 0.99])

    def signal(row):
        kernel = NUTS(model, target_accept_prob=0.9)
        mcmc = MCMC(kernel, num_warmup=500, num_samples=12_000, progress_bar=False)
        mcmc.run(jax.random.key(0), *row)
        return mcmc.get_samples()["signal"]

    for draws, row in zip(np.asarray(jax.lax.map(signal, table[:, :3])), table, strict=True):
        below = draws[:, None] < row[3:]
        error = np.sqrt(probs * (1 - probs) / jb.ess(below[None].astype(float), kind="mean"))
        assert np.all(np.abs(below.mean(0) - probs) < 4 * error), row
        assert np.all(error < 0.01)


def test_svi_finds_the_mode_and_predictive_needs_its_draws():
    model = jb.with_jeffreys(line, ["slope", "noise"])
    guide = AutoDelta(model)
    svi = SVI(
        model, guide, numpyro.optim.Adam(lambda step: 0.2 * 0.998**step, b2=0.9), Trace_ELBO()
    )
    mode = guide.median(svi.run(jax.random.key(0), 3000, X, Y, progress_bar=False).params)
    slope = X @ Y / (X @ X)
    assert_allclose(mode["slope"], slope, rtol=1e-3)
    assert_allclose(mode["noise"], np.linalg.norm(Y - slope * X) / np.sqrt(4 + 2), rtol=1e-2)
    draws = {name: x[None] for name, x in mode.items()}
    assert_allclose(Predictive(model, draws)(jax.random.key(0), X)["mean"], [slope * X], rtol=1e-3)
    with pytest.raises(NotImplementedError, match="posterior samples"):
        Predictive(model, num_samples=1)(jax.random.key(0), X)


def mixture(y):
    sample("y", dist.Normal(sample("label", dist.Bernoulli(0.5)), 1), obs=y)


def bus(wait):
    sample("wait", dist.Uniform(0, sample("tau", dist.Exponential(1.0))), obs=wait)


def nested(y):
    top = sample("top", dist.Exponential(1.0))
    sample("y", dist.Normal(sample("part", dist.Uniform(0, top)), 1), obs=y)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jb.from_numpyro(line, X), "no observed site"),
        (lambda: jb.from_numpyro(mixture, 1.0), "discrete latent site 'label'"),
        (lambda: jb.from_numpyro(nested, 1.0).params, "moves with 'top'"),
        (lambda: jb.fisher(jb.from_numpyro(line, X, Y), {"slope": 1.0}), "'noise' is missing"),
        (lambda: jb.fisher(jb.from_numpyro(groups, ONES), {"rates": 1.0}), r"site has shape \(4,"),
        (lambda: jb.with_jeffreys(line, []), "sites must name"),
        (lambda: factor(jb.with_jeffreys(line, "y"), POINT, X, Y), "latent sites are 'slope'"),
        (lambda: factor(jb.with_jeffreys(line, "slope"), POINT, X, Y), "may depend on noise"),
        (lambda: factor(jb.with_jeffreys(bus, "tau"), {"tau": 2.0}, 1.0), "log_uniform"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
