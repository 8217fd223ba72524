"""What every posterior can do. Each summary is that of `jb.summaries`, on each marginal."""

import dataclasses
import pickle
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar, dataclass_transform

import jax
import numpy as np

from jaxbayes import summaries
from jaxbayes.core import linalg
from jaxbayes.core.arguments import is_traced
from jaxbayes.core.precision import working_precision, xp
from jaxbayes.core.rows.batching import batch
from jaxbayes.core.status import Status, static
from jaxbayes.inference.probes.tails import MARGIN
from jaxbayes.modeling.model import Model
from jaxbayes.modeling.problem import Problem
from jaxbayes.summaries import Interval, Summary

P = TypeVar("P", bound="Posterior")

_UNCARRIED = ("source", "_bound_priors")


class Source(NamedTuple):
    """What a posterior was made from."""

    model: Model
    data: Any
    inputs: Any


@dataclass_transform(eq_default=False, kw_only_default=True, field_specifiers=(static,))
def result_type(cls: type[P]) -> type[P]:
    """Make a posterior class a frozen dataclass and a pytree.

    `source` is left out of the tree: `batch` would otherwise copy the inputs into every row.
    """
    cls = dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)(cls)
    fields = [field for field in dataclasses.fields(cls) if field.name not in _UNCARRIED]  # type: ignore[arg-type]
    meta = [field.name for field in fields if field.metadata.get("static")]
    data = [field.name for field in fields if field.name not in meta]
    return jax.tree_util.register_dataclass(cls, data, meta, drop_fields=_UNCARRIED)


