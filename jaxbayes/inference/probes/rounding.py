"""Whether the spacing of floats is fine enough for the answer."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbayes.core import linalg
from jaxbayes.core.control import constant, fetch
from jaxbayes.core.kernels import compiled
from jaxbayes.core.mapping import map_rows
from jaxbayes.core.precision import float_type, xp
from jaxbayes.core.status import Finding, Status, doubt
from jaxbayes.inference.fitting.rounds import Peak
from jaxbayes.modeling.coordinates import Coordinates
from jaxbayes.modeling.problem import Problem

_TRIALS = 4
_ADVICE = (
    "Pass NumPy float64 values to an eager call, or turn on x64 (jax_enable_x64), or subtract "
    "an offset such as an epoch first."
)


def rounding_findings(
    problem: Problem, start: Coordinates, peak: Peak, free: Array
) -> list[Finding]:
    """Doubts about the `free` entries of a peak."""
    problem, here = constant((problem, start.at(peak.anchor)))
    frame, labels = xp.where(free[:, None], peak.frame, 0), problem.layout.labels
    sigma = linalg.row_norms(frame)
    spacing = xp.abs(xp.spacing(peak.anchor)) / xp.exp(here.axes.log_slope(0 * sigma))
    coarse = f"{float_type()} numbers near $names are spaced wider than a tenth of its uncertainty."
    wide = "Subtract an offset from it, and check for data on the very edge of their support."
    advice = wide if float_type() == np.float64 else _ADVICE
    findings = [
        doubt(
            Status.INACCURATE, free & (spacing > 0.1 * sigma), f"{coarse} {advice}", labels=labels
        )
    ]
    if any(map(_is_narrow, jax.tree.leaves(_given(problem)))):
        shifts = fetch(_gradient_changes(problem, here)) @ frame @ frame.T
        moved = free & (linalg.row_norms(shifts.T) / _TRIALS**0.5 > 0.1 * sigma)
        message = (
            "The data, an input or a prior holds float32 values whose rounding moves $names by "
            f"more than a tenth of its uncertainty. {_ADVICE}"
        )
        findings.append(doubt(Status.INACCURATE, moved, message, labels=labels))
    return findings


def _given(problem: Problem) -> tuple:
    return problem.likelihood, problem.priors


def _is_narrow(x: Array) -> bool:
    return getattr(x, "dtype", None) == np.float32


@compiled
def _gradient_changes(problem: Problem, here: Coordinates) -> Array:
    """How the gradient changes when each float32 value moves one spacing, up or down."""
    leaves, tree = jax.tree.flatten(_given(problem))
    assert problem.likelihood is not None
    blocks = problem.likelihood.blocks(here.values(here.axes.anchor))
    measured = {
        id(x)
        for block, x in zip(blocks, problem.likelihood.data or [], strict=True)
        if not block.unpack().support.is_discrete
    }

    def nudged(x: Array, place: int, trial: Array) -> Array:
        # Counts, indices and exponents are exact, and would be invalid if they moved.
        exact = jnp.all((x == jnp.round(x)) & (jnp.abs(x) <= 2**24)) & (id(x) not in measured)
        counter = jnp.arange(x.size, dtype=jnp.uint32).reshape(x.shape) + np.uint32(
            place << 24 & 0xFFFFFFFF
        )
        bits = (counter + 1) * np.uint32(0x9E3779B1)
        bits = (bits ^ bits >> 15) * np.uint32(0x85EBCA6B)
        step = jnp.where(bits >> (32 - trial) & 1, 1, -1) * jnp.spacing(x)
        return jnp.where((trial == 0) | exact | (x == 0) | ~jnp.isfinite(x), x, x + step)

    def gradient(trial: Array) -> Array:
        moved = [nudged(x, i, trial) if _is_narrow(x) else x for i, x in enumerate(leaves)]
        likelihood, priors = jax.tree.unflatten(tree, moved)
        other = problem.replace(likelihood=likelihood, priors=priors)
        value, slope = jax.value_and_grad(lambda u: other.log_density(here(u)))(
            0 * here.axes.anchor
        )
        return slope + 0 * value

    gradients = map_rows(gradient, jnp.arange(_TRIALS + 1, dtype=jnp.uint32))
    # A value on the edge of its support may be moved out of it, which says nothing.
    return jnp.nan_to_num(gradients[1:] - gradients[0], posinf=0, neginf=0)
