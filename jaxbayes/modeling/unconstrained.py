"""A model's posterior on the whole of Rⁿ, in the form that other libraries' samplers take."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbayes.core.arguments import as_floats, check_names
from jaxbayes.core.kernels import compiled
from jaxbayes.core.precision import float_type, is_eager, to_caller, working_precision
from jaxbayes.core.status import static
from jaxbayes.core.streamlining import streamline_with_gradient
from jaxbayes.modeling.coordinates import Coordinates
from jaxbayes.modeling.problem import Problem


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Unconstrained:
    """What `Model.unconstrained` returns. Its methods work in float64 when called eagerly, and in
    the caller's precision under `jit` and `grad`.

    Attributes:
        init: The vector `u` at the start. It is zero.
        names: One name for each entry of `u`.
    """

    init: Any
    problems: dict[str, Problem]
    log_mass: Any
    names: tuple[str, ...] = static()

    def log_density(self, u: Any) -> Any:
        """The model's `log_posterior` at `constrain(u)`, plus the log of the Jacobian."""
        with working_precision():
            if np.shape(u := as_floats(u, "u")) != self.init.shape:
                raise ValueError(f"u has shape {u.shape}, not {self.init.shape}.")
            return _returned(log_density(self._problem, u, self.log_mass))

    def constrain(self, u: Any) -> dict[str, Any]:
        """The parameters at `u`, by name. Leading axes, such as (chain, draw), are kept."""
        with working_precision():
            if np.shape(u := as_floats(u, "u"))[-1:] != self.init.shape:
                raise ValueError(f"u has shape {u.shape}, but must end in {self.init.shape}.")
            values = _returned(_constrain(self._problem, u))
            return {name: values[name] for name in self._problem.layout.names}

    def unconstrain(self, params: Mapping[str, Any]) -> Any:
        """The inverse of `constrain`, at one point."""
        with working_precision():
            check_names(params, self._problem.layout.names, "params")
            values = {name: as_floats(x, f"params[{name!r}]") for name, x in params.items()}
            return _returned(_unconstrain(self._problem, values))

    @property
    def _problem(self) -> Problem:
        return self.problems[float_type().name]

    def __repr__(self) -> str:
        return f"Unconstrained({', '.join(self.names[:20])}{', ...' * (len(self.names) > 20)})"


def _returned(result: Any) -> Any:
    return to_caller(result) if is_eager() else result


@compiled
def log_density(problem: Problem, u: Array, log_mass: Any) -> Array:
    return _with_jacobian(problem, u)[0] - log_mass


@streamline_with_gradient
def _with_jacobian(problem: Problem, u: Array) -> tuple[Array, None]:
    coordinates, u = Coordinates.of(problem.params, problem.layout), u.astype(float_type())
    return problem.log_density(coordinates(u)) + coordinates.log_jacobian(u), None


@compiled
def _constrain(problem: Problem, u: Array) -> dict[str, Array]:
    rows = u.reshape(-1, u.shape[-1]).astype(float_type())
    values = jax.vmap(Coordinates.of(problem.params, problem.layout))(rows)
    return {name: x.reshape(u.shape[:-1] + x.shape[1:]) for name, x in values.items()}


@compiled
def _unconstrain(problem: Problem, values: dict[str, Any]) -> Array:
    coordinates = Coordinates.of(problem.params, problem.layout)
    values = {name: jnp.asarray(x, float_type()) for name, x in values.items()}
    return coordinates.axes.inverse(coordinates.entries(values))
