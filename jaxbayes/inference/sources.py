"""What the functions that start from a finished posterior share: its model, and draws from it."""

from typing import Any

import jax
import numpy as np

from jaxbayes.core.arguments import as_key, check_count
from jaxbayes.inference.nuts.sampled import SampledPosterior
from jaxbayes.inference.posterior import Posterior, Source
from jaxbayes.modeling.model import require_data, require_model


def require_single(posterior: Any) -> Any:
    """Require one posterior, not a stack of them."""
    if not isinstance(posterior, Posterior):
        raise TypeError(
            "posterior must come from jb.sample, jb.integrate or jb.laplace, not be "
            f"{posterior!r:.60}."
        )
    if shape := np.shape(posterior.status):
        raise ValueError(
            f"posterior is a stack of shape {shape}. Do this inside the function that made each "
            "row, or pick one with jax.tree.map(lambda x: x[i], posterior)."
        )
    return posterior


def source_of(posterior: Any, model: Any = None, data: Any = None, inputs: Any = None) -> Source:
    """The model, data and inputs that are given, or else those that the posterior remembers."""
    source = require_single(posterior).source
    if model is None and data is None and inputs is None:
        if source is None:
            raise ValueError(
                "This posterior has lost its model, as it does on leaving jit, vmap or batch. Pass "
                "the model=, data= and inputs= that it was made from."
            )
        return source  # type: ignore[no-any-return]
    if tuple(require_model(model).params) != posterior.names:
        raise ValueError(f"model must have the posterior's parameters, {posterior.names}.")
    return Source(model, require_data(data), inputs)


def draws_of(posterior: Any, key: Any, shape: tuple[int, int]) -> tuple[dict[str, Any], Any]:
    """Draws shaped (chain, draw, ...), and their log weights or None.

    A sampled posterior gives its own. Any other gives new ones, of this `shape`.
    """
    if isinstance(posterior, SampledPosterior):
        return {name: posterior.draws[name] for name in posterior.names}, posterior.log_weights
    count = shape[0] * check_count(shape[1], "num_samples")
    draws = posterior.sample(jax.random.key(0) if key is None else as_key(key), count)
    return {k: draws[k].reshape(shape + draws[k].shape[1:]) for k in posterior.names}, None


def flat(draws: dict[str, Any]) -> dict[str, Any]:
    """The draws of all chains along one axis."""
    return {name: x.reshape(-1, *x.shape[2:]) for name, x in draws.items()}
