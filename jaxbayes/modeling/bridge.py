"""`from_numpyro` and `with_jeffreys`: models written with `numpyro.sample`."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro import handlers
from numpyro.primitives import Messenger

from jaxbayes.core.precision import float_type, working_precision
from jaxbayes.core.supports import is_interval
from jaxbayes.information.calls import log_jeffreys
from jaxbayes.likelihoods.parameters import Param
from jaxbayes.modeling import priors
from jaxbayes.modeling.jeffreys_priors import Jeffreys
from jaxbayes.modeling.prior_kinds import Scope
from jaxbayes.modeling.sites import (
    PREFIX,
    Site,
    Sites,
    distributions,
    latent_values,
    listed,
    observed,
    readers,
    run,
    survey,
)


def from_numpyro(numpyro_model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    r"""The likelihood of a numpyro model, $p(\text{observed sites} \mid \text{latent sites})$.

    The latent sites are the parameters, in the order in which the model samples them. Their own
    distributions are priors, and are left out. So is a `numpyro.factor`, with a warning. Plates,
    masks and scales count as they do in numpyro.

    Args:
        numpyro_model: A function that calls `numpyro.sample`.
        *args: Its arguments, the observations among them.
        **kwargs: Its keyword arguments. Any argument can be replaced later, through `inputs`.

    Returns:
        A likelihood, which gives a dict of distributions by observed site. Its `.params` holds a
        `Param` for each latent site that the data depend on, and its `.data` the observations.

    Examples:
        >>> import numpyro
        >>> def model(counts):
        ...     rate = numpyro.sample("rate", dist.Exponential(1.0))
        ...     numpyro.sample("counts", dist.Poisson(rate), obs=counts)
        >>> likelihood = jb.from_numpyro(model, np.array([3, 5, 4]))
        >>> jb.fisher(likelihood, {"rate": 4.0}).matrix
        array([[0.75]])
    """
    return NumpyroLikelihood(_checked(numpyro_model), args, kwargs)


class NumpyroLikelihood:
    """What `from_numpyro` returns."""

    def __init__(
        self, model: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self.model, self.__name__ = model, getattr(model, "__name__", "numpyro_model")
        self.args, self.kwargs = args, kwargs
        self.latents, self.needed = survey(self._bound({}), {}, None)
        named = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
        self.arguments = [
            name
            for name, argument in inspect.signature(model).parameters.items()
            if argument.kind in named and name not in self.latents
        ]

    @property
    def __signature__(self) -> inspect.Signature:
        names = [*self.latents, *self.arguments]
        return inspect.Signature([_Keyword(name, name in self.needed) for name in names])

    def __call__(self, /, **given: Any) -> dict[str, Any]:
        values = {name: x for name, x in given.items() if name in self.latents}
        replaced = {name: x for name, x in given.items() if name not in self.latents}
        if missing := [name for name in self.needed if name not in values]:
            raise TypeError(f"The likelihood needs a value of {listed(missing)}.")
        for name, x in values.items():
            if np.shape(x) != (shape := self.latents[name].shape):
                raise ValueError(f"{name} has shape {np.shape(x)}, but its site has shape {shape}.")
        return distributions(run(self._bound(replaced), values))

    @property
    def data(self) -> dict[str, Any]:
        """The observations, by site."""
        with working_precision():
            sites = observed(run(self._bound({}), {}))
        return {name: site["value"] for name, site in sites.items()}

    @property
    def params(self) -> dict[str, Param]:
        """For each parameter, its site's support and a start inside it, as 1 for a positive one."""
        model = self._bound({})

        def supports(sites: Sites) -> list[Any]:
            return [sites[name]["fn"].support for name in self.needed]

        with working_precision():
            if moving := readers(model, self.latents, supports)[0]:
                raise ValueError(
                    f"The support of a site moves with {listed(sorted(moving))}, which a Param "
                    "can't express. Sample a fraction of the range, or write the params yourself."
                )
            sites = run(model, {})
            return {name: _start(sites[name]) for name in self.needed}

    def _bound(self, replaced: Mapping[str, Any]) -> Callable[[], Any]:
        call = inspect.signature(self.model).bind_partial(*self.args, **self.kwargs)
        call.arguments.update(replaced)
        args, kwargs = call.args, call.kwargs
        return functools.partial(self.model, *args, **kwargs)

    def __repr__(self) -> str:
        return f"from_numpyro({self.__name__}: {', '.join(self.needed)})"


class _Keyword(inspect.Parameter):
    """An argument with any name: sites are often called "lambda", or "group/scale"."""

    def __init__(self, name: str, required: bool) -> None:
        super().__init__("site", self.KEYWORD_ONLY, default=self.empty if required else None)
        self.site = name

    @property
    def name(self) -> str:
        return self.site


