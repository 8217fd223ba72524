"""Hand a posterior to ArviZ."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbayes.core.arguments import as_masked
from jaxbayes.core.kernels import compiled
from jaxbayes.core.mapping import map_points
from jaxbayes.core.precision import float_type, is_eager, working_precision
from jaxbayes.core.status import Status
from jaxbayes.inference.posterior import Posterior, Source
from jaxbayes.inference.sources import draws_of, flat, require_single, source_of
from jaxbayes.modeling.model import Model
from jaxbayes.modeling.problem import Problem

MAX_POINTWISE = 2**28
"""The most draws times data points for which the pointwise log-likelihood is stored."""

_SAMPLE_DIMS = ("chain", "draw")


def to_arviz(
    posterior: Posterior,
    *,
    key: Array | None = None,
    num_samples: int = 1000,
    log_likelihood: bool = True,
    dims: Mapping[str, Sequence[str]] | None = None,
    coords: Mapping[str, Any] | None = None,
    model: Model | None = None,
    data: Any = None,
    inputs: Any = None,
) -> Any:
    """An `xarray.DataTree` for ArviZ.

    Its groups are `posterior`, `sample_stats` (after NUTS), `observed_data` and `log_likelihood`.
    Data without a name are called `"data"`. Masked data are left out: the rest of their block is
    flattened, and labelled by flat index. ArviZ has no weights, so a reweighted posterior is
    resampled, in order, within each chain.

    Args:
        posterior: The result of `jb.sample`, `jb.integrate` or `jb.laplace`.
        key: The random key for a posterior that holds no draws. Without it they never change.
        num_samples: How many independent draws such a posterior gives to each of 4 chains.
        log_likelihood: Whether to compute each data point's log-likelihood at each draw.
        dims: Names for the axes of parameters and data, as in `{"beta": ["predictor"]}`.
        coords: Labels along those axes, as in `{"predictor": ["age", "mass"]}`.
        model: The posterior's model, if it has lost it on leaving `jit`, `vmap` or `batch`.
            Without one, only the draws and their statistics are exported.
        data: Its data, likewise.
        inputs: Its inputs, likewise.

    Examples:
        >>> model = jb.Model(lambda x: dist.Poisson(x), {"x": 1.0}, jb.priors.log_uniform())
        >>> jb.sample(jax.random.key(0), model, 4).to_arviz()["log_likelihood"]["data"].shape
        (4, 1000, 1)
    """
    if not is_eager():
        raise TypeError("to_arviz needs concrete numbers. Call it outside jit, vmap and batch.")
    try:
        import xarray
    except ImportError as error:
        raise ImportError("to_arviz needs xarray. Install it with `pip install arviz`.") from error
    draws, log_weights = draws_of(require_single(posterior), key, (4, num_samples))
    stats = dict(getattr(posterior, "stats", {}))
    if log_weights is not None:
        # These two belong to the prior that was sampled.
        stats = {name: x for name, x in stats.items() if name not in ("lp", "energy")}
        draws, stats = (_resampled(part, np.asarray(log_weights)) for part in (draws, stats))
    groups = {"posterior": draws, "sample_stats": stats}
    kept: dict[str, Any] = {}
    if any(x is not None for x in (posterior.source, model, data)):
        source = source_of(posterior, model, data, inputs)
        groups["observed_data"], groups["log_likelihood"], kept = _data(
            source, draws, log_likelihood
        )
    dims = dict(dims or {})
    if unknown := [name for name in dims if not any(name in group for group in groups.values())]:
        raise ValueError(f"dims has the unknown {', '.join(map(repr, unknown))}.")
    labels: dict[Any, Any] = dict(coords or {})
    for name, places in kept.items():
        labels.setdefault(_axes(name, 1, dims)[0], places)

    def dataset(group: str) -> Any:
        lead, variables = () if group == "observed_data" else _SAMPLE_DIMS, {}
        for name, x in groups[group].items():
            axes = _axes(name, x.ndim - len(lead), {} if group == "sample_stats" else dims)
            if group != "log_likelihood" and len(axes) > x.ndim - len(lead):
                raise ValueError(f"dims[{name!r}] names more axes than its {x.ndim - len(lead)}.")
            variables[_plain(name)] = (*lead, *axes)[: x.ndim], np.asarray(x)
        attrs = {"inference_library": "jaxbayes", "status": Status(int(posterior.status)).name}
        bare = xarray.Dataset(variables, attrs=attrs)
        return bare.assign_coords({k: labels.get(k, np.arange(n)) for k, n in bare.sizes.items()})

    return xarray.DataTree.from_dict({group: dataset(group) for group in groups if groups[group]})


def _plain(name: str) -> str:
    """A slash, as numpyro's `scope` writes, would be a path in a DataTree."""
    return name.replace("/", ".")


