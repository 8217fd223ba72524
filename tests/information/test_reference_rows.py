"""The published closed forms, at their listed points, far from them, and in other units."""

import json

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import numpyro.distributions as dist
import pytest
from jax.scipy.special import gammaln
from scipy import special, stats

import jaxbayes as jb

log, diag = jnp.log, np.diag


def psi1(x):
    return special.polygamma(1, x)


def counts(log_density, upper=None):
    return jb.density(log_density, lower=0, upper=upper, discrete=True)


def poisson(rate):
    return counts(lambda k: k * log(rate) - gammaln(k + 1))


def binomial(n, p):
    return counts(lambda k: k * log(p / (1 - p)) - gammaln(k + 1) - gammaln(n + 1 - k), n)


def negative_binomial(r, q):
    return counts(lambda k: gammaln(k + r) - gammaln(k + 1) + k * log(q))


def size_information(m, r):
    j = np.arange(400_000)
    return np.sum(stats.nbinom.sf(j, r, r / (r + m)) / (r + j) ** 2) - m / (r * (r + m))


def bivariate(m1, m2, s1, s2, r):
    covariance = jnp.array([[s1**2, r * s1 * s2], [r * s1 * s2, s2**2]])
    return dist.MultivariateNormal(jnp.array([m1, m2]), covariance)


def bivariate_information(m1, m2, s1, s2, r):
    unit = [
        [1, -r, 0, 0, 0],
        [-r, 1, 0, 0, 0],
        [0, 0, 2 - r**2, -(r**2), -r],
        [0, 0, -(r**2), 2 - r**2, -r],
        [0, 0, -r, -r, (1 + r**2) / (1 - r**2)],
    ]
    scales = np.array([s1, s2, s1, s2, 1])
    return unit / np.outer(scales, scales) / (1 - r**2)


def weibull_information(scale, k):
    g = 1 - np.euler_gamma
    return [[(k / scale) ** 2, -g / scale], [-g / scale, (g**2 + np.pi**2 / 6) / k**2]]


def student_information(mu, s, nu):
    cross = -2 / (s * (nu + 1) * (nu + 3))
    last = (psi1(nu / 2) - psi1((nu + 1) / 2) - 2 * (nu + 5) / (nu * (nu + 1) * (nu + 3))) / 4
    first, second = np.array([nu + 1, 2 * nu]) / ((nu + 3) * s**2)
    return [[first, 0, 0], [0, second, cross], [0, cross, last]]


def von_mises_information(mu, k):
    with mpmath.workdps(40):
        a = mpmath.besseli(1, k) / mpmath.besseli(0, k)
        return diag([float(k * a), float(1 - a / k - a**2)])


def truncated_information(mu, sigma):
    with mpmath.workdps(60):
        a, b = (0 - mpmath.mpf(mu)) / sigma, (4 - mpmath.mpf(mu)) / sigma
        mass = mpmath.ncdf(-a) - mpmath.ncdf(-b)
        d = [(a**k * mpmath.npdf(a) - b**k * mpmath.npdf(b)) / mass for k in range(4)]
        m1, m2 = d[0], 1 + d[1]
        m3, m4 = 2 * m1 + d[2], 3 * m2 + d[3]
        return np.array([[m2 - m1**2, m3 - m1 * m2], [m3 - m1 * m2, m4 - m2**2]], float) / sigma**2


def power_law_information(a, span=np.log(200)):  # noqa: B008
    return span**2 / 12 if a == 1 else (a - 1) ** -2 - (span / 2 / np.sinh((a - 1) * span / 2)) ** 2


