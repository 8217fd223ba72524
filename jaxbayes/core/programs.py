"""A user's function as data: its traced program, with every constant lifted out as a leaf.

`jax.jit` keys its cache on a function's identity, so it misses a changed global and recompiles for
a fresh lambda. A `Program` is traced anew on each call and compares by what it computes, so a
kernel that takes one as an argument is never stale and compiles once.
"""

import dataclasses
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core, linear_util

from jaxbayes.core.jaxprs import reached_from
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
        reached = reached_from(jaxpr.eqns, jaxpr.invars[len(self.constants) :])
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
        return tuple(fingerprint(a) if isinstance(a, core.Literal) else numbers[a] for a in atoms)

    inputs = define([*jaxpr.constvars, *jaxpr.invars])
    steps = tuple(
        (eqn.primitive, use(eqn.invars), fingerprint(eqn.params), define(eqn.outvars))
        for eqn in jaxpr.eqns
    )
    return inputs, steps, use(jaxpr.outvars)


# JAX reuses the jaxprs of its own jitted functions, so most nested ones have been seen before.
_NESTED: weakref.WeakKeyDictionary[Any, Hashable] = weakref.WeakKeyDictionary()


def fingerprint(value: Any) -> Hashable:
    """What a literal or an equation's parameters mean, whichever objects hold it."""
    if isinstance(value, core.Literal):
        return fingerprint(np.asarray(value.val, value.aval.dtype))  # type: ignore[attr-defined]
    if isinstance(value, core.ClosedJaxpr | core.Jaxpr):
        if value not in _NESTED:
            _NESTED[value] = _structure(getattr(value, "jaxpr", value))
        return _NESTED[value], fingerprint([_plain(x) for x in getattr(value, "consts", ())])
    if isinstance(value, dict):
        return tuple((key, fingerprint(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(fingerprint, value))
    if isinstance(value, np.ndarray | jax.Array):
        return value.shape, value.dtype, np.asarray(value).tobytes()
    if isinstance(value, linear_util.WrappedFun):
        # A custom derivative is wrapped anew at each trace; where it is defined identifies it.
        return value.debug_info.func_src_info
    return value if isinstance(value, Hashable) else object()
