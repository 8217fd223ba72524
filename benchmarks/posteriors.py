"""Fits and posteriors of one data set, beside plain numpyro with a hand-written prior."""

import functools
import os
import pathlib
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS, init_to_value
from scipy import integrate, optimize, stats

import jaxbayes as jb
from benchmarks.harness import Result, close, medians, race, timed
from tests import problems

ROOT = pathlib.Path(__file__).parent.parent


def reference_data():
    if "JAXBAYES_TEST_DATA" not in os.environ:
        raise RuntimeError("JAXBAYES_TEST_DATA must name the folder of reference data.")
    return pathlib.Path(os.environ["JAXBAYES_TEST_DATA"])


def free(name, support=dist.constraints.real, shape=()):
    return numpyro.sample(name, dist.ImproperUniform(support, (), shape))


def hubble_by_hand(v, r):
    slope, sigma = free("H0"), free("sigma", dist.constraints.positive)
    numpyro.factor("jeffreys", -2 * jnp.log(sigma))
    numpyro.sample("v", dist.Normal(slope * r, sigma), obs=v)


def quasar_by_hand(data, energy, width, response):
    positive, alpha = dist.constraints.positive, problems.OFF_SCALE
    amplitude, gamma, b = free("A", positive), free("gamma"), free("b", positive)
    flux = amplitude * energy**-gamma * width
    counts, slope = flux @ response, -(flux * jnp.log(energy)) @ response
    rate = counts + alpha * b
    jacobian = jnp.stack([counts, slope, jnp.full_like(rate, alpha)])  # the first in log A
    information = ((jacobian / rate) @ jacobian.T).at[2, 2].add(len(rate) / b)
    numpyro.factor("jeffreys", jnp.linalg.slogdet(information)[1] / 2 - jnp.log(amplitude))
    numpyro.sample("on", dist.Poisson(rate), obs=data["on"])
    numpyro.sample("off", dist.Poisson(b), obs=data["off"])


def endometrial_by_hand(y, x):
    logits = x @ free("beta", dist.constraints.real_vector, (4,))
    weights = jax.nn.sigmoid(logits) * jax.nn.sigmoid(-logits)
    numpyro.factor("jeffreys", jnp.linalg.slogdet((x.T * weights) @ x)[1] / 2)
    numpyro.sample("y", dist.Bernoulli(logits=logits), obs=y)


def mcmc(model, start, warmup, key, data, inputs, method="sequential"):
    kernel = NUTS(model, dense_mass=True, init_strategy=init_to_value(values=start))
    options = {"num_chains": 4, "chain_method": method, "progress_bar": False}
    run = MCMC(kernel, num_warmup=warmup, num_samples=1000, **options)
    run.run(key, data, **inputs)
    return run.get_samples(group_by_chain=True)


def least_ess(draws):
    return min(np.min(x) for x in jb.ess(jax.device_get(draws)).values())


def nuts(name, build, by_hand):
    """Seconds for 1,000 effective draws of the worst parameter."""
    model, data, inputs = build(reference_data())
    start, key = {k: 1.0 * p.init for k, p in model.params.items()}, jax.random.key(0)

    def ours():
        return jb.sample(key, model, data, inputs=inputs).draws

    def cost(seconds, draws):
        return 1000 * seconds / least_ess(draws)

    plain = functools.partial(mcmc, by_hand, start, 1000, key)
    (our_time, our_draws), (peer_time, peer_draws) = timed(ours), timed(lambda: plain(data, inputs))
    for k, x in our_draws.items():
        assert np.all(np.abs(x.mean((0, 1)) - peer_draws[k].mean((0, 1))) < 0.15 * x.std((0, 1)))
    work = f"NUTS, 1,000 effective draws, {name}"
    yield Result(
        f"{work}: first call",
        cost(our_time, our_draws),
        "`MCMC.run`",
        cost(peer_time, peer_draws),
        2,
    )

    def typical(run):
        """The median over keys, since the effective sample size varies by a tenth between them."""
        costs, spent = [], 0
        while len(costs) < 3 or spent < 0.7:
            seconds, draws = timed(functools.partial(run, jax.random.key(1 + len(costs))))
            costs.append(cost(seconds, draws))
            spent += seconds
        return np.median(costs)

    again = jax.tree.map(np.copy, data)
    warm = typical(lambda key: jb.sample(key, model, again, inputs=inputs).draws)
    yield Result(
        f"{work}: later calls", warm, "`MCMC.run`", cost(*timed(lambda: plain(again, inputs))), 10
    )

    costs = []
    for warmup in (200, 500):
        jitted = jax.jit(functools.partial(mcmc, by_hand, start, warmup))
        jitted = functools.partial(jitted, data=data, inputs=inputs)
        timed(functools.partial(jitted, key))
        costs.append(typical(jitted))
    yield Result(f"{work}: warm", warm, "`MCMC` under `jit`, best warm-up", min(costs), 2)


def bench_nuts_hubble():
    yield from nuts("Hubble", problems.hubble, hubble_by_hand)


def bench_nuts_quasar():
    yield from nuts("3C 273", problems.quasar, quasar_by_hand)


def bench_nuts_endometrial():
    yield from nuts("endometrial", problems.endometrial, endometrial_by_hand)


def bench_quickstart():
    # Both keep their bytecode, as an installed package does.
    env = {k: x for k, x in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}

    def process(script):
        command = [sys.executable, ROOT / script]
        return lambda: subprocess.run(command, env=env, check=True, capture_output=True)

    ours, peer = medians(
        process("examples/quickstart.py"), process("benchmarks/quickstart_numpyro.py")
    )
    yield Result("The quickstart, as a whole process", ours, "plain numpyro", peer, 2)


def bench_single_calls():
    model, v, inputs = problems.hubble()
    r = inputs["r"]

    def loss(x):
        return 26 * np.log(x[1]) + np.sum((v - x[0] * r) ** 2) / (2 * x[1] ** 2)

    def by_scipy():
        return optimize.minimize(loss, [100, 50], bounds=[(None, None), (1, None)], tol=1e-12).x

    def fit(data):
        return jb.fit_map(model, data, inputs=inputs).params

    baseline, jitted = "SciPy, hand-written NumPy loss", jax.jit(fit)
    yield race("`fit_map`, Hubble, eager", lambda: fit(v), baseline, by_scipy, agree=close(1e-4))
    yield race("`fit_map`, Hubble, `jit`", lambda: jitted(v), baseline, by_scipy, agree=close(1e-3))

    def evidence_by_scipy():
        def density(sigma, slope):
            return np.exp(-loss((slope, sigma)) + 150)

        mass = integrate.dblquad(density, 0, 850, 80, 1000, epsabs=0, epsrel=1e-6)[0]
        return np.log(mass * np.sqrt(48 * r @ r)) - 150 + 24 * stats.norm.logpdf(0)

    for infer, rtol in [(jb.integrate, 1e-7), (jb.laplace, 1e-3)]:

        def evidence(data, infer=infer):
            return infer(model, data, inputs=inputs).log_evidence

        for how, call in [("eager", evidence), ("`jit`", jax.jit(evidence))]:
            yield race(
                f"`{infer.__name__}`, Hubble's evidence, {how}",
                functools.partial(call, v),
                "SciPy `dblquad`",
                evidence_by_scipy,
                agree=close(rtol if how == "eager" else max(rtol, 1e-5)),
            )