UNITS = [(3e-13, 1e-13), (-1e22, 3e20), (2459000.5, 0.1)]
# For each row: numpyro's form, an unnormalised density, the formula, and far points.
ROWS = {
    "Bernoulli": (
        lambda a: dist.Bernoulli(a),
        lambda a: binomial(1, a),
        lambda p: 1 / (p * (1 - p)),
        [(1e-9,), (0.9999,)],
    ),
    "Binomial": (
        lambda a: dist.Binomial(12, a),
        lambda a: binomial(12, a),
        lambda p: 12 / (p * (1 - p)),
        [(1e-9,), (0.9999,)],
    ),
    "Poisson": (
        lambda a: dist.Poisson(a),
        lambda a: poisson(1 * a + 0.0),  # the next row's program, compiled once for both
        lambda rate: 1 / rate,
        [(1e-6,), (90.0,), (300.0,), (1e5,)],
    ),
    "Poisson, known background": (
        lambda a: dist.Poisson(2 * a + 2.5),
        lambda a: poisson(2 * a + 2.5),
        lambda s: 4 / (2 * s + 2.5),
        [(0.0,), (1e4,)],
    ),
    "On/off": (
        lambda a, b: {"on": dist.Poisson(a + b / 4), "off": dist.Poisson(b)},
        None,
        lambda s, b: np.array([[16, 4], [4, 1]]) / (16 * s + 4 * b) + diag([0, 1 / b]),
        [(1e9, 1e-6)],
    ),
    "Negative binomial, known r": (
        lambda a: dist.NegativeBinomialProbs(3.0, 1 - a),
        lambda a: negative_binomial(3.0, 1 - a),
        lambda p: 3 / (p**2 * (1 - p)),
        [(1e-4,), (0.999,)],
    ),
    "Negative binomial, mean and size": (
        lambda a, b: dist.NegativeBinomial2(a, b),
        lambda a, b: negative_binomial(b, a / (a + b)),
        lambda m, r: diag([r / (m * (r + m)), size_information(m, r)]),
        [(500.0, 0.05), (3e3, 40.0), (0.2, 3.0)],
    ),
    "Geometric": (
        lambda a: dist.Geometric(a),
        lambda a: counts(lambda k: k * jnp.log1p(-a)),
        lambda p: 1 / (p**2 * (1 - p)),
        [(1e-9,), (0.02,), (0.999999,)],
    ),
    "Categorical, K=3": (
        lambda a, b: dist.Categorical(jnp.array([a, b, 1 - a - b])),
        lambda a, b: counts(lambda k: log(jnp.array([a, b, 1 - a - b]))[k.astype(int)], 2),
        lambda a, b: diag([1 / a, 1 / b]) + 1 / (1 - a - b),
        [(1e-8, 0.99)],
    ),
    "Exponential": (
        lambda a: dist.Exponential(a),
        lambda a: jb.density(lambda x: -a * x, lower=0),
        lambda rate: rate**-2,
        [(1e-22,), (1e13,)],
    ),
    "Gamma, shape and rate": (
        lambda a, b: dist.Gamma(a, b),
        lambda a, b: jb.density(lambda x: (a - 1) * log(x) - b * x, lower=0),
        lambda a, b: [[psi1(a), -1 / b], [-1 / b, a / b**2]],
        [(0.01, 1e13), (1e4, 1e-22)],
    ),
    "Beta": (
        lambda a, b: dist.Beta(a, b),
        lambda a, b: jb.density(
            lambda x: (a - 1) * log(x) + (b - 1) * log(1 - x), lower=0, upper=1
        ),
        lambda a, b: diag(psi1([a, b])) - psi1(a + b),
        [(0.05, 0.3), (3e3, 800.0), (500.0, 0.5)],
    ),
    "Weibull": (
        lambda a, b: dist.Weibull(a, b),
        lambda a, b: jb.density(lambda x: (b - 1) * log(x) - (x / a) ** b, lower=0),
        weibull_information,
        [(1e-13, 0.2), (1e22, 60.0)],
    ),
    "Pareto, known minimum": (
        lambda a: dist.Pareto(2.0, a),
        lambda a: jb.density(lambda x: -(a + 1) * log(x), lower=2),
        lambda a: a**-2,
        [(0.02,), (1e3,)],
    ),
    "Lognormal": (
        lambda a, b: dist.LogNormal(a, b),
        lambda a, b: jb.density(lambda x: -(((log(x) - a) / b) ** 2) / 2 - log(x), lower=0),
        lambda mu, s: diag([1, 2]) / s**2,
        [(-30.0, 1e-3), (50.0, 8.0)],
    ),
    "Normal": (
        lambda a, b: dist.Normal(a, b),
        lambda a, b: jb.density(lambda x: -(((x - a) / b) ** 2) / 2),
        lambda mu, s: diag([1, 2]) / s**2,
        [*UNITS, (2459000.5, 1e-3)],
    ),
    "Bivariate normal": (
        lambda a, b, c, d, e: bivariate(a, b, c, d, e),
        None,
        bivariate_information,
        [(2459000.5, 0.0, 1e-3, 1e22, -0.999)],
    ),
    "Cauchy": (
        lambda a, b: dist.Cauchy(a, b),
        lambda a, b: jb.density(lambda x: -jnp.log1p(((x - a) / b) ** 2)),
        lambda mu, s: diag([0.5, 0.5]) / s**2,
        [*UNITS, (2459000.5, 1e-3)],
    ),
    "Student-t": (
        lambda a, b, c: dist.StudentT(c, a, b),
        lambda a, b, c: jb.density(lambda x: -(c + 1) / 2 * jnp.log1p(((x - a) / b) ** 2 / c)),
        student_information,
        [(1e22, 1e20, 0.3), (0.0, 1e-13, 25.0)],
    ),
    "Laplace": (
        lambda a, b: dist.Laplace(a, b),
        lambda a, b: jb.density(lambda x: -jnp.abs(x - a) / b),
        lambda mu, b: diag([1, 1]) / b**2,
        [*UNITS, (2459000.5, 1e-3)],
    ),
    "von Mises": (
        lambda a, b: dist.VonMises(a, b),
        lambda a, b: jb.density(lambda x: b * jnp.cos(x - a), lower=-np.pi, upper=np.pi),
        von_mises_information,
        [(3.1, 2e3), (-20.0, 0.01), (6.0, 1e4)],
    ),
    "Truncated normal, known limits": (
        lambda a, b: dist.TruncatedNormal(a, b, low=0.0, high=4.0),
        lambda a, b: jb.density(lambda x: -(((x - a) / b) ** 2) / 2, lower=0, upper=4),
        truncated_information,
        [(-100.0, 2.0), (2.0, 1e-4), (1.0, 100.0)],
    ),
    "Truncated power law": (
        lambda a: dist.DoublyTruncatedPowerLaw(-a, 0.5, 100.0),
        lambda a: jb.density(lambda x: -a * log(x), lower=0.5, upper=100),
        power_law_information,
        [(1.0,), (-40.0,), (200.0,)],
    ),
    "Right-censored exponential": (
        lambda a: jb.censored(dist.Exponential(a), upper=3.0),
        None,
        lambda rate: -np.expm1(-3 * rate) / rate**2,
        [(1e-9,), (1e4,)],
    ),
}
FORMS = [(name, form) for name in ROWS for form in (0, 1) if ROWS[name][form]]
IDS = [f"{name}, {('numpyro', 'density')[form]}" for name, form in FORMS]


