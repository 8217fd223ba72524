"""Each of numpyro's distributions has a method or a reason for refusal, as the manual says."""

import inspect
import os
import pathlib
import re

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro.distributions import transforms as T
from scipy import integrate, stats

import jaxbayes as jb

POINT = {"a": 0.3, "b": 1.5}
L = np.array([[1.0, 0, 0], [0.4, 0.9, 0], [-0.3, 0.2, 1.2]])
V = np.array([1.0, 2.0, 0.5])
RING = 1 - np.eye(3)


def tril(a, b):
    return L * a + np.tri(3, k=-1) * b


def two(a):
    return dist.Categorical(jnp.stack([a, 1 - a]))


def corr(a):
    return jnp.array([[1, a], [a, 1]])


EXACT = {
    "BernoulliLogits": lambda a, b: dist.Bernoulli(logits=a * V + b),
    "BernoulliProbs": lambda a, b: dist.Bernoulli(a * V / b),
    "Beta": lambda a, b: dist.Beta(a, b),
    "BetaProportion": lambda a, b: dist.BetaProportion(a, b),
    "BinomialLogits": lambda a, b: dist.Binomial(5, logits=a * V + b),
    "BinomialProbs": lambda a, b: dist.Binomial(1000, a * V / b**V),
    "CAR": lambda a, b: dist.CAR(a * V, a, b, RING),
    "CategoricalLogits": lambda a, b: dist.Categorical(logits=a * V + b * V**2),
    "CategoricalProbs": lambda a, b: two(a * b),
    "Cauchy": lambda a, b: dist.Cauchy(a, b),
    "Chi2": lambda a, b: dist.Chi2(a * V + b),
    "CirculantNormal": lambda a, b: dist.CirculantNormal(
        a * np.arange(4.0), jnp.array([b, a, 0.1, a])
    ),
    "Dirichlet": lambda a, b: dist.Dirichlet(a * V + b),
    "ExpandedDistribution": lambda a, b: dist.Normal(a, b).expand([2]),
    "Exponential": lambda a, b: dist.Exponential(a * V + b),
    "Gamma": lambda a, b: dist.Gamma(a, b),
    "GammaPoisson": lambda a, b: dist.GammaPoisson(b, a),
    "GaussianCopulaBeta": lambda a, b: dist.GaussianCopulaBeta(2.0, 3.0, corr(a * b)),
    "GaussianRandomWalk": lambda a, b: dist.GaussianRandomWalk(a * V + b, 4),
    "GeometricLogits": lambda a, b: dist.Geometric(logits=a * V - b),
    "GeometricProbs": lambda a, b: dist.Geometric(a * V / b),
    "Gumbel": lambda a, b: dist.Gumbel(a, b),
    "HalfCauchy": lambda a, b: dist.HalfCauchy(a * V + b),
    "HalfNormal": lambda a, b: dist.HalfNormal(a * V + b),
    "HurdleGamma": lambda a, b: dist.HurdleGamma(a, b, a),
    "HurdleLogNormal": lambda a, b: dist.HurdleLogNormal(a, b, a),
    "Independent": lambda a, b: dist.Normal(a * V, b).to_event(),
    "InverseGamma": lambda a, b: dist.InverseGamma(b, a),
    "InverseWishart": lambda a, b: dist.InverseWishart(4 * b, scale_tril=tril(b, a)),
    "InverseWishartCholesky": lambda a, b: dist.InverseWishartCholesky(
        4 * b, scale_tril=tril(b, a)
    ),
    "LKJ": lambda a, b: dist.LKJ(3, a + b),
    "LKJCholesky": lambda a, b: dist.LKJCholesky(3, a * V + b),
    "Laplace": lambda a, b: dist.Laplace(a, b),
    "LogNormal": lambda a, b: dist.LogNormal(a, b),
    "Logistic": lambda a, b: dist.Logistic(a, b),
    "LowRankMultivariateNormal": lambda a, b: dist.LowRankMultivariateNormal(
        a * V + b, L[:, :2], V
    ),
    "MaskedDistribution": lambda a, b: dist.Normal(a * V, b).mask(V > 0.7),
    "MatrixNormal": lambda a, b: dist.MatrixNormal(a * L[:, :2], tril(b, a), tril(a, b)[:2, :2]),
    "MultinomialLogits": lambda a, b: dist.Multinomial(7, logits=a * V + b * V**2),
    "MultinomialProbs": lambda a, b: dist.Multinomial(7, jnp.stack([a, b / 3, 1 - a - b / 3])),
    "MultivariateNormal": lambda a, b: dist.MultivariateNormal(a * V, scale_tril=tril(b, a)),
    "MultivariateStudentT": lambda a, b: dist.MultivariateStudentT(3 * b, a * V, tril(b, a)),
    "NegativeBinomial2": lambda a, b: dist.NegativeBinomial2(20 * b, a),
    "NegativeBinomialLogits": lambda a, b: dist.NegativeBinomialLogits(b, a),
    "NegativeBinomialProbs": lambda a, b: dist.NegativeBinomialProbs(b, a),
    "Normal": lambda a, b: dist.Normal(a, b),
    "OrderedLogistic": lambda a, b: dist.OrderedLogistic(a, b * np.array([-1.0, 0.5])),
    "Pareto": lambda a, b: dist.Pareto(2.0, a * V + b),
    "Poisson": lambda a, b: dist.Poisson(a * V + b),
    "RelaxedBernoulliLogits": lambda a, b: dist.RelaxedBernoulliLogits(b, a),
    "StudentT": lambda a, b: dist.StudentT(b, a, a),
    "Weibull": lambda a, b: dist.Weibull(a, b),
    "Wishart": lambda a, b: dist.Wishart(4 * b, scale_tril=tril(b, a)),
    "WishartCholesky": lambda a, b: dist.WishartCholesky(4 * b, scale_tril=tril(b, a)),
    "ZeroSumNormal": lambda a, b: dist.ZeroSumNormal(a * b, (3,)),
}
QUADRATURE = {
    "AsymmetricLaplace": lambda a, b: dist.AsymmetricLaplace(a, 1.0, b),
    "AsymmetricLaplaceQuantile": lambda a, b: dist.AsymmetricLaplaceQuantile(b, b, a),
    "BetaBinomial": lambda a, b: dist.BetaBinomial(a, b, 400),
    "BetaNegativeBinomial": lambda a, b: dist.BetaNegativeBinomial(a, b, 3.0),
    "Dagum": lambda a, b: dist.Dagum(a, b, b),
    "DoublyTruncatedPowerLaw": lambda a, b: dist.DoublyTruncatedPowerLaw(a * V - b, 0.5, 100.0),
    "FoldedDistribution": lambda a, b: dist.FoldedDistribution(dist.Normal(b, 3 * a)),
    "Gompertz": lambda a, b: dist.Gompertz(a, b),
    "HurdleLogits": lambda a, b: dist.HurdleLogits(dist.NegativeBinomial2(b, a), a),
    "HurdlePoisson": lambda a, b: dist.HurdlePoisson(a, b),
    "HurdleProbs": lambda a, b: dist.HurdleProbs(dist.Binomial(9, a), a * b),
    "Kumaraswamy": lambda a, b: dist.Kumaraswamy(b, a),
    "LeftTruncatedDistribution": lambda a, b: dist.TruncatedNormal(a, b, low=1.0),
    "LeftTruncatedGamma": lambda a, b: dist.TruncatedGamma(b, a, low=1.0),
    "Levy": lambda a, b: dist.Levy(0.0, a * V + b),
    "LowerTruncatedPowerLaw": lambda a, b: dist.LowerTruncatedPowerLaw(-a * V - b, 2.0),
    "MixtureGeneral": lambda a, b: dist.MixtureGeneral(
        two(a), [dist.Normal(b, 0.1), dist.Exponential(b)], support=dist.constraints.real
    ),
    "MixtureSameFamily": lambda a, b: dist.MixtureSameFamily(
        two(a), dist.Normal(b * np.array([0.0, 1e3]), np.array([1.0, 0.1]))
    ),
    "RightTruncatedDistribution": lambda a, b: dist.TruncatedCauchy(a, b, high=1.0),
    "RightTruncatedGamma": lambda a, b: dist.TruncatedGamma(b, a, high=4.0),
    "SoftLaplace": lambda a, b: dist.SoftLaplace(a, b),
    "TransformedDistribution": lambda a, b: dist.TransformedDistribution(
        dist.Gamma(4 * b, 1.0), T.AffineTransform(a, -b)
    ),
    "TwoSidedTruncatedDistribution": lambda a, b: dist.TruncatedDistribution(
        dist.Laplace(a, b), low=-1.0, high=2.0
    ),
    "TwoSidedTruncatedGamma": lambda a, b: dist.TruncatedGamma(b, a, low=1.0, high=4.0),
    "VonMises": lambda a, b: dist.VonMises(a, b),
    "ZeroInflatedLogits": lambda a, b: dist.ZeroInflatedLogits(dist.Binomial(5, a), b),
    "ZeroInflatedPoisson": lambda a, b: dist.ZeroInflatedPoisson(a, 2 * b),
    "ZeroInflatedProbs": lambda a, b: dist.ZeroInflatedProbs(dist.Geometric(a), a * b),
}
MONTE_CARLO = {
    "DirichletMultinomial": lambda a, b: dist.DirichletMultinomial(a * V + b, 6),
    "EulerMaruyama": lambda a, b: dist.EulerMaruyama(
        np.linspace(0, 1, 4), lambda x, t: (-a * x, b), dist.Normal(1.0, 1.0)
    ),
    "GaussianCopula": lambda a, b: dist.GaussianCopula(dist.Normal(b, 1.0), corr(a)),
    "GaussianStateSpace": lambda a, b: dist.GaussianStateSpace(3, a * np.eye(2), b * np.eye(2)),
    "ProjectedNormal": lambda a, b: dist.ProjectedNormal(a * V + b),
    "SineBivariateVonMises": lambda a, b: dist.SineBivariateVonMises(
        a, 0.0, b, 2.0, correlation=0.5
    ),
    "SineSkewed": lambda a, b: dist.SineSkewed(
        dist.VonMises(0.0, b).expand([1]).to_event(1), a * np.ones(1)
    ),
}
REFUSED = {
    "Delta": (lambda a, b: dist.Delta(a), "no density"),
    "DiscreteUniform": (lambda a, b: dist.DiscreteUniform(0, 4 * b), "doesn't exist"),
    "ImproperUniform": (
        lambda a, b: dist.ImproperUniform(dist.constraints.greater_than(a), (), ()),
        "can't be normalised",
    ),
    "IntervalCensoredDistribution": (
        lambda a, b: dist.IntervalCensoredDistribution(dist.Normal(a), False, True),
        "jb.censored",
    ),
    "LeftCensoredDistribution": (
        lambda a, b: dist.LeftCensoredDistribution(dist.Normal(a), True),
        "jb.censored",
    ),
    "LogUniform": (lambda a, b: dist.LogUniform(a, b), "doesn't exist"),
    "RightCensoredDistribution": (
        lambda a, b: dist.RightCensoredDistribution(dist.Normal(a), True),
        "jb.censored",
    ),
    "TruncatedPolyaGamma": (lambda a, b: dist.TruncatedPolyaGamma(), "singular"),
    "Uniform": (lambda a, b: dist.Uniform(a, b), "doesn't exist"),
    "Unit": (lambda a, b: dist.Unit(a), "bare factor"),
}
GROUPS = {"Exact": EXACT, "Quadrature": QUADRATURE, "Monte Carlo": MONTE_CARLO, "Refused": REFUSED}
CLASSES = {
    name
    for name, x in inspect.getmembers(dist, inspect.isclass)
    if issubclass(x, dist.Distribution) and x is not dist.Distribution
}


