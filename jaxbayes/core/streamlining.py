"""Rearrange a traced program so that it runs faster, where XLA doesn't.

A log posterior and its gradient are many small steps. Repeated ones are dropped, like ones are
taken together (`core.rewrites`), and those that depend only on the data are lifted out of loops.
Values are unchanged up to rounding, and so are derivatives wherever they exist.
"""

import collections
import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.extend import core

from jaxbayes.core.jaxprs import (
    ONE_MODE,
    Steps,
    flatten,
    is_call,
    primitives_in,
    reached_from,
    renamed,
    rewritten,
)
from jaxbayes.core.mapping import default_device, is_accelerator
from jaxbayes.core.programs import Program, fingerprint
from jaxbayes.core.rewrites import REWRITES, zero_tangent


def streamline(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn`, with no unused or repeated step, and with like steps taken together.

    Keyword arguments aren't traced. A derivative has steps of its own, so streamline it in turn.
    """

    @functools.wraps(fn)
    def run(*args: Any, **static: Any) -> Any:
        return _streamlined(_flat(functools.partial(fn, **static), args))(args)

    return run


def hoist(fn: Callable[..., Any], *args: Any) -> Callable[..., Any]:
    """`streamline(fn)`, with every step that doesn't depend on its arguments done now, once."""
    flat = _streamlined(_flat(fn, args))
    late, moving = flat.reached(), reached_from(flat.eqns, flat.inputs)
    read = [*(atom for eqn in late for atom in eqn.invars), *flat.outputs]
    shared = [*dict.fromkeys(a for a in read if isinstance(a, core.Var) and a not in moving)]
    rest = dataclasses.replace(flat, inputs=shared + flat.inputs, eqns=late, constants={})
    # Under `jit`, each derivative of the program is traced once, however often it is used.
    return functools.partial(jax.jit(lambda *args: rest(args)), flat.evaluate(shared))


def streamline_with_gradient(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`streamline(fn)`, whose gradient is streamlined too. `fn` gives a scalar, and other data."""
    return functools.wraps(fn)(lambda *args: _with_gradient(_flat(fn, args), args))


def _with_gradient(flat: Steps, args: Any) -> Any:
    # The rule below is a reverse pass. Behind a user's `where`, only a forward one may be finite.
    nodes = jax.tree.leaves(args, is_leaf=lambda node: isinstance(node, Program))
    users = [eqn for node in nodes if isinstance(node, Program) for eqn in node.code.jaxpr.eqns]
    if primitives_in(flat.eqns) & ONE_MODE or "select_n" in primitives_in(users):
        return _streamlined(flat)(args)
    leaves = [*flat.constants.values(), *jax.tree.leaves(args)]
    flat = dataclasses.replace(flat, inputs=[*flat.constants, *flat.inputs], constants={})

    def along(primals: Any, tangents: Any) -> Any:
        moving = {
            i: tangent
            for i, tangent in enumerate(tangents)
            if not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0
        }

        def of(varied: dict[int, Any]) -> Any:
            return flat([varied.get(i, x) for i, x in enumerate(primals)])

        both = streamline(jax.value_and_grad(of, has_aux=True))
        (value, rest), gradient = both({i: primals[i] for i in moving})
        slope = sum(jnp.sum(gradient[i] * tangent) for i, tangent in moving.items())
        return (value, rest), (jnp.asarray(slope, value.dtype), jax.tree.map(zero_tangent, rest))

    whole = jax.custom_jvp(lambda *leaves: _streamlined(flat)(leaves))
    whole.defjvp(along, symbolic_zeros=True)
    return whole(*leaves)


def _flat(fn: Callable[..., Any], args: Any) -> Steps:
    return flatten(lambda args: fn(*args), args, is_call)


def _streamlined(flat: Steps) -> Steps:
    flat = _without_repeats(flat)
    if is_accelerator(default_device()) or any(eqn.effects for eqn in flat.eqns):
        return flat
    for kind_of, together in REWRITES:
        moving = reached_from(flat.eqns, flat.inputs)
        flat = _gathered(flat, functools.partial(kind_of, moving=moving), together)
    return flat


def _without_repeats(flat: Steps) -> Steps:
    first: dict[Hashable, list[Any]] = collections.defaultdict(list)
    names: dict[Any, Any] = {}
    eqns = []
    for eqn in flat.eqns:
        operands = renamed(eqn.invars, names)
        key = (fingerprint(a) if isinstance(a, core.Literal) else a for a in operands)
        alike = [] if eqn.effects else first[eqn.primitive, *key]
        twins = (e for e in alike if fingerprint(e.params) == fingerprint(eqn.params))
        if twin := next(twins, None):
            names.update(zip(eqn.outvars, twin.outvars, strict=True))
        else:
            alike.append(eqn)
            eqns.append(eqn.replace(invars=operands))
    return dataclasses.replace(flat, eqns=eqns, outputs=renamed(flat.outputs, names))


def _gathered(flat: Steps, kind_of: Callable[[Any], Any], together: Callable[..., Any]) -> Steps:
    """Replace steps of one kind, none of which waits for another, by `together(kind, steps)`."""
    levels: dict[Any, int] = {}
    singles, groups = collections.defaultdict(list), collections.defaultdict(dict)  # type: ignore[var-annotated]
    for eqn in flat.eqns:
        level = max((levels.get(a, 0) for a in eqn.invars if isinstance(a, core.Var)), default=0)
        kind = kind_of(eqn)
        (singles[level] if kind is None else groups[level].setdefault(kind, [])).append(eqn)
        levels.update(dict.fromkeys(eqn.outvars, level + (kind is not None)))
    eqns = []
    for level in sorted({*singles, *groups}):
        eqns += singles[level]
        for kind, steps in groups[level].items():
            operands, results = [s.invars for s in steps], [s.outvars[0] for s in steps]
            eqns += rewritten(functools.partial(together, kind, steps), operands, results)
    return dataclasses.replace(flat, eqns=eqns)
