"""Fisher information and Jeffreys priors, beside SciPy, Monte Carlo and hand-written JAX."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import xlogy
from scipy import integrate, stats

import jaxbayes as jb
from benchmarks.harness import Result, close, geometric_mean, medians, race, timed

SHAPE = {"mu": 1.0, "sigma": 2.0, "nu": 4.0}


def log_kernel(x, mu, sigma, nu):
    return -(nu + 1) / 2 * jnp.log1p(((x - mu) / sigma) ** 2 / nu)


def custom(mu, sigma, nu):
    return jb.density(lambda x: log_kernel(x, mu, sigma, nu))


def same_matrix(tolerance):
    def check(ours, peer):
        scales = np.sqrt(np.outer(np.diag(ours), np.diag(ours)))
        np.testing.assert_allclose(ours / scales, peer / scales, atol=tolerance, rtol=0)

    return check


def bench_custom_density():
    with jax.enable_x64(True):
        theta = jnp.array([*SHAPE.values()])
        jitted = jax.jit(lambda t: jb.fisher(custom, dict(zip(SHAPE, t, strict=True))).matrix)
        value_and_score = jax.value_and_grad(lambda t, x: log_kernel(x, *t))

        @jax.jit
        def integrand(t, x):
            value, score = value_and_score(t, x)
            extended = jnp.append(score, 1)
            return jnp.exp(value) * jnp.outer(extended, extended)

        def by_quad():
            moments = np.zeros((4, 4))
            for i, j in itertools.combinations_with_replacement(range(4), 2):
                moments[i, j] = moments[j, i] = integrate.quad(
                    lambda x, entry=(i, j): np.asarray(integrand(theta, x))[entry],
                    -np.inf,
                    np.inf,
                    epsabs=1e-9,
                    epsrel=1e-8,
                )[0]
            moments /= moments[3, 3]
            return moments[:3, :3] - np.outer(moments[3, :3], moments[3, :3])

        # The least likely entry has a relative variance near 100 for one draw.
        @jax.jit
        def by_draws(t, key):
            u = jax.random.uniform(key, (2, 100_000))
            radius = jnp.sqrt(t[2] * (u[0] ** (-2 / t[2]) - 1))
            x = t[0] + t[1] * radius * jnp.cos(2 * jnp.pi * u[1])
            return jnp.cov(jax.vmap(value_and_score, (None, 0))(t, x)[1].T)

        key, work = jax.random.key(0), "fisher, custom density, 3 × 3"
        ours = lambda: jitted(theta)  # noqa: E731
        yield race(f"{work}, jit", ours, "SciPy quad", by_quad, agree=same_matrix(1e-8), target=100)
        yield race(
            f"{work}, jit",
            ours,
            "Monte Carlo to 1e-2",
            lambda: by_draws(theta, key),
            agree=same_matrix(0.1),
            target=2,
        )
        yield race(
            f"{work}, eager",
            lambda: jb.fisher(custom, SHAPE).matrix,
            "SciPy quad",
            by_quad,
            agree=same_matrix(1e-8),
        )


def bench_small_fisher():
    def on_off(signal, background):
        return {"on": dist.Poisson(signal + background / 4), "off": dist.Poisson(background)}

    def by_hand(signal, background):
        mean = signal + background / 4
        return np.array([[16, 4], [4, 1]]) / (16 * mean) + np.diag([0, 1 / background])

    point = {"signal": 3.0, "background": 4.0}

    def tracing():
        with jax.enable_x64(True), numpyro.validation_enabled(False):
            return jax.make_jaxpr(lambda point: on_off(**point))(point) and None

    first, info = timed(lambda: jb.fisher(on_off, point))
    close(1e-12)(info.matrix, by_hand(**point))
    whole, traced = medians(lambda: jb.fisher(on_off, point), tracing)
    yield Result("fisher, on/off, eager, less tracing", whole - traced, "a budget", 1e-3, 1, first)

    rows = {name: jnp.linspace(1, 9, 10_000) for name in point}
    ours = jax.jit(jax.vmap(lambda row: jb.fisher(on_off, row).matrix))

    @jax.jit
    @jax.vmap
    def textbook(row):
        def mean(x):
            truth = on_off(**row)
            return sum(xlogy(truth[k].rate, d.rate) - d.rate for k, d in on_off(*x).items())

        return -jax.hessian(mean)(jnp.stack([row["signal"], row["background"]]))

    yield race(
        "fisher, on/off, vmap of 10,000",
        lambda: ours(rows),
        "jax.hessian",
        lambda: textbook(rows),
        agree=close(1e-4),
    )


def lines(size, bins=200):
    """A spectrum of a power law and lines, with `size` parameters, at a point with its data."""
    energy = np.linspace(1, 10, bins)
    count, extra = divmod(size - 2, 2)
    centres = np.linspace(2, 9, count + extra)

    def rate(theta):
        shifts = jnp.pad(theta[2 + count + extra :], (0, extra))
        profiles = jnp.exp(-(((energy[:, None] - centres - shifts) / 0.2) ** 2) / 2)
        return theta[0] * energy ** -theta[1] + profiles @ theta[2 : 2 + count + extra]

    theta = np.concatenate([[300, 1.2], np.full(count + extra, 40), np.zeros(count)])
    return rate, theta, np.random.default_rng(0).poisson(rate(theta))


def bench_posterior_gradient():
    for size in (3, 10, 50):
        rate, theta, data = lines(size)
        model = jb.Model(
            lambda theta, rate=rate: dist.Poisson(rate(theta)),
            {"theta": theta},
            prior=jb.priors.jeffreys(),
        )

        def through_hessian(theta, rate=rate, data=data):
            truth = rate(theta)
            info = -jax.hessian(lambda x: jnp.sum(xlogy(truth, rate(x)) - rate(x)))(theta)
            return dist.Poisson(truth).log_prob(data).sum() + jnp.linalg.slogdet(info)[1] / 2

        def automatic(theta, model=model, data=data):
            return model.log_posterior({"theta": theta}, data)

        with jax.enable_x64(True):
            # In a loop, as a sampler runs it, so that the cost of one call doesn't hide the work.
            points = jnp.asarray(theta + 1e-3 * np.random.default_rng(1).normal(size=(20, size)))
            ours, peer = (
                functools.partial(
                    jax.jit(functools.partial(jax.lax.map, jax.value_and_grad(fn))), points
                )
                for fn in (automatic, through_hessian)
            )
            work = f"Jeffreys posterior, 20 values and gradients, {size} parameters"
            yield race(work, ours, "jax.hessian", peer, agree=close(1e-6, 1e-8), target=2)


def bench_nuts_with_the_automatic_prior():
    energy = np.linspace(1, 10, 200)

    def rate(amplitude, index, cutoff, background):
        return amplitude * energy**-index * jnp.exp(-energy / cutoff) + background

    def by_hand(amplitude, index, cutoff, background):
        shape = energy**-index * jnp.exp(-energy / cutoff)
        source = amplitude * shape
        slopes = [shape, -source * np.log(energy), source * energy / cutoff**2, np.ones(200)]
        jacobian = jnp.stack(slopes)
        return jnp.linalg.slogdet(jacobian / (source + background) @ jacobian.T)[1] / 2

    truth = {"amplitude": 3e3, "index": 1.0, "cutoff": 3.0, "background": 20.0}
    data = np.random.default_rng(0).poisson(rate(**truth))
    params = {name: jb.Param(value, lower=0) for name, value in truth.items()}

    def spectrum(amplitude, index, cutoff, background):
        return dist.Poisson(rate(amplitude, index, cutoff, background))

    def run(prior):
        model = jb.Model(spectrum, params, prior=prior)
        return lambda: jb.sample(jax.random.key(0), model, data, num_chains=2).mean()

    yield race(
        "NUTS with the Jeffreys prior, 4 parameters",
        run(jb.priors.jeffreys()),
        "a hand-written prior",
        run(by_hand),
        agree=close(0.02),
        target=1 / 1.5,
    )


def bench_many_data():
    x = np.random.default_rng(0).normal(size=(100_000, 50)) / 10
    beta = {"beta": np.ones(50)}

    def counts(beta, x):
        return dist.Poisson(jnp.exp(x @ beta))

    def heavy_errors(beta, x):
        mean = x @ beta
        return jb.density(lambda y: -jnp.log1p((y - mean) ** 2))

    def by_hand(likelihood, x):
        weights = np.exp(x @ beta["beta"]) if likelihood is counts else 0.5
        return x.T * weights @ x

    for likelihood, name, rows in (counts, "Poisson", 100_000), (heavy_errors, "custom", 20_000):

        def run(rows, likelihood=likelihood):
            return lambda: jb.fisher(likelihood, beta, inputs={"x": x[:rows]}).matrix

        result = race(
            f"fisher, {name} regression, {rows:,} × 50",
            run(rows),
            "NumPy, by formula",
            functools.partial(by_hand, likelihood, x[:rows]),
            agree=same_matrix(1e-8),
        )
        assert result.megabytes is None or result.megabytes < 1000
        yield result
        run(rows // 2)()
        (half,) = medians(run(rows // 2))
        yield Result(result.work, result.ours, "3 × half the rows", 3 * half, 1)


def bench_custom_likelihoods():
    data = np.random.default_rng(0).gamma(2.5, size=1000)

    def kernel(x):
        return 1.5 * np.log(x) - x if isinstance(x, float) else 1.5 * jnp.log(x) - x

    def total(low=0.0):
        return integrate.quad(lambda x: np.exp(kernel(x)), low, np.inf)[0]

    gamma, q = jb.density(kernel, lower=0), np.linspace(0.001, 0.999, 1000)
    yield race(
        "density.log_prob, 1,000 points, eager",
        lambda: gamma.log_prob(data),
        "SciPy quad",
        lambda: 1.5 * np.log(data) - data - np.log(total()),
    )

    class Generic(stats.rv_continuous):
        def _pdf(self, x):
            return x**1.5 * np.exp(-x) / 1.329340388179137

    yield race(
        "density.icdf, 1,000 points, eager",
        lambda: gamma.icdf(q)[::100],
        "SciPy rv_continuous",
        lambda: Generic(a=0).ppf(q[::100]),
        peer_share=0.01,
    )
    process = jb.poisson_process(kernel, lower=0, upper=np.inf)
    yield race(
        "poisson_process.log_prob, 1,000 events, eager",
        lambda: process.log_prob(data),
        "SciPy quad",
        lambda: np.sum(1.5 * np.log(data) - data) - total(),
    )
    limited, clipped = jb.censored(dist.Normal(2.0, 1.5), upper=4.0), np.minimum(data, 4)
    yield race(
        "censored.log_prob, 1,000 points, eager",
        lambda: limited.log_prob(clipped),
        "SciPy",
        lambda: np.where(
            clipped < 4, stats.norm.logpdf(clipped, 2, 1.5), stats.norm.logsf(4, 2, 1.5)
        ),
    )


def bench_observed_fisher():
    rate, theta, data = lines(10)
    with jax.enable_x64(True):
        ours = jax.jit(
            lambda t: jb.observed_fisher(lambda t: dist.Poisson(rate(t)), {"t": t}, data).matrix
        )
        peer = jax.jit(jax.hessian(lambda t: -dist.Poisson(rate(t)).log_prob(data).sum()))
        work = "observed_fisher, 10 parameters, jit"
        yield race(
            work, lambda: ours(theta), "jax.hessian", lambda: peer(theta), agree=same_matrix(1e-8)
        )


TIMES = np.linspace(0, 2, 50)
COUNTS = np.random.default_rng(0).poisson(20 * np.exp(-TIMES))


def decay(a, b):
    return dist.Poisson(a * jnp.exp(-b * TIMES))


def decay_information(x):
    slopes = jnp.stack([jnp.ones_like(TIMES) / x[0], -TIMES])
    return slopes * decay(*x).rate @ slopes.T


def decay_likelihood(x):
    return decay(*x).log_prob(COUNTS).sum()


def decay_prior(x):
    return jnp.linalg.slogdet(decay_information(x))[1] / 2


def named(x):
    return {"a": x[0], "b": x[1]}


def same_mean(*counts):
    close(0.2)(*map(np.mean, counts))


def in_each_mode(group, cases):
    """`cases` holds our function of a point, and its formula in plain JAX, by name."""
    point = np.array([20.0, 1.0])
    modes = {
        "eager": (lambda fn: fn, point),
        "jit": (jax.jit, point),
        "vmap of 1,000": (lambda fn: jax.jit(jax.vmap(fn)), np.linspace(point, 2 * point, 1000)),
    }
    for mode, (transform, x) in modes.items():
        results = []
        for name, pair in cases.items():
            with jax.enable_x64(True):
                ours, peer = (functools.partial(transform(fn), x) for fn in pair)
                (same_mean if name == "simulate" else close(1e-8))(ours(), peer())
                our_time, peer_time = medians(ours, peer, seconds=0.03)
            results.append(Result("", our_time, "the formula in JAX", peer_time))
        yield geometric_mean(f"{group} ({', '.join(cases)}), {mode}", results)


def bench_methods_of_fisher():
    def ours(x):
        return jb.fisher(decay, named(x))

    def covariance(x):
        return jnp.linalg.inv(decay_information(x))

    def logs(a, b):
        return {"log_a": jnp.log(a), "log_b": jnp.log(b)}

    cases = {
        "covariance": (lambda x: ours(x).covariance(), covariance),
        "std": (lambda x: ours(x).std(), lambda x: named(jnp.diag(covariance(x)) ** 0.5)),
        "log_det": (lambda x: ours(x).log_det() / 2, decay_prior),
        "fix": (lambda x: ours(x).fix("b").matrix, lambda x: decay_information(x)[0, 0]),
        "marginalize": (
            lambda x: ours(x).marginalize("b").matrix,
            lambda x: 1 / covariance(x)[0, 0],
        ),
        "transform": (
            lambda x: ours(x).transform(logs).matrix,
            lambda x: decay_information(x) * jnp.outer(x, x),
        ),
        "+": (lambda x: sum([ours(x)] * 2).matrix, lambda x: 2 * decay_information(x)),
    }
    yield from in_each_mode("fisher and a method", cases)


def bench_models():
    params = {"a": jb.Param(20.0, lower=0), "b": jb.Param(1.0, lower=0)}
    model, key = jb.Model(decay, params, jb.priors.jeffreys()), jax.random.key(0)
    with jax.enable_x64(True):
        target = model.unconstrained(COUNTS)

    def posterior(x):
        return decay_likelihood(x) + decay_prior(x)

    def with_numpyro():
        a, b = (numpyro.sample(name, dist.Exponential(1.0)) for name in "ab")
        numpyro.sample("counts", decay(a, b), obs=COUNTS)

    bridged = jb.from_numpyro(with_numpyro)
    cases = {
        "log_likelihood": (lambda x: model.log_likelihood(named(x), COUNTS), decay_likelihood),
        "log_posterior": (lambda x: model.log_posterior(named(x), COUNTS), posterior),
        "simulate": (lambda x: model.simulate(key, named(x)), lambda x: decay(*x).sample(key)),
        "unconstrained": (
            lambda x: target.log_density(target.unconstrain(named(x))),
            lambda x: posterior(x) + jnp.log(x).sum(),
        ),
        "from_numpyro": (lambda x: jb.fisher(bridged, named(x)).matrix, decay_information),
    }
    yield from in_each_mode("Model", cases)

    def under(prior):
        other = model.with_prior(prior)
        return lambda x: other.log_prior(named(x))

    def separately(x):
        own = decay_information([x[0], 1.0])[0, 0], decay_information([20.0, x[1]])[1, 1]
        return jnp.log(own[0] * own[1]) / 2

    cases = {
        "log_jeffreys": (lambda x: jb.log_jeffreys(decay, named(x)), decay_prior),
        "jeffreys": (under(jb.priors.jeffreys()), decay_prior),
        "independence_jeffreys": (under(jb.priors.independence_jeffreys(params)), separately),
        "flat, log_uniform": (
            under({"a": jb.priors.flat(), "b": jb.priors.log_uniform()}),
            lambda x: -jnp.log(x[1]),
        ),
        "power_law, schechter": (
            under({"a": jb.priors.power_law(-2), "b": jb.priors.schechter(1, 1)}),
            lambda x: -2 * jnp.log(x[0]) + jnp.log(x[1]) - x[1],
        ),
    }
    yield from in_each_mode("log_prior", cases)
