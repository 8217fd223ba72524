"""Checks by simulation from a model: the coverage of intervals, and the parametric bootstrap."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from jaxbayes import inference
from jaxbayes.checks.samples import TestResult
from jaxbayes.checks.tables import entries, render
from jaxbayes.core.arguments import (
    as_floats,
    as_key,
    as_masked,
    check_choice,
    check_count,
    check_probability,
)
from jaxbayes.core.precision import float_type, is_eager, working_precision, xp
from jaxbayes.core.rows.batching import batch
from jaxbayes.core.status import Status, static
from jaxbayes.inference.posterior import Posterior
from jaxbayes.likelihoods.blocks import data_label
from jaxbayes.likelihoods.calling import Call
from jaxbayes.modeling.model import Model, require_data, require_model


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Coverage:
    """The result of `coverage`. The fractions are dicts by parameter.

    Attributes:
        names: The parameters.
        prob: The intervals' nominal probability.
        fraction: How often the interval held the truth. A failed analysis counts as a miss.
        error: The binomial standard error of `fraction`.
        below: How often the interval lay wholly below the truth.
        above: How often it lay wholly above.
        flagged: How many simulations failed or were doubtful.
        status: The `Status` bits of all of them.
    """

    prob: Any
    fraction: dict[str, Any]
    error: dict[str, Any]
    below: dict[str, Any]
    above: dict[str, Any]
    flagged: Any
    status: Any
    names: tuple[str, ...] = static()

    def __repr__(self) -> str:
        def rows() -> Iterator[list[str]]:
            fields = self.fraction, self.error, self.below, self.above
            for label, *numbers in entries(self.names, *fields):
                yield [label, *(f"{x:.3f}" for x in (self.prob, *numbers))]

        return render(self, ["", "nominal", "fraction", "error", "below", "above"], rows)


def coverage(
    key: Array,
    model: Model,
    truth: Mapping[str, Any] | Callable[[Array], Mapping[str, Any]],
    *,
    data: Any = None,
    inputs: Mapping[str, Any] | None = None,
    prob: float = 0.95,
    interval: str = "hpd",
    method: str | Callable[..., Any] = "auto",
    num_simulations: int = 1000,
    progress: bool | None = None,
) -> Coverage:
    r"""How often a posterior's interval holds the truth, over data simulated from the model.

    $$C = P\left(\theta \in [L(x), U(x)]\right), \qquad x \sim p(x \mid \theta)$$

    At a fixed truth this is the frequentist coverage. With the truth drawn from the model's own
    prior it must equal `prob`, which tests the computation (Cook, Gelman and Rubin 2006).

    Args:
        key: A random key.
        model: The model.
        truth: The true parameters, or a function that draws them from a key.
        data: Only its shapes and masks are read. Without it, each distribution gives one draw.
        inputs: The likelihood's other arguments.
        prob: The intervals' probability.
        interval: `"hpd"` or `"eti"`.
        method: `"integrate"`, `"laplace"` or `"sample"`; `"auto"` integrates up to 3 scalars and
            samples otherwise. Or a function `(key, data)` that gives a posterior, or a dict of
            `(lower, upper)` by parameter.
        num_simulations: How many data sets to analyse, through `jb.batch`.
        progress: Whether to show a bar. By default, only on a terminal or in a notebook.

    Examples:
        >>> model = jb.Model(lambda mu: dist.Normal(mu, 1), {"mu": 0.0}, jb.priors.flat())
        >>> by_eye = lambda key, x: {"mu": (x - 1, x + 1)}
        >>> result = jb.checks.coverage(jax.random.key(0), model, {"mu": 3.0}, method=by_eye)
        >>> print(result.fraction["mu"].round(1))
        0.7
    """
    check_probability(prob, "prob")
    check_choice(interval, "interval", ("hpd", "eti"))
    count = check_count(num_simulations, "num_simulations")
    infer = _method(method, _with_masks(require_model(model), data), inputs)
    if not callable(truth) and is_eager():
        # An impossible truth is then an error with its cause, not a table of NaN.
        model.simulate(key, truth, inputs=inputs, data=data)

    def trial(key: Array, _: Any) -> tuple[dict[str, Array], Array]:
        keys = jax.random.split(key, 3)
        values = {
            k: p.init
            for k, p in model.at(truth(keys[0]) if callable(truth) else truth, "truth").items()
        }
        found = infer(keys[2], model.simulate(keys[1], values, inputs=inputs, data=data))
        ends = getattr(found, interval)(prob) if isinstance(found, Posterior) else found
        if not isinstance(ends, Mapping) or not ends or not set(ends) <= set(values):
            raise TypeError("method must give a posterior, or a dict of intervals by parameter.")
        places = {
            name: jnp.stack(
                [(lo <= values[name]) & (values[name] <= hi), hi < values[name], lo > values[name]]
            )
            for name, (lo, hi) in ends.items()
        }
        failed = jnp.any(jnp.stack([jnp.isnan(x).any() for x in jax.tree.leaves(ends)]))
        status = getattr(found, "status", 0)
        return places, jnp.where(failed & (status == 0), Status.INVALID_INPUT.value, status)

    with working_precision():
        places, statuses = batch(trial, np.arange(count), key=key, progress=progress)
        names = tuple(name for name in model.params if name in places)
        inside, below, above = ({k: places[k][:, i].mean(0) for k in names} for i in range(3))
        # The spread of Jeffreys' posterior for a proportion, which isn't 0 when none is missed.
        smoothed = {name: (count * x + 0.5) / (count + 1) for name, x in inside.items()}
        error = {name: xp.sqrt(p * (1 - p) / (count + 2)) for name, p in smoothed.items()}
        status = xp.bitwise_or.reduce(statuses)
        return Coverage(prob, inside, error, below, above, (statuses != 0).sum(), status, names)


def _method(method: Any, model: Model, inputs: Any) -> Callable[[Array, Any], Any]:
    if callable(method):
        return method
    check_choice(method, "method", ("auto", "integrate", "laplace", "sample"))
    if method == "auto":
        shapes = [np.shape(param.init) for param in model.params.values()]
        method = "sample" if len(shapes) > 3 or any(shapes) else "integrate"
    if method == "sample":
        return lambda key, x: inference.sample(key, model, x, inputs=inputs)
    return lambda _, x: getattr(inference, method)(model, x, inputs=inputs)


def _with_masks(model: Model, data: Any) -> Model:
    """Traced data can't carry a mask, so the likelihood takes it over."""
    named = data if isinstance(data, Mapping) else {} if data is None else {None: data}
    masks = {name: as_masked(x, data_label(name))[1] for name, x in named.items()}
    if all(present is None for present in masks.values()):
        return model

    def masked(d: Any, name: str | None) -> Any:
        if (present := masks.get(name, masks.get(None))) is None:
            return d
        d = d.base_dist if isinstance(d, dist.Independent) else d
        axes = tuple(range(-d.event_dim, 0))
        if np.any(present.any(axes) != present.all(axes)):
            raise ValueError(f"{data_label(name)} is masked in part of an event. Mask whole ones.")
        return d.mask(present.all(axes))

    @functools.wraps(model.likelihood, updated=())
    def likelihood(**arguments: Any) -> Any:
        result = model.likelihood(**arguments)
        if isinstance(result, Mapping):
            return {name: masked(d, name) for name, d in result.items()}
        return masked(result, None)

    return Model(likelihood, model.params, model.prior)


