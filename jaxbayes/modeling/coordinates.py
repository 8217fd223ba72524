"""Unconstrained coordinates `u` for a model's parameters.

A bounded entry gets a log or logit coordinate, and a free one is counted in units of its rough
value. Each is measured from an anchor at u = 0. So nothing depends on the user's units, and an
epoch of 2459000.5 keeps its digits.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions.transforms import biject_to

from jaxbayes.core.control import constant
from jaxbayes.core.packing import Packed
from jaxbayes.core.precision import epsilon, float_type, xp
from jaxbayes.core.status import static
from jaxbayes.likelihoods.parameters import Layout, Param, values_of
from jaxbayes.modeling.prior_kinds import limits


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Axes:
    """Elementwise maps from the real line to the intervals (lower, upper), with 0 at `anchor`."""

    anchor: Array
    lower: Array
    upper: Array
    unit: Array
    bounded: bool = static(default=True)
    """False if no entry can have a bound, which spares the exponentials."""
    two_sided: bool = static(default=True)
    """False if no entry can have two bounds, which spares the logit."""

    @property
    def has_bound(self) -> Array:
        return xp.isfinite(self.lower) | xp.isfinite(self.upper)

    @property
    def limits(self) -> Array:
        """The bounds, shaped (entry, side)."""
        return xp.stack([self.lower, self.upper], -1)

    @property
    def inward(self) -> Array:
        """The sign of `u` that leads away from the bound which is nearer to the anchor."""
        return xp.where(self.anchor - self.lower <= self.upper - self.anchor, 1, -1).astype(np.int8)

    def __call__(self, u: Array) -> Array:
        """The entries at `u`. They never round onto a bound, where a density may be infinite."""
        if not self.bounded:
            return self.anchor + self.unit * u
        if not self.two_sided:
            return self._inside(self._one_sided(u), u)
        width, near, far, decay, down = self._logit(u)
        stretch = width / (near + far * decay)
        moved = self.anchor + xp.where(down, stretch, -stretch) * xp.expm1(self._depth(u))
        # Close to a bound, the distance from it is the number whose digits matter.
        gap, bound = stretch * decay / xp.where(near > 0, near, 1), self._finite(down)
        x = xp.where((near > 0) & (decay < 0.5), bound + xp.where(down, gap, -gap), moved)
        return self._inside(x, u)

    def log_slope(self, u: Array) -> Array:
        """log dx/du."""
        if not self.bounded:
            return xp.broadcast_to(xp.log(self.unit), xp.shape(u))
        if not self.two_sided:
            _, gap, outward = self._half_line()
            return xp.log(xp.where(self.has_bound, xp.abs(gap), self.unit)) + outward * u
        width, near, far, decay, _ = self._logit(u)
        slope = xp.log(width) + self._depth(u) - 2 * xp.log(near + far * decay)
        return xp.where(self.has_bound, slope, xp.log(self.unit))

    def inverse(self, x: Array) -> Array:
        def log_ratio(bound: Array) -> Array:
            finite = xp.isfinite(bound)
            bound, point = xp.where(finite, bound, 0), xp.where(finite, x, 1)
            anchor = xp.where(finite, self.anchor, 1)
            change = (point - anchor) / (anchor - bound)
            small = xp.abs(change) < 0.5
            ratio = xp.where(small, 1, (point - bound) / (anchor - bound))
            return xp.log1p(xp.where(small, change, 0)) + xp.log(ratio)

        logit = log_ratio(self.lower) - log_ratio(self.upper)
        return xp.where(self.has_bound, logit, (x - self.anchor) / self.unit)

    def inner(self, steps: float) -> tuple[Array, Array]:
        """The bounds, moved inwards by about this many of the least steps that floats allow."""
        least = float(np.finfo(float_type()).tiny) ** 0.9
        lower, upper = self._finite(True), self._finite(False)
        return (
            self.lower + steps * constant(epsilon() * xp.abs(lower) + least),
            self.upper - steps * constant(epsilon() * xp.abs(upper) + least),
        )

    def at(self, anchor: Array) -> "Axes":
        """The same axes from another anchor, which shifts `u` and nothing else."""
        return dataclasses.replace(self, anchor=anchor)

    def _inside(self, x: Array, u: Array) -> Array:
        low, high = self.inner(1)
        x = xp.where(x < low, low, xp.where(x > high, high, x))
        return xp.where(self.has_bound, x, self.anchor + self.unit * u)

    def _half_line(self) -> tuple[Array, Array, Array]:
        """The only bound, the anchor's offset from it, and the sign of `u` that leads away."""
        bound = self._finite(xp.isfinite(self.lower))
        gap = xp.where(self.has_bound, self.anchor - bound, 0)
        return bound, gap, constant(xp.sign(gap))

    def _one_sided(self, u: Array) -> Array:
        bound, gap, outward = self._half_line()
        v = outward * u
        s = xp.where(xp.abs(v) < 0.01, v, 0)
        expm1 = s * (1 + s * (1 / 2 + s * (1 / 6 + s * (1 / 24 + s * (1 / 120 + s / 720)))))
        return xp.where(xp.abs(v) < 0.01, self.anchor + gap * expm1, bound + gap * xp.exp(v))

    def _finite(self, down: Any) -> Array:
        bound = xp.where(down, self.lower, self.upper)
        return xp.where(xp.isfinite(bound), bound, 0)

    def _depth(self, u: Array) -> Array:
        return xp.where(self.has_bound, xp.where(u < 0, u, -u), 0)

    def _logit(self, u: Array) -> tuple[Array, Array, Array, Array, Array]:
        """x = anchor + width (eᵘ - 1) / (a + b eᵘ), with a + b = 1, in terms that stay finite."""
        has_lower, has_upper = xp.isfinite(self.lower), xp.isfinite(self.upper)
        below = xp.where(has_lower, self.anchor - self._finite(True), 1)
        above = xp.where(has_upper, self._finite(False) - self.anchor, 1)
        a = xp.where(has_upper, xp.where(has_lower, above / (above + below), 0), 1)
        b = xp.where(has_upper, xp.where(has_lower, below / (above + below), 1), 0)
        width, down = xp.where(has_lower, a * below, above), u < 0
        return width, xp.where(down, a, b), xp.where(down, b, a), xp.exp(self._depth(u)), down


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Coordinates:
    """`u` → a vector of entries, by `axes` → the parameters' values.

    The entries of a parameter with a structure, such as a simplex, are numpyro's own
    unconstrained ones.
    """

    axes: Axes
    structures: dict[str, Packed]
    layout: Layout = static()

    @classmethod
    def of(cls, params: Mapping[str, Param], layout: Layout) -> "Coordinates":
        """Coordinates anchored at each `Param`'s rough value, or just inside a bound it is on."""
        structures = {k: p.structure for k, p in params.items() if p.structure is not None}
        columns = []
        for slot in layout.slots:
            param, value = params[slot.name], values_of(params)[slot.name]
            if param.structure is None:
                lower, upper = limits(param)
            else:
                value = biject_to(param.structure.unpack()).inv(value)
                lower, upper = jnp.full(value.shape, -np.inf), jnp.full(value.shape, np.inf)
            columns.append(jnp.stack([value, lower, upper]).reshape(3, -1))
        start, lower, upper = jnp.concatenate(columns, axis=1)
        start = jax.lax.stop_gradient(start)
        unit = jnp.where(start == 0, 1, jnp.abs(start))
        bounded = any(p.lower is not None or p.upper is not None for p in params.values())
        two_sided = any(p.lower is not None and p.upper is not None for p in params.values())
        axes = Axes(start, lower, upper, unit, bounded, two_sided)
        low, high = jax.lax.stop_gradient(axes.inner(128 if epsilon() < 1e-10 else 8))
        room = jnp.where(jnp.isfinite(high - low), high - low, unit) / 100
        start = jnp.where(start <= low, low + room, jnp.where(start >= high, high - room, start))
        return cls(axes.at(start), structures, layout)

    def at(self, anchor: Array) -> "Coordinates":
        return dataclasses.replace(self, axes=self.axes.at(anchor))

    def __call__(self, u: Array) -> dict[str, Array]:
        return self.values(self.axes(u))

    def values(self, entries: Array) -> dict[str, Array]:
        """The parameters, from their entries."""
        parts = self._parts(entries)
        return parts | {name: t(parts[name]) for name, t in self._transforms().items()}

    def entries(self, values: Mapping[str, Array]) -> Array:
        """The inverse of `values`."""
        free = {name: t.inv(values[name]) for name, t in self._transforms().items()}
        return jnp.concatenate([jnp.ravel(free.get(k, values[k])) for k in self.layout.names])

    def log_jacobian(self, u: Array) -> Array:
        """log |d values / du|."""
        total, parts = jnp.sum(self.axes.log_slope(u)), self._parts(self.axes(u))
        for name, t in self._transforms().items():
            total += jnp.sum(t.log_abs_det_jacobian(parts[name], t(parts[name])))
        return total

    def _transforms(self) -> dict[str, Any]:
        return {name: biject_to(packed.unpack()) for name, packed in self.structures.items()}

    def _parts(self, entries: Array) -> dict[str, Array]:
        shapes = {slot.name: slot.shape for slot in self.layout.slots}
        shapes |= {name: t.inverse_shape(shapes[name]) for name, t in self._transforms().items()}
        return {name: x.reshape(shapes[name]) for name, x in self.layout.split(entries).items()}
