"""The priors that come from the likelihood's own information."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbayes.core.kernels import compiled
from jaxbayes.core.mapping import map_points
from jaxbayes.core.precision import float_type
from jaxbayes.core.status import Finding, Status, doubt, static
from jaxbayes.information.expectation import expected
from jaxbayes.likelihoods.parameters import Layout, Param, outside_bounds, values_of
from jaxbayes.modeling.prior_kinds import Prior, Scope, Values

_UNSEEN = (
    "The Jeffreys prior is zero here, because the Fisher information is singular: the data can't "
    "see some combination of $names. Fix one of them, or write the model in the combination that "
    "matters. If that holds only at special values, such as an amplitude of 0, start elsewhere."
)
_UNSEEN_ALONE = (
    "The data can't see $names when the other parameters are held at `at`, so its Jeffreys prior "
    "is zero. Hold them elsewhere, or start elsewhere."
)
_HIDDEN_KINK = (
    "The Jeffreys prior has no gradient here: the log-density has a kink that moves with $names, "
    "and that can't be followed. Smooth it, or write it for one scalar with jnp.where, abs or "
    "maximum of a simple expression, outside any loop."
)

Evaluated = tuple[Array, list[Finding]]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Jeffreys(Prior):
    """See `jb.priors.jeffreys`."""

    at: dict[str, Any] | None
    key: Any
    follows: bool = static()
    method: str = static()
    needs_likelihood = True
    needs_quadrature = True

    def narrow(self, scope: Scope) -> dict[str, Param]:
        at, held = self.at or {}, self._held_names(scope)
        if held and self.at is None and not self.follows:
            raise ValueError(
                f"The Jeffreys prior of {', '.join(scope.names)} may depend on {', '.join(held)}, "
                f"so say where that is held. `at={{{held[0]!r}: value}}` fixes it there. "
                '`at="current"` follows its value, and so reweights its prior too.'
            )
        if unknown := [name for name in at if name not in scope.params]:
            raise ValueError(f"at has the unknown parameter {', '.join(map(repr, unknown))}.")
        if not self.follows and (missing := [name for name in held if name not in at]):
            raise ValueError(f"at is missing {', '.join(map(repr, missing))}.")
        for name, value in at.items():
            if np.shape(value) not in ((), shape := np.shape(scope.params[name].init)):
                raise ValueError(f"at[{name!r}] has shape {np.shape(value)}, not {shape}.")
        Layout.of(scope.own).check_dense()
        return scope.own

    def log_density(self, values: Values, scope: Scope) -> Array:
        return _evaluated(self, dict(values), scope)[0]

    def findings(self, values: Values, scope: Scope) -> list[Finding]:
        return [*self._held_findings(scope), *_evaluated(self, dict(values), scope)[1]]

    def evaluate(self, values: Values, scope: Scope) -> Evaluated:
        """The log-density, and what is wrong with it."""
        return self._jointly(values, scope, _UNSEEN)

    def _held_names(self, scope: Scope) -> list[str]:
        return [name for name in scope.params if name not in scope.names]

    def held(self, values: Values, scope: Scope) -> dict[str, Array]:
        """`values`, with those that `at` fixes in their place."""
        return dict(values) | {
            name: jnp.broadcast_to(jnp.asarray(x, float_type()), np.shape(scope.params[name].init))
            for name, x in (self.at or {}).items()
        }

    def _held_findings(self, scope: Scope) -> list[Finding]:
        held = {
            name: scope.params[name].replace(init=x) for name, x in self.held({}, scope).items()
        }
        message = "`at` holds $names at a value that is not finite, or is outside its bounds."
        return [outside_bounds(held, message)] if held else []

    def _jointly(self, values: Values, scope: Scope, message: str) -> Evaluated:
        layout, held = Layout.of(scope.own), self.held(values, scope)
        return self._about(
            lambda theta: held | layout.unflatten(theta),
            layout.flatten(values),
            layout.flatten(values_of(scope.own)),
            layout.labels,
            scope,
            message,
        )

    def _about(
        self,
        values_at: Callable[[Array], Values],
        theta: Array,
        start: Array,
        labels: Sequence[str],
        scope: Scope,
        message: str,
    ) -> Evaluated:
        likelihood = scope.likelihood
        assert likelihood is not None
        info = expected(
            lambda x: likelihood.blocks(dict(values_at(x))),
            theta,
            labels,
            method=self.method,
            key=self.key,
            reference=jax.lax.stop_gradient(start),
        )
        value, unseen = info.log_jeffreys(message, labels)
        if info.hidden is None:
            return value, [*info.findings, unseen]
        kink = doubt(Status.INACCURATE, info.hidden, _HIDDEN_KINK, labels=labels)
        return value, [*info.findings, unseen, kink]


@compiled
def _evaluated(prior: Jeffreys, values: Values, scope: Scope) -> Evaluated:
    """Under `jit`, the many kernels that evaluate one prior share one trace of it."""
    return prior.evaluate(values, scope)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class IndependenceJeffreys(Jeffreys):
    """See `jb.priors.independence_jeffreys`."""

    def evaluate(self, values: Values, scope: Scope) -> Evaluated:
        terms, findings = zip(
            *(self._own(name, values, scope) for name in scope.names), strict=True
        )
        return jnp.asarray(sum(terms)), [found for some in findings for found in some]

    def _held_names(self, scope: Scope) -> list[str]:
        alone = len(scope.names) == 1 and np.size(scope.params[scope.names[0]].init) == 1
        return super()._held_names(scope) if alone else list(scope.params)

    def _own(self, name: str, values: Values, scope: Scope) -> Evaluated:
        """The prior of one parameter: of each entry alone, or of all of them if they are tied."""
        param, held = scope.params[name], self.held(values, scope)
        if param.structure is not None or np.size(param.init) == 1:
            return self._jointly(values, dataclasses.replace(scope, names=(name,)), _UNSEEN_ALONE)

        def entry(index: Array, x: Array, start: Array) -> Evaluated:
            def values_at(theta: Array) -> Values:
                entries = held[name].ravel().at[index].set(theta[0])
                return held | {name: entries.reshape(held[name].shape)}

            return self._about(values_at, x[None], start[None], [name], scope, _UNSEEN_ALONE)

        x, start = values[name].ravel(), values_of({name: param})[name].ravel()
        value, findings = map_points(lambda row: entry(*row), (jnp.arange(x.size), x, start))
        worst = [jnp.argmax(f.found.reshape(x.size, -1).any(1)) for f in findings]
        return jnp.sum(value), [
            jax.tree.map(lambda y, i=i: y[i], f) for f, i in zip(findings, worst, strict=True)
        ]
