"""The shortest run of integers that holds a probability."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbayes.core.densities.mesh import leading, take
from jaxbayes.core.precision import epsilon
from jaxbayes.summaries.exact.grids import Law

_STARTS, _QUANTILES = 96, 16


def first_integer(reached: Callable[[Any], Any], low: Any, high: Any) -> Any:
    """The least integer in (low, high] at which `reached` holds. Both ends are finite."""

    def middle(low: Any, high: Any) -> tuple[Any, Any]:
        k = jnp.floor(low / 2 + high / 2)
        return k, (k > low) & (k < high)

    def halve(bracket: Any) -> Any:
        k, open_ = middle(*bracket)
        above = reached(k)
        return jnp.where(open_ & ~above, k, bracket[0]), jnp.where(open_ & above, k, bracket[1])

    return lax.while_loop(lambda bracket: middle(*bracket)[1].any(), halve, (low, high))[1]


def search(law: Law, prob: Any) -> tuple[Any, Any]:
    """The ends of the shortest run, and of those the one that holds most.

    Every start is tried if there are few. Otherwise the search closes in on the best, by a width
    that counts only the needed share of the last integer, and so varies smoothly.
    """
    outside, count = 1 - prob, max(_STARTS, law.size)
    slack = max(1e-13, 4 * epsilon())
    shares = leading(np.append(1e-6, np.linspace(0, 1, _QUANTILES + 1)[1:]), law.lower)
    wanted = jnp.concatenate([outside * shares + slack, (prob + outside * shares[:2] / 2) - slack])
    quantiles, (first_end, far_end) = jnp.split(
        law.icdf(jnp.clip(wanted, 0, 1), False), [len(shares)]
    )

    def evenly(low: Any, high: Any, size: int) -> Any:
        return jnp.round(low + (high - low) * leading(np.linspace(0, 1, size), low))

    # A table of every end that could win. Where it skips integers, it still brackets them.
    marks = evenly(first_end - 2, quantiles[-1] + (far_end - quantiles[0]) + 1, count)
    beyond = law.tails(marks)[1]

    def closer(state: Any) -> Any:
        starts = state[0]
        left = outside + slack - law.tails(starts - 1)[0]
        cell = (beyond[:, None] > left).sum(0)
        low, high = (take(marks, jnp.clip(cell + i, 0, count - 1)) for i in (-1, 0))
        ends = jnp.maximum(first_integer(lambda k: law.tails(k)[1] <= left, low, high), starts)
        spare = (left - law.tails(ends)[1]) / jnp.exp(law.log_prob(ends))
        widths = ends - starts - jnp.clip(jnp.nan_to_num(spare), 0, 1 - 1e-3)
        best = jnp.argmin(jnp.where(cell < count, widths, jnp.inf), 0, keepdims=True)
        start = take(starts, best)
        low = jnp.where(starts < start, starts, starts.min(0)).max(0)
        high = jnp.where(starts > start, starts, starts.max(0)).min(0)
        coarse = high - low > jnp.maximum(2, 4 * epsilon() * jnp.abs(high))
        low, high = jnp.where(coarse, low, starts.min(0)), jnp.where(coarse, high, starts.max(0))
        # The last round keeps some room on each side, for the run of this width that holds most.
        closer = jnp.concatenate([evenly(low - 8, high + 8, len(starts) - 1), start])
        closer = jnp.clip(closer, starts.min(0), starts.max(0))
        return (
            jnp.where(coarse, closer, starts),
            (take(ends, best) - start)[0],
            coarse,
            state[3] + 1,
        )

    starts = jnp.concatenate([evenly(quantiles[0], quantiles[-1], count), quantiles])
    state = starts, starts[0], jnp.ones(law.shape, bool), 0
    starts, width, coarse, _ = lax.while_loop(lambda s: s[2].any() & (s[3] < 16), closer, state)
    below, above = law.tails(jnp.concatenate([starts - 1, starts + width]))
    lost = below[: len(starts)] + above[len(starts) :]
    start = jnp.where(lost <= lost.min(0) + slack, starts, jnp.inf).min(0)
    return jnp.stack([start, start + width]), ~coarse
