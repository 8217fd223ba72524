"""One-dimensional densities: the normaliser, the CDF and its inverse, from a log-density alone."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbayes.core import roots
from jaxbayes.core.densities import mesh
from jaxbayes.core.densities.mesh import leading, take
from jaxbayes.core.densities.panels import nodes
from jaxbayes.core.densities.quadrature import EDGE, Rule, continues, edge_weights, quadrature
from jaxbayes.core.precision import epsilon, float_type
from jaxbayes.core.status import Finding, Status, doubt, fault


@dataclasses.dataclass(frozen=True)
class Univariate:
    """A batch of normalised densities. Make one with `univariate`, inside a compiled kernel.

    Everything is differentiable in whatever the log-density and the bounds depend on. Arguments of
    the methods broadcast against the batch, and may add axes in front of it.

    Attributes:
        rule: The quadrature rule. `rule.points` are its nodes, in no order.
        values: The log-density, as given, at those points.
        log_weights: The log of each node's probability.
        log_normalizer: The log of the integral, or sum, of the density as given.
    """

    log_density: Callable[[Any], Any]
    lower: Any
    upper: Any
    rule: Rule
    values: Any
    log_weights: Any
    log_normalizer: Any

    @property
    def weights(self) -> Any:
        """The probability of each node, so that E[f] = (weights * f(rule.points)).sum(0)."""
        return jnp.exp(self.log_weights)

    @property
    def discrete(self) -> bool:
        """Whether the mass lies on the integers."""
        return self.rule.head > 0

    @property
    def error(self) -> Any:
        """An estimate, on the safe side, of the relative error of the normaliser."""
        rule, weights = lax.stop_gradient((self.rule, self.weights))
        ends = rule.split(weights)[1].sum(0)
        return rule.error(weights) + jnp.where(
            ends > 0, ends * rule.power_law(rule.probed)[2], 0
        ).sum((0, 1))

    def findings(self, *, may_vanish: bool = False) -> list[Finding]:
        """What is wrong with the density, causes first."""
        rule, error = self.rule, self.error
        undefined, divergent = ~jnp.isnan(rule.undefined), ~jnp.isnan(rule.divergent)
        return [
            fault(
                Status.INVALID_INPUT,
                ~(self.lower <= self.upper if self.discrete else self.lower < self.upper),
                "A density's lower bound must lie below its upper bound.",
            ),
            fault(
                Status.INVALID_INPUT,
                undefined,
                "The log-density is NaN inside its bounds, as at x = $x. Check its parameters, or "
                "give `lower` and `upper` for the range in which it is defined.",
                x=rule.undefined.ravel()[jnp.argmax(undefined)],
            ),
            fault(
                Status.IMPROPER,
                divergent,
                "The density can't be normalised: its integral diverges towards x = $x. Give it a "
                "bound there, or parameters for which it falls fast enough.",
                x=rule.divergent.ravel()[jnp.argmax(divergent)],
            ),
            fault(
                Status.IMPROPER,
                ~jnp.isfinite(self.log_normalizer) & (not may_vanish),
                "The density can't be normalised: it is zero wherever it was tried. Say where its "
                "mass lies with `loc` and `scale`, and write it in logs, against underflow.",
            ),
            doubt(
                Status.INACCURATE,
                error > tolerance(),
                "The density's integral may be off by a fraction $error. It has more structure "
                "than the quadrature resolves, or its formula loses digits; x64 may help.",
                error=jnp.max(error),
            ),
        ]

    def moments(self) -> tuple[Any, Any]:
        """The mean and the variance: inf or NaN where a tail is too heavy for them."""
        rule = self.rule
        decay = jnp.where(
            rule.split(self.weights)[1].sum(0) > 0, rule.power_law(rule.probed)[1], jnp.inf
        )
        mean = self.centre() + (self.weights * (rule.points - self.centre())).sum(0)
        variance = (self.weights * (rule.points - mean) ** 2).sum(0)
        heavy = [decay[1] < power + np.sqrt(epsilon()) for power in (1, 2)]
        mean += jnp.where(heavy[0], rule.halves.sign * jnp.inf, 0).sum(0)
        return mean, jnp.where(heavy[1].any(0), jnp.inf, variance)

    def log_prob(self, x: Any) -> Any:
        """The normalised log-density, -inf outside the bounds."""
        x = self._broadcast(x)
        outside = (x < self.lower) | (x > self.upper)
        x = jnp.where(outside, self.centre(), x)
        return jnp.where(outside, -jnp.inf, self._log_prob(x))

    def cdf(self, x: Any) -> Any:
        """P(X <= x)."""
        return self.tails(x)[0]

    def tails(self, x: Any) -> tuple[Any, Any]:
        """P(X <= x) and P(X > x), each summed from its own side so that a small one is precise."""
        x = self._broadcast(x)
        below, above = self._tails(x.reshape(-1, *self.lower.shape))
        return below.reshape(x.shape), above.reshape(x.shape)

    def icdf(self, q: Any, *, upper_tail: Any = False) -> Any:
        """The least x with P(X <= x) >= q or, where `upper_tail`, with P(X > x) <= q."""
        q = self._broadcast(q)
        flip = q > 0.5
        right = jnp.broadcast_to(flip ^ upper_tail, q.shape)
        tail = jnp.where(flip, 1 - q, q)
        inside = tail > 0
        p = jnp.where(inside, tail, 0.5)

        def excess(x: Any) -> Any:
            below, above = self.tails(x)
            return jnp.where(right, p - above, below - p)

        def step(x: Any) -> Any:
            # The log of a tail is nearly straight, where the tail itself is not.
            sign = jnp.where(right, -1, 1)
            mass = jnp.where(right, *self.tails(x)[::-1])
            return sign * jnp.log(mass / p), jnp.exp(self._log_prob(x)) / mass

        low, start, high = self._bracket(lax.stop_gradient(p), right)
        if self.discrete:
            x = _first_integer(lambda k: excess(k) >= -8 * epsilon() * p, low, high)
        else:
            x = roots.implicit(excess, roots.newton(step, low, high, start))
        x = jnp.where(inside, x, jnp.where(right, self.upper, self.lower))
        return jnp.where((tail >= 0) & jnp.isfinite(self.log_normalizer), x, jnp.nan)

    def _broadcast(self, x: Any) -> Any:
        x = jnp.asarray(x, float_type())
        return jnp.broadcast_to(x, jnp.broadcast_shapes(x.shape, self.lower.shape))

    def centre(self) -> Any:
        """A point in the bulk of the mass, with no derivative."""
        best = jnp.argmax(self.weights, 0, keepdims=True)
        return lax.stop_gradient(take(self.rule.points, best)[0])

    def _log_prob(self, x: Any) -> Any:
        return mesh.evaluate(self.log_density, x, self.lower.shape) - self.log_normalizer

    def _masses(self, x: Any, log_weights: Any) -> Any:
        """Weighted probabilities, with no gradient from points at which the formula overflows."""
        fixed = lax.stop_gradient(self._log_prob(lax.stop_gradient(x)) + log_weights)
        live = jnp.isfinite(fixed) & (fixed > np.log(jnp.finfo(x.dtype).tiny))
        terms = self._log_prob(jnp.where(live, x, self.centre())) + log_weights
        return jnp.exp(jnp.where(live, terms, -jnp.inf))

    def _tails(self, x: Any) -> tuple[Any, Any]:
        rule, halves, panels = self.rule, self.rule.halves, self.rule.panels
        in_panels, in_ends, in_integers = rule.split(self.weights)
        in_panels, in_ends = in_panels.sum(0), in_ends.sum(0)
        bounded = jnp.clip(x, -jnp.finfo(x.dtype).max / 4, jnp.finfo(x.dtype).max / 4)
        y = jnp.floor(lax.stop_gradient(bounded)) + 0.5 if self.discrete else bounded

        number = leading(np.arange(len(halves.anchor)), self.lower).astype(int)
        starts = jnp.where(halves.sign > 0, halves.anchor, halves.anchor - halves.length)
        begun = (halves.length > 0) & (starts <= y[:, None])
        index = jnp.where(begun, number, jnp.argmax(halves.length > 0, 0)).max(1)
        half = halves.take(index)
        distance = half.sign * (y - half.anchor)
        near, far = half.near * half.stretch, half.far * half.stretch
        before, beyond = distance < near, distance > far
        v = half.coordinate(jnp.where(before, near, jnp.where(beyond, far, distance)))

        # The panel that holds x is integrated anew on each side of it.
        mine = (panels.half == index[:, None]) & (panels.high > panels.low)
        lows = jnp.where(mine, panels.low, jnp.inf)
        reached = lows <= jnp.maximum(v, lows.min(1))[:, None]
        panel = jnp.argmax(jnp.where(mine & reached, lows, -jnp.inf), 1)
        low, high = (jnp.where(mine.any(1), take(edge, panel), v) for edge in panels[1:])
        lows, highs = jnp.stack([low, v]), jnp.stack([v, high])
        fresh = nodes(half, lows, highs)
        parts = (fresh.weights * self._masses(fresh.x, fresh.log_distance)).sum(0)
        inner = parts[0] + jnp.where(mine & (panels.low < low[:, None]), in_panels, 0).sum(1)
        outer = parts[1] + jnp.where(mine & (panels.low > low[:, None]), in_panels, 0).sum(1)

        decays = jnp.where(in_ends > 0, rule.power_law(rule.split(self.values)[1])[1], 1)
        for end, past, ratio in (
            (0, before, distance / near),
            (1, beyond, far / jnp.where(beyond, distance, 1)),
        ):
            mass, positive = take(in_ends[end], index), past & (ratio > 0)
            power = jnp.where(positive, ratio, 1) ** take(decays[end], index)
            share = jnp.where(past & (ratio == 0), ratio, jnp.where(past & ~positive, 0, power))
            share = 1 - share if end else share
            inner, outer = inner + mass * share, outer + mass * (1 - share if not end else power)

        if self.discrete:
            rank = leading(np.arange(rule.head) + 0.5, y)
            summed = jnp.take_along_axis(in_integers, index[None], 1)
            smooth = take(continues(halves, rule.head), index) & (distance > rule.head - EDGE)
            # Where the sum has begun to turn into an integral, its last terms set that right.
            last = half.anchor + half.sign * (distance - rank[:EDGE])
            blend = jnp.where(distance < rule.head, 0, leading(edge_weights(), y))
            blending = (rank > rule.head - EDGE) & (rank < distance) & (distance < rule.head)
            extra = leading(np.pad(edge_weights(), (0, rule.head - EDGE))[::-1], y)
            edge = (blend * self._masses(last, 0.0)).sum(0)
            edge += jnp.where(blending, summed * extra / (1 + extra), 0).sum(0)
            edge = jnp.where(smooth & (distance <= half.length), edge, 0)
            inner += jnp.where(rank < distance, summed, 0).sum(0) - edge
            outer += jnp.where(rank < distance, 0, summed).sum(0) + edge

        whole = in_ends.sum(0) + in_integers.sum(0)
        whole += jnp.where(panels.half == number[:, None], in_panels, 0).sum(1)
        below = jnp.where(number < index[:, None], whole, 0).sum(1)
        above = jnp.where(number > index[:, None], whole, 0).sum(1)
        below += jnp.where(half.sign > 0, inner, outer)
        above += jnp.where(half.sign > 0, outer, inner)
        under, over = (x < self.lower) | (x == -jnp.inf), x >= self.upper
        below = jnp.where(under, 0, jnp.where(over, 1, below))
        above = jnp.where(under, 1, jnp.where(over, 0, above))
        return jnp.where(jnp.isnan(x), x, below), jnp.where(jnp.isnan(x), x, above)

    def _bracket(self, p: Any, right: Any) -> tuple[Any, Any, Any]:
        """Points below, near and above each quantile, from the panels' masses."""
        rule, weights = lax.stop_gradient((self.rule, self.weights))
        lower, upper = lax.stop_gradient((self.lower, self.upper))
        if self.discrete:
            return jnp.broadcast_arrays(jnp.ceil(lower) - 1, p, jnp.floor(upper))  # type: ignore[return-value]
        in_panels, in_ends, _ = rule.split(weights)
        half = rule.halves.take(rule.panels.half)
        middle = half.anchor + half.sign * half.distance((rule.panels.low + rule.panels.high) / 2)
        ends = jnp.concatenate([rule.halves.anchor, rule.halves.sign * jnp.inf])
        places = jnp.concatenate([middle, ends])
        masses = jnp.concatenate([in_panels.sum(0), *in_ends.sum(0)])
        order = jnp.argsort(places, axis=0)
        places, masses = take(places, order), take(masses, order)
        flat, flat_right = (a.reshape(-1, 1, *lower.shape) for a in (p, right))
        below, above = jnp.cumsum(masses, 0), lax.cumsum(masses, 0, reverse=True) - masses
        cell = jnp.where(flat_right, above > flat, below < flat).sum(1)
        start = take(places, jnp.minimum(cell, len(places) - 1)).reshape(p.shape)
        start = jnp.where((start > lower) & (start < upper), start, self.centre())
        return lower, start, upper


