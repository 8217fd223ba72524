"""Exact summaries of distributions, beside SciPy."""

import jax
import numpy as np
import numpyro.distributions as dist
from scipy import optimize, special, stats

import jaxbayes as jb
from benchmarks.harness import close, race


def _shapes(size):
    """Posteriors of a proportion under the Jeffreys prior, some with no successes."""
    rng = np.random.default_rng(0)
    trials = rng.integers(5, 200, size)
    successes = rng.binomial(trials, rng.uniform(size=size))
    return successes + 0.5, trials - successes + 0.5


def _shortest(ppf, *args):
    """The usual recipe: minimise the width over the mass that is left below."""
    width = lambda low: ppf(low + 0.95, *args) - ppf(low, *args)  # noqa: E731
    low = optimize.minimize_scalar(width, bounds=(0, 0.05), options={"xatol": 1e-9}).x
    return ppf(low, *args), ppf(low + 0.95, *args)


def _agree_on_first(ours, theirs):
    close(0, 1e-5)(np.array(ours).T[: len(theirs)], np.array(theirs))


def bench_beta_hpd():
    a, b = _shapes(100_000)
    d = dist.Beta(a, b)
    compiled = jax.jit(lambda a, b: jb.hpd(dist.Beta(a, b)))
    ufunc = lambda q, a, b: special.betaincinv(a, b, q)  # noqa: E731
    for work, ours, name, ppf, target in [
        ("", lambda: jb.hpd(d), "scipy.stats", stats.beta.ppf, 100),
        ("", lambda: jb.hpd(d), "scipy.special", ufunc, None),
        (", float32 jit", lambda: compiled(a, b), "scipy.stats", stats.beta.ppf, 100),
    ]:
        yield race(
            f"100,000 exact Beta HPDs{work}",
            ours,
            f"loop over {name}",
            lambda ppf=ppf: [_shortest(ppf, a[i], b[i]) for i in range(50)],
            agree=_agree_on_first,
            target=target,
            peer_share=50 / len(a),
        )


def bench_beta_eti():
    a, b = _shapes(100_000)
    d, q = dist.Beta(a, b), np.array([[0.025], [0.975]])
    work = "100,000 exact Beta equal-tailed intervals"
    yield race(work, lambda: jb.eti(d), "betaincinv", lambda: special.betaincinv(a, b, q))


def bench_by_quadrature():
    shape = np.linspace(1.5, 5, 512)
    d = dist.Weibull(1.0, shape)
    yield race(
        "512 exact Weibull HPDs, by quadrature",
        lambda: jb.hpd(d),
        "loop over scipy.stats",
        lambda: [_shortest(stats.weibull_min.ppf, k) for k in shape[:32]],
        agree=_agree_on_first,
        peer_share=32 / 512,
    )


def bench_mixture():
    weights, loc = np.array([0.3, 0.7]), np.array([-5.0, 5.0])
    d = dist.MixtureSameFamily(dist.Categorical(weights), dist.Normal(loc))

    def pdf(x):
        return stats.norm.pdf(x, loc) @ weights

    def scipy_mode():
        peaks = [optimize.minimize_scalar(lambda x: -pdf(x), (m - 1, m + 1)) for m in loc]
        return min(peaks, key=lambda peak: peak.fun).x

    def scipy_region():
        def ends(level):
            side = lambda m, far: optimize.brentq(lambda x: pdf(x) - level, m, m + far)  # noqa: E731
            return np.array([[side(m, far) for m in loc] for far in (-5, 5)])

        def excess(level):
            lower, upper = stats.norm.cdf(ends(level)[..., None], loc) @ weights
            return (upper - lower).sum() - 0.95

        return ends(optimize.brentq(excess, 1e-4, 0.1))

    yield race("exact mode of a mixture", lambda: jb.mode(d), "SciPy, told the peaks", scipy_mode)
    yield race(
        "exact HPD region of a mixture",
        lambda: jb.hpd_region(d, max_intervals=2),
        "SciPy, told the peaks",
        scipy_region,
    )