def _axes(name: str, count: int, dims: Mapping[str, Sequence[str]]) -> list[str]:
    given = dims.get(name, ())
    named = [given] if isinstance(given, str) else list(given)
    return named + [f"{_plain(name)}_dim_{axis}" for axis in range(len(named), count)]


def _resampled(arrays: dict[str, Any], log_weights: np.ndarray) -> dict[str, Any]:
    """Systematic resampling. Repeats stay side by side, so ArviZ's ESS counts them as such."""
    if not np.all(np.isfinite(top := log_weights.max(1, keepdims=True))):
        raise ValueError("A chain has no draw with any weight. Sample with the new prior.")
    totals = np.cumsum(np.exp(log_weights - top), 1, float)
    marks = (np.arange(totals.shape[1]) + 0.5) / totals.shape[1]
    picks = np.stack([np.searchsorted(total, marks * total[-1]) for total in totals])
    return {k: np.asarray(x)[np.arange(len(picks))[:, None], picks] for k, x in arrays.items()}


def _data(source: Source, draws: dict[str, Any], pointwise: bool) -> tuple[dict, dict, dict]:
    """By block: the data, their log-likelihoods, and the places that a mask has left."""
    shape = next(iter(draws.values())).shape[:2]
    observed, terms, kept = {}, {}, {}
    with working_precision():
        problem = source.model.bind(source.data, source.inputs, priors=False)
        blocks = _blocks(problem, {name: x[0, 0] for name, x in draws.items()})
        size = math.prod(shape) * sum(math.prod(block.shape) for block in blocks)
        if pointwise and size > MAX_POINTWISE:
            raise ValueError(
                f"The pointwise log-likelihood would hold {size:,} numbers, past the limit of "
                f"{MAX_POINTWISE:,}. Pass log_likelihood=False, or keep fewer draws."
            )
        values = _pointwise(problem, flat(draws)) if pointwise else {}
    for block in blocks:
        name, axes = "data" if block.name is None else block.name, block.shape or (1,)
        given = source.data[block.name] if isinstance(source.data, Mapping) else source.data
        x, present = as_masked(given, name)
        x = np.asarray(x if present is None else np.where(present, x, np.nan))
        event = x.shape[len(x.shape) - _event_dim(block) :]
        used: Any = ...
        if block.weights is not None and not np.all(block.weights):
            used = np.broadcast_to(np.asarray(block.weights) != 0, axes)
            kept[name] = np.flatnonzero(used)
        observed[name] = x.reshape(axes + event)[used]
        if pointwise:
            terms[name] = np.asarray(values[block.name]).reshape(shape + axes)[:, :, used]
    return observed, terms, kept


def _event_dim(block: Any) -> int:
    d = block.distribution.view()
    return 1 if getattr(d, "lists_events", False) else d.event_dim


@compiled
def _blocks(problem: Problem, values: dict[str, Array]) -> Any:
    assert problem.likelihood is not None
    return problem.likelihood.blocks(values)


@compiled
def _pointwise(problem: Problem, draws: dict[str, Array]) -> dict[str | None, Array]:
    assert problem.likelihood is not None
    draws = {name: jnp.asarray(x, float_type()) for name, x in draws.items()}
    return map_points(problem.likelihood.pointwise, draws)
