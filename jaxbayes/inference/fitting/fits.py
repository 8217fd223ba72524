"""`fit_map` and `fit_mle`: the mode, its errors, and its derivatives."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxbayes.core import linalg
from jaxbayes.core.arguments import as_key, check_count, is_traced
from jaxbayes.core.compiling import checked
from jaxbayes.core.control import fetch
from jaxbayes.core.kernels import compiled
from jaxbayes.core.precision import working_precision, xp
from jaxbayes.core.status import Finding, Status, static
from jaxbayes.inference.fitting.modes import find_mode, pressed, reached
from jaxbayes.inference.fitting.optimum import optimum_at
from jaxbayes.inference.fitting.search import no_gradient
from jaxbayes.inference.fitting.verdicts import fit_findings
from jaxbayes.inference.probes.rounding import rounding_findings
from jaxbayes.inference.target import log_prior_mass, prepare
from jaxbayes.information.matrix import spread
from jaxbayes.modeling.coordinates import Coordinates
from jaxbayes.modeling.model import Model, require_data, require_model
from jaxbayes.modeling.problem import Problem
from jaxbayes.summaries.digits import format_value


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """The result of `fit_map` or `fit_mle`.

    Attributes:
        params: The mode, by name.
        std: Its standard errors, from the curvature of the log-density in these parameters.
        covariance: The inverse of that curvature, with rows in the order of `names`.
        log_density: The log posterior, or the log-likelihood, at the mode.
        at_bound: For each name, which entries ended on a bound.
        steps: How many steps the optimizer took.
        status: `Status` bits.
        names: One name for each row of `covariance`.
    """

    params: dict[str, Any]
    std: dict[str, Any]
    covariance: Any
    log_density: Any
    at_bound: dict[str, Any]
    steps: Any
    status: Any
    names: tuple[str, ...] = static()

    def __repr__(self) -> str:
        if is_traced(self.status) or np.ndim(self.status):
            return f"Fit(params={self.params}, status={self.status})"
        lines = []
        for name in dict.fromkeys(label.partition("[")[0] for label in self.names):
            for index in np.ndindex(np.shape(self.params[name])):
                value, std = (float(np.asarray(x[name])[index]) for x in (self.params, self.std))
                label = f"{name}[{','.join(map(str, index))}]" if index else name
                note = " (at its bound)" * bool(np.asarray(self.at_bound[name])[index])
                lines.append(
                    f"  {label} = {format_value(value, std)} ± {format_value(std, std)}{note}"
                )
        if len(lines) > 40:
            lines[20:-10] = ["  ..."]
        status = Status(int(self.status)).name
        return "\n".join([f"Fit(log_density={self.log_density:.8g}, status={status})", *lines])


def fit_map(
    model: Model,
    data: Any,
    *,
    inputs: Mapping[str, Any] | None = None,
    init: Mapping[str, Any] | None = None,
    optimizer: optax.GradientTransformation | None = None,
    starts: int = 1,
    key: Array | None = None,
    dtype: Any = None,
) -> Fit:
    r"""The posterior's mode, $\arg\max_\theta p(x \mid \theta)\, p(\theta)$.

    It is the mode in the parameters as you wrote them, with no Jacobian. It is differentiable in
    the data, the inputs, the bounds and the prior's numbers.

    Args:
        model: The model.
        data: The observed values, or a dict of them by block.
        inputs: The likelihood's other arguments.
        init: Values that replace some or all of the `Param`s' rough ones as the start.
        optimizer: An optax optimizer, in place of L-BFGS. It works in coordinates whose unit is a
            standard error. Within one of those of the top, L-BFGS takes over.
        starts: How many starts to try. The others are scattered about the first, and the highest
            mode wins.
        key: The random key that scatters them. Without it they are the same at each call.
        dtype: `jnp.float32` opts out of the float64 of an eager call.

    Examples:
        >>> params = {"rate": jb.Param(1.0, lower=0)}
        >>> model = jb.Model(lambda rate: dist.Poisson(rate), params, jb.priors.jeffreys())
        >>> print(jb.fit_map(model, 4).params["rate"].round(6))
        3.5
    """
    with working_precision(dtype):
        return _fit(
            require_model(model).bind(require_data(data), inputs, init=init), optimizer, starts, key
        )


def fit_mle(
    model: Model,
    data: Any,
    *,
    inputs: Mapping[str, Any] | None = None,
    init: Mapping[str, Any] | None = None,
    optimizer: optax.GradientTransformation | None = None,
    starts: int = 1,
    key: Array | None = None,
    dtype: Any = None,
) -> Fit:
    r"""The maximum-likelihood estimate, $\arg\max_\theta p(x \mid \theta)$, within the bounds.

    The prior counts only through its support. The arguments are those of `fit_map`.

    Examples:
        >>> params = {"rate": jb.Param(1.0, lower=0)}
        >>> model = jb.Model(lambda rate: dist.Poisson(rate), params, jb.priors.jeffreys())
        >>> print(jb.fit_mle(model, 4).std["rate"].round(6))
        2.0
    """
    with working_precision(dtype):
        problem = require_model(model).bind(require_data(data), inputs, init=init, priors=False)
        return _fit(problem, optimizer, starts, key)


def _fit(problem: Problem, optimizer: Any, starts: int, key: Any) -> Fit:
    if optimizer is not None and not isinstance(optimizer, optax.GradientTransformation):
        raise TypeError(f"optimizer must be an optax optimizer, not {optimizer!r:.60}.")
    problem.layout.check_dense()
    shape = check_count(starts, "starts") - 1, problem.layout.size
    quantiles: Any = np.zeros(shape)
    if starts > 1:
        quantiles = fetch(
            _latin_hypercube(jax.random.key(0) if key is None else as_key(key), shape)
        )
    fit = _optimize(problem, quantiles, optimizer)
    names = problem.layout.names
    ordered: Any = {
        f: {k: getattr(fit, f)[k] for k in names} for f in ("params", "std", "at_bound")
    }
    return dataclasses.replace(fit, **ordered)


def _stratified(key: Array, shape: tuple[int, int]) -> Array:
    shuffle, jitter = jax.random.split(key)
    strata = jnp.broadcast_to(jnp.arange(shape[0])[:, None], shape)
    strata = jax.random.permutation(shuffle, strata, independent=True)
    return (strata + jax.random.uniform(jitter, shape, minval=0.05, maxval=0.95)) / shape[0]


_latin_hypercube = compiled(_stratified, "shape")


@checked("optimizer", on_host=True)
def _optimize(problem: Problem, quantiles: Array, optimizer: Any) -> tuple[Fit, list[Finding]]:
    layout = problem.layout
    start, findings = prepare(problem)
    mode, wide = find_mode(problem, start, quantiles, optimizer)
    bound = reached(mode, start.axes)
    free, optimum = xp.isnan(bound), optimum_at(problem, start, mode, wide, bound)
    findings += [
        no_gradient(mode),
        *rounding_findings(problem, start, mode, pressed(mode, start.axes) == 0),
        *fit_findings(problem, start, mode, optimum, free),
    ]
    if start.structures:
        params, std, factor = fetch(_structured(start, optimum.entries, optimum.factor))
    else:
        params, factor = layout.unflatten(optimum.entries), optimum.factor
        std = layout.unflatten(linalg.row_norms(factor))
    at_bound = {
        slot.name: np.zeros(slot.shape, bool) if slot.tie else flags.reshape(slot.shape)
        for slot, flags in zip(layout.slots, layout.split(~free).values(), strict=True)
    }
    height = optimum.top.height - fetch(log_prior_mass(problem))[0]
    covariance = factor @ factor.T
    fit = Fit(params, std, covariance, height, at_bound, mode.steps, np.int32(0), layout.labels)
    return fit, findings


@compiled
def _structured(start: Coordinates, entries: Array, factor: Array) -> tuple[Any, Any, Array]:
    """Carry a mode and its errors from the entries of a simplex, say, to the user's values."""
    layout, params = start.layout, start.values(entries)
    factor = jax.jacfwd(lambda x: layout.flatten(start.values(x)))(entries) @ factor
    return params, spread(layout, layout.flatten(params), factor), factor
