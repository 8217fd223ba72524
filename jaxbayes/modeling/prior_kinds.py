"""What a prior must be able to do, and the kinds that don't involve the likelihood."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from jaxbayes.core.arguments import is_traced
from jaxbayes.core.densities.log_densities import log_density
from jaxbayes.core.densities.univariate import univariate
from jaxbayes.core.packing import Packed, pack
from jaxbayes.core.precision import float_type
from jaxbayes.core.programs import Program, trace
from jaxbayes.core.status import Finding, Status, fault, static
from jaxbayes.core.supports import bounds_of, elementwise, is_interval
from jaxbayes.likelihoods.blocks import as_block, unwrap
from jaxbayes.likelihoods.calling import Likelihood, abstract, distribution_findings, unvalidated
from jaxbayes.likelihoods.foreign import self_contained
from jaxbayes.likelihoods.parameters import Param

Params = Mapping[str, Param]
Values = Mapping[str, Array]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Scope:
    """The parameters that a prior covers, within its model."""

    names: tuple[str, ...] = dataclasses.field(metadata={"static": True})
    params: Params
    likelihood: Likelihood | None = None

    @property
    def own(self) -> dict[str, Param]:
        return {name: self.params[name] for name in self.names}


class Prior:
    """A log-density over some of a model's parameters. Subclasses are pytrees."""

    needs_likelihood: ClassVar[bool] = False
    needs_quadrature: ClassVar[bool] = False
    """Whether only quadrature can tell if it is proper, and normalise it."""

    def narrow(self, scope: Scope) -> dict[str, Param]:
        """Check the prior against its parameters, and confine them to its support."""
        return scope.own

    def factorizes(self, scope: Scope) -> bool:
        """Whether it is the same prior on each of its parameters, taken alone."""
        return False

    def bind(self, scope: Scope) -> "Prior":
        """The form that a kernel can take, with user code traced at its current values."""
        return self

    def log_density(self, values: Values, scope: Scope) -> Array:
        """The log-density inside the bounds, before `log_mass` is taken off."""
        raise NotImplementedError

    def log_mass(self, scope: Scope) -> tuple[Any, Any]:
        """The log of the integral within the bounds (0 if unknown), and whether it is known."""
        return 0.0, False

    def findings(self, values: Values, scope: Scope) -> list[Finding]:
        """What is wrong with the prior at these values."""
        return []


def limits(param: Param) -> tuple[Array, Array]:
    """A parameter's bounds, in its shape, infinite where it has none."""
    lower = -np.inf if param.lower is None else param.lower
    upper = np.inf if param.upper is None else param.upper
    shape = np.shape(param.init)
    return (
        jnp.broadcast_to(jnp.asarray(lower, float_type()), shape),
        jnp.broadcast_to(jnp.asarray(upper, float_type()), shape),
    )


class Elementwise(Prior):
    """The same prior on each entry of each parameter."""

    def of(self, x: Array) -> Array:
        """The log-density of each entry."""
        raise NotImplementedError

    def over(self, lower: Array, upper: Array, start: Array) -> tuple[Array, Array]:
        """Each entry's log mass between its bounds, and whether that is finite."""
        raise NotImplementedError

    def factorizes(self, scope: Scope) -> bool:
        return True

    def log_density(self, values: Values, scope: Scope) -> Array:
        return jnp.asarray(sum(jnp.sum(self.of(values[name])) for name in scope.names))

    def log_mass(self, scope: Scope) -> tuple[Any, Any]:
        total: Any = 0.0
        known: Any = True
        for param in scope.own.values():
            mass, proper = self.over(*limits(param), jnp.asarray(param.init, float_type()))
            proper &= param.structure is None
            total, known = total + jnp.sum(jnp.where(proper, mass, 0)), known & jnp.all(proper)
        return total, known


