"""How far the prior pulls a posterior."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.scipy.special import ndtri

from jaxbayes import inference
from jaxbayes.checks.tables import entries, render
from jaxbayes.core import linalg
from jaxbayes.core.control import fetch
from jaxbayes.core.kernels import compiled
from jaxbayes.core.mapping import map_points
from jaxbayes.core.precision import is_eager, working_precision, xp
from jaxbayes.core.status import static
from jaxbayes.inference.posterior import Posterior, Source
from jaxbayes.inference.sources import draws_of, flat, require_single, source_of
from jaxbayes.modeling.model import Model
from jaxbayes.modeling.problem import Problem
from jaxbayes.summaries.chains import ONE_SIGMA

_VERDICTS = ("the data decide", "the prior matters", "the prior dominates")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Sensitivity:
    """The result of `prior_sensitivity`. Each field is a dict by parameter.

    Attributes:
        names: The parameters.
        shift: How far the mean moves, in posterior standard deviations.
        narrowing: How far the log of the variance falls. For a strengthened normal prior on a
            normal mean, it is the prior's share of the posterior's precision.
        status: `Status` bits, of the posteriors that were compared.
    """

    shift: dict[str, Any]
    narrowing: dict[str, Any]
    status: Any
    names: tuple[str, ...] = static()

    @property
    def dominates(self) -> dict[str, Any]:
        """Whether the shift is over 1, or the narrowing over 0.5, in size."""
        return self._beyond(1.0, 0.5)

    @property
    def matters(self) -> dict[str, Any]:
        """Whether the shift is over 0.3, or the narrowing over 0.2, in size."""
        return self._beyond(0.3, 0.2)

    @property
    def verdict(self) -> dict[str, Any]:
        """In words: "the data decide", "the prior matters" or "the prior dominates"."""
        verdicts, matters, dominates = {}, self.matters, self.dominates
        for name in self.names:
            words = np.take(_VERDICTS, np.add(matters[name], dominates[name], dtype=int))
            unknown = np.isnan(self.shift[name] + self.narrowing[name])
            verdicts[name] = np.where(unknown, "unknown", words).tolist()
        return verdicts

    def _beyond(self, shift: float, narrowing: float) -> dict[str, Any]:
        return {
            name: (abs(self.shift[name]) > shift) | (abs(self.narrowing[name]) > narrowing)
            for name in self.names
        }

    def __repr__(self) -> str:
        def rows() -> Iterator[list[str]]:
            for label, *numbers, words in entries(
                self.names, self.shift, self.narrowing, self.verdict
            ):
                yield [label, *(f"{x:+z.2f}" for x in numbers), words]

        return render(self, ["", "shift", "narrowing", "verdict"], rows)


def prior_sensitivity(
    posterior: Posterior,
    prior: Any = None,
    *,
    key: Array | None = None,
    model: Model | None = None,
    data: Any = None,
    inputs: Any = None,
) -> Sensitivity:
    r"""How far each parameter moves when the prior is strengthened, or swapped for another.

    To strengthen the prior is to raise it to a power $\alpha$ (Kallioinen et al. 2024). With $z$
    the parameter in posterior standard deviations from its mean, the result is the response at
    $\alpha = 1$:

    $$\text{shift} = \mathrm{Cov}(z, \log p(\theta)), \qquad
    \text{narrowing} = -\mathrm{Cov}(z^2, \log p(\theta))$$

    So the shift is the prior's pull away from a flat one, in the parameters as you wrote them.
    Where there is no standard deviation, quantiles stand in for the moments.

    Args:
        posterior: The result of `jb.sample`, `jb.integrate` or `jb.laplace`.
        prior: A prior to swap in, as `Model.with_prior` takes; draws are reweighted, and any other
            posterior is computed anew. Or the posterior under the other prior, if you have it.
        key: The random key for a posterior that holds no draws. Without it they never change.
        model: The posterior's model, if it has lost it on leaving `jit`, `vmap` or `batch`.
        data: Its data, likewise.
        inputs: Its inputs, likewise.

    Examples:
        >>> euclidean = jb.priors.power_law(-2.5)
        >>> model = jb.Model(lambda flux: dist.Poisson(flux), {"flux": 4.0}, euclidean)
        >>> jb.checks.prior_sensitivity(jb.integrate(model, 4)).verdict
        {'flux': 'the prior dominates'}
    """
    other = prior
    if not isinstance(other, Posterior):
        source = source_of(posterior, model, data, inputs)
        other = None if prior is None else _under(posterior, prior, source)
    elif require_single(other).names != require_single(posterior).names:
        raise ValueError(f"The posteriors' parameters differ: {posterior.names}, {other.names}.")
    with working_precision():
        if other is None:
            changes, status = _strengthened(posterior, source, key), posterior.status
        else:
            changes, status = _swapped(posterior, other), posterior.status | other.status
        shift, narrowing = ({k: changes[k][i][()] for k in posterior.names} for i in (0, 1))
        return Sensitivity(shift, narrowing, xp.asarray(status)[()], posterior.names)


def _under(posterior: Posterior, prior: Any, source: Source) -> Posterior:
    if isinstance(posterior, inference.SampledPosterior):
        return posterior.reweight(prior, **source._asdict())
    method = (
        inference.laplace
        if isinstance(posterior, inference.LaplacePosterior)
        else inference.integrate
    )
    return method(source.model.with_prior(prior), source.data, inputs=source.inputs)


def _swapped(old: Posterior, new: Posterior) -> dict[str, tuple[Any, Any]]:
    means, stds = (fetch([old.mean(), new.mean()]), fetch([old.std(), new.std()]))
    robust = not is_eager() or not all(np.isfinite(x).all() for x in jax.tree.leaves(stds))
    levels = np.insert(ONE_SIGMA, 1, 0.5)
    quantiles = fetch([p.quantile(levels) for p in (old, new)]) if robust else None
    changes = {}
    for name in old.names:
        centre, width = (xp.stack([x[name] for x in pair]) for pair in (means, stds))
        if quantiles is not None:
            low, middle, high = xp.stack([q[name] for q in quantiles], 1)
            finite = xp.all(xp.isfinite(width), 0)
            centre, width = (
                xp.where(finite, centre, middle),
                xp.where(finite, width, (high - low) / 2),
            )
        changes[name] = (centre[1] - centre[0]) / width[0], 2 * xp.log(width[0] / width[1])
    return changes


def _strengthened(posterior: Posterior, source: Source, key: Any) -> dict[str, tuple[Any, Any]]:
    draws, log_weights = draws_of(posterior, key, (1, 40_000))
    problem = source.model.bind(source.data, source.inputs, shapes_only=True)
    draws = {name: xp.asarray(x, float) for name, x in flat(draws).items()}
    log_prior = fetch(_log_priors(problem, draws))
    weights = xp.exp(xp.zeros_like(log_prior) if log_weights is None else xp.ravel(log_weights))
    weights /= weights.sum()
    log_prior = xp.where(weights > 0, log_prior, 0)
    pull = weights * (log_prior - weights @ log_prior)
    changes = {}
    for name, std in fetch(posterior.std()).items():
        x = draws[name].reshape(len(weights), -1)
        heavy = xp.isinf(std).ravel()
        if not is_eager() or heavy.any():
            x = xp.where(heavy, fetch(_normal_scores(x, weights)), x)
        x = x - x[0]
        x = x - weights @ x
        z = x / linalg.row_norms(x.T * xp.sqrt(weights))
        changes[name] = (pull @ z).reshape(std.shape), -(pull @ z**2).reshape(std.shape)
    return changes


@compiled
def _log_priors(problem: Problem, draws: dict[str, Array]) -> Array:
    return map_points(problem.log_prior, draws)


@compiled
def _normal_scores(x: Array, weights: Array) -> Array:
    """Each draw's place in its column's distribution, as a standard normal's quantile."""
    order = x.argsort(0)
    places = weights[order].cumsum(0) - weights[order] / 2
    return xp.take_along_axis(ndtri(places.clip(1e-6, 1 - 1e-6)), order.argsort(0), 0)
