"""Run a traced program, and collect the status of every result made inside it.

A result made inside a trace tags its status (see `compiling.deliver`). Here the program is
replayed with one more value, the union of those statuses, carried out through its calls, loops and
branches. That needs no callback and no global state, so it works on any device and under any
transformation.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from jaxbayes.core.compiling import STATUS_TAG, SUMMARY_TAG
from jaxbayes.core.jaxprs import needed
from jaxbayes.core.programs import Program

Outcome = tuple[list[Any], Any]
"""The outputs of part of a program, and the union of the statuses inside it."""

_OK = np.int32(0)
_SUMMARY_UNIT = 2**16


def harvest(program: Program, *args: Any) -> tuple[Any, Any]:
    """Return `program(*args)`, and the union of the statuses made on the way."""
    outputs, status = _replay(program.code.jaxpr, *program.constants, *jax.tree.leaves(args))
    # A failed posterior fails its summaries too, which would name a false cause.
    own, of_summaries = status % _SUMMARY_UNIT, status // _SUMMARY_UNIT
    return jax.tree.unflatten(program.code.outputs, outputs), own | of_summaries * (own == 0)


def _replay(closed: Any, *args: Any) -> Outcome:
    jaxpr = getattr(closed, "jaxpr", closed)
    constants = getattr(closed, "consts", ())
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *args], strict=True))

    def read(atoms: Sequence[Any]) -> list[Any]:
        return [atom.val if isinstance(atom, core.Literal) else values[atom] for atom in atoms]

    status: Any = _OK
    for eqn in jaxpr.eqns:
        if _holds_status(eqn):
            outputs, found = _RULES.get(eqn.primitive.name, _wrapped)(eqn, read(eqn.invars))
            status = status | found
        else:
            outputs = _apply(eqn, read(eqn.invars))
        values.update(zip(eqn.outvars, outputs, strict=True))
    return read(jaxpr.outvars), status


def needed_steps(jaxpr: Any) -> list[Any]:
    """The equations that the outputs, an effect, or a result other than a summary depend on."""
    return needed(jaxpr.eqns, jaxpr.outvars, lambda e: e.effects or _holds_status(e, (STATUS_TAG,)))


def _holds_status(eqn: Any, tags: tuple[str, ...] = (STATUS_TAG, SUMMARY_TAG)) -> bool:
    if eqn.primitive.name == "name":
        return eqn.params["name"] in tags
    inside = (e for inner in core.jaxprs_in_params(eqn.params) for e in inner.eqns)
    return any(_holds_status(e, tags) for e in inside)


def _apply(eqn: Any, args: list[Any]) -> list[Any]:
    """One step as it is. JAX's own evaluator knows how each version binds a primitive."""
    inputs = [core.Var(atom.aval) for atom in eqn.invars]
    outputs = [core.Var(var.aval) for var in eqn.outvars]
    step = eqn.replace(invars=inputs, outvars=outputs)
    info = core.DebugInfo("batch", "", None, None)
    return jax.core.eval_jaxpr(
        core.Jaxpr([], inputs, outputs, [step], eqn.effects, info), (), *args
    )


def _union(statuses: Any) -> Any:
    return jnp.bitwise_or.reduce(jnp.asarray(statuses, jnp.int32), axis=None)


def _tag(eqn: Any, args: list[Any]) -> Outcome:
    return args, _union(args[0]) * (_SUMMARY_UNIT if eqn.params["name"] == SUMMARY_TAG else 1)


def _jit(eqn: Any, args: list[Any]) -> Outcome:
    return _replay(eqn.params["jaxpr"], *args)


def _cond(eqn: Any, args: list[Any]) -> Outcome:
    branches = [functools.partial(_replay, branch) for branch in eqn.params["branches"]]
    return lax.switch(args[0], branches, *args[1:])


def _scan(eqn: Any, args: list[Any]) -> Outcome:
    body = eqn.params["jaxpr"]

    # JAX's versions record the split differently. What is scanned over has one more axis outside.
    def unscanned(outer: Sequence[Any], inner: Sequence[Any]) -> int:
        return sum(a.aval.ndim == b.ndim for a, b in zip(outer, inner, strict=True))

    carried, fixed = unscanned(eqn.outvars, body.out_avals), unscanned(eqn.invars, body.in_avals)
    constants, start, xs = args[: fixed - carried], args[fixed - carried : fixed], args[fixed:]

    def step(state: Outcome, x: list[Any]) -> tuple[Outcome, list[Any]]:
        outputs, found = _replay(body, *constants, *state[0], *x)
        return (outputs[:carried], state[1] | found), outputs[carried:]

    options = {name: eqn.params[name] for name in ("length", "reverse")}
    (end, status), ys = lax.scan(step, (start, _OK), xs, **options)
    return [*end, *ys], status


def _while(eqn: Any, args: list[Any]) -> Outcome:
    split = eqn.params["cond_nconsts"]
    fixed = split + eqn.params["body_nconsts"]

    def tested(carry: list[Any], status: Any) -> tuple[Any, list[Any], Any]:
        (more,), found = _replay(eqn.params["cond_jaxpr"], *args[:split], *carry)
        return more, carry, status | found

    def step(state: tuple[Any, list[Any], Any]) -> tuple[Any, list[Any], Any]:
        carry, found = _replay(eqn.params["body_jaxpr"], *args[split:fixed], *state[1])
        # Under `vmap` the test has one entry a lane, and a lane that has ended keeps its values.
        going = state[0]
        if jnp.ndim(going):
            carry = [
                lax.select(lax.broadcast_in_dim(going, new.shape, range(going.ndim)), new, old)
                for new, old in zip(carry, state[1], strict=True)
            ]
        return tested(carry, state[2] | found)

    _, end, status = lax.while_loop(lambda s: jnp.any(s[0]), step, tested(args[fixed:], _OK))
    return end, status


def _wrapped(eqn: Any, args: list[Any]) -> Outcome:
    """A call with rules of its own, as `custom_jvp` is, stays whole; a copy gives the status."""
    inner = next(core.jaxprs_in_params(eqn.params))
    return _apply(eqn, args), _replay(inner, *lax.stop_gradient(args))[1]


_RULES: dict[str, Callable[[Any, list[Any]], Outcome]] = {
    "name": _tag,
    "jit": _jit,
    "cond": _cond,
    "scan": _scan,
    "while": _while,
}