class OnPositives(Elementwise):
    def narrow(self, scope: Scope) -> dict[str, Param]:
        for name, param in scope.own.items():
            for hyperparameter in jax.tree.leaves(self):
                _check_fits(np.shape(hyperparameter), name, np.shape(param.init))
        return {k: _within(k, p, dist.constraints.positive) for k, p in scope.own.items()}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Flat(Elementwise):
    """See `jb.priors.flat`."""

    def of(self, x: Array) -> Array:
        return jnp.zeros((), x.dtype)

    def over(self, lower: Array, upper: Array, start: Array) -> tuple[Array, Array]:
        proper = jnp.isfinite(upper - lower)
        return jnp.log(jnp.where(proper, upper - lower, 1)), proper


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PowerLaw(OnPositives):
    """See `jb.priors.power_law`."""

    k: Any

    def of(self, x: Array) -> Array:
        return _log_power(x, self.k)

    def over(self, lower: Array, upper: Array, start: Array) -> tuple[Array, Array]:
        s = jnp.asarray(self.k, float_type()) + 1
        proper = ((lower > 0) | (s > 0)) & (jnp.isfinite(upper) | (s < 0))
        closed = (lower > 0) & jnp.isfinite(upper)
        span = jnp.log(jnp.where(closed, upper, 2)) - jnp.log(jnp.where(closed, lower, 1))
        # The integral is end^s (1 - exp(-|s| span)) / |s|, from the end that holds the mass.
        end, rate = jnp.where(s > 0, upper, lower), jnp.where(s > 0, s, -s)
        level = closed & (rate * span < 1e-4)
        safe = jnp.where(level | ~proper, 1, rate)
        share = jnp.log(jnp.where(closed, -jnp.expm1(-safe * span), 1) / safe)
        series = jnp.log(span) - rate * span / 2 + (rate * span) ** 2 / 24
        return s * jnp.log(jnp.where(proper, end, 1)) + jnp.where(level, series, share), proper


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Schechter(OnPositives):
    """See `jb.priors.schechter`."""

    alpha: Any
    x_star: Any

    def of(self, x: Array) -> Array:
        return _log_power(x, self.alpha) - x / self.x_star

    def over(self, lower: Array, upper: Array, start: Array) -> tuple[Array, Array]:
        proper = (lower > 0) | (self.alpha > -1)
        lower = jnp.where(proper, lower, start / 2)
        return univariate(self.of, lower, upper, hints=[start]).log_normalizer, proper

    def findings(self, values: Values, scope: Scope) -> list[Finding]:
        return [fault(Status.INVALID_INPUT, ~(self.x_star > 0), "x_star must be positive.")]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Distribution(Prior):
    """A numpyro distribution: of each parameter, or of all their entries in a row."""

    packed: Packed
    cut: bool = static(default=True)

    def narrow(self, scope: Scope) -> dict[str, Param]:
        d = self.packed.view()
        if d.support.is_discrete:
            raise ValueError(
                f"The prior of {', '.join(scope.names)} is discrete, but parameters must be "
                "continuous. Sum it out inside the likelihood."
            )
        if unwrap(d)[1] is not None:
            raise ValueError(
                f"The prior of {', '.join(scope.names)} is masked. For no prior, use "
                "jb.priors.flat()."
            )
        if not self._is_joint(scope):
            for name, param in scope.own.items():
                _check_fits(d.shape(), name, np.shape(param.init))
            return {name: _within(name, param, d.support) for name, param in scope.own.items()}
        if elementwise(d.support) is not dist.constraints.real:
            raise ValueError(
                f"A joint prior on {', '.join(scope.names)} must have unbounded support. Give each "
                "its own prior, or make them one array."
            )
        return scope.own

    def factorizes(self, scope: Scope) -> bool:
        return not self._is_joint(scope)

    def bind(self, scope: Scope) -> Prior:
        d = self.packed.view()
        ends = bounds_of(d.support) if is_interval(d.support) else (None, None)
        cut = any(
            _differs(mine, its)
            for param in scope.own.values()
            for mine, its in zip((param.lower, param.upper), ends, strict=True)
        )
        return Distribution(pack(self_contained(d)), cut)

    def log_density(self, values: Values, scope: Scope) -> Array:
        d, xs = unwrap(self.packed.unpack())[0], [values[name] for name in scope.names]
        if self._is_joint(scope):
            xs = [jnp.concatenate([jnp.ravel(x) for x in xs])]
        return jnp.asarray(sum(jnp.sum(log_density(d, x)) for x in xs))

    def log_mass(self, scope: Scope) -> tuple[Any, Any]:
        d = unwrap(self.packed.unpack())[0]
        structures = [p.support for p in scope.own.values() if p.structure is not None]
        reshaped = any(type(s) is not type(elementwise(d.support)) for s in structures)
        if isinstance(d, dist.ImproperUniform) or reshaped:
            return 0.0, False
        if not self.cut or d.event_shape or self._is_joint(scope):
            return 0.0, not self.cut
        masses = [
            univariate(lambda x: log_density(d, x), *limits(p), hints=[p.init]).log_normalizer
            for p in scope.own.values()
        ]
        return sum(map(jnp.sum, masses)), True

    def findings(self, values: Values, scope: Scope) -> list[Finding]:
        block = as_block(self.packed.unpack())
        return distribution_findings([block], f"the prior on {', '.join(scope.names)}")

    def _is_joint(self, scope: Scope) -> bool:
        entries = sum(np.size(param.init) for param in scope.own.values())
        return len(scope.names) > 1 and self.packed.view().shape() == (entries,)

    def __repr__(self) -> str:
        return type(self.packed.view()).__name__


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Function(Prior):
    """A user's log-density, called with its parameters by keyword."""

    fn: Callable[..., Any] = static()
    needs_quadrature = True

    def narrow(self, scope: Scope) -> dict[str, Param]:
        try:
            inspect.signature(self.fn).bind(**scope.own)
        except TypeError as error:
            raise TypeError(
                f"The prior function must take {', '.join(scope.names)} by keyword: {error}."
            ) from None
        return scope.own

    def bind(self, scope: Scope) -> Prior:
        def total(values: Values) -> Array:
            result = self.fn(**values)
            if result is None or isinstance(result, dist.Distribution | Prior):
                raise TypeError(
                    f"The prior function of {', '.join(scope.names)} must return a log-density, "
                    f"not {result!r:.60}. Call a function of jb.priors, as in jb.priors.flat()."
                )
            return jnp.sum(jnp.asarray(result, float_type()))

        with unvalidated():
            return TracedFunction(trace(total, abstract(scope.own)))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TracedFunction(Prior):
    program: Program
    needs_quadrature = True

    def log_density(self, values: Values, scope: Scope) -> Array:
        return self.program({name: values[name] for name in scope.names})


