"""Read and rearrange the program that JAX traces from a function."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.scipy import special

from jaxbayes.core.linalg import divide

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


@dataclasses.dataclass(frozen=True)
class Flat:
    """The equations that a function's result needs, with nested calls opened."""

    inputs: list[Any]
    outputs: list[Any]
    eqns: list[Any]
    constants: dict[Any, Any]
    debug_info: Any

    def evaluate(self, atoms: list[Any], *arguments: Any) -> list[Any]:
        """The values of some of the program's variables."""
        info = self.debug_info._replace(arg_names=None, result_paths=None)
        inputs, eqns = self.inputs[: len(arguments)], _needed(self.eqns, atoms)
        jaxpr = core.Jaxpr(list(self.constants), inputs, atoms, eqns, debug_info=info)
        return jax.core.eval_jaxpr(jaxpr, list(self.constants.values()), *arguments)

    def reached(self) -> Iterator[Any]:
        """The equations that depend on the argument."""
        reached = set(map(id, self.inputs))
        for eqn in self.eqns:
            if not reached.isdisjoint(map(id, eqn.invars)):
                reached.update(map(id, eqn.outvars))
                yield eqn


def flatten(fn: Callable[[Any], Any], argument: Any, opens: Callable[[Any], bool]) -> Flat:
    """Trace `fn`, and open each call for which `opens(equation)` holds."""
    closed = jax.make_jaxpr(lambda x: fn(x))(argument)
    # While JAX's own copy of a NumPy array lives, JAX reuses it in either precision.
    values = (np.array(x) if isinstance(x, np.ndarray) else x for x in closed.consts)
    constants = dict(zip(closed.jaxpr.constvars, values, strict=True))
    eqns: list[Any] = []

    def inline(jaxpr: Any, arguments: list[Any]) -> list[Any]:
        names = dict(zip(jaxpr.invars, arguments, strict=True))

        def read(atoms: Any) -> list[Any]:
            return [a if isinstance(a, core.Literal) else names.get(a, a) for a in atoms]

        for eqn in jaxpr.eqns:
            if opens(eqn):
                inner = eqn.params.get("jaxpr", eqn.params.get("call_jaxpr"))
                constants.update(zip(inner.jaxpr.constvars, inner.consts, strict=True))
                results = inline(inner.jaxpr, read(eqn.invars))
            else:
                results = [core.Var(var.aval) for var in eqn.outvars]
                eqns.append(eqn.replace(invars=read(eqn.invars), outvars=results))
            names.update(zip(eqn.outvars, results, strict=True))
        return read(jaxpr.outvars)

    inputs = list(closed.jaxpr.invars)
    outputs = inline(closed.jaxpr, inputs)
    return Flat(inputs, outputs, _needed(eqns, outputs), constants, closed.jaxpr.debug_info)


def name_of(eqn: Any) -> str:
    """The name of the function that an equation calls, or else of its primitive."""
    if eqn.primitive.name == "custom_jvp_call":
        return str(eqn.params["call_jaxpr"].jaxpr.debug_info.func_name)
    return str(eqn.params.get("name", eqn.primitive.name))


def _needed(eqns: list[Any], outputs: list[Any]) -> list[Any]:
    wanted, kept = set(map(id, outputs)), []
    for eqn in reversed(eqns):
        if not wanted.isdisjoint(map(id, eqn.outvars)):
            wanted.update(map(id, eqn.invars))
            kept.append(eqn)
    return kept[::-1]


def separate(fn: Callable[[Any], Any], x: Any) -> tuple[Callable[..., Any], list[Any]] | None:
    """Write `fn(x)` as a function of scalars, `g(x, *operands)`, mapped over arrays.

    Returns None unless every step that depends on x is known to act on each element alone.
    """
    flat = flatten(fn, x, lambda eqn: eqn.primitive.name == "jit")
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
        flat = dataclasses.replace(flat, eqns=[*map(swap, flat.eqns)])
        return flat.evaluate(flat.outputs, *arguments)[0]

    return safe
