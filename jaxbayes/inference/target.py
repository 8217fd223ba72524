"""A problem's log-density in unconstrained coordinates, and the checks before any work on it."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbayes.core.control import constant, fetch, specialize, stop_at_faults
from jaxbayes.core.kernels import compiled
from jaxbayes.core.precision import xp
from jaxbayes.core.status import Finding, Status, fault
from jaxbayes.core.streamlining import hoist, streamline
from jaxbayes.likelihoods.calling import distribution_findings
from jaxbayes.likelihoods.parameters import outside_bounds
from jaxbayes.modeling.coordinates import Coordinates
from jaxbayes.modeling.problem import Problem

log_prior_mass = compiled(Problem.log_prior_mass)


def prepare(problem: Problem) -> tuple[Coordinates, list[Finding]]:
    """Coordinates anchored at the start, and its faults. An eager call raises them now."""
    start, findings = fetch(_inspect(problem))
    stop_at_faults(findings)
    return start, findings


def values_at(here: Coordinates, u: Array) -> dict[str, Array]:
    """The parameters at many `u`, which lie along its leading axes."""
    entries, slots = here.axes(u), here.layout.slots
    if here.structures:
        values = fetch(_values(here, entries.reshape(-1, entries.shape[-1])))
    else:
        values = {k: x.T for k, x in here.layout.split(entries.reshape(-1, u.shape[-1]).T).items()}
    return {slot.name: values[slot.name].reshape(u.shape[:-1] + slot.shape) for slot in slots}


_values = compiled(jax.vmap(Coordinates.values, (None, 0)))


def by_parameter(here: Coordinates, exponents: Array) -> dict[str, Any]:
    """A posterior's `bounds` and `tails`, from the tail exponents of each entry and side."""
    limits = here.axes.limits
    exponents = xp.where(xp.isinf(limits), constant(exponents), np.inf).astype(limits.dtype)
    parts = here.layout.split(xp.concatenate([limits, exponents], 1))
    bounds, tails = {}, {}
    for slot in here.layout.slots:
        part = parts[slot.name]
        if slot.name in here.structures:
            simplex = slot.tie == "sums to one"
            row = [0, 1, np.inf, np.inf] if simplex else [-np.inf, np.inf, np.inf, np.inf]
            part = xp.tile(xp.asarray(row, limits.dtype), (math.prod(slot.shape), 1))
        columns = [column.reshape(slot.shape) for column in part.T]
        bounds[slot.name], tails[slot.name] = tuple(columns[:2]), tuple(columns[2:])
    return {"bounds": bounds, "tails": tails}


def loss_of(problem: Problem, start: Coordinates) -> Callable[..., tuple[Array, Array]]:
    """Return `loss(u, anchor, jacobian)`: minus the log-density, and its gradient in `u`.

    `jacobian` is 0 for the density of the user's parameters, and 1 for that of `u`. Where either
    result isn't finite, the loss is inf and the gradient 0.
    """
    size, kind = start.axes.anchor.size, start.axes.anchor.dtype
    kernel = specialize(_loss, (problem, start), xp.zeros(2 * size + 1, kind))

    def loss(u: Array, anchor: Array, jacobian: Any) -> tuple[Array, Array]:
        result = kernel(xp.concatenate([u, anchor, xp.asarray([jacobian], kind)], dtype=kind))
        return result[0], result[1:]

    return loss


def _loss(fixed: tuple[Problem, Coordinates], arguments: Array) -> Array:
    """Arguments and results are one vector each: each array costs an eager call microseconds."""
    problem, start = fixed
    u, anchor = arguments[:-1].reshape(2, -1)
    here = start.at(anchor)

    def log_density(u: Array) -> Array:
        return problem.log_density(here(u)) + arguments[-1] * here.log_jacobian(u)

    value, gradient = streamline(jax.value_and_grad(log_density))(u)
    result = -xp.append(value, gradient)
    return xp.where(
        xp.isfinite(result).all(), result, np.r_[np.inf, np.zeros(u.size)].astype(u.dtype)
    )


def density_of_u(problem: Problem, coordinates: Coordinates) -> Callable[[Array], Array]:
    """The log-density of `u`, Jacobian included, tuned for a sampler that wants its gradient."""

    def log_density(u: Array) -> Array:
        return problem.log_density(coordinates(u)) + coordinates.log_jacobian(u)

    example = coordinates.axes.anchor
    both = hoist(jax.value_and_grad(log_density), example)

    @jax.custom_jvp
    def quick(u: Array) -> Array:
        return both(u)[0]

    @quick.defjvp
    def along(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        value, gradient = both(*primals)
        return value, jnp.sum(gradient * tangents[0])

    return quick


@compiled
def _inspect(problem: Problem) -> tuple[Coordinates, list[Finding]]:
    start = Coordinates.of(problem.params, problem.layout)
    return start, _input_findings(*jax.lax.stop_gradient((problem, start)))


def _input_findings(problem: Problem, start: Coordinates) -> list[Finding]:
    likelihood = problem.likelihood
    assert likelihood is not None
    values = start.values(start.axes.anchor)
    outside = "The start of $names is not finite, or is outside its bounds or its prior's support."
    edge = "The start of $names is on the edge of its support. Start inside it."
    return [
        *_overflow(problem, ~jnp.isfinite(problem.log_density(values))),
        outside_bounds(problem.params, outside),
        fault(
            Status.INVALID_INPUT,
            ~jnp.isfinite(start.axes.anchor),
            edge,
            labels=problem.layout.labels,
        ),
        *likelihood.data_findings(values),
        *distribution_findings(likelihood.blocks(values)),
        *problem.prior_findings(values),
        fault(
            Status.INVALID_INPUT,
            ~jnp.isfinite(problem.log_likelihood(values)),
            "The data are impossible at the start: the log-likelihood is -inf or NaN. Check that "
            "they lie in the support, or start elsewhere. A bound that depends on the data goes "
            "in the Param, as in `lower=t.max()`.",
        ),
        fault(
            Status.INVALID_INPUT,
            ~jnp.isfinite(problem.log_prior(values)),
            "The log prior is not finite at the start. Start where the prior is positive. If it "
            "is a numpyro distribution with numbers past 3e38, turn on x64 before making it.",
        ),
    ]


def _overflow(problem: Problem, failed: Array) -> list[Finding]:
    """Infinities among float32 numbers are the likely cause of a failure."""
    assert problem.likelihood is not None
    starts = [param.init for param in problem.params.values()]
    leaves = jax.tree.leaves([problem.likelihood, problem.priors, starts])
    narrow = [jnp.isinf(x).any() for x in leaves if jnp.result_type(x) == np.float32]
    if not narrow:
        return []
    message = (
        "A float32 value among the data, inputs, start or prior is infinite, as happens above "
        "3e38. Pass NumPy float64 arrays to an eager call, or turn on x64 (jax_enable_x64)."
    )
    status = Status.INVALID_INPUT | Status.INACCURATE
    return [fault(status, failed & jnp.any(jnp.stack(narrow)), message)]