def as_prior(prior: Any) -> Prior:
    """Wrap whatever the user gave as a prior."""
    if isinstance(prior, Prior):
        return prior
    if isinstance(prior, dist.Distribution):
        return Distribution(pack(prior))
    if getattr(prior, "__module__", None) == "jaxbayes.modeling.priors":
        raise TypeError(f"Call the prior: jb.priors.{prior.__name__}(...).")
    if not callable(prior) or isinstance(prior, type):
        raise TypeError(
            "prior must be a numpyro distribution, one of jb.priors, a function that gives a "
            f"log-density, or a dict of those, not {prior!r:.60}."
        )
    return Function(prior)


def _log_power(x: Array, k: Any) -> Array:
    return k * jnp.log(jnp.where((k == 0) & (x == 0), 1, x))


def _differs(mine: Any, its: Any) -> bool:
    if mine is None:
        return False
    return its is None or is_traced(mine) or is_traced(its) or bool(np.any(np.asarray(mine) != its))


def _check_fits(prior: tuple[int, ...], name: str, shape: tuple[int, ...]) -> None:
    sizes = zip(prior[::-1], shape[::-1], strict=False)
    if len(prior) > len(shape) or any(size not in (1, wanted) for size, wanted in sizes):
        raise ValueError(f"The prior of {name} has shape {prior}, but {name} has shape {shape}.")


def _within(name: str, param: Param, support: Any) -> Param:
    if param.structure is not None:
        return param
    if not is_interval(support):
        if param.lower is not None or param.upper is not None:
            raise ValueError(f"The prior of {name} lies on {support}, so give {name} no bounds.")
        return Param(param.init, support=support)

    def tighter(mine: Any, its: Any, pick: str) -> Any:
        if mine is None or its is None:
            return its if mine is None else mine
        return getattr(jnp if is_traced(mine) or is_traced(its) else np, pick)(mine, its)

    lower, upper = bounds_of(support)
    lower, upper = tighter(param.lower, lower, "maximum"), tighter(param.upper, upper, "minimum")
    try:
        return Param(param.init, lower=lower, upper=upper)
    except ValueError as error:
        raise ValueError(f"The bounds of {name} and its prior's support clash: {error}") from None
