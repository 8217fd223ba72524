"""Pictures of a model: what its prior does to the likelihood, and its Jeffreys prior."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbayes.core.arguments import as_floats
from jaxbayes.core.kernels import compiled
from jaxbayes.core.precision import working_precision
from jaxbayes.core.programs import Program, trace
from jaxbayes.information import log_jeffreys
from jaxbayes.modeling.model import Model, require_data, require_model
from jaxbayes.modeling.prior_kinds import limits as bounds_of
from jaxbayes.modeling.problem import Problem
from jaxbayes.plot import canvas
from jaxbayes.plot.sources import listed, source
from jaxbayes.plot.views import ceiling
from jaxbayes.summaries import quantile
from jaxbayes.summaries.sets import Options

_POINTS, _SIDE, _ZOOMS = 512, 48, 5


def prior_to_posterior(
    model: Model,
    data: Any,
    name: str | None = None,
    *,
    inputs: Any = None,
    at: Mapping[str, Any] | None = None,
    posterior: Any = None,
    weights: Any = None,
    ax: Any = None,
    limits: Any = None,
    label: str | None = None,
) -> Any:
    r"""The prior, the likelihood and their product on one axis: the picture of Eddington bias.

    $$p(\theta \mid d) \propto p(d \mid \theta)\, p(\theta)$$

    Each curve has its own scale, because neither factor need have a finite area. Any other
    parameters are held fixed, and the title says so.

    Args:
        model: A `jb.Model`.
        data: The observed data.
        name: A scalar parameter. It may be left out if the model has one.
        inputs: The likelihood's other arguments.
        at: The values at which the other parameters are held.
        posterior: A posterior, or flat draws. Its marginal is drawn too, and its medians stand for
            the values that `at` doesn't give.
        weights: The weights of those draws.
        ax: The matplotlib axes to draw on. By default, those of a new figure.
        limits: The range to show.
        label: The axis label, which may hold `$maths$`. By default the name, as plain text.

    Returns:
        The axes.

    Examples:
        >>> params = {"flux": jb.Param(4.0, lower=1.0)}
        >>> model = jb.Model(lambda flux: dist.Normal(flux, 1.0), params, jb.priors.power_law(-2.5))
        >>> [line.get_label() for line in jb.plot.prior_to_posterior(model, 5.0).lines]
        ['prior', 'likelihood', 'posterior']
    """
    params = require_model(model).params
    name = next(iter(params)) if name is None and len(params) == 1 else name
    if name is None or name not in params or np.ndim(params[name].init):
        raise ValueError(f"name must be a scalar parameter of {listed([*params])}, not {name!r}.")
    values, view = {name: params[name].init}, None
    if posterior is not None:
        found = source(
            posterior,
            Options(weights=weights, bounds={name: (params[name].lower, params[name].upper)}),
        )
        view = found.view(found.only(name))
        for key in params.keys() & set(found.names):
            medians = [found.view(entry).quantiles(0.5)[1] for entry in found.select(key)]
            values[key] = np.reshape(medians, np.shape(params[key].init))
    values |= at or {}
    if missing := [key for key in params if key not in values]:
        raise ValueError(f"Say where to hold {listed(missing)}: pass at=, or posterior=.")
    # An eager call, for its messages about the data and the values.
    model.log_posterior(values, require_data(data), inputs=inputs)

    with working_precision():
        problem = model.bind(data, inputs)
        values = {key: np.asarray(as_floats(value, key), float) for key, value in values.items()}
        bounds = tuple(map(float, bounds_of(params[name])))

        def curves(x: np.ndarray) -> np.ndarray:
            logs = np.asarray(_log_factors(problem, values, x, name=name))
            return np.where(np.isfinite(logs) & (x >= bounds[0]) & (x <= bounds[1]), logs, -np.inf)

        given = None if limits is None else canvas.as_limits(limits, "limits")
        low, high = given or _window(curves, float(values[name]), *bounds)
        x = low + (high - low) * (np.arange(_POINTS) + 0.5) / _POINTS
        logs = curves(x)
    logs = np.stack([*logs, logs.sum(0)])
    if not np.isfinite(logs[2]).any():
        raise ValueError(f"The posterior is zero from {low:g} to {high:g}. Check limits and at.")
    heights = np.exp(logs - logs.max(1, keepdims=True))
    heights /= [[ceiling(x, row) or 1] for row in heights]
    # A steep prior runs off the top, or else it would be flat on the floor where the mass is.
    median = np.searchsorted(np.cumsum(heights[2]), heights[2].sum() / 2)
    heights[0] = np.exp(np.minimum(logs[0] - min(logs[0].max(), logs[0, median] + np.log(5)), 5))

    ax = canvas.axes(ax)
    handles = [
        *ax.plot(x, heights[0], ":", color="0.35", label="prior"),
        *ax.plot(x, heights[1], "--", color="C1", label="likelihood"),
        *ax.plot(x, heights[2], color="C0", label="posterior"),
    ]
    ax.fill_between(x, heights[2], color="C0", alpha=0.15, linewidth=0)
    if view is not None:
        grid, density = view.curve(low, high)
        handles += ax.plot(
            grid, density / ceiling(grid, density), "C2", linewidth=1, label="marginal"
        )
    if others := [key for key in params if key != name]:
        ax.set_title(canvas.literal(f"with {listed(others)} held fixed", 60), fontsize="small")
    ax.set(xlim=(low, high), ylim=(0, 1.25), yticks=[], ylabel="density (own scale)")
    canvas.name_axis(ax.xaxis, name, label)
    words = [line.get_label() for line in handles]
    canvas.legend(ax, handles, words, loc="upper right", ncols=len(words))
    return ax


def _along(problem: Problem, values: dict[str, Any], xs: Any, *, name: str) -> Any:
    """The log prior and the log-likelihood at each of `xs`."""

    def at(x: Any) -> Any:
        point = values | {name: x}
        return jnp.stack([problem.log_prior(point), problem.log_likelihood(point)])

    return jax.lax.map(at, xs).T


_log_factors = compiled(_along, "name")


def _window(
    curves: Callable[[np.ndarray], np.ndarray], start: float, lower: float, upper: float
) -> tuple[float, float]:
    """A range with the bulk of the posterior and the likelihood's peak, found by zooming in."""
    steps = (abs(start) or 1) * np.geomspace(1e-15, 1e15, _POINTS // 4)
    near = [end if np.isfinite(end) else start for end in (lower, upper)]
    x = np.sort(np.concatenate([start - steps, start + steps, near[0] + steps, near[1] - steps]))
    logs = curves(x)
    for _ in range(_ZOOMS):
        total = logs.sum(0)
        if not np.isfinite(total).any():
            raise ValueError("The posterior is zero wherever it was tried. Pass limits.")
        mass = np.exp(total - total.max()) * np.gradient(x)
        low, high = quantile(x, [0.002, 0.998], weights=mass)
        if high - low > 1e-3 * steps[-1]:
            raise ValueError("The posterior doesn't fall off, so it may be improper. Pass limits.")
        low, high = np.max(x[x < low], initial=x[0]), np.min(x[x > high], initial=x[-1])
        more = np.linspace(2 * low - high, 2 * high - low, _POINTS)
        x, index = np.unique(np.append(x, more), return_index=True)
        logs = np.append(logs, curves(more), axis=1)[:, index]
    span = high - low
    likely = x[logs[1] > logs[1].max() - 4.5]
    low, high = np.clip(likely[0], low - span, low), np.clip(likely[-1], high, high + span)
    margin = 0.05 * (high - low)
    return max(low - margin, lower), min(high + margin, upper)


def jeffreys(
    likelihood: Any,
    limits: Mapping[str, Any],
    *,
    at: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
    data: Any = None,
    method: str = "auto",
    key: Any = None,
    log: bool = False,
    ax: Any = None,
    labels: Mapping[str, str] | None = None,
    color: Any = None,
) -> Any:
    r"""The Jeffreys prior $\sqrt{\det I}$ of one parameter as a curve, or of two as a map.

    Both are relative to the greatest value shown.

    Args:
        likelihood: A likelihood, or a `jb.Model`.
        limits: The range to show for each of one or two scalar parameters, by name.
        at: The values at which any other parameters are held. They count as known.
        inputs: The likelihood's other arguments.
        data: Data whose shapes and masks say how many draws each block has.
        method: As for `jb.fisher`.
        key: As for `jb.fisher`.
        log: Whether the axes are logarithmic. The density is still that of the parameters.
        ax: The matplotlib axes to draw on. By default, those of a new figure.
        labels: Axis labels by name, which may hold `$maths$`.
        color: A matplotlib colour for the curve, or a colour map for the map.

    Returns:
        The axes.

    Examples:
        >>> ax = jb.plot.jeffreys(lambda rate: dist.Poisson(rate), {"rate": (1, 4)})
        >>> print(ax.lines[0].get_ydata()[-1].round(2))
        0.5
    """
    likelihood = likelihood.likelihood if isinstance(likelihood, Model) else likelihood
    if not isinstance(limits, Mapping) or len(limits) not in (1, 2):
        raise ValueError("limits must be a dict with (lower, upper) for one or two parameters.")
    ends = {name: canvas.as_limits(pair, f"limits[{name!r}]") for name, pair in limits.items()}
    if log and min(low for low, _ in ends.values()) <= 0:
        raise ValueError("limits must be positive on logarithmic axes.")
    # The ends are left out, because the information is often infinite on a bound.
    size = _POINTS // 2 if len(ends) == 1 else _SIDE
    spaced: Any = np.geomspace if log else np.linspace
    grids = [spaced(*pair, 2 * size + 1)[1::2] for pair in ends.values()]
    points = dict(zip(ends, (grid.ravel() for grid in np.meshgrid(*grids)), strict=True))
    held = {name: value for name, value in (at or {}).items() if name not in ends}

    def log_prior(point: Any) -> Any:
        return log_jeffreys(
            likelihood, point, inputs={**(inputs or {}), **held}, data=data, method=method, key=key
        )

    middle = {name: grid[size // 2] for name, grid in zip(ends, grids, strict=True)}
    with working_precision():
        logs = np.asarray(_mapped(trace(log_prior, middle), points))
    if not np.isfinite(logs).any():
        log_prior(middle)  # An eager call names the cause.
        raise ValueError("The Jeffreys prior is zero or undefined all over these limits.")
    logs = np.ma.masked_invalid(logs - logs[np.isfinite(logs)].max())

    ax = canvas.axes(ax, (5.0, 3.2) if len(ends) == 1 else (5.0, 3.9))
    ax.set(**{"xscale": "log", "yscale": "log"} if log else {})
    if len(ends) == 1:
        ax.plot(grids[0], np.exp(logs.filled(np.nan)), color=color)
        ax.set(ylabel="Jeffreys prior (relative)", **{} if log else {"ylim": (0, 1.05)})
    else:
        decades = logs.reshape(size, size) / np.log(10)
        # A flat prior gets one band, not a map of its rounding.
        levels = (
            canvas.optional("matplotlib.ticker")
            .MaxNLocator(12)
            .tick_values(min(decades.min(), -0.01), 0)
        )
        stretched = [
            np.r_[low, grid, high] for grid, (low, high) in zip(grids, ends.values(), strict=True)
        ]
        padded = np.pad(decades.filled(np.nan), 1, "edge")
        bands = ax.contourf(*stretched, padded, levels, cmap=color or "viridis")
        ax.figure.colorbar(bands, ax=ax, label=r"$\log_{10}$ Jeffreys prior (relative)")
    for side, (name, pair) in zip("xy", ends.items(), strict=False):
        ax.set(**{f"{side}lim": pair})
        canvas.name_axis(getattr(ax, f"{side}axis"), name, (labels or {}).get(name))
    return ax


@compiled
def _mapped(program: Program, points: Any) -> Any:
    return jax.lax.map(program, points)