def present(group):
    return sorted(CLASSES & set(group))


def test_every_class_has_an_example():
    assert {name for group in GROUPS.values() for name in group} >= CLASSES


def test_the_manual_lists_each_class_under_its_method():
    page = (pathlib.Path(__file__).parents[2] / "docs" / "fisher.md").read_text()
    for method, group in GROUPS.items():
        cells = re.findall(rf"^\| {method} \|([^|]*)\|", page, re.MULTILINE)
        assert set(re.findall(r"`(\w+)`", "".join(cells))) == set(group)


def traced(likelihood, **options):
    return jax.eval_shape(lambda point: jb.fisher(likelihood, point, **options).matrix, POINT)


@pytest.mark.parametrize("name", present(EXACT))
def test_a_closed_form_applies(name):
    assert traced(EXACT[name], method="exact").shape == (2, 2)


@pytest.mark.parametrize("name", present(QUADRATURE | MONTE_CARLO))
def test_the_others_name_their_method(name):
    method = "quadrature" if name in QUADRATURE else "monte_carlo"
    with pytest.raises(ValueError, match=f"Use method='{method}'"):
        traced((QUADRATURE | MONTE_CARLO)[name], method="exact")


@pytest.mark.parametrize("name", present(REFUSED))
def test_a_refusal_gives_its_reason(name):
    likelihood, reason = REFUSED[name]
    with pytest.raises(ValueError, match=reason):
        jb.log_jeffreys(likelihood, POINT)


