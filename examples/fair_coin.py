"""A coin shows 7 heads in 10 flips. Is it fair?"""

import numpy as np
import numpyro.distributions as dist

import jaxbayes as jb


def coin(p, flips):
    return dist.Binomial(flips, p)


heads, inputs = 7, {"flips": 10}
bent = jb.Model(coin, {"p": jb.Param(0.5, lower=0, upper=1)}, jb.priors.flat())

# A model with no free parameter has its likelihood as its evidence.
fair = bent.log_likelihood({"p": 0.5}, heads, inputs=inputs)
result = jb.checks.compare({"fair": fair, "bent": jb.integrate(bent, heads, inputs=inputs)})
print(result)

for name, exact in {"fair": 120 / 1024, "bent": 1 / 11}.items():
    evidence = np.exp(result.log_evidence[name])
    print(f"Evidence if {name}: {evidence:.6f} (exact {exact:.6f})")
    assert np.isclose(evidence, exact, rtol=1e-6)
assert np.isclose(result.probability["fair"], 1320 / (1320 + 1024))
