"""Where a function has kinks, jumps and peaks, read from its traced program.

No grid is sure to see a narrow line, and none can follow a kink that moves with a parameter. But
the program shows both: a kink lies where the argument of `abs`, `maximum` or a comparison changes
sign, and a line is centred where `x - mu` does.
"""

import dataclasses
import itertools
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from jaxbayes.core import roots
from jaxbayes.core.jaxprs import flatten, name_of

MAX_LANDMARKS = 256

_SWITCHES = {"abs", "sign", "max", "min", "lt", "le", "gt", "ge"}
_ROUGH = {
    *_SWITCHES,
    "clamp",
    "floor",
    "ceil",
    "round",
    "sort",
    "argmax",
    "while",
    "cond",
    "random_gamma",
}
_INTRICATE = {"sin", "cos", "tan", "rem", "gather", "dynamic_slice", "scan", "while"}
_COPIES = {"neg", "convert_element_type", "broadcast_in_dim", "reshape", "squeeze", "copy"}
_SQUARES = {"integer_pow", "square"}
_FEATURELESS = {"log", "log1p", "lgamma", "select_n", "eq", "ne", "is_finite", "add", "sub"}
# These branch inside, for accuracy, but are smooth.
_SMOOTH = re.compile(
    r"_?(logaddexp2?|logsumexp|softplus|log_sigmoid|xlog1?p?y|(log_)?ndtr|log1mexp|sinc|betaln"
    r"|smooth_\w+)"
)


class _Switch(NamedTuple):
    """`left - right` changes sign at the landmark. A table's knots lie along an axis of `right`."""

    left: Any
    right: Any
    kink: bool
    depth: int
    table: bool = False


@dataclasses.dataclass(frozen=True)
class _Form:
    """How a value depends on x. It has the zeros of `source`; `depth` is 0 if it is affine."""

    source: Any
    depth: int = 0
    positive: bool = False


def landmarks(fn: Callable[[Any], Any], lower: Any, upper: Any, *, peaks: bool = True) -> jax.Array:
    """The landmarks of an elementwise function, along a new first axis, NaN where absent.

    Kinks come first, and carry their derivatives in whatever `fn` closes over.
    """
    flat = flatten(fn, lower, _opens)
    switches = _switches(flat.eqns, flat.inputs[0])

    def gaps(group: list[_Switch]) -> Callable[[Any], Any]:
        atoms = [atom for switch in group for atom in switch[:2]]

        def evaluate(x: Any) -> Any:
            values = flat.evaluate(atoms, x)
            pairs = zip(group, values[::2], values[1::2], strict=True)
            return jnp.concatenate([_gap(s, a, b, x.shape).astype(x.dtype) for s, a, b in pairs])

        return evaluate

    found: dict[bool, list[Any]] = {True: [], False: []}
    known = lax.stop_gradient(jnp.stack([lower, upper]))
    for depth, kink in sorted({(s.depth, s.kink) for s in switches}):
        gap = gaps([s for s in switches if (s.depth, s.kink) == (depth, kink)])
        if not 0 < len(jax.eval_shape(gap, lower)) <= MAX_LANDMARKS:
            continue
        points = _crossings(gap, known, kink) if depth else _intercepts(gap, lower)
        found[kink].append(points if kink else lax.stop_gradient(points))
        inside = (points > lower) & (points < upper)
        known = jnp.concatenate([known, lax.stop_gradient(jnp.where(inside, points, lower))])
    return jnp.concatenate([known[:0], *found[True], *(found[False] if peaks else [])])


def is_differentiable(fn: Callable[[Any], Any], argument: Any) -> bool:
    """Whether `fn` is sure to be smooth: no branch, loop or rounding depends on its argument."""
    for eqn in flatten(fn, argument, _opens).reached():
        whole = any(not jnp.issubdtype(var.aval.dtype, jnp.inexact) for var in eqn.outvars)
        if (whole or _branches(eqn)) and not is_smooth(eqn):
            return False
    return True