def bootstrap(
    key: Array,
    test: Callable[[Any, Any], Any],
    model: Model,
    data: Any,
    *,
    inputs: Mapping[str, Any] | None = None,
    num_simulations: int = 999,
    progress: bool | None = None,
) -> TestResult:
    r"""A test of fit whose p-value allows for parameters that were fitted to the same data.

    The statistic $T$ is taken at the maximum-likelihood fit. Then $B$ data sets are simulated from
    that fit, and each is fitted and tested in turn (Stute, González Manteiga and Presedo Quindimil
    1993):

    $$p = \frac{1 + \#\{T_b \ge T\}}{1 + B}$$

    A simulation whose fit fails is left out, with a warning.

    Args:
        key: A random key.
        test: A test such as `jb.checks.anderson_darling`, or any function of the data and of what
            the likelihood returns that gives a statistic, larger for a worse fit.
        model: The model. Its prior counts only through its support.
        data: The observed values, or a dict of them by block.
        inputs: The likelihood's other arguments.
        num_simulations: $B$. The least possible p-value is $1 / (1 + B)$.
        progress: Whether to show a bar. By default, only on a terminal or in a notebook.

    Examples:
        >>> model = jb.Model(lambda r: dist.Exponential(r), {"r": 1.0}, jb.priors.log_uniform())
        >>> waits, test = np.linspace(1, 2, 30), jb.checks.anderson_darling
        >>> print(jb.checks.bootstrap(jax.random.key(0), test, model, waits).pvalue)
        0.001
    """
    if not callable(test):
        raise TypeError(
            f"test must be a function, as jb.checks.anderson_darling, not {test!r:.60}."
        )
    key, count = as_key(key), check_count(num_simulations, "num_simulations")
    if isinstance(require_data(data), Mapping):
        data = {name: as_floats(x, data_label(name)) for name, x in data.items()}
    else:
        data = as_floats(data, "data")
    call = Call(require_model(model).likelihood, model.params, inputs, data)

    def statistic(x: Any, params: Mapping[str, Any]) -> Array:
        fitted = {name: d for name, (d, _) in call(params).items()}
        x = jax.tree.map(lambda block: jnp.asarray(block, float_type()), x)
        if len(fitted) == 1:
            result = test(*jax.tree.leaves(x), *fitted.values())
        elif getattr(test, "__module__", "").startswith("jaxbayes."):
            raise TypeError(
                "The likelihood has several blocks, so test must pick one, as in "
                f"`lambda x, d: test(x[{next(iter(fitted))!r}], d[{next(iter(fitted))!r}])`."
            )
        else:
            result = test(x, fitted)
        return jnp.asarray(getattr(result, "statistic", result), float_type())

    def trial(key: Array, _: Any) -> Array:
        x = model.simulate(key, best, inputs=inputs, data=data)
        return statistic(x, inference.fit_mle(model, x, inputs=inputs, init=best).params)

    with working_precision():
        best = inference.fit_mle(model, data, inputs=inputs).params
        # A batch of one compiles the test whole, not step by step.
        found = batch(lambda _: statistic(data, best), np.arange(1), progress=False)[0]
        null = batch(trial, np.arange(count), key=key, progress=progress)
        # Counts give ties, which the rounding of two fits must not break.
        slack = 1e-6 * xp.where(xp.isfinite(found), xp.abs(found), 0)
        pvalue = (1 + (null >= found - slack).sum(0)) / (1 + (~xp.isnan(null)).sum(0))
        return TestResult(
            found, xp.where(xp.isnan(found) | xp.isnan(null).all(0), np.nan, pvalue)[()]
        )
