"""A user's function as data: its traced program, with every constant lifted out as a leaf.

`jax.jit` keys its cache on a function's identity, so it misses a changed global and recompiles for
a fresh lambda. A `Program` is traced anew on each call and compares by what it computes, so a
kernel that takes one as an argument is never stale and compiles once.
"""

import dataclasses
import functools
import math
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core, linear_util

from jaxbayes.core.status import static


@dataclasses.dataclass(frozen=True)
class Code:
    """A jaxpr that takes its constants first, compared by structure."""

    jaxpr: Any = dataclasses.field(compare=False, repr=False)
    fingerprint: Hashable = dataclasses.field(repr=False)
    outputs: Any


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Program:
    """A traced function. Call it with arguments of the shapes that it was traced for."""

    constants: list[Any]
    code: Code = static()

    def __call__(self, *args: Any) -> Any:
        jaxpr = self.code.jaxpr
        leaves = [*self.constants, *jax.tree.leaves(args)]
        leaves = [_cast(x, var.aval.dtype) for x, var in zip(leaves, jaxpr.invars, strict=True)]
        return jax.tree.unflatten(self.code.outputs, jax.core.eval_jaxpr(jaxpr, (), *leaves))

    def varies(self) -> Any:
        """The output's tree, with True at each leaf that the arguments can reach."""
        jaxpr = self.code.jaxpr
        reached = reached_from(jaxpr, jaxpr.invars[len(self.constants) :])
        return jax.tree.unflatten(self.code.outputs, [var in reached for var in jaxpr.outvars])


def trace(fn: Callable[..., Any], *args: Any) -> Program:
    """Trace `fn` at the shapes of `args`. What it closes over, tracers too, becomes the leaves."""
    # The lambda is fresh, so JAX's own cache of traces can't answer.
    closed, shapes = jax.make_jaxpr(lambda *args: fn(*args), return_shape=True)(*args)
    jaxpr = closed.jaxpr
    variables, constants = list(jaxpr.constvars), [_plain(x) for x in closed.consts]

    def lift(atom: Any) -> Any:
        if not isinstance(atom, core.Literal):
            return atom
        variables.append(core.Var(atom.aval))
        constants.append(np.asarray(atom.val, atom.aval.dtype))  # type: ignore[attr-defined]
        return variables[-1]

    eqns = [eqn.replace(invars=[lift(atom) for atom in eqn.invars]) for eqn in jaxpr.eqns]
    outvars = [lift(atom) for atom in jaxpr.outvars]
    info = jaxpr.debug_info._replace(arg_names=None)
    lifted = core.Jaxpr([], [*variables, *jaxpr.invars], outvars, eqns, jaxpr.effects, info)
    return Program(constants, Code(lifted, _structure(lifted), jax.tree.structure(shapes)))


def hoist(fn: Callable[..., Any], *args: Any) -> Callable[..., Any]:
    """`fn`, with every step that doesn't depend on its arguments done now, once.

    XLA leaves such steps, like the log-factorial of the data, inside a sampler's loop.
    """
    closed, shapes = jax.make_jaxpr(lambda *args: fn(*args), return_shape=True)(*args)
    jaxpr = closed.jaxpr
    reached = reached_from(jaxpr, jaxpr.invars)
    early = [eqn for eqn in jaxpr.eqns if reached.isdisjoint(_variables(eqn.invars))]
    late = [eqn for eqn in jaxpr.eqns if not reached.isdisjoint(_variables(eqn.invars))]
    read = _variables([*(atom for eqn in late for atom in eqn.invars), *jaxpr.outvars])
    shared = [var for var in dict.fromkeys(read) if var not in reached]
    info = jaxpr.debug_info._replace(arg_names=None, result_paths=None)
    first = core.Jaxpr([], jaxpr.constvars, shared, early, jaxpr.effects, info)
    rest = core.Jaxpr([], [*shared, *jaxpr.invars], jaxpr.outvars, late, jaxpr.effects, info)
    constants = jax.core.eval_jaxpr(first, (), *closed.consts)
    code = Code(rest, None, jax.tree.structure(shapes))
    # Under `jit`, each derivative of the program is traced once, however often it is used.
    return functools.partial(jax.jit(lambda known, *args: Program(known, code)(*args)), constants)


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


def _variables(atoms: Sequence[Any]) -> list[Any]:
    return [atom for atom in atoms if not isinstance(atom, core.Literal)]


def reached_from(jaxpr: Any, sources: Sequence[Any]) -> set[Any]:
    """The variables of a jaxpr that depend on `sources`."""
    reached = set(sources)
    for eqn in jaxpr.eqns:
        if not reached.isdisjoint(_variables(eqn.invars)):
            reached.update(eqn.outvars)
    return reached


def _plain(x: Any) -> Any:
    return x if isinstance(x, jax.Array) else np.asarray(x)


def _cast(x: Any, dtype: Any) -> Any:
    """A program traced in one precision may be called in another."""
    if jax.dtypes.issubdtype(dtype, jax.dtypes.extended):
        return x
    return jnp.asarray(x, jax.dtypes.canonicalize_dtype(dtype))


def _structure(jaxpr: Any) -> Hashable:
    """What a jaxpr computes, without the identities of its variables."""
    numbers: dict[Any, int] = {}

    def define(variables: Sequence[Any]) -> Hashable:
        for var in variables:
            numbers[var] = len(numbers)
        return tuple((var.aval.shape, var.aval.dtype) for var in variables)

    def use(atoms: Sequence[Any]) -> Hashable:
        return tuple(
            _fingerprint(np.asarray(a.val)) if isinstance(a, core.Literal) else numbers[a]
            for a in atoms
        )

    inputs = define([*jaxpr.constvars, *jaxpr.invars])
    steps = tuple(
        (eqn.primitive, use(eqn.invars), _fingerprint(eqn.params), define(eqn.outvars))
        for eqn in jaxpr.eqns
    )
    return inputs, steps, use(jaxpr.outvars)


# JAX reuses the jaxprs of its own jitted functions, so most nested ones have been seen before.
_NESTED: weakref.WeakKeyDictionary[Any, Hashable] = weakref.WeakKeyDictionary()


def _fingerprint(value: Any) -> Hashable:
    if isinstance(value, core.ClosedJaxpr | core.Jaxpr):
        if value not in _NESTED:
            _NESTED[value] = _structure(getattr(value, "jaxpr", value))
        return _NESTED[value], _fingerprint([_plain(x) for x in getattr(value, "consts", ())])
    if isinstance(value, dict):
        return tuple((key, _fingerprint(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_fingerprint, value))
    if isinstance(value, np.ndarray | jax.Array):
        return value.shape, value.dtype, np.asarray(value).tobytes()
    if isinstance(value, linear_util.WrappedFun):
        # A custom derivative is wrapped anew at each trace; where it is defined identifies it.
        return value.debug_info.func_src_info
    return value if isinstance(value, Hashable) else object()
