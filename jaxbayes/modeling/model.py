"""`Model`: a likelihood, its parameters and their prior."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbayes.core.arguments import as_key, check_names
from jaxbayes.core.compiling import checked
from jaxbayes.core.precision import float_type, is_eager, working_precision
from jaxbayes.core.status import Finding, Status, fault, warn
from jaxbayes.core.streamlining import streamline_with_gradient
from jaxbayes.core.views import fresh_views
from jaxbayes.likelihoods.calling import bind, distribution_findings, signature_order
from jaxbayes.likelihoods.parameters import (
    Layout,
    Param,
    as_params,
    outside_bounds,
    values_like,
    values_of,
)
from jaxbayes.likelihoods.simulation import simulator
from jaxbayes.modeling.coordinates import Coordinates
from jaxbayes.modeling.prior_kinds import Prior, Scope, as_prior
from jaxbayes.modeling.problem import Problem
from jaxbayes.modeling.unconstrained import Unconstrained, log_density


@jax.tree_util.register_pytree_node_class
class Model:
    """A likelihood, its parameters and their prior. Immutable, and a pytree of its numbers.

    Args:
        likelihood: Called as `likelihood(**params, **inputs)`. It returns a numpyro distribution,
            or a dict of them for independent blocks of data.
        params: A `Param`, or a bare rough value, for each name.
        prior: One prior for all parameters, or a dict from a name, or a tuple of names, to a
            prior. A prior is a numpyro distribution, one of `jb.priors`, or a function of its
            parameters that gives a log-density. Its support narrows the `Param`'s.

    Examples:
        >>> model = jb.Model(lambda x: dist.Poisson(x), {"x": 1.0}, dist.Exponential(1.0))
        >>> print(model.log_posterior({"x": 2.0}, 0).round(6))
        -4.0
    """

    likelihood: Callable[..., Any]
    _declared: dict[str, Param]
    _priors: list[Prior]
    _groups: tuple[tuple[str, ...], ...]
    _names: tuple[str, ...]

    def __init__(
        self, likelihood: Callable[..., Any], params: Mapping[str, Any], prior: Any
    ) -> None:
        declared = as_params(params)
        names = signature_order(likelihood, declared)
        given = prior if isinstance(prior, Mapping) else {names: prior}
        keyed = {(key,) if isinstance(key, str) else key: item for key, item in given.items()}
        if not all(isinstance(group, tuple) and group for group in keyed):
            raise TypeError("The keys of prior must be names, or tuples of names.")
        covered = [name for key in given for name in ((key,) if isinstance(key, str) else key)]
        check_names(covered, names, "prior")
        if twice := sorted({name for name in covered if covered.count(name) > 1}):
            raise ValueError(f"prior covers {', '.join(map(repr, twice))} more than once.")
        groups = tuple(sorted(keyed, key=lambda group: names.index(group[0])))
        priors = [as_prior(keyed[group]) for group in groups]
        self._fill(likelihood, names, groups, declared, priors)
        Layout.of(self.params)  # so that a clash between a prior and its parameters shows now

    @property
    def params(self) -> dict[str, Param]:
        """Each `Param`, narrowed to its prior's support, in the order of the signature."""
        params = {name: self._declared[name] for name in self._names}
        for prior, names in zip(self._priors, self._groups, strict=True):
            params |= prior.narrow(Scope(names, params))
        return params

    @property
    def prior(self) -> dict[str | tuple[str, ...], Prior]:
        """Each prior, by the name or names that it covers."""
        return {g if g[1:] else g[0]: p for g, p in zip(self._groups, self._priors, strict=True)}

    def with_prior(self, prior: Any) -> "Model":
        """The same model under another prior. A dict may name only some of the parameters."""
        if isinstance(prior, Mapping):
            named = {name for key in prior for name in (key if isinstance(key, tuple) else (key,))}
            prior = dict(prior)
            for old, names in zip(self._priors, self._groups, strict=True):
                if not (kept := tuple(name for name in names if name not in named)):
                    continue
                if kept != names and not old.factorizes(Scope(names, self._declared)):
                    raise ValueError(
                        f"{', '.join(names)} share a joint prior, so prior must cover "
                        f"{', '.join(kept)} too."
                    )
                prior[kept] = old
        return Model(self.likelihood, self._declared, prior)

    def log_likelihood(
        self, params: Mapping[str, Any], data: Any, *, inputs: Any = None, dtype: Any = None
    ) -> Any:
        """log p(data | params). It is -inf outside the bounds, or the data's support."""
        with working_precision(dtype):
            problem = self.bind(require_data(data), inputs, priors=False)
            return _log_density(problem, self._values(params))

    def log_prior(
        self, params: Mapping[str, Any], *, inputs: Any = None, data: Any = None, dtype: Any = None
    ) -> Any:
        """log p(params), normalised where that is known. Only the shapes of `data` are read."""
        with working_precision(dtype):
            return _log_density(self.bind(data, inputs, shapes_only=True), self._values(params))

    def log_posterior(
        self, params: Mapping[str, Any], data: Any, *, inputs: Any = None, dtype: Any = None
    ) -> Any:
        """The sum of `log_likelihood` and `log_prior`."""
        with working_precision(dtype):
            return _log_density(self.bind(require_data(data), inputs), self._values(params))

    def simulate(
        self,
        key: Array,
        params: Mapping[str, Any],
        *,
        inputs: Any = None,
        data: Any = None,
        dtype: Any = None,
    ) -> Any:
        """Draw a data set, shaped like `data` if that is given. An eager call keeps its masks."""
        with working_precision(dtype):
            key, at = as_key(key), self.at(params)
            draw, remask = simulator(self.likelihood, at, inputs, data)
            # Not compiled whole: the length of a list of events is known only once it is drawn.
            return remask(_simulated(*draw(key, values_of(at)), at))

    def unconstrained(
        self, data: Any, *, inputs: Any = None, init: Mapping[str, Any] | None = None
    ) -> Unconstrained:
        r"""The posterior in coordinates $u \in \mathbb{R}^n$, for a sampler such as BlackJAX's.

        The result has `log_density(u)`, which is $\log p(x, \theta(u)) + \log |d\theta / du|$, the
        start `init`, and `constrain(u)`, which is $\theta(u)$. A bounded entry has a log or logit
        coordinate, and a free one is counted in units of its rough value. `init` replaces rough
        values, as in `jb.fit_map`.

        Examples:
            >>> model = jb.Model(lambda x: dist.Poisson(x), {"x": 2.0}, dist.Exponential(1.0))
            >>> target = model.unconstrained(3)
            >>> print(jax.jit(jax.grad(target.log_density))(target.init + 1).round(2))
            [-6.87]
            >>> print(target.constrain(target.init)["x"])
            2.0
        """
        problems, caller = {}, float_type()
        heights: list[Any] = []
        # A traced program holds its precision, and an eager call and the caller's `jit` may differ.
        for dtype in dict.fromkeys([np.dtype(float), caller] if is_eager() else [caller]):
            with working_precision(dtype):
                problem = problems[dtype.name] = self.bind(require_data(data), inputs, init=init)
                u = np.zeros(problem.layout.size, caller)
                if not heights:
                    log_mass = _start_of(problem)
                heights.append(log_density(problem, u, log_mass))
        if len(heights) > 1 and not np.isclose(
            float(heights[1]), float(heights[0]), rtol=1e-4, atol=0.1
        ):
            warn(
                "In float32, which a sampler's jit will use, the log-density at the start is "
                f"{float(heights[1]):.6g} in place of {float(heights[0]):.6g}. Turn on x64 "
                "(jax_enable_x64), or subtract offsets from the data and rescale them."
            )
        return Unconstrained(u, problems, log_mass, problem.layout.labels)

    def at(self, values: Mapping[str, Any], name: str = "params") -> dict[str, Param]:
        """The model's `Param`s, with `values` in place of their rough ones."""
        values = self._values(values, name)
        return {k: fresh_views(p).replace(init=values[k]) for k, p in self.params.items()}

    def bind(
        self,
        data: Any,
        inputs: Any = None,
        *,
        init: Mapping[str, Any] | None = None,
        priors: bool = True,
        shapes_only: bool = False,
    ) -> Problem:
        """The model with its data, for a kernel. Call it inside `working_precision`."""
        params = self.params
        if init is not None:
            if not isinstance(init, Mapping):
                raise TypeError(f"init must be a dict from names to values, not {init!r:.60}.")
            start = self._values({k: p.init for k, p in params.items()} | dict(init), "init")
            params = {name: param.replace(init=start[name]) for name, param in params.items()}
        terms = list(zip(self._priors, self._groups, strict=True)) if priors else []
        likelihood = None
        if not shapes_only or any(prior.needs_likelihood for prior, _ in terms):
            likelihood = bind(self.likelihood, params, inputs, data, shapes_only=shapes_only)
        bound = [prior.bind(Scope(names, params)) for prior, names in terms]
        params, bound = {name: fresh_views(p) for name, p in params.items()}, fresh_views(bound)
        return Problem(likelihood, params, bound, tuple(g for _, g in terms), Layout.of(params))

    def _values(self, values: Any, name: str = "params") -> dict[str, Any]:
        return values_like(values, {key: self._declared[key] for key in self._names}, name)

    def _fill(self, *fields: Any) -> None:
        names = ("likelihood", "_names", "_groups", "_declared", "_priors")
        vars(self).update(zip(names, fields, strict=True))

    def tree_flatten(self) -> tuple[Any, Any]:
        return (self._declared, self._priors), (self.likelihood, self._names, self._groups)

    @classmethod
    def tree_unflatten(cls, structure: Any, children: Any) -> "Model":
        model = object.__new__(cls)
        model._fill(*structure, *children)
        return model

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("A Model is immutable. Make a new one.")

    def __repr__(self) -> str:
        name = getattr(self.likelihood, "__name__", type(self.likelihood).__name__)
        return f"Model({name}, { {k: self._declared[k] for k in self._names} }, {self.prior})"


