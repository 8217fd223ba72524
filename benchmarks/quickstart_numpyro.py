"""The quickstart's analysis in plain numpyro, with the prior derived by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS, SVI, Trace_ELBO, autoguide, init_to_value

r = np.array([0.032, 0.034, 0.214, 0.263, 0.275, 0.275, 0.45, 0.5, 0.5, 0.63, 0.8, 0.9, 0.9, 0.9,
              0.9, 1.0, 1.1, 1.1, 1.4, 1.7, 2.0, 2.0, 2.0, 2.0])  # fmt: skip
v = np.array([170, 290, -130, -70, -185, -220, 200, 290, 270, 200, 300, -30, 650, 150, 500, 920,
              450, 500, 500, 960, 500, 850, 800, 1090.0])  # fmt: skip


def model():
    H0 = numpyro.sample("H0", dist.ImproperUniform(dist.constraints.real, (), ()))
    sigma = numpyro.sample("sigma", dist.ImproperUniform(dist.constraints.positive, (), ()))
    numpyro.factor("jeffreys", -2 * jnp.log(sigma))
    numpyro.sample("v", dist.Normal(H0 * r, sigma), obs=v)


start = init_to_value(values={"H0": 100.0, "sigma": 50.0})
guide = autoguide.AutoDelta(model, init_loc_fn=start)
svi = SVI(model, guide, numpyro.optim.Minimize(), Trace_ELBO())
print(svi.run(jax.random.key(0), 1, progress_bar=False).params)
kernel = NUTS(model, init_strategy=start)
mcmc = MCMC(kernel, num_warmup=1000, num_samples=1000, num_chains=4, chain_method="sequential",
            progress_bar=False)  # fmt: skip
mcmc.run(jax.random.key(0))
mcmc.print_summary(0.95)
