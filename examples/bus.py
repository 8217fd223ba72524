"""You wait t minutes for a bus that comes every tau minutes. What is tau?"""

import jax
import numpy as np
import numpyro.distributions as dist

import jaxbayes as jb

t = 5.0


def wait(tau):
    return dist.Uniform(0.0, tau)


# The support moves with tau, so there is no Jeffreys prior. The wait is tau's lower bound.
model = jb.Model(wait, {"tau": jb.Param(2 * t, lower=t)}, jb.priors.log_uniform())
integrated = jb.integrate(model, t)
sampled = jb.sample(jax.random.key(0), model, t, num_samples=5000)

# The posterior is t / tau², whose median is 2t and whose 95% HPD is [t, 20t]. It has no mean.
for route, posterior, tolerance in [("integrate", integrated, 1e-5), ("NUTS", sampled, 0.15)]:
    median, mean = posterior.median()["tau"], posterior.mean()["tau"]
    lower, upper = posterior.hpd(0.95)["tau"]
    print(f"{route:9}: median {median:.3f}, 95% HPD [{lower:.3f}, {upper:.3f}], mean {mean}")
    np.testing.assert_allclose([median, upper], [2 * t, 20 * t], rtol=tolerance)
    assert lower == t and mean == np.inf

# In seconds, the prior x^k dx becomes 60^(k + 1) x^k dx. Only k = -1 is left as it was.
for k in (-2, -1, 0, 1):
    power_law = jb.Model(wait, {"tau": jb.Param(1.0, lower=0)}, jb.priors.power_law(k))
    in_minutes = np.exp(power_law.log_prior({"tau": 10.0}))
    in_seconds = np.exp(power_law.log_prior({"tau": 600.0})) * 60
    print(f"k = {k:2}: counting in seconds multiplies the prior by {in_seconds / in_minutes:g}")
    assert np.isclose(in_seconds / in_minutes, 60.0 ** (k + 1))
