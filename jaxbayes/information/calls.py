"""The public calls: expected and observed information, and the logarithm of Jeffreys' prior."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from jaxbayes.core.arguments import as_key, check_choice
from jaxbayes.core.compiling import checked
from jaxbayes.core.linalg import gram
from jaxbayes.core.precision import epsilon, working_precision
from jaxbayes.core.status import Finding, Status, doubt, fault
from jaxbayes.core.streamlining import streamline
from jaxbayes.information.expectation import Information, check_derivatives, expected, from_hessian
from jaxbayes.information.matrix import UNSEEN, Fisher, labelled
from jaxbayes.information.routes import METHODS
from jaxbayes.likelihoods.calling import Likelihood, bind, distribution_findings
from jaxbayes.likelihoods.parameters import Param, as_params, outside_bounds, values_like, values_of


def fisher(
    likelihood: Callable[..., Any],
    params: Mapping[str, Any],
    *,
    inputs: Mapping[str, Any] | None = None,
    data: Any = None,
    method: str = "auto",
    key: Array | None = None,
    dtype: Any = None,
) -> Fisher:
    r"""The expected Fisher information.

    $$I_{ij}(\theta) = E\left[\partial_i \log p(x \mid \theta)\,
    \partial_j \log p(x \mid \theta)\right]$$

    Args:
        likelihood: Called as `likelihood(**params, **inputs)`. It returns a numpyro distribution,
            or a dict of them.
        params: The values at which to take the information. A `Param` declares a constraint.
        inputs: The likelihood's other arguments.
        data: Only its shapes and masks are read. Without it, each distribution counts once.
        method: `"exact"`, `"quadrature"` or `"monte_carlo"`; `"auto"` takes the first that
            applies. `"hessian"` is minus the expected Hessian of the whole model.
        key: A random key, for Monte Carlo.
        dtype: `jnp.float32` opts out of the float64 of an eager call.

    Examples:
        >>> jb.fisher(lambda rate: dist.Poisson(rate), {"rate": 4.0}).matrix
        array([[0.25]])
    """
    with working_precision(dtype):
        return _fisher(*_arguments(likelihood, params, inputs, data, method, key), method=method)


def log_jeffreys(
    likelihood: Callable[..., Any],
    params: Mapping[str, Any],
    *,
    inputs: Mapping[str, Any] | None = None,
    data: Any = None,
    method: str = "auto",
    key: Array | None = None,
    reference: Mapping[str, Any] | None = None,
    dtype: Any = None,
) -> Any:
    r"""The logarithm of Jeffreys' prior, $\frac12 \log\det I(\theta)$. Twice differentiable.

    The arguments are those of `fisher`. Jeffreys (1946), Proc. R. Soc. A 186, 453.

    `reference` is a dict of fixed, typical values of the parameters. Monte Carlo draws that can't
    move with the parameters are made there and reweighted. Without it, they give no derivative.

    Examples:
        >>> counts = lambda rate: dist.Poisson(rate)
        >>> slope = jax.grad(lambda x: jb.log_jeffreys(counts, {"rate": x}))
        >>> print(f"{slope(3.0):.4f}")
        -0.1667
    """
    with working_precision(dtype):
        bound, params, key = _arguments(likelihood, params, inputs, data, method, key)
        typical = None if reference is None else values_like(reference, params, "reference")
        return _log_jeffreys(bound, params, key, typical, method=method)


def observed_fisher(
    likelihood: Callable[..., Any],
    params: Mapping[str, Any],
    data: Any,
    *,
    inputs: Mapping[str, Any] | None = None,
    dtype: Any = None,
) -> Fisher:
    r"""The observed information, $-\partial_i \partial_j \log p(\text{data} \mid \theta)$.

    It depends on the data's values, so it makes no prior. The arguments are those of `fisher`.

    Examples:
        >>> jb.observed_fisher(lambda rate: dist.Poisson(rate), {"rate": 4.0}, 8).matrix
        array([[0.5]])
    """
    if data is None:
        raise TypeError("data is None, but the observed information needs data.")
    with working_precision(dtype):
        params = as_params(params)
        bound = bind(likelihood, params, inputs, data)
        bound.layout.check_dense()
        check_derivatives(bound.layout.size, sum(x.size for x in bound.data or ()))
        return _observed_fisher(bound, params)


def _arguments(
    likelihood: Callable[..., Any], params: Any, inputs: Any, data: Any, method: str, key: Any
) -> tuple[Likelihood, dict[str, Param], Array | None]:
    check_choice(method, "method", METHODS)
    params = as_params(params)
    bound = bind(likelihood, params, inputs, data, shapes_only=True)
    bound.layout.check_dense()
    return bound, params, None if key is None else as_key(key)


def _point_findings(
    likelihood: Likelihood, params: dict[str, Param], *, integrated: bool = False
) -> list[Finding]:
    """Faults at these parameters. A density that is `integrated` anyway reports its own."""
    blocks = [
        block
        for block, varies in zip(
            likelihood.blocks(values_of(params)), likelihood.blocks.varies(), strict=True
        )
        if not (
            integrated
            and hasattr(block.distribution.view(), "kernel")
            and any(varies.distribution.numbers)
        )
    ]
    return [
        outside_bounds(params, "The value of $names is not finite, or is outside its bounds."),
        *distribution_findings(blocks),
    ]


def _expected(
    likelihood: Likelihood, params: dict[str, Param], method: str, **options: Any
) -> tuple[Information, Array, list[Finding]]:
    layout = likelihood.layout
    theta = layout.flatten(values_of(params))
    info = expected(
        lambda x: likelihood.blocks(layout.unflatten(x)),
        theta,
        layout.labels,
        method=method,
        **options,
    )
    findings = _point_findings(likelihood, params, integrated=method != "monte_carlo")
    return info, theta, findings + info.findings


@checked("method")
@streamline
def _fisher(
    likelihood: Likelihood, params: dict[str, Param], key: Array | None, *, method: str
) -> tuple[Fisher, list[Finding]]:
    info, theta, findings = _expected(
        likelihood, params, method, key=key, rounded=epsilon() > 1e-10
    )
    if info.factor is not None:
        roots, limits = gram(info.factor)[1], jnp.finfo(theta.dtype)
        lost = (roots > 0) & ((roots < limits.tiny**0.5) | (roots > limits.max**0.5))
        message = (
            f"The information about $names is out of the range of {theta.dtype}. Enable x64, or "
            "change the units."
        )
        findings.append(doubt(Status.INACCURATE, lost, message, labels=likelihood.layout.labels))
    result = labelled(info.matrix, info.factor, info.error, theta, likelihood.layout)
    # After a fault, a singular matrix is only its symptom.
    failed = jnp.any(jnp.array([jnp.any(f.found) for f in findings if f.fatal]))
    return dataclasses.replace(result, status=result.status * ~failed), findings


@checked("method")
@streamline
def _log_jeffreys(
    likelihood: Likelihood,
    params: dict[str, Param],
    key: Array | None,
    reference: Any,
    *,
    method: str,
) -> tuple[Array, list[Finding]]:
    typical = reference and stop_gradient(likelihood.layout.flatten(reference))
    info, _, findings = _expected(likelihood, params, method, key=key, reference=typical)
    value, unseen = info.log_jeffreys(UNSEEN, likelihood.layout.labels)
    return value, [*findings, unseen]


@checked()
@streamline
def _observed_fisher(
    likelihood: Likelihood, params: dict[str, Param]
) -> tuple[Fisher, list[Finding]]:
    layout, values = likelihood.layout, values_of(params)
    theta = layout.flatten(values)
    info = from_hessian(lambda x: likelihood.log_likelihood(layout.unflatten(x)), theta)
    impossible = ~jnp.isfinite(likelihood.log_likelihood(values))
    return labelled(info.matrix, None, info.error, theta, layout), [
        *likelihood.data_findings(values),
        *_point_findings(likelihood, params),
        fault(Status.INVALID_INPUT, impossible, "The data are impossible at these parameters."),
        *info.findings,
    ]
