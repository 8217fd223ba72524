"""A normal's mean and width: Jeffreys' priors, Student's interval and the Cramér-Rao bound."""

import jax
import numpy as np
import numpyro.distributions as dist
from scipy import stats

import jaxbayes as jb


def normal(mu, sigma):
    return dist.Normal(mu, sigma)


# Jeffreys' prior is a power of sigma, so doubling sigma shows the power.
narrow, wide = (jb.fisher(normal, {"mu": 0.0, "sigma": sigma}) for sigma in (1.0, 2.0))
moved = jb.fisher(normal, {"mu": 5.0, "sigma": 1.0})
for name, first, second, exact in [
    ("mu alone", narrow.fix("sigma"), moved.fix("sigma"), 0),
    ("sigma alone", narrow.fix("mu"), wide.fix("mu"), -1),
    ("both", narrow, wide, -2),
]:
    power = (second.log_det() - first.log_det()) / 2 / np.log(2)
    print(f"Jeffreys' prior for {name}: sigma^{power:.0f}")
    assert np.isclose(power, exact)

# The independence prior, 1/sigma, gives Student's interval.
x = np.array([9.3, 11.8, 10.4, 7.9, 12.6, 10.9, 8.8, 11.1])
params = {"mu": 10.0, "sigma": jb.Param(1.0, lower=0)}
model = jb.Model(normal, params, jb.priors.independence_jeffreys(params))

student = stats.t(len(x) - 1, x.mean(), stats.sem(x)).interval(0.95)
integrated = jb.integrate(model, x).hpd()["mu"]
sampled = jb.sample(jax.random.key(0), model, x)
for route, (lower, upper), tolerance in [
    ("Student", student, 1e-12),
    ("integrate", integrated, 1e-4),
    ("NUTS", sampled.hpd()["mu"], 4 * max(jb.hpd_mcse(sampled.draws["mu"]))),
]:
    print(f"{route:9}: mu in [{lower:.4f}, {upper:.4f}]")
    np.testing.assert_allclose([lower, upper], student, rtol=0, atol=tolerance)

# If sigma is known, the update is conjugate.
known = jb.conjugate.normal_mean(x.mean(), 1.5 / len(x) ** 0.5, jb.priors.jeffreys())
print("sigma=1.5: mu in [{:.4f}, {:.4f}]".format(*jb.hpd(known)))
np.testing.assert_allclose(jb.hpd(known), stats.norm(x.mean(), 1.5 / len(x) ** 0.5).interval(0.95))

# The scatter of 10,000 maximum-likelihood fits meets the Cramér-Rao bound.
truth = {"mu": 10.0, "sigma": 2.0}
experiments = np.random.default_rng(0).normal(truth["mu"], truth["sigma"], (10_000, 100))
estimates = jb.batch(lambda x: jb.fit_mle(model, x).params, experiments)
bound = jb.fisher(normal, truth, data=experiments[0]).std()
for name, exact in {"mu": 2 / 100**0.5, "sigma": 2 / 200**0.5}.items():
    print(f"{name}: scatter {estimates[name].std():.4f}, bound {bound[name]:.4f}")
    assert np.isclose(bound[name], exact)
    assert np.isclose(estimates[name].std(), exact, rtol=0.03)