@result_type
class Posterior:
    """A posterior's summaries. Each method gives a dict by parameter.

    Attributes:
        names: The parameters, in the order of the likelihood's signature.
        status: `Status` bits.
        bounds: Each parameter's `(lower, upper)`, infinite where it has none.
        tails: For each parameter, the exponents `(lower, upper)` of its tails. Moments of that
            order and above don't exist.
        source: The model, data and inputs. It is None once the posterior has left a `jit`, a
            `vmap` or `batch`, or has been pickled with a function that can't be.
    """

    names: tuple[str, ...] = static()
    status: Any
    bounds: dict[str, tuple[Any, Any]]
    tails: dict[str, tuple[Any, Any]]
    source: Source | None = None
    _bound_priors: Any = None
    """The priors as they were traced, whatever has since become of the globals that they read."""

    def mean(self) -> dict[str, Any]:
        """The mean: ±inf if one tail is too heavy for it, and NaN if both are."""
        return {name: mean for name, (mean, _) in self._existing_moments()}

    def std(self) -> dict[str, Any]:
        """The standard deviation: inf if a tail is too heavy for it."""
        return {name: std for name, (_, std) in self._existing_moments()}

    def median(self) -> dict[str, Any]:
        """The median."""
        return self.quantile(0.5)

    def mode(self) -> dict[str, Any]:
        """The mode of each marginal. `jb.fit_map` gives the joint one."""
        return self._each(summaries.mode, bounded=True)

    def quantile(self, q: Any) -> dict[str, Any]:
        """The quantiles `q`."""
        return self._each(summaries.quantile, q)

    def hpd(self, prob: Any = 0.95) -> dict[str, Interval]:
        """The shortest interval that holds `prob`. If it reaches a bound, that is its end."""
        return self._each(summaries.hpd, prob, bounded=True)

    def eti(self, prob: Any = 0.95) -> dict[str, Interval]:
        """The interval that leaves (1 - prob)/2 on each side."""
        return self._each(summaries.eti, prob)

    def summary(self, prob: Any = 0.95) -> Summary:
        """The table of all parameters."""
        median, hpd = self.median(), self.hpd(prob)
        rows = {k: (*moments, median[k], *hpd[k]) for k, moments in self._existing_moments()}
        return Summary(rows, prob, self.bounds)

    def to_arviz(self, **options: Any) -> Any:
        """An `xarray.DataTree` for ArviZ, with the data and the pointwise log-likelihood.

        The options are `key`, `num_samples`, `log_likelihood`, `dims`, `coords`, `model`, `data`
        and `inputs`: see `jaxbayes.inference.export.to_arviz`.
        """
        from jaxbayes.inference.export import to_arviz

        return to_arviz(self, **options)

    def _summarize(
        self, name: str, summarize: Callable[..., Any], *args: Any, bounded: bool
    ) -> Any:
        """Apply a function of `jb.summaries` to a marginal. A `bounded` one heeds the bounds."""
        raise NotImplementedError

    def _moments(self, name: str) -> tuple[Any, Any]:
        """A parameter's mean and standard deviation, supposing that they exist."""
        raise NotImplementedError

    def _each(self, summarize: Callable[..., Any], *args: Any, bounded: bool = False) -> dict:
        if np.ndim(self.status):
            return _over_rows(self, lambda row: row._each(summarize, *args, bounded=bounded))
        return {k: self._summarize(k, summarize, *args, bounded=bounded) for k in self.names}

    def _existing_moments(self) -> Iterator[tuple[str, tuple[Any, Any]]]:
        if np.ndim(self.status):
            yield from _over_rows(self, lambda row: dict(row._existing_moments())).items()
            return
        for name in self.names:
            with working_precision():
                mean, std = self._moments(name)
                lower, upper = (exponent <= 1 + MARGIN for exponent in self.tails[name])
                endless = xp.where(upper, np.inf, 0) - xp.where(lower, np.inf, 0)
                wide = xp.where(xp.minimum(*self.tails[name]) <= 2 + MARGIN, np.inf, 0)
                moments = mean + endless.astype(mean.dtype), std + wide.astype(std.dtype)
            yield name, moments

    def _ordered(self: P, source: Source, problem: Problem) -> P:
        """This posterior with its source, and its dicts in the order of `names` again."""
        named: dict[str, Any] = {
            key: {name: value[name] for name in self.names}
            for key, value in vars(self).items()
            if isinstance(value, dict) and value.keys() == set(self.names)
        }
        return dataclasses.replace(self, source=source, _bound_priors=problem.priors, **named)

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {"_bound_priors": None}
        try:
            pickle.dumps(self.source)
        except (pickle.PicklingError, AttributeError, TypeError):
            return state | {"source": None}
        return state

    def __repr__(self) -> str:
        kind = type(self).__name__
        if (
            not isinstance(self.status, np.generic | np.ndarray | jax.Array)
            or is_traced(self.status)
            or np.ndim(self.status)
        ):
            return f"{kind}(names={self.names}, status={self.status})"
        return f"{kind}(status={Status(int(self.status)).name})\n{self.summary()}"


def moments_of(draws: Any, log_weights: Any = None) -> tuple[Any, Any]:
    """The mean and standard deviation of draws shaped (chain, draw, ...)."""
    draws = xp.asarray(draws)
    count = draws.shape[0] * draws.shape[1]
    weights = (
        xp.ones(count, draws.dtype)
        if log_weights is None
        else xp.exp(xp.asarray(log_weights) - log_weights.max()).ravel()
    )
    weights, flat = weights / weights.sum(), draws.reshape(count, -1)
    mean = flat[0] + weights @ (flat - flat[0])
    std = linalg.row_norms((flat - mean).T * xp.sqrt(weights))
    std *= (count / max(count - 1, 1)) ** 0.5 if log_weights is None else 1
    return mean.reshape(draws.shape[2:]), std.reshape(draws.shape[2:])


def _over_rows(posteriors: Posterior, fn: Callable[[Any], dict]) -> dict:
    """Summarise a stack of posteriors, such as `vmap` and `batch` return."""
    wide = posteriors.bounds[posteriors.names[0]][0].dtype
    results = batch(fn, posteriors, progress=False, dtype=wide)
    return {name: results[name] for name in posteriors.names}