def _branches(eqn: Any) -> bool:
    """Whether an equation, or any in the loop or call that it stands for, branches on a float."""
    if "jaxpr" in eqn.params:
        return any(map(_branches, eqn.params["jaxpr"].jaxpr.eqns))
    floats = any(jnp.issubdtype(atom.aval.dtype, jnp.floating) for atom in eqn.invars)
    return floats and eqn.primitive.name in _ROUGH


def rounds(fn: Callable[[Any], Any], argument: Any) -> bool:
    """Whether `fn` rounds a value that depends on its argument."""
    for eqn in flatten(fn, argument, _opens).reached():
        kinds = [getattr(v.aval.dtype, "kind", "") for v in (eqn.invars[0], eqn.outvars[0])]
        cast = eqn.primitive.name == "convert_element_type" and kinds == ["f", "i"]
        if cast or eqn.primitive.name in ("floor", "ceil", "round"):
            return True
    return False


def is_intricate(fn: Callable[[Any], Any], x: Any) -> bool:
    """Whether `fn` may have many features that no landmark shows: waves, tables or loops."""
    for eqn in flatten(fn, x, _opens).reached():
        table = name_of(eqn) == "_interp" and eqn.invars[1].aval.size > MAX_LANDMARKS
        crowd = eqn.outvars[0].aval.size > MAX_LANDMARKS * x.size
        if table or crowd or eqn.primitive.name in _INTRICATE:
            return True
    return False


def _intercepts(gap: Callable[[Any], Any], like: Any) -> Any:
    value, slope = jax.jvp(gap, (jnp.zeros_like(like),), (jnp.ones_like(like),))
    valid = jnp.isfinite(value) & jnp.isfinite(slope) & (slope != 0)
    return jnp.where(valid, -jnp.where(valid, value, 0) / jnp.where(valid, slope, 1), jnp.nan)


def _crossings(gap: Callable[[Any], Any], known: Any, moving: bool) -> Any:
    """The first and last change of sign of each gap, between the points that are known."""
    info = jnp.finfo(known.dtype)
    known = jnp.clip(jnp.sort(known, axis=0), -(info.max**0.9), info.max**0.9)
    known = jnp.where(known == 0, jnp.where(known[-1] > 0, 1, -1) * info.tiny**0.9, known)
    signs = lax.stop_gradient(jax.vmap(gap)(known))
    changes = (signs[1:] > 0) != (signs[:-1] > 0)
    first, last = jnp.argmax(changes, 0), len(changes) - 1 - jnp.argmax(changes[::-1], 0)
    index = jnp.stack([first, last])
    valid = jnp.stack([changes.any(0), changes.any(0) & (last > first)])
    low, high = (jnp.take_along_axis(known[:, None], index + i, 0) for i in (0, 1))
    rising = jnp.take_along_axis(signs, index + 1, 0) > 0

    def own(x: Any) -> Any:
        return jnp.einsum("ajj...->aj...", jax.vmap(jax.vmap(gap))(x))

    root = roots.bisect(lambda x: (lax.stop_gradient(own(x)) > 0) == rising, low, high)
    if moving:
        slope = lax.stop_gradient(jax.jvp(own, (root,), (jnp.ones_like(root),))[1])
        steep = valid & jnp.isfinite(slope) & (slope != 0)
        # Elsewhere the gap may be infinite, and would spoil the gradients of the others.
        safe = jnp.where(steep, root, jnp.clip(1, known[0], known[-1]))
        moved = roots.implicit(lambda x: jnp.where(steep, own(x), x), safe)
        root = jnp.where(steep, moved, root)
    return jnp.where(valid, root, jnp.nan).reshape(-1, *known.shape[1:])


