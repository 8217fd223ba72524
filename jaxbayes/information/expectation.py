"""The expected information of a list of blocks, by whichever method applies."""

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jaxbayes.core import linalg
from jaxbayes.core.control import refuse_derivative
from jaxbayes.core.densities.landmarks import rounds
from jaxbayes.core.packing import Packed
from jaxbayes.core.precision import epsilon
from jaxbayes.core.programs import Program, trace
from jaxbayes.core.status import Finding, Status, fault
from jaxbayes.information.equivalents import rewrite_for, rewritten
from jaxbayes.information.kinks import without_slope
from jaxbayes.information.matrix import unseen
from jaxbayes.information.rounding import rounding_error
from jaxbayes.information.routes import route
from jaxbayes.information.shares import Moving, Plan
from jaxbayes.likelihoods.blocks import Block

MAX_DERIVATIVES = 10**9
"""The most entries in the Jacobian of the distributions' arguments."""

_STEPWISE = (
    "This Monte Carlo Jeffreys prior has no derivative: its draws are made anew at each point, so "
    "it moves in steps. Pass `reference=`, a dict of fixed, typical values of the parameters, at "
    "which the draws are then made. A jb.Model uses its rough values for this."
)


class Information(NamedTuple):
    """An information matrix, its numerical error, and its factor (see `core.linalg`) if known.

    `hidden` and `stepwise` are those of its `Share`s, taken together.
    """

    matrix: Array
    factor: Array | None
    error: Array
    findings: list[Finding]
    hidden: Array | None = None
    stepwise: bool = False

    def log_jeffreys(self, message: str, labels: Sequence[str]) -> tuple[Array, Finding]:
        """½ log det, which is -inf where the matrix is singular, and the fault for that case."""
        if self.factor is not None:
            factor, value = self.factor, linalg.half_log_det(self.factor)
        else:
            factor = linalg.factor_of(self.matrix)
            scales = jax.lax.stop_gradient(jnp.sqrt(jnp.diagonal(self.matrix)))
            value = jnp.linalg.slogdet(self.matrix / scales / scales[:, None])[1] / 2
            singular = jnp.any(linalg.dependent_rows(factor))
            value = jnp.where(singular, -jnp.inf, value + jnp.sum(jnp.log(scales)))
        if self.stepwise:
            value = refuse_derivative(value, _STEPWISE)
        return value, unseen(value == -jnp.inf, factor, message, labels)


def expected(
    blocks_at: Callable[[Array], list[Block]],
    theta: Array,
    labels: Sequence[str],
    *,
    method: str = "auto",
    key: Array | None = None,
    reference: Array | None = None,
    rounded: bool = False,
) -> Information:
    """The expected information about the vector `theta`, whose entries are called `labels`.

    `reference` is a fixed, typical value of `theta`, for a prior that is evaluated at many. With
    `rounded`, the error of a closed form includes the rounding of the distribution's arguments.
    """
    program, plans = _plan(trace(blocks_at, theta), theta, method, key, reference)
    outputs = zip(program.code.jaxpr.outvars, jax.tree.leaves(program.varies()), strict=True)
    check_derivatives(theta.size, sum(var.aval.size for var, varies in outputs if varies))
    try:
        if method == "hessian":
            return _through_hessian(program, plans, theta, labels)
        info = _through_scores(program, plans, theta, labels)
        if rounded and all(plan is None or plan.route == "exact" for plan in plans):
            return _with_rounding(info, program, plans, theta, labels)
        return info
    except (NotImplementedError, ValueError) as error:
        if not re.search("differenti|JVP|gradient", str(error), re.IGNORECASE):
            raise
        raise TypeError(
            f"JAX can't differentiate the likelihood in {', '.join(labels[:8])}: {error} Write "
            "that step with jax.numpy, give it a jax.custom_jvp, or move the parameter to inputs."
        ) from error


def check_derivatives(parameters: int, values: int) -> None:
    """Refuse a Jacobian that is too large."""
    if parameters * values > MAX_DERIVATIVES:
        raise ValueError(
            f"The information needs the derivatives of {values:,} values in {parameters:,} "
            f"parameters, and their product is limited to {MAX_DERIVATIVES:,}. Add the "
            "information of parts of the data, or bin them."
        )


def _plan(
    program: Program, theta: Array, method: str, key: Array | None, reference: Array | None
) -> tuple[Program, list[Plan | None]]:
    """Simplify the blocks as far as `method` allows, and plan each one that varies."""
    views = [_flags(block) for block in program.varies()]
    rewrites = [None if v is None else rewrite_for(v, method) for v in views]
    if any(rewrites):

        def simpler(x: Array) -> list[Block]:
            pairs = zip(program(x), rewrites, strict=True)
            return [part for block, rewrite in pairs for part in rewritten(block, rewrite)]

        return _plan(trace(simpler, theta), theta, method, key, reference)
    plans: list[Plan | None] = []
    for index, (block, varies) in enumerate(zip(program.varies(), views, strict=True)):
        if varies is None:
            plans.append(None)
            continue
        moving = [i for i, flag in enumerate(block.distribution.numbers) if flag]
        plan = Plan(route(varies, method, key is not None), varies, moving)
        if key is not None and plan.route == "monte_carlo":
            typical = None if reference is None else _block(index, program, reference)
            plan = dataclasses.replace(plan, key=jax.random.fold_in(key, index), reference=typical)
        plans.append(plan)
    return program, plans