def require_data(data: Any) -> Any:
    if data is None:
        raise TypeError("data is None. Pass the observed values.")
    return data


def require_model(model: Any) -> Model:
    if not isinstance(model, Model):
        raise TypeError(f"model must be a jb.Model(likelihood, params, prior), not {model!r:.60}.")
    return model


@checked()
@streamline_with_gradient
def _log_density(problem: Problem, values: dict[str, Any]) -> tuple[Array, list[Finding]]:
    values = {name: jnp.asarray(x, float_type()) for name, x in values.items()}
    likelihood, findings, possible = problem.likelihood, [], problem.allows(values)
    undefined = jnp.stack([jnp.isnan(x).any() for x in values.values()])
    findings.append(fault(Status.INVALID_INPUT, undefined, "$names is NaN.", labels=tuple(values)))
    if likelihood is not None and likelihood.data is not None:
        findings += likelihood.data_findings(values, support=False)
    if likelihood is not None:
        possible &= likelihood.is_valid(values)
    value = problem.log_density(values) - problem.log_prior_mass()[0]
    # A Jeffreys prior may be zero at special values; it is a fault only if it is at the start too.
    start = values_of(problem.params)
    at_start = jax.lax.cond(
        value == -jnp.inf,
        jax.lax.stop_gradient(problem).log_prior,
        lambda _: jnp.zeros_like(value),
        jax.lax.stop_gradient(start),
    )
    for found in problem.prior_findings(values):
        counts = possible & ((found.status != Status.SINGULAR) | (at_start == -jnp.inf))
        findings.append(dataclasses.replace(found, found=found.found & counts))
    message = "The log-density is NaN. Check the inputs, and the likelihood at these parameters."
    findings.append(fault(Status.INVALID_INPUT, possible & jnp.isnan(value), message))
    return jnp.where(possible, value, -jnp.inf), findings


@checked()
def _start_of(problem: Problem) -> tuple[Array, list[Finding]]:
    """The log of the priors' mass, and the faults that would stop a sampler at its start."""
    likelihood, start = problem.likelihood, Coordinates.of(problem.params, problem.layout)
    assert likelihood is not None
    values = start.values(start.axes.anchor)
    message = "The log-density is not finite at the start. Check the data, or start elsewhere."
    return problem.log_prior_mass()[0], [
        outside_bounds(problem.params, "The start of $names is outside its bounds or support."),
        *likelihood.data_findings(values),
        *distribution_findings(likelihood.blocks(values)),
        *problem.prior_findings(values),
        fault(Status.INVALID_INPUT, ~jnp.isfinite(problem.log_density(values)), message),
    ]


@checked()
def _simulated(data: Any, blocks: Any, params: dict[str, Param]) -> tuple[Any, list[Finding]]:
    outside = outside_bounds(params, "The value of $names is not finite, or is outside its bounds.")
    return data, [outside, *distribution_findings(blocks)]
