"""Posteriors and fits of many sources, through `batch`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.diagnostics import hpdi
from numpyro.infer import MCMC, NUTS
from scipy import optimize

import jaxbayes as jb
from benchmarks import posteriors
from benchmarks.harness import Result, close, medians, peak_megabytes, race, timed
from tests import problems


def limits(row):
    data, inputs = {"on": row["on"], "off": row["off"]}, {"alpha": row["alpha"]}
    return jb.integrate(problems.ON_OFF, data, inputs=inputs).hpd(0.9)["signal"]


def all_sources(on, off, alpha):
    signal, background = (
        posteriors.free(name, dist.constraints.positive, on.shape) for name in ("signal", "b")
    )
    rate = signal + alpha * background
    numpyro.factor("jeffreys", -jnp.log(rate * background) / 2)
    numpyro.sample("on", dist.Poisson(rate), obs=on)
    numpyro.sample("off", dist.Poisson(background), obs=off)


def bench_on_off():
    catalogue = problems.on_off_catalogue(10_000, seed=1)

    @jax.jit
    def one_run(catalogue):
        run = MCMC(NUTS(all_sources), num_warmup=500, num_samples=1000, progress_bar=False)
        run.run(jax.random.key(0), **catalogue)
        return run.get_samples()["signal"]

    def ours():
        return jb.batch(limits, catalogue)

    def peer():
        return hpdi(np.asarray(one_run(catalogue)), 0.9)

    (first, interval), (peer_first, rough) = timed(ours), timed(peer)
    assert np.median(np.abs(rough[1] / interval.upper - 1)) < 0.1
    work, name = "10,000 on/off posteriors with HPDs", "one NUTS run over all sources"
    yield Result(f"{work}: first call", first, name, peer_first, 2)
    yield Result(
        f"{work}: warm", medians(ours)[0], name, timed(peer)[0], 10, first, peak_megabytes(ours)
    )


def bench_million_on_off():
    small, large = (problems.on_off_catalogue(rows, seed=2) for rows in (10_000, 1_000_000))
    jb.batch(limits, small)
    scaled, megabytes = 100 * timed(lambda: jb.batch(limits, small))[0], []
    seconds, _ = timed(lambda: megabytes.append(peak_megabytes(lambda: jb.batch(limits, large))))
    work = "1,000,000 on/off posteriors with HPDs"
    yield Result(work, seconds, "100 times the time of 10,000", scaled, 0.8, None, megabytes[0])


ENERGY = np.geomspace(0.5, 8, 200)


def spectrum(amplitude, index, background):
    return dist.Poisson(amplitude * ENERGY**-index + background)


def bench_fits():
    rng = np.random.default_rng(0)
    truth = rng.uniform([10, 1, 1], [100, 2.5, 5], (2000, 3))
    counts = rng.poisson(truth[:, :1] * ENERGY ** -truth[:, 1:2] + truth[:, 2:]).astype(float)
    params = {"amplitude": problems.positive(30.0), "index": 2.0, "background": problems.positive()}
    model = jb.Model(spectrum, params, jb.priors.jeffreys())

    @jax.jit
    @jax.value_and_grad
    def loss(x, counts):
        source = jnp.exp(x[0] - x[1] * np.log(ENERGY))
        rate = source + jnp.exp(x[2])
        jacobian = jnp.stack([source / jnp.exp(x[0]), -source * np.log(ENERGY), jnp.ones(200)])
        log_prior = jnp.linalg.slogdet((jacobian / rate) @ jacobian.T)[1] / 2
        return jnp.sum(rate - counts * jnp.log(rate)) - log_prior

    def by_scipy():
        with jax.enable_x64(True):
            start, options = np.array([np.log(30), 2, 0]), {"jac": True, "method": "L-BFGS-B"}
            return np.array(
                [optimize.minimize(loss, start, y, **options).x[1] for y in counts[:200]]
            )

    yield race(
        "2,000 MAP fits of a spectrum",
        lambda: jb.batch(lambda y: jb.fit_map(model, y).params["index"], counts),
        "SciPy loop over a jitted gradient",
        by_scipy,
        agree=lambda ours, peer: close(1e-9, 0.02)(np.median(ours[:200] - peer), 0),
        target=10,
        peer_share=0.1,
    )


def bench_many_nuts():
    model, _, inputs = problems.hubble()
    rows = 424 * inputs["r"] + np.random.default_rng(0).normal(0, 220, (200, 24))
    key, start = jax.random.key(0), {"H0": 100.0, "sigma": 50.0}

    def ours():
        return jb.batch(lambda key, v: jb.sample(key, model, v, inputs=inputs).draws, rows, key=key)

    def cost(seconds, draws):
        return 1000 * seconds / sum(map(posteriors.least_ess, draws))

    first, draws = timed(ours)
    each = [{name: x[i] for name, x in draws.items()} for i in range(len(rows))]
    work, warm = "200 NUTS posteriors, per 1,000 effective draws", cost(timed(ours)[0], each)
    plain = functools.partial(posteriors.mcmc, posteriors.hubble_by_hand, start)
    slow = cost(*timed(lambda: [plain(1000, key, v, inputs) for v in rows[:2]]))
    yield Result(f"{work}: first call", cost(first, each), "loop over `MCMC.run`", slow, 10)
    jitted = jax.jit(functools.partial(plain, 200))
    np.testing.assert_allclose(
        jitted(key, rows[0], inputs)["H0"].mean(), each[0]["H0"].mean(), atol=5
    )
    fast = cost(*timed(lambda: [jitted(key, v, inputs) for v in rows[:50]]))
    yield Result(f"{work}: warm", warm, "loop over `MCMC` under `jit`", fast, 2)
