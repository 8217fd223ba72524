"""The unbinned likelihood of a list of events."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution

from jaxbayes.core.arguments import as_key, as_masked, check_count
from jaxbayes.core.densities.scalars import Kernel
from jaxbayes.core.densities.slicing import findings_in_chunks, in_chunks
from jaxbayes.core.precision import float_type, is_eager
from jaxbayes.core.status import Finding
from jaxbayes.likelihoods import elementwise as shared
from jaxbayes.likelihoods.densities import over_batch, total_and_centre, uniform
from jaxbayes.likelihoods.elementwise import Elementwise, method

MAX_EVENTS = 10**8


def poisson_process(
    log_intensity: Callable[[Any], Any], *, lower: Any, upper: Any, max_events: int | None = None
) -> "PoissonProcess":
    r"""The unbinned, or extended, likelihood of a list of events.

    $$\log p(t_1, \dots, t_n) = \sum_i \log\lambda(t_i) - \int \lambda(t)\,dt$$

    The data's last axis lists the events, and NaN pads lists of unequal length.

    Args:
        log_intensity: $\log\lambda$, written with `jax.numpy` for one scalar t. If it closes over
            arrays, there is one process, and one list, for each of their elements.
        lower: The start of the window. It may be infinite.
        upper: Its end, likewise.
        max_events: The length of the lists that `sample` draws. Only `jit` and `vmap` need it. A
            list that would be longer is filled with inf, which no likelihood accepts.

    Returns:
        A distribution with `log_prob`, `sample` and `expected_count`.

    Examples:
        >>> steady = jb.poisson_process(lambda t: jnp.log(2.0), lower=0.0, upper=3.0)
        >>> print(f"{steady.log_prob([0.4, 2.5, np.nan]):.6f}")  # 2 log 2 - 6
        -4.613706
    """
    lower, upper = shared.as_limit(lower, "lower", -np.inf), shared.as_limit(upper, "upper", np.inf)
    shared.check_order(lower, upper)
    if max_events is not None:
        max_events = check_count(max_events, "max_events")
    fn = shared.elementwise(log_intensity, "log_intensity")
    shape = shared.batch_shape(log_intensity=fn.shape, lower=lower, upper=upper)
    return PoissonProcess(fn, lower, upper, max_events, shape)


class PoissonProcess(Distribution):
    """The distribution that `poisson_process` returns. Its `support` is that of one event."""

    lists_events = True
    pytree_data_fields = ("log_intensity", "lower", "upper")
    pytree_aux_fields = ("max_events",)

    def __init__(
        self,
        log_intensity: Elementwise,
        lower: Any,
        upper: Any,
        max_events: int | None,
        batch_shape: tuple[int, ...],
    ) -> None:
        self.log_intensity, self.lower, self.upper = log_intensity, lower, upper
        self.max_events = max_events
        super().__init__(batch_shape, validate_args=False)

    def __repr__(self) -> str:
        return f"PoissonProcess(support={self.support}, batch_shape={self.batch_shape})"

    @property
    def support(self) -> Any:
        return shared.support_between(self.lower, self.upper)

    @property
    def divisible(self) -> bool:
        """Whether the batch can be taken apart."""
        return self.log_intensity.divisible

    @property
    def has_rsample(self) -> bool:
        return False

    def expand(self, batch_shape: Any) -> "PoissonProcess":
        """More processes. numpyro's own wrapper would take the list of events for a batch axis."""
        shape = jnp.broadcast_shapes(self.batch_shape, tuple(batch_shape))
        return PoissonProcess(self.log_intensity, self.lower, self.upper, self.max_events, shape)

    def kernel(self) -> Kernel:
        """The log-intensity, with its window."""
        return Kernel(
            self.log_intensity, *shared.ends(self.lower, self.upper), self.log_intensity.shape
        )

    def findings(self) -> list[Finding]:
        """Why the intensity has no finite integral, if it has none."""
        return findings_in_chunks(lambda d: d.kernel().univariate().findings(may_vanish=True), self)

    def log_prob(self, value: Any) -> Any:
        """The log-likelihood of each list of events."""
        events, present = as_masked(value, "value")
        if events.ndim == 0:
            raise ValueError("The events of a poisson_process must be a list, not a scalar.")
        return self._log_prob(events if present is None else np.where(present, events, np.nan))

    @property
    def expected_count(self) -> Any:
        """The integral of the intensity over the window."""
        return self._expected_count()

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        """Lists of events in ascending order, padded with NaN to a common length."""
        count_key, event_key = jax.random.split(as_key(key))
        counts = self._counts(count_key, shape=(*sample_shape, *self.batch_shape))
        if self.max_events is not None:
            return self._events(event_key, counts, length=self.max_events)
        if not is_eager():
            raise ValueError(
                "Under jit or vmap, the lists that a poisson_process draws need a fixed length. "
                "Give it max_events."
            )
        length = int(np.max(counts, initial=0))
        if length * np.size(counts) > MAX_EVENTS:
            raise ValueError(
                f"A poisson_process draws at most {MAX_EVENTS:,} events, but these lists are "
                f"{length:,} long. Bin the events, and use a Poisson distribution."
            )
        # A power of two, so that new counts seldom compile anew.
        padded = max(64, 1 << (length - 1).bit_length())
        return self._events(event_key, counts, length=padded)[..., :length]

    @method()
    def _log_prob(self, events: Any) -> Any:
        kernel, (log_count, centre) = self.kernel(), in_chunks(total_and_centre, self)
        events = jnp.asarray(events, float_type())
        shape = jnp.broadcast_shapes(events.shape[:-1], self.batch_shape)
        t = jnp.moveaxis(jnp.broadcast_to(events, (*shape, events.shape[-1])), -1, 0)
        inside = (t >= kernel.lower) & (t <= kernel.upper) & jnp.isfinite(t)
        terms = self.log_intensity(jnp.where(inside, t, centre))
        terms = jnp.where(inside, terms, jnp.where(jnp.isnan(t), 0, -jnp.inf))
        return terms.sum(0) - jnp.exp(log_count)

    @method()
    def _expected_count(self) -> Any:
        return jnp.broadcast_to(jnp.exp(in_chunks(total_and_centre, self)[0]), self.batch_shape)

    @method("shape")
    def _counts(self, key: Any, *, shape: tuple[int, ...]) -> Any:
        return jax.random.poisson(key, self._expected_count(), shape)

    @method("length")
    def _events(self, key: Any, counts: Any, *, length: int) -> Any:
        normalised = self.kernel().univariate()
        listed = jnp.arange(length) < counts[..., None]
        q = jnp.sort(jnp.where(listed, uniform(key, listed.shape), 1), axis=-1)
        q = jnp.moveaxis(jnp.where(listed, q, 0.5), -1, 0)
        events = jnp.moveaxis(over_batch(normalised.icdf, q, normalised.lower.shape), 0, -1)
        failed = (counts > length) | jnp.isnan(normalised.log_normalizer)
        return jnp.where(failed[..., None], jnp.inf, jnp.where(listed, events, jnp.nan))