def check_against_monte_carlo(likelihood):
    first = jb.fisher(likelihood, POINT, key=jax.random.key(0))
    second = jb.fisher(likelihood, POINT, method="monte_carlo", key=jax.random.key(1))
    assert np.all(np.abs(first.matrix - second.matrix) < 1.5 * (first.error + second.error))


@pytest.mark.parametrize(
    "name",
    ["Dirichlet", "InverseWishart", "MultivariateStudentT"],
)
def test_multivariate_closed_forms_agree_with_draws(name):
    check_against_monte_carlo(EXACT[name])


@pytest.mark.skipif("JAXBAYES_SLOW_TESTS" not in os.environ, reason="compiles for minutes")
def test_every_method_agrees_with_draws():
    for group in (EXACT, QUADRATURE, MONTE_CARLO):
        # Without TensorFlow Probability, numpyro can't draw from a copula of beta variates.
        for name in set(present(group)) - {"GaussianCopulaBeta"}:
            check_against_monte_carlo(group[name])


@pytest.mark.parametrize(
    ("likelihood", "density", "cuts"),
    [
        (EXACT["Gumbel"], lambda x, a, b: stats.gumbel_r.pdf(x, a, b), [-6, 0, 60]),
        (EXACT["Logistic"], lambda x, a, b: stats.logistic.pdf(x, a, b), [-60, 0, 60]),
        (
            QUADRATURE["MixtureGeneral"],
            lambda x, a, b: a * stats.norm.pdf(x, b, 0.1) + (1 - a) * stats.expon.pdf(x, 0, 1 / b),
            [0, 1, 2, 30],
        ),
    ],
)
def test_scalar_families_agree_with_scipy(likelihood, density, cuts):
    point, steps = np.array([*POINT.values()]), 1e-6 * np.eye(2)

    def integrand(x):
        slopes = [(density(x, *point + h) - density(x, *point - h)) / 2e-6 for h in steps]
        return np.outer(slopes, slopes) / density(x, *point)

    expected = integrate.quad_vec(integrand, cuts[0], cuts[-1], points=cuts, epsrel=1e-7)[0]
    assert_allclose(jb.fisher(likelihood, POINT).matrix, expected, rtol=1e-6, atol=1e-8)
