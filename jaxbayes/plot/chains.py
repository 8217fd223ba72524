"""Pictures of chains, which ArviZ draws."""

from typing import Any

import numpy as np

from jaxbayes.plot.canvas import optional
from jaxbayes.summaries.inputs import named_draws


def traces(posterior: Any, **options: Any) -> Any:
    """Each chain against its iterations, by ArviZ's `plot_trace`, which takes the options.

    Args:
        posterior: A posterior from `jb.sample`, or draws shaped (chain, draw, ...).
        **options: Passed on to ArviZ, whose result is returned.

    Examples:
        >>> draws = {"x": np.random.default_rng(0).normal(size=(4, 200))}
        >>> figure = jb.plot.traces(draws)
    """
    return _arviz().plot_trace(_tree(posterior), **options)


def ranks(posterior: Any, **options: Any) -> Any:
    """How evenly the chains share the ranks, by ArviZ's `plot_rank`. Arguments as for `traces`.

    Examples:
        >>> draws = {"x": np.random.default_rng(0).normal(size=(4, 200))}
        >>> figure = jb.plot.ranks(draws)
    """
    return _arviz().plot_rank(_tree(posterior), **options)


def energy(posterior: Any, **options: Any) -> Any:
    """The energies of a posterior from `jb.sample`, by ArviZ's `plot_energy`.

    Examples:
        >>> model = jb.Model(lambda x: dist.Poisson(x), {"x": 1.0}, jb.priors.log_uniform())
        >>> figure = jb.plot.energy(jb.sample(jax.random.key(0), model, 4))
    """
    if not hasattr(posterior, "stats"):
        raise TypeError("posterior must come from jb.sample: only its statistics hold energies.")
    return _arviz().plot_energy(_tree(posterior), **options)


def _arviz() -> Any:
    return optional("arviz", "arviz")


def _tree(posterior: Any) -> Any:
    if hasattr(posterior, "to_arviz"):
        return posterior.to_arviz()
    draws = {name: np.atleast_2d(leaf.values) for name, leaf in named_draws(posterior).items()}
    return _arviz().from_dict({"posterior": draws})
