"""Rewrite a user's program, to suit a quadrature or to keep its derivatives finite."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.scipy import special

from jaxbayes.core.jaxprs import flatten, is_call, name_of, reached_from, rewritten
from jaxbayes.core.linalg import divide
from jaxbayes.core.programs import Program, trace

_ELEMENTWISE = frozenset(
    "abs acos acosh add and asin asinh atan atan2 atanh bessel_i0e bessel_i1e cbrt ceil clamp "  # noqa: SIM905
    "convert_element_type cos cosh digamma div eq erf erfc exp exp2 expm1 floor ge gt igamma "
    "igammac integer_pow is_finite le lgamma log log1p logistic lt max min mul ne neg not or pow "
    "rem round rsqrt select_n sign sin sinh sqrt square stop_gradient sub tan tanh".split()
)
# These carry their own derivatives, which are traced for one shape.
_LIBRARY: dict[str, Callable[..., Any]] = {
    "logaddexp": jnp.logaddexp,
    "_logaddexp": jnp.logaddexp,
    "relu": jax.nn.relu,
    "xlogy": special.xlogy,
    "xlog1py": special.xlog1py,
    "log_ndtr": special.log_ndtr,
}


def separate(fn: Callable[[Any], Any], x: Any) -> tuple[Callable[..., Any], list[Any]] | None:
    """Write `fn(x)` as a function of scalars, `g(x, *operands)`, mapped over arrays.

    Returns None unless every step that depends on x is known to act on each element alone.
    """
    flat = flatten(fn, x, is_call)
    steps: list[tuple[Any, Callable[..., Any]]] = []
    for eqn in flat.reached():
        if eqn.primitive.name in _ELEMENTWISE:
            steps.append((eqn, functools.partial(eqn.primitive.bind, **eqn.params)))
        elif eqn.primitive.name == "custom_jvp_call" and name_of(eqn) in _LIBRARY:
            steps.append((eqn, _LIBRARY[name_of(eqn)]))
        else:
            return None
    varying = {id(var) for var in (*flat.inputs, *(eqn.outvars[0] for eqn, _ in steps))}
    used = [*(atom for eqn, _ in steps for atom in eqn.invars), *flat.outputs]
    fixed = {id(a): a for a in used if id(a) not in varying and not isinstance(a, core.Literal)}

    def scalar(*arguments: Any) -> Any:
        values = dict(zip([id(flat.inputs[0]), *fixed], arguments, strict=True))
        for eqn, step in steps:
            inputs = (a.val if isinstance(a, core.Literal) else values[id(a)] for a in eqn.invars)
            values[id(eqn.outvars[0])] = step(*inputs)
        return values[id(flat.outputs[0])]

    return scalar, flat.evaluate(list(fixed.values()))


def with_safe_division(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn`, with `divide` for each of its divisions, so that its derivatives fit in float32."""

    def swap(eqn: Any) -> Any:
        if eqn.primitive.name != "div" or eqn.outvars[0].aval.dtype.kind != "f":
            return eqn
        (call,) = jax.make_jaxpr(divide)(*(atom.aval for atom in eqn.invars)).jaxpr.eqns
        return eqn.replace(primitive=call.primitive, params=call.params)

    def safe(*arguments: Any) -> Any:
        flat = flatten(lambda x: fn(*x), arguments, lambda _: False)
        return dataclasses.replace(flat, eqns=[*map(swap, flat.eqns)])(arguments)

    return safe


def with_safe_powers(program: Program, argument: Any) -> Program:
    """`program`, where a power such as (x / K)ⁿ has finite derivatives at an input x of 0.

    The chain rule would multiply the power's infinite slope there by the base's slope of 0.
    """
    jaxpr = program.code.jaxpr
    if not _scaled_powers(jaxpr.eqns, jaxpr.invars[len(program.constants) :]):
        return program

    def safe(argument: Any) -> Any:
        flat = flatten(program, argument, lambda _: False)
        found, eqns = _scaled_powers(flat.eqns, flat.inputs), []
        for eqn in flat.eqns:
            if id(eqn) in found:
                product, side = found[id(eqn)]
                power = functools.partial(_safe_power, eqn, product, side)
                eqns += rewritten(power, (eqn.invars, product.invars), eqn.outvars)
            else:
                eqns.append(eqn)
        return dataclasses.replace(flat, eqns=eqns)(argument)

    return trace(safe, argument)


def _scaled_powers(eqns: list[Any], inputs: list[Any]) -> dict[int, tuple[Any, int]]:
    """For each power of a fixed array times a parameter: that product, and the array's side."""
    powers = [eqn for eqn in eqns if eqn.primitive.name in ("pow", "sqrt")]
    moving = reached_from(eqns, inputs) if powers else set()
    found: dict[int, tuple[Any, int]] = {}
    for product in eqns if powers else ():
        for side in {"mul": (0, 1), "div": (0,)}.get(product.primitive.name, ()):
            factor, (base,) = product.invars[side], product.outvars
            if factor.aval.shape and factor not in moving and base in moving:
                found |= {id(eqn): (product, side) for eqn in powers if eqn.invars[0] is base}
    return found


def _safe_power(eqn: Any, product: Any, side: int, operands: Any) -> Any:
    (base, *exponent), factors = operands
    held = [x if i == side else jax.lax.stop_gradient(x) for i, x in enumerate(factors)]
    zero = jnp.broadcast_to(factors[side] == 0, base.shape)
    elsewhere = jnp.where(zero, 1, base)
    at_zero = jnp.where(zero, product.primitive.bind(*held, **product.params), 1)
    powers = (eqn.primitive.bind(x, *exponent, **eqn.params) for x in (at_zero, elsewhere))
    return jnp.where(zero, *powers)