def _flags(block: Block) -> Any:
    """The distribution with 1 for each number that varies and 0 for the rest; None if none does."""
    flags = block.distribution
    return Packed([*map(float, flags.numbers)], flags.recipe).view() if any(flags.numbers) else None


def _floats(tree: Any) -> Any:
    return jax.tree.map(lambda x: jnp.asarray(x, float), tree)


def _block(index: int, program: Program, theta: Array) -> Block:
    return _floats(program(theta))[index]


def _through_scores(
    program: Program, plans: list[Plan | None], theta: Array, labels: Sequence[str]
) -> Information:
    # Forward mode: the cost grows with the parameters, and no N × N matrix appears.
    blocks, tangents = jax.vmap(
        lambda direction: jax.jvp(lambda x: _floats(program(x)), (theta,), (direction,)),
        out_axes=(None, 0),
    )(jnp.eye(theta.size, dtype=theta.dtype))
    shares = [
        plan.share(
            Moving(Partial(functools.partial(_block, i), program), theta, blocks[i], tangents[i]),
            labels,
        )
        for i, plan in enumerate(plans)
        if plan is not None
    ]
    factor = jnp.concatenate([jnp.zeros((theta.size, 0)), *(s.factor for s in shares)], axis=1)
    flags = [share.hidden for share in shares if share.hidden is not None]
    hidden = jnp.stack(flags).any(0) if flags else None
    factor = factor if hidden is None else without_slope(factor, hidden)
    matrix, norms = linalg.gram(factor)
    message = "The information about $names is NaN or infinite: check the derivative of the model."
    findings = [finding for share in shares for finding in share.findings]
    findings.append(
        fault(Status.INVALID_INPUT, ~jnp.isfinite(factor.sum(1)), message, labels=labels)
    )
    if rounds(program, theta):
        message = (
            "JAX can't differentiate the likelihood in $names: its derivative is zero, as it is "
            "through rounding or a cast to integers. Parameters must be continuous."
        )
        findings.append(fault(Status.INVALID_INPUT, norms == 0, message, labels=labels))
    relative = jnp.full_like(norms, 64 * epsilon())
    for share in shares:
        if share.error is None:
            continue
        part = (share.error / jnp.where(norms > 0, norms, jnp.inf)) ** 2
        findings.append(share.doubt(part, labels))
        relative += part
    error = (relative + relative[:, None]) / 2 * jnp.outer(norms, norms)
    stepwise = any(share.stepwise for share in shares)
    return Information(matrix, factor, error, findings, hidden, stepwise)


def _with_rounding(
    info: Any, program: Program, plans: list[Plan | None], theta: Array, labels: Sequence[str]
) -> Information:
    """Add the error from steps such as 1 - p, which may lose most of a small number's digits."""
    program, theta = jax.lax.stop_gradient((program, theta))
    norms = linalg.gram(info.factor)[1]

    def size(program: Any) -> Array:
        factor: Any = _through_scores(program, plans, theta, labels).factor
        return jnp.sum((factor / jnp.where(norms > 0, norms, 1)[:, None]) ** 2)

    relative = rounding_error(size, program, theta)
    return info._replace(error=info.error + relative * jnp.outer(norms, norms))


def _through_hessian(
    program: Program, plans: list[Plan | None], theta: Array, labels: Sequence[str]
) -> Information:
    truths = _floats(program(theta))
    means = [
        None if p is None else p.mean_log_prob(b, theta.size)
        for p, b in zip(plans, truths, strict=True)
    ]

    def mean_log_likelihood(x: Array) -> Array:
        total = jnp.zeros((), theta.dtype)
        for mean, truth, block in zip(means, truths, program(x), strict=True):
            if mean is not None:
                values = mean(block.unpack())
                counts = truth.counts(values.shape)
                total += jnp.sum(counts * jnp.where(counts > 0, values, 0))
        return total

    info = from_hessian(mean_log_likelihood, theta)
    # The mean squared score says whether the information exists, and whether this is it.
    check = _through_scores(program, plans, theta, labels)
    matrix, error = jax.lax.stop_gradient((check.matrix, check.error))
    scales, gap = (
        jnp.sqrt(jnp.diagonal(matrix)),
        jnp.abs(jax.lax.stop_gradient(info.matrix) - matrix),
    )
    kinked = jnp.diagonal(gap) > 4 * jnp.diagonal(error) + epsilon() ** 0.3 * scales**2
    kinked &= (scales > 0) & any(plan is not None and plan.route != "exact" for plan in plans)
    message = (
        "The log-density has a kink that moves with $names, where autodiff's Hessian misses the "
        "curvature. Use method='auto', which takes the mean squared score."
    )
    kink = fault(Status.NON_REGULAR, kinked, message, labels=labels)
    findings = [*check.findings, kink, *info.findings]
    error += info.error + gap
    return Information(info.matrix, None, error, findings, stepwise=check.stepwise)


def from_hessian(log_likelihood: Callable[[Array], Array], theta: Array) -> Information:
    """Minus the Hessian, as information."""
    hessian = jax.hessian(log_likelihood)(theta)
    matrix = -(hessian + hessian.T) / 2
    scales = jnp.sqrt(jnp.abs(jnp.diagonal(jax.lax.stop_gradient(matrix))))
    message = "The Hessian of the log-likelihood is NaN or infinite at these parameters."
    broken = fault(Status.INVALID_INPUT, ~jnp.isfinite(matrix), message)
    return Information(matrix, None, 64 * epsilon() * jnp.outer(scales, scales), [broken])
