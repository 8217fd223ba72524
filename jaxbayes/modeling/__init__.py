"""Parameters, models, priors and the bridge to numpyro."""
