"""How far rounding in a program can move a result that is computed from it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core

from jaxbayes.core.jaxprs import ONE_MODE, flatten, is_call, primitives_in, rewritten
from jaxbayes.core.precision import epsilon

_ROUNDED = {"add", "sub", "mul", "div", "exp", "log", "pow", "logistic", "dot_general"}


def rounding_error(
    result: Callable[[Any], Array], program: Callable[[Array], Any], x: Array
) -> Any:
    """A first-order bound on the error of the scalar `result(program)`, near the argument `x`.

    Each step of the program is off by a fraction δ of up to ε, which moves the result by ε |∂/∂δ|.
    """
    flat = flatten(program, x, is_call)
    if primitives_in(flat.eqns) & ONE_MODE:
        return 0.0
    slips: list[Any] = []
    eqns = []
    for eqn in flat.eqns:
        if eqn.primitive.name in _ROUNDED and eqn.outvars[0].aval.dtype == x.dtype:
            exact, slip = core.Var(eqn.outvars[0].aval), core.Var(eqn.outvars[0].aval)
            eqns.append(eqn.replace(outvars=[exact]))
            eqns += rewritten(lambda a: [a[0] * (1 + a[1])], [exact, slip], eqn.outvars)
            slips.append(slip)
        else:
            eqns.append(eqn)
    slipping = dataclasses.replace(flat, inputs=[*flat.inputs, *slips], eqns=eqns)
    zeros = [jnp.zeros(slip.aval.shape, x.dtype) for slip in slips]
    slopes = jax.grad(lambda slips: result(lambda x: slipping([x, slips])))(zeros)
    return epsilon() * sum(jnp.sum(jnp.abs(jnp.nan_to_num(slope))) for slope in slopes)
