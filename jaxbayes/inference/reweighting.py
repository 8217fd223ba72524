"""Change the prior of a sampled posterior, by importance weights."""
