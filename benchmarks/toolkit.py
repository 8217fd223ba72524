"""The bridge to numpyro, reweighting and the checks by simulation, each beside a baseline."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer.util import log_density
from scipy import stats

import jaxbayes as jb
from benchmarks.harness import close, race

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