def with_jeffreys(
    numpyro_model: Callable[..., Any],
    sites: str | Sequence[str],
    *,
    at: Mapping[str, Any] | str | None = None,
    method: str = "auto",
    key: Array | None = None,
    reference: Mapping[str, Any] | None = None,
    prior_factors: Collection[str] = (),
) -> Callable[..., Any]:
    r"""The same numpyro model, with the joint prior $\sqrt{\det I(\theta)}$ on some of its sites.

    Those sites keep their supports, and lose their densities. The result runs in
    `numpyro.infer.MCMC` and `SVI`. Other latent sites are held fixed, not integrated out, so a
    site that reaches the data only through them is refused.

    Args:
        numpyro_model: A function that calls `numpyro.sample`.
        sites: The names of the latent sites that get the prior.
        at: Where the other latent sites that the data depend on are held: a dict of values, or
            `"current"`. The latter follows them, and so reweights their priors too.
        method: As for `jb.fisher`.
        key: A random key, for Monte Carlo.
        reference: Typical values of `sites`, for Monte Carlo. See `jb.log_jeffreys`.
        prior_factors: The names of `numpyro.factor`s that are priors. Every factor stays in the
            model and adds no information; one that isn't named here and depends on `sites` warns.

    Examples:
        >>> import numpyro
        >>> def model(count):
        ...     rate = numpyro.sample("rate", dist.Exponential(1.0))
        ...     numpyro.sample("count", dist.Poisson(rate), obs=count)
        >>> objective = jb.with_jeffreys(model, ["rate"])
        >>> joint, _ = numpyro.infer.util.log_density(objective, (0,), {}, {"rate": 4.0})
        >>> print(f"{np.exp(joint + 4):.4f}")
        0.5000
    """
    _checked(numpyro_model)
    names = (sites,) if isinstance(sites, str) else tuple(sites)
    if not names or len(set(names)) < len(names) or not all(isinstance(n, str) for n in names):
        raise ValueError(f"sites must name one or more latent sites, each once, not {sites!r:.60}.")
    prior = priors.jeffreys(at=at, method=method, key=key)

    @functools.wraps(numpyro_model, updated=())
    def model(*args: Any, **kwargs: Any) -> Any:
        # `Predictive` masks everything. It needs no densities, and may come without data.
        predicting = numpyro.get_mask() is False
        with handlers.trace() as seen, _Flatten(names, predicting):
            result = numpyro_model(*args, **kwargs)
        if not predicting:
            bound = functools.partial(numpyro_model, *args, **kwargs)
            value = _log_prior(bound, seen, names, prior, reference, prior_factors)
            numpyro.factor(PREFIX + "_".join(names), value)
        return result

    return model


class _Flatten(Messenger):
    """Takes the density from some sites. Their old priors still serve to pick a sampler's start."""

    def __init__(self, names: Collection[str], predicting: bool) -> None:
        super().__init__()
        self.names, self.predicting = names, predicting

    def process_message(self, msg: Site) -> None:
        if msg["type"] == "sample" and msg["name"] in self.names:
            d = msg["fn"]
            flat = _Undrawable(d.support, d.batch_shape, d.event_shape)
            msg["fn"] = flat if self.predicting else d.mask(False)


class _Undrawable(dist.ImproperUniform):
    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        raise NotImplementedError(
            "A Jeffreys prior can't be drawn from directly. Give Predictive posterior samples."
        )


def _log_prior(
    model: Callable[[], Any],
    seen: Sites,
    names: tuple[str, ...],
    prior: Jeffreys,
    reference: Mapping[str, Any] | None,
    prior_factors: Collection[str],
) -> Array:
    """Half the log determinant of the information about `names`, at the values in `seen`."""
    current = latent_values(seen)
    if unknown := [name for name in names if name not in current]:
        raise ValueError(
            f"sites has {listed(unknown)}, but the model's latent sites are {listed(current)}."
        )
    # An outer `condition` may be what supplies the data, and an outer SVI the `param`s.
    data = {site["name"]: site["value"] for site in observed(seen).values()}
    model = handlers.condition(model, condition_fn=lambda site: _unless_observed(site, data))
    fixed = {name: site["value"] for name, site in seen.items() if site["type"] == "param"}
    latents, needed = survey(model, fixed, names, prior_factors)
    if unseen := [name for name in names if name not in needed]:
        raise ValueError(
            f"No observed site depends directly on {listed(unseen)}. A site that reaches the data "
            "only through other latent sites has no Fisher information until those are integrated "
            "out. Give it a prior of its own, or write their marginal as the likelihood."
        )
    held = [name for name in latents if name in needed or name in (prior.at or {})]
    scope = Scope(names, {name: Param(np.zeros(latents[name].shape)) for name in held})
    prior.narrow(scope)
    fixed |= prior.held({name: current[name] for name in held}, scope)

    def likelihood(**own: Any) -> dict[str, Any]:
        return distributions(run(model, fixed | own))

    params = {name: Param(current[name], support=_structure(seen[name])) for name in names}
    return log_jeffreys(
        likelihood,
        params,
        method=prior.method,
        key=prior.key,
        reference=reference,
        dtype=float_type(),
    )


def _unless_observed(site: Site, data: Mapping[str, Any]) -> Any:
    return None if site.get("is_observed", True) else data.get(site["name"])


def _structure(site: Site) -> Any:
    support = site["fn"].support
    return None if is_interval(support) else support


def _start(site: Site) -> Param:
    support, shape = site["fn"].support, np.shape(site["value"])
    transform = dist.biject_to(support)
    return Param(np.asarray(transform(jnp.zeros(transform.inverse_shape(shape)))), support=support)


def _checked(model: Any) -> Callable[..., Any]:
    if not callable(model):
        raise TypeError(f"numpyro_model must be a function, not {model!r:.60}.")
    return model
