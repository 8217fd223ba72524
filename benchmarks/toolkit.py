"""The bridge to numpyro, reweighting, checks of a model and pictures, each beside a baseline."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer.util import log_density
from scipy import special, stats

import jaxbayes as jb
from benchmarks.harness import Result, close, medians, race

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(size=50)
PARAMS = {"mu": 0.0, "sigma": jb.Param(1.0, lower=0)}
NORMAL = jb.Model(lambda mu, sigma: dist.Normal(mu, sigma), PARAMS, jb.priors.flat())


def bench_with_jeffreys():
    t = np.linspace(0, 5, 200, dtype=np.float32)
    counts = np.random.default_rng(0).poisson(20 * np.exp(-t) + 2)
    points = np.random.default_rng(1).uniform(1, 3, (500, 3)).astype(np.float32)

    def decay():
        theta = numpyro.sample("theta", dist.ImproperUniform(dist.constraints.positive, (3,), ()))
        shape = jnp.exp(-t * theta[1])
        numpyro.sample("counts", dist.Poisson(mean := theta[0] * shape + theta[2]), obs=counts)
        return jnp.stack([shape, -theta[0] * t * shape, jnp.ones_like(t)]), mean

    def by_hand():
        jacobian, mean = decay()
        numpyro.factor("prior", jnp.linalg.slogdet(jacobian / mean @ jacobian.T)[1] / 2)

    def gradients(model):
        slope = jax.grad(lambda theta: log_density(model, (), {}, {"theta": theta})[0])
        run = jax.jit(lambda points: jax.lax.map(slope, points))
        return lambda: run(points)

    ours, peer = gradients(jb.with_jeffreys(decay, "theta")), gradients(by_hand)
    work = "with_jeffreys: 500 gradients, 200 bins"
    yield race(work, ours, "hand-written prior", peer, agree=close(1e-2, 1e-2), target=1 / 1.5)


def bench_reweight():
    posterior, prior = jb.sample(KEY, NORMAL, X), {"sigma": jb.priors.log_uniform()}
    yield race(
        "reweight: 4,000 draws",
        lambda: posterior.reweight(prior).mean(),
        "jb.sample again",
        lambda: jb.sample(KEY, NORMAL.with_prior(prior), X).mean(),
        agree=close(atol=0.02),
    )


def bench_bootstrap():
    test, options = jb.checks.anderson_darling, {"n_mc_samples": 1999, "rng": 0}
    model = jb.Model(
        lambda k, rate: dist.Gamma(k, rate), {"k": 1.0, "rate": 1.0}, jb.priors.log_uniform()
    )
    x = np.random.default_rng(0).gamma(3, size=50)
    yield race(
        "bootstrap: 1,999 gamma fits of 50 points",
        lambda: jb.checks.bootstrap(KEY, test, model, x, num_simulations=1999).pvalue,
        "scipy goodness_of_fit",
        lambda: stats.goodness_of_fit(stats.gamma, x, known_params={"loc": 0}, **options).pvalue,
        agree=close(atol=0.06),
    )


def bench_coverage():
    coin = jb.Model(lambda p: dist.Binomial(100, p), {"p": 0.5}, dist.Uniform(0, 1))

    def by_hand():
        heads = np.random.default_rng(0).binomial(100, 0.3, 2000)
        lower, upper = jb.hpd(dist.Beta(1.0 + heads, 101.0 - heads), 0.9)
        return np.mean((lower < 0.3) & (upper > 0.3))

    yield race(
        "coverage: 2,000 posteriors by quadrature",
        lambda: jb.checks.coverage(KEY, coin, {"p": 0.3}, prob=0.9, num_simulations=2000).fraction,
        "the conjugate posteriors",
        by_hand,
        agree=close(atol=0.04),
    )


def bench_comparisons():
    evidences = {"a": X[0], "b": X[1]}
    yield race(
        "compare: two evidences",
        lambda: jb.checks.compare(evidences).probability,
        "SciPy's softmax",
        lambda: special.softmax(X[:2]),
    )
    posterior, prior = jb.integrate(NORMAL, X), {"sigma": jb.priors.log_uniform()}

    def again():
        other = jb.integrate(NORMAL.with_prior(prior), X)
        return (other.mean()["sigma"] - posterior.mean()["sigma"]) / posterior.std()["sigma"]

    yield race(
        "prior_sensitivity: a swapped prior",
        lambda: jb.checks.prior_sensitivity(posterior, prior).shift["sigma"],
        "jb.integrate again",
        again,
        agree=close(0.05),
    )


def bench_pictures():
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    x = np.random.default_rng(0).normal(size=(3, 40_000))

    def histograms():
        axes = plt.subplots(3, 3)[1]
        for i, j in zip(*np.tril_indices(3), strict=True):
            axes[i, j].hist(x[i], 50) if i == j else axes[i, j].hist2d(x[j], x[i], 50)

    def drawn(plot):
        plot()
        plt.gcf().canvas.draw()
        plt.close("all")

    for name, ours, plain in [
        ("marginal", lambda: jb.plot.marginal(x[0]), lambda: plt.hist(x[0], 50)),
        ("corner", lambda: jb.plot.corner(dict(zip("abc", x, strict=True))), histograms),
    ]:
        times = medians(functools.partial(drawn, ours), functools.partial(drawn, plain))
        yield Result(f"plot.{name}, 40,000 draws", times[0], "matplotlib's histograms", times[1])