@pytest.fixture(scope="module")
def published(reference_data):
    rows = json.loads((reference_data / "fisher_closed_forms.json").read_text())
    return {row["name"]: row for row in rows}


def check(info, expected, tolerance):
    expected = np.atleast_2d(expected)
    scales = np.sqrt(np.outer(diag(expected), diag(expected)))
    gap = np.abs(info.matrix - expected) / scales
    assert info.status == jb.Status.OK
    assert gap.max() < tolerance
    # The formulas in this file are themselves only good to about 1e-11.
    assert np.all(gap <= info.error / scales + 1e-11)


def test_every_published_row_is_covered(published):
    assert set(published) == set(ROWS)


@pytest.mark.parametrize(("name", "form"), FORMS, ids=IDS)
def test_in_float64_near_and_far(published, name, form):
    likelihood, (formula, far) = ROWS[name][form], ROWS[name][2:]
    listed = published[name]["point"]
    np.testing.assert_allclose(np.atleast_2d(formula(*listed)), published[name]["fisher"], 1e-10)
    for point in [listed, *far]:
        check(jb.fisher(likelihood, dict(zip("abcde", point, strict=False))), formula(*point), 1e-8)


def in_float32(name, form):
    return jax.jit(lambda *x: jb.fisher(ROWS[name][form], dict(zip("abcde", x, strict=False))))


@pytest.mark.parametrize(
    ("name", "form", "points"),
    [
        ("Negative binomial, mean and size", 0, [(5.0, 2.0), (3e3, 40.0)]),
        ("Poisson", 1, [(4.0,), (1e-6,), (90.0,)]),
        ("Student-t", 1, [(1.0, 2.0, 4.0), (3e-13, 1e-13, 1.0), (1e15, 1e14, 10.0)]),
        ("Truncated normal, known limits", 0, [(1.0, 1.5), (-20.0, 1.0)]),
    ],
)
def test_in_float32_under_jit(name, form, points):
    fisher = in_float32(name, form)
    for point in points:
        check(fisher(*point), ROWS[name][2](*point), 1e-4)


@pytest.mark.parametrize(
    ("name", "form", "sound", "extreme"),
    [
        ("Beta", 1, [(2.0, 3.5), (0.5, 0.5)], [(500.0, 0.5), (0.05, 0.3)]),
        ("Negative binomial, known r", 0, [(0.5,)], [(1e-4,), (3.3e-5,)]),
    ],
)
def test_the_error_covers_what_float32_loses(name, form, sound, extreme):
    fisher = in_float32(name, form)
    for points, tolerance in (sound, 1e-4), (extreme, 1e-2):
        for point in points:
            check(fisher(*point), ROWS[name][2](*point), tolerance)
