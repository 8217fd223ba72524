"""Fisher information and Jeffreys priors, beside SciPy, Monte Carlo and hand-written JAX."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from scipy import integrate

import jaxbayes as jb
from benchmarks.harness import race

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
