"""Read and rearrange the program that JAX traces from a function."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

ONE_MODE = frozenset({"while", "pure_callback", "custom_vjp_call"})
"""Primitives that may have a derivative in forward or in reverse mode, but not in both."""


@dataclasses.dataclass(frozen=True)
class Steps:
    """The equations that a function's result needs, with nested calls opened."""

    inputs: list[Any]
    outputs: list[Any]
    eqns: list[Any]
    constants: dict[Any, Any]
    debug_info: Any
    tree: Any

    def __call__(self, argument: Any) -> Any:
        results = self.evaluate(self.outputs, *jax.tree.leaves(argument))
        return jax.tree.unflatten(self.tree, results)

    def evaluate(self, atoms: list[Any], *arguments: Any) -> list[Any]:
        """The values of some of the program's variables."""
        info = self.debug_info._replace(arg_names=None, result_paths=None)
        inputs = self.inputs[: len(arguments)]
        eqns = needed(self.eqns, atoms, lambda eqn: atoms is self.outputs and eqn.effects)
        jaxpr = core.Jaxpr(list(self.constants), inputs, atoms, eqns, debug_info=info)
        return jax.core.eval_jaxpr(jaxpr, list(self.constants.values()), *arguments)

    def reached(self) -> list[Any]:
        """The equations that depend on the argument."""
        reached = reached_from(self.eqns, self.inputs)
        return [eqn for eqn in self.eqns if reached.intersection(eqn.outvars)]


def flatten(fn: Callable[[Any], Any], argument: Any, opens: Callable[[Any], bool]) -> Steps:
    """Trace `fn`, and open each call for which `opens(equation)` holds."""
    closed, shapes = jax.make_jaxpr(lambda x: fn(x), return_shape=True)(argument)
    # While JAX's own copy of a NumPy array lives, JAX reuses it in either precision.
    values = (np.array(x) if isinstance(x, np.ndarray) else x for x in closed.consts)
    constants = dict(zip(closed.jaxpr.constvars, values, strict=True))
    eqns: list[Any] = []

    def inline(jaxpr: Any, arguments: list[Any]) -> list[Any]:
        names = dict(zip(jaxpr.invars, arguments, strict=True))
        for eqn in jaxpr.eqns:
            if opens(eqn):
                inner = eqn.params.get("jaxpr", eqn.params.get("call_jaxpr"))
                constants.update(zip(inner.jaxpr.constvars, inner.consts, strict=True))
                results = inline(inner.jaxpr, renamed(eqn.invars, names))
            else:
                results = [core.Var(var.aval) for var in eqn.outvars]
                eqns.append(eqn.replace(invars=renamed(eqn.invars, names), outvars=results))
            names.update(zip(eqn.outvars, results, strict=True))
        return renamed(jaxpr.outvars, names)

    inputs = list(closed.jaxpr.invars)
    outputs = inline(closed.jaxpr, inputs)
    eqns, tree = needed(eqns, outputs, lambda eqn: eqn.effects), jax.tree.structure(shapes)
    return Steps(inputs, outputs, eqns, constants, closed.jaxpr.debug_info, tree)


def rewritten(fn: Callable[[Any], Any], operands: Any, results: Sequence[Any]) -> list[Any]:
    """Equations that set the variables `results` to `fn(operands)`, for a pytree of atoms."""
    shapes = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.aval.shape, a.aval.dtype), operands)
    new = flatten(fn, shapes, is_call)
    names = dict(zip(new.inputs + new.outputs, [*jax.tree.leaves(operands), *results], strict=True))
    return [
        eqn.replace(invars=renamed(eqn.invars, names), outvars=renamed(eqn.outvars, names))
        for eqn in new.eqns
    ]


def renamed(atoms: Sequence[Any], names: dict[Any, Any]) -> list[Any]:
    return [atom if isinstance(atom, core.Literal) else names.get(atom, atom) for atom in atoms]


def is_call(eqn: Any) -> bool:
    """Whether an equation is a plain call, which can be opened with no change to derivatives."""
    return bool(eqn.primitive.name == "jit")


def reached_from(eqns: Sequence[Any], sources: Sequence[Any]) -> set[Any]:
    """The variables that depend on `sources`."""
    reached = set(sources)
    for eqn in eqns:
        if any(isinstance(atom, core.Var) and atom in reached for atom in eqn.invars):
            reached.update(eqn.outvars)
    return reached


def primitives_in(eqns: Sequence[Any]) -> set[str]:
    """The names of the equations' primitives, and of those in their loops and calls."""
    inner = (primitives_in(j.eqns) for eqn in eqns for j in core.jaxprs_in_params(eqn.params))
    return {eqn.primitive.name for eqn in eqns}.union(*inner)


def name_of(eqn: Any) -> str:
    """The name of the function that an equation calls, or else of its primitive."""
    if eqn.primitive.name == "custom_jvp_call":
        return str(eqn.params["call_jaxpr"].jaxpr.debug_info.func_name)
    return str(eqn.params.get("name", eqn.primitive.name))


def peak_bytes(jaxpr: Any) -> int:
    """The most memory that a program's intermediate values hold at once, before any fusion."""
    made = {var for eqn in jaxpr.eqns for var in eqn.outvars}

    def among_made(atoms: Any) -> set[Any]:
        return {atom for atom in atoms if isinstance(atom, core.Var) and atom in made}

    live, peak = among_made(jaxpr.outvars), 0
    for eqn in reversed(jaxpr.eqns):
        live |= among_made([*eqn.invars, *eqn.outvars])
        inside = max(map(peak_bytes, core.jaxprs_in_params(eqn.params)), default=0)
        peak = max(peak, inside + sum(map(bytes_of, live)))
        live -= set(eqn.outvars)
    return peak


def bytes_of(var: Any) -> int:
    aval = var.aval  # A token has no type, and takes no memory.
    return math.prod(aval.shape) * aval.dtype.itemsize if hasattr(aval, "dtype") else 0


def needed(eqns: list[Any], outputs: list[Any], keeps: Callable[[Any], Any]) -> list[Any]:
    """The equations that `keeps` picks, and those that these or the outputs depend on."""
    wanted, kept = set(map(id, outputs)), []
    for eqn in reversed(eqns):
        if not wanted.isdisjoint(map(id, eqn.outvars)) or keeps(eqn):
            wanted.update(map(id, eqn.invars))
            kept.append(eqn)
    return kept[::-1]
