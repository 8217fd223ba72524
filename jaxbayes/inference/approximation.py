"""`laplace`: the normal distribution that fits a posterior at its peak."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbayes.core import linalg
from jaxbayes.core.arguments import as_key, check_count
from jaxbayes.core.compiling import checked
from jaxbayes.core.control import constant, fetch
from jaxbayes.core.kernels import compiled_for
from jaxbayes.core.precision import to_caller, working_precision, xp
from jaxbayes.core.status import Finding, Status, doubt, fault
from jaxbayes.inference.fitting.optimum import curvature_at
from jaxbayes.inference.fitting.search import precise
from jaxbayes.inference.on_axis import NormalOnAxis
from jaxbayes.inference.posterior import Posterior, Source, moments_of, result_type
from jaxbayes.inference.probes.ridges import explore
from jaxbayes.inference.probes.tails import heavier
from jaxbayes.inference.probes.vantage import from_peak
from jaxbayes.inference.target import by_parameter, log_prior_mass, prepare, values_at
from jaxbayes.modeling.coordinates import Coordinates
from jaxbayes.modeling.model import Model, require_data, require_model
from jaxbayes.modeling.problem import Problem

_STAND_IN_DRAWS = 20_000


@result_type
class LaplacePosterior(Posterior):
    """A posterior that is normal in unconstrained coordinates. It has the methods of `Posterior`.

    A parameter with a structure, such as a simplex, is summarised from 20,000 fixed draws.

    Attributes:
        log_evidence: Laplace's estimate of the log of the integral of likelihood times prior.
        evidence_is_normalized: False if the prior isn't, so that the evidence has an arbitrary
            factor.
    """

    log_evidence: Any
    evidence_is_normalized: Any
    _here: Coordinates
    _centre: Any
    _factor: Any

    def marginal(self, name: str) -> NormalOnAxis:
        """The marginal posterior of a parameter, or of an entry such as `beta[0]`."""
        layout = self._here.layout
        rows: dict[str, Any] = dict(zip(layout.labels, range(layout.size), strict=True))
        rows |= {
            s.name: np.reshape([rows[k] for k in s.labels], s.shape)
            for s in layout.slots
            if not s.tie
        }
        if name not in rows or name.partition("[")[0] in self._here.structures:
            raise ValueError(
                f"name must be a parameter with simple bounds, among {', '.join(layout.names)}, "
                f"or an entry of one, not {name!r}."
            )
        with working_precision(self._centre.dtype):
            parts = self._here.axes, self._centre, linalg.row_norms(self._factor)
            return NormalOnAxis(*jax.tree.map(lambda x: x[rows[name]], parts))

    def sample(self, key: Array, n: int) -> dict[str, Any]:
        """`n` independent draws of all parameters together."""
        with working_precision(self._centre.dtype):
            z = fetch(_normal(as_key(key), (check_count(n, "n"), len(self._centre))))
            draws = values_at(self._here, self._centre + z @ self._factor.T)
            return {name: to_caller(x) for name, x in draws.items()}

    def _summarize(
        self, name: str, summarize: Callable[..., Any], *args: Any, bounded: bool
    ) -> Any:
        if name not in self._here.structures:
            return summarize(self.marginal(name), *args)
        options = {"bounds": self.bounds[name]} if bounded else {}
        return summarize(self._stand_in(name), *args, **options)

    def _moments(self, name: str) -> tuple[Any, Any]:
        if name in self._here.structures:
            return moments_of(self._stand_in(name)[None])
        return self.marginal(name).moments()

    def _stand_in(self, name: str) -> Any:
        return self.sample(jax.random.key(0), _STAND_IN_DRAWS)[name]


@compiled_for("shape")
def _normal(key: Array, shape: tuple[int, int]) -> Array:
    return jax.random.normal(key, shape, jnp.result_type(float))


def laplace(
    model: Model,
    data: Any,
    *,
    inputs: Mapping[str, Any] | None = None,
    init: Mapping[str, Any] | None = None,
    dtype: Any = None,
) -> LaplacePosterior:
    r"""The normal approximation at the posterior's peak, in unconstrained coordinates $u$.

    A bounded parameter's coordinate is a log or a logit. With $H$ minus the Hessian of
    $\log p(x, u)$ at its peak $\hat u$, the posterior is $N(\hat u, H^{-1})$, and the evidence
    $p(x, \hat u) \det(H / 2\pi)^{-1/2}$ (Tierney and Kadane 1986). The arguments are those of
    `integrate`, and the results are differentiable likewise.

    Examples:
        >>> model = jb.Model(lambda mu: dist.Normal(mu, 1.0), {"mu": 0.0}, dist.Normal(0.0, 1.0))
        >>> print(jb.laplace(model, 3.0).mean()["mu"].round(6))
        1.5
    """
    with working_precision(dtype):
        problem = require_model(model).bind(require_data(data), inputs, init=init)
        problem.layout.check_dense()
        posterior = _laplace(problem)
    return posterior._ordered(Source(model, data, inputs), problem)


@checked(on_host=True)
def _laplace(problem: Problem) -> tuple[LaplacePosterior, list[Finding]]:
    start, findings = prepare(problem)
    vantage, labels = from_peak(problem, start, precise()), problem.layout.labels
    _, peak, here, frame, scan = vantage
    top = curvature_at(problem, here, frame, xp.ones(len(frame), bool), in_u=True)
    # At a kink the Hessian says nothing, and the curvature over a sigma stands in.
    smooth = top.regular & top.stationary
    factor = frame @ top.factor(top.regular) + top.undefined_slope(~smooth)
    log_volume = linalg.log_volume(factor)
    log_mass, normalized = fetch(log_prior_mass(problem))

    far = explore(vantage, xp.ones((len(frame), 2)) * ~(peak.is_summit & top.regular))
    restless = constant(linalg.row_norms(peak.frame) / vantage.sigma)
    own = [
        fault(
            Status.NOT_CONVERGED,
            (~peak.is_summit | peak.walled & ~smooth) & (restless >= 0.1 * xp.max(restless)),
            "The posterior has no smooth peak in $names, as in a funnel, on a ridge, or at an edge "
            "that no Param declares. Use jb.sample or jb.integrate.",
            labels=labels,
        ),
        doubt(
            Status.INACCURATE,
            ~top.regular,
            "The posterior is far from normal at its peak, which is a kink or is flat, so the "
            "approximation is rough. Use jb.sample or jb.integrate.",
        ),
        far.finding,
        doubt(
            Status.NOT_CONVERGED,
            scan.highest > peak.height + 2,
            "The posterior is far higher elsewhere along $names than at the peak that was found. "
            "It may have several peaks, or change in steps that have no gradient.",
            labels=labels,
        ),
    ]
    posterior = LaplacePosterior(
        names=problem.layout.names,
        status=np.int32(0),
        log_evidence=top.height + log_volume + len(frame) * float(np.log(2 * np.pi)) / 2 - log_mass,
        evidence_is_normalized=normalized,
        _here=here,
        _centre=frame @ top.z + top.undefined_slope(~smooth),
        _factor=factor,
        **by_parameter(here, scan.tails.for_moments),
    )
    return posterior, findings + vantage.findings(heavier(far.tails, scan.tails), own)