def _first_integer(reached: Callable[[Any], Any], low: Any, high: Any) -> Any:
    """The least integer in (low, high] at which `reached` holds."""

    def halve(bracket: Any) -> Any:
        low, high = bracket
        middle = between(low, high)
        above = reached(middle) | (middle <= low)
        return jnp.where(above, low, middle), jnp.where(above & (middle > low), middle, high)

    def between(low: Any, high: Any) -> Any:
        # Counts are usually small, so wide brackets are halved in the logarithm.
        wide = jnp.sinh((jnp.arcsinh(low) + jnp.arcsinh(high)) / 2)
        narrow = high - low < 4 + jnp.minimum(jnp.abs(low), jnp.abs(high))
        return jnp.round(jnp.where(narrow, low + (high - low) / 2, wide))

    def unfinished(bracket: Any) -> Any:
        middle = between(*bracket)
        return jnp.any((middle > bracket[0]) & (middle < bracket[1]))

    return lax.while_loop(unfinished, halve, (jnp.maximum(low, -1e30), jnp.minimum(high, 1e30)))[1]


def tolerance() -> float:
    """The estimated relative error past which a quadrature counts as inaccurate."""
    return max(1e-3, 1e5 * epsilon())


def univariate(
    log_density: Callable[[Any], Any],
    lower: Any = -np.inf,
    upper: Any = np.inf,
    *,
    shape: tuple[int, ...] = (),
    hints: Sequence[Any] = (),
    discrete: bool = False,
    size: int = 0,
    factors: Callable[[Any], Any] | None = None,
) -> Univariate:
    """Find the mass of a batch of densities, and normalise them.

    Args:
        log_density: Maps an array of the batch's shape to one of the same shape, elementwise. A sum
            over many integers also calls it between them.
        lower: The lower bound. It may be infinite, traced or batched.
        upper: The upper bound, likewise.
        shape: The batch's shape, if the bounds don't give it.
        hints: Points near which mass may lie, each broadcast to the batch.
        discrete: Sum over the integers from `lower` to `upper`, both included.
        size: If known, the most integers that the bounds hold. All are then summed one by one.
        factors: Positive functions, along a first axis, whose means must be accurate too.
    """
    unbounded = sum(isinstance(end, float) and math.isinf(end) for end in (lower, upper))
    shape = jnp.broadcast_shapes(shape, *map(jnp.shape, (lower, upper, *hints)))
    lower, upper, *points = (
        jnp.broadcast_to(jnp.asarray(x, float_type()), shape) for x in (lower, upper, *hints)
    )

    # Traced once, however often it is used.
    @jax.jit
    def fn(x: Any) -> Any:
        return jnp.broadcast_to(log_density(x), shape).astype(x.dtype)

    stacked = jnp.stack(points) if points else None
    rule = quadrature(
        fn,
        lower,
        upper,
        hints=stacked,
        discrete=discrete,
        listed=size,
        unbounded=unbounded,
        factors=factors,
    )
    values = rule.evaluate(fn)
    # Large log-densities would round the weights, so their level is taken out first.
    alive = rule.live.any(0)
    level = lax.stop_gradient(jnp.where(alive, jnp.where(rule.live, values, -jnp.inf).max(0), 0))
    terms = rule.log_terms(values - level)
    total = jax.nn.logsumexp(jnp.where(alive, terms, 0), axis=0)
    total *= jnp.where(jnp.isnan(rule.undefined) & jnp.isnan(rule.divergent), 1, jnp.nan)
    log_normalizer = jnp.where(alive | jnp.isnan(total), total + level, -jnp.inf)
    return Univariate(fn, lower, upper, rule, values, terms - total, log_normalizer)
