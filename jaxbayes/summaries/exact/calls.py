"""Check a call, choose the law that answers it, and report what went wrong."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax

from jaxbayes.core.arguments import as_floats, check_probability
from jaxbayes.core.compiling import SUMMARY_TAG, deliver
from jaxbayes.core.control import refuse_derivative
from jaxbayes.core.densities import scalars
from jaxbayes.core.kernels import compiled
from jaxbayes.core.packing import Packed, pack
from jaxbayes.core.precision import float_type, working_precision
from jaxbayes.core.status import Finding, Status, conclude, doubt, fault
from jaxbayes.core.supports import contains
from jaxbayes.summaries.exact import atoms, families, pieces
from jaxbayes.summaries.exact.laws import Gridded, Integrated
from jaxbayes.summaries.exact.slices import in_slices

_SLICE_OF_FORMULAS, _SLICE_OF_QUADRATURES = 2048, 64
_STEPS = (
    "A summary of a discrete distribution moves in steps, so it has no useful derivative. "
    "Pass its parameters through jax.lax.stop_gradient."
)


def quantile(distribution: Any, q: Any) -> Any:
    """The least x with P(X <= x) >= q."""
    return _call("quantile", distribution, _levels(q, "q", closed=True))


def eti(distribution: Any, prob: Any) -> Any:
    """The ends that leave (1 - prob)/2 on each side."""
    return _call("eti", distribution, _levels(prob, "prob"))


def hpd(distribution: Any, prob: Any) -> Any:
    """The ends of the shortest interval that holds `prob`."""
    return _call("hpd", distribution, _levels(prob, "prob"))


def mode(distribution: Any) -> Any:
    """The point of highest density."""
    return _call("mode", distribution, 0.5)


def hpd_region(distribution: Any, prob: Any, count: int) -> Any:
    """The ends of at most `count` intervals, on a last axis padded with NaN."""
    return _call("region", distribution, _levels(prob, "prob"), count)


def _levels(value: Any, name: str, *, closed: bool = False) -> Any:
    levels = as_floats(value, name)
    check_probability(levels, name, closed=closed)
    return levels


def _call(summary: str, distribution: Any, levels: Any, count: int = 0) -> Any:
    shape = distribution.batch_shape + distribution.event_shape
    d = scalars.unwrap(distribution)
    while isinstance(d, dist.Independent):
        d = scalars.unwrap(d.base_dist)
    if d.event_shape or getattr(d, "lists_events", False):
        raise ValueError(
            f"An exact summary needs a distribution of one scalar, but {type(d).__name__} has the "
            f"event shape {d.event_shape}. Pass one of its marginals, or draws from it."
        )
    if isinstance(d, (dist.ImproperUniform, *atoms.FLAGGED)):
        raise ValueError(
            f"{type(d).__name__} is not a normalised distribution, so it has no quantiles. Use "
            "jb.density or jb.censored in its place."
        )
    if atoms.are_hidden(d):
        raise ValueError(
            f"This {type(d).__name__} has point masses that its log-density doesn't show, so it "
            "has no exact summary. Summarise the distribution inside it, or draws from it."
        )
    with working_precision():
        outcome = _kernel(pack(d), levels, summary=summary, shape=shape, count=count)
        return deliver(*outcome, tag=SUMMARY_TAG)


def _summarise(
    packed: Packed, levels: Any, *, summary: str, shape: tuple[int, ...], count: int
) -> tuple[Any, Any, list[Finding]]:
    d, levels = packed.unpack(), jnp.asarray(levels, float_type())
    if scalars.is_discrete(d):
        numbers, levels = refuse_derivative((packed.numbers, levels), _STEPS)
        d = Packed(numbers, packed.recipe).unpack()
    family = families.find(d, summary)

    def of_slice(d: Any) -> tuple[Any, list[Finding]]:
        law = family(d) if family else _law(d)
        result, settled = _answer(law, summary, levels.ravel(), count)
        valid = jnp.broadcast_to(_in_range(d), d.batch_shape)
        name = type(d).__name__
        findings = [
            fault(Status.INVALID_INPUT, ~valid, f"The {name} has a NaN or invalid parameter."),
            *law.findings(),
            doubt(
                Status.INACCURATE,
                ~settled,
                f"The search for the summary of the {name} didn't settle. Its density may be too "
                "rough, have too many peaks, or lose digits; x64 may help.",
            ),
        ]
        # Rounding and mirroring leave -0.
        result = jnp.where(result == 0, result - lax.stop_gradient(result), result)
        # A product, where `where` would give a failed entry a gradient of zero.
        return result * jnp.where(valid & law.proper, 1, jnp.nan), findings

    size = _SLICE_OF_FORMULAS if family else _SLICE_OF_QUADRATURES
    if 0 in shape:
        ends = 1 if summary in ("quantile", "mode") else 2
        result, findings = jnp.zeros((levels.size, ends, count or 1, *shape)), []
    else:
        result, findings = in_slices(of_slice, d, size)
    flat = levels.ravel()
    allowed = (flat >= 0) & (flat <= 1) if summary == "quantile" else (flat > 0) & (flat < 1)
    result = jnp.moveaxis(result, (0, 1, 2), (-1, -2, -3))
    result *= jnp.where(allowed, 1, jnp.nan)
    result = jnp.moveaxis(jnp.broadcast_to(result, shape + result.shape[-3:]), (-2, -1), (0, 1))
    result = result.reshape(len(result), *levels.shape, *result.shape[2:])
    result = result if summary == "region" else result[..., 0]
    return tuple(result) if len(result) == 2 else result[0], conclude((), findings)[1], findings


_kernel = compiled(_summarise, "summary", "shape", "count")


def _law(d: Any) -> Any:
    if hasattr(d, "grid"):
        return Gridded(d)
    return atoms.law(d) if scalars.has_atoms(d) else Integrated.of(d)


def _answer(law: Any, summary: str, levels: Any, count: int) -> tuple[Any, Any]:
    """The summary, shaped (level, end, interval, *batch), and whether every search settled."""
    column = levels.reshape(-1, 1, 1, *[1] * len(law.shape))
    if summary == "quantile":
        return law.icdf(column, False), jnp.array(True)
    if summary == "eti":
        upper_tail = np.reshape([False, True], (2, 1, *[1] * len(law.shape)))
        return law.icdf(jnp.repeat((1 - column) / 2, 2, 1), upper_tail), jnp.array(True)
    if summary == "mode":
        return jnp.broadcast_to(law.mode(), (1, 1, 1, *law.shape)), jnp.array(True)

    def at(prob: Any) -> tuple[Any, Any]:
        ends, settled = law.hpd(prob) if summary == "hpd" else law.region(prob)
        return ends[:, None] if summary == "hpd" else pieces.merged(ends, count), jnp.all(settled)

    if len(levels) == 1:
        return jax.tree.map(lambda x: x[None], at(levels[0]))
    return lax.map(at, levels)


def _in_range(d: Any) -> Any:
    """Whether the distribution's scalar parameters are allowed. Traced ones are never checked."""
    valid = jnp.array(True)
    for name, constraint in d.arg_constraints.items():
        value = vars(d).get(name)
        if isinstance(value, jax.Array) and not dist.constraints.is_dependent(constraint):
            inside = contains(constraint, value) if constraint.event_dim == 0 else True
            valid &= inside if jnp.ndim(inside) <= len(d.batch_shape) else jnp.all(inside)
    return valid