def _gap(switch: _Switch, left: Any, right: Any, batch: tuple[int, ...]) -> Any:
    """`left - right`, with any axes beyond the batch's, such as a mixture's, joined in front."""
    gap = jnp.expand_dims(left, -1) - right if switch.table else jnp.subtract(left, right)
    size = math.prod(batch)
    if gap.shape[: len(batch)] == batch:
        return gap.reshape(size, -1).T.reshape(-1, *batch)
    if gap.shape[gap.ndim - len(batch) :] == batch:
        return gap.reshape(-1, *batch)
    return jnp.zeros((0, *batch))


def _opens(eqn: Any) -> bool:
    call = eqn.primitive.name in ("jit", "custom_jvp_call")
    return call and name_of(eqn) != "_interp" and not is_smooth(eqn)


def is_smooth(eqn: Any) -> bool:
    """Whether the equation is, or belongs to, a function that `_SMOOTH` names."""
    frames = getattr(eqn.source_info.traceback, "frames", ())
    names = (frame.function_name for frame in frames)
    # Frames beyond the trace may be those of an earlier caller, whose trace JAX has kept.
    callers = itertools.takewhile(lambda name: "trace_to_jaxpr" not in name, names)
    return any(map(_SMOOTH.fullmatch, [name_of(eqn), *callers]))


def _switches(eqns: list[Any], x: Any) -> list[_Switch]:
    forms = {id(x): _Form(x)}
    zero = core.Literal(np.zeros((), x.aval.dtype), x.aval.update(shape=()))
    found: dict[Any, _Switch] = {}
    twins: dict[Any, Any] = {}

    def key(atom: Any) -> Any:
        return float(atom.val) if isinstance(atom, core.Literal) else id(atom)

    def note(left: Any, right: Any, kink: bool, table: bool = False) -> None:
        if key(right) in (math.inf, -math.inf) or key(left) in (math.inf, -math.inf):
            return
        if key(right) == 0 or key(left) == 0:
            left = right if key(left) == 0 else left
            if forms[id(left)].positive:
                return
            left, right = forms[id(left)].source, zero
        depth = max(forms[id(a)].depth for a in (left, right) if id(a) in forms)
        if kink or (left is not x and (key(left), key(right)) not in found):
            found[key(left), key(right)] = _Switch(left, right, kink, depth, table)

    for eqn in eqns:
        name, out = name_of(eqn), eqn.outvars[0]
        varying = [atom for atom in eqn.invars if id(atom) in forms]
        if not varying:
            continue
        inputs = [forms[id(atom)] for atom in varying]
        depth, first = max(form.depth for form in inputs), inputs[0]
        leads = varying[0] is eqn.invars[0]
        if not all(jnp.issubdtype(a.aval.dtype, jnp.floating) for a in varying):
            form = _Form(out, max(depth, 1))
        elif name in _COPIES or (
            len(varying) == 1 and (name == "mul" or (name == "div" and leads))
        ):
            form = first
        elif name in ("add", "sub"):
            form = _Form(twins.setdefault((name, *map(key, eqn.invars)), out), depth)
        else:
            if name in _FEATURELESS or "xlog" in name:
                pass
            elif is_smooth(eqn):
                if name in ("softplus", "log_sigmoid", "logaddexp") and depth == 0:
                    note(varying[0], zero, False)
            elif name == "_interp" and leads:
                note(eqn.invars[0], eqn.invars[1], True, table=True)
            elif name in _SWITCHES:
                note(eqn.invars[0], [*eqn.invars, zero][1], True)
            elif name == "clamp":
                for limit in eqn.invars[::2] if id(eqn.invars[1]) in forms else ():
                    note(eqn.invars[1], limit, True)
            else:
                for atom in varying:
                    if name in _SQUARES or forms[id(atom)].depth == 0:
                        note(atom, zero, False)
            folds = name in _SQUARES or name == "abs"
            positive = name in ("exp", "abs") or (name == "reduce_sum" and first.positive)
            form = _Form(out, depth + 1 if folds else max(depth, 1), positive)
        forms.update({id(var): form for var in eqn.outvars})
    return list(found.values())
