"""Draw a data set from a likelihood."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from jaxbayes.core.arguments import is_traced
from jaxbayes.core.precision import float_type
from jaxbayes.likelihoods.blocks import Block, Observed, as_block, unwrap
from jaxbayes.likelihoods.calling import Call, unvalidated
from jaxbayes.likelihoods.parameters import Param


def simulator(
    likelihood: Callable[..., Any], params: Mapping[str, Param], inputs: Any, data: Any
) -> tuple[Callable[..., Any], Callable[[Any], Any]]:
    """`draw(key, values)`, which gives data and their blocks, and a function that masks data."""
    call = Call(likelihood, params, inputs, data)
    present: dict[str | None, Any] = {}

    def draw(key: Array, values: Mapping[str, Any]) -> tuple[Any, list[Block]]:
        matched = call({name: jnp.asarray(x, float_type()) for name, x in values.items()})
        draws, blocks = {}, []
        for subkey, name in zip(jax.random.split(key, len(matched)), sorted(matched), strict=True):  # type: ignore[type-var]
            d, observed = matched[name]
            blocks.append(as_block(d, name, observed))
            with unvalidated():
                draws[name] = _draw(subkey, unwrap(d)[0], blocks[-1].shape, observed)
            if observed is not None and draws[name].shape == observed.values.shape:
                present[name] = observed.present
        return draws.get(None, draws), blocks

    def masked(name: str | None, x: Any) -> Any:
        whole = present.get(name) is None or is_traced(x)
        return x if whole else np.ma.masked_array(x, ~present[name])

    def remask(draws: Any) -> Any:
        if isinstance(draws, dict):
            return {name: masked(name, x) for name, x in draws.items()}
        return masked(None, draws)

    return draw, remask


def _draw(key: Array, d: Any, shape: tuple[int, ...], observed: Observed | None) -> Array:
    if getattr(d, "lists_events", False):
        return d.sample(key, shape[: len(shape) - len(d.batch_shape)])
    if isinstance(d, dist.MultinomialProbs | dist.MultinomialLogits):
        # numpyro's sampler needs to know the number of trials when it is traced.
        trials, p = (
            jnp.broadcast_to(d.total_count, shape),
            jnp.broadcast_to(d.probs, shape + d.event_shape),
        )
        x = jax.random.multinomial(key, trials, p).astype(int)
    else:
        x = d.expand(shape).sample(key)
    return x if observed is None else x.reshape(observed.values.shape)
