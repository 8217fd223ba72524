"""Run a numpyro model at given values of its latent sites, and read what it says of the data."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.interpreters.partial_eval import dce_jaxpr
from numpyro import handlers
from numpyro.primitives import Messenger

from jaxbayes.core.packing import pack
from jaxbayes.core.status import warn
from jaxbayes.likelihoods.blocks import Tempered, unwrap
from jaxbayes.likelihoods.calling import unvalidated
from jaxbayes.likelihoods.foreign import self_contained

Site = dict[str, Any]
Sites = dict[str, Site]

PREFIX = "_jeffreys_"
"""Begins the name of the factor that holds a Jeffreys prior."""


def run(model: Callable[[], Any], values: Mapping[str, Any]) -> Sites:
    """The model's sites, hidden from outer handlers. Other latents get any possible value."""

    def value_of(site: Site) -> Any:
        if site["type"] == "param" or is_latent(site):
            return values[site["name"]] if site["name"] in values else _feasible(site)
        return None

    with (
        unvalidated(),
        handlers.block(),
        handlers.seed(rng_seed=0),
        handlers.trace() as sites,
        handlers.substitute(substitute_fn=value_of),
        _WholePlates(),
    ):
        model()
    return sites


class _WholePlates(Messenger):
    """Turns subsampling off: the determinant of a minibatch's information is biased."""

    def process_message(self, msg: Site) -> None:
        if msg["type"] == "plate":
            msg["args"], msg["value"] = (msg["args"][0], None), jnp.arange(msg["args"][0])


def _feasible(site: Site) -> Any:
    if site["type"] == "param":
        return None
    support, shape = site["fn"].support, site["fn"].shape(site["kwargs"]["sample_shape"])
    return support.feasible_like(jnp.zeros(shape, int if support.is_discrete else float))


def is_latent(site: Site) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def is_factor(site: Site) -> bool:
    """numpyro records a `factor` as an observed site, though it holds no data."""
    return site["type"] == "sample" and isinstance(unwrap(site["fn"])[0], dist.Unit)


def latent_values(sites: Sites) -> dict[str, Any]:
    return {name: site["value"] for name, site in sites.items() if is_latent(site)}


def observed(sites: Sites) -> Sites:
    """The sites that hold data. One with an `obs_mask` keeps the name that the user gave it."""
    found = {}
    for name, site in sites.items():
        if site["type"] == "sample" and site["is_observed"] and not is_factor(site):
            stem = name.removesuffix("_observed")
            found[stem if f"{stem}_unobserved" in sites else name] = site
    return found


def distributions(sites: Sites) -> dict[str, Any]:
    """The distribution of each observed site, with as many draws as numpyro counts."""
    if not (found := observed(sites)):
        raise ValueError(
            "The numpyro model has no observed site. Call it with its data, so that `obs=` is set. "
            "A likelihood written as a numpyro.factor has no distribution of the data: observe a "
            "jb.density in its place."
        )
    return {name: _distribution(site) for name, site in found.items()}


def _distribution(site: Site) -> Any:
    d, shape = site["fn"], np.shape(site["value"])
    event_dim = 1 if getattr(unwrap(d)[0], "lists_events", False) else d.event_dim
    d = d.expand(np.broadcast_shapes(d.batch_shape, shape[: len(shape) - event_dim]))
    return d if site["scale"] is None else Tempered(d, site["scale"])


def readers(
    model: Callable[[], Any], values: Mapping[str, Any], *picks: Callable[[Sites], Any]
) -> list[set[str]]:
    """For each of `picks`, which of `values` the distributions or arrays that it returns read."""

    def numbers(values: Mapping[str, Any]) -> list[list[Any]]:
        sites = run(model, values)
        return [[pack(_visible(x)).numbers for x in pick(sites)] for pick in picks]

    closed, shapes = jax.make_jaxpr(numbers, return_shape=True)(dict(values))
    owners = [i for i, part in enumerate(shapes) for _ in jax.tree.leaves(part)]
    used = [dce_jaxpr(closed.jaxpr, [o == i for o in owners])[1] for i in range(len(picks))]
    return [{name for name, read in zip(sorted(values), u, strict=True) if read} for u in used]


def _visible(x: Any) -> Any:
    return self_contained(unwrap(x)[0]) if isinstance(x, dist.Distribution) else x


def survey(
    model: Callable[[], Any],
    fixed: Mapping[str, Any],
    names: Collection[str] | None,
    prior_factors: Collection[str] = (),
) -> tuple[dict[str, Any], list[str]]:
    """The shape of each latent site, in order, and the names of those that the data depend on."""
    latents: dict[str, Any] = {}
    discrete, factors = [], []

    def look() -> None:
        for name, site in run(model, fixed).items():
            if is_latent(site):
                x = jnp.asarray(site["value"])
                latents[name] = jax.ShapeDtypeStruct(x.shape, x.dtype)
                discrete.extend([name] * site["fn"].support.is_discrete)
            elif is_factor(site) and PREFIX not in name and name not in prior_factors:
                factors.append(name)

    jax.eval_shape(look)
    picks = [lambda sites, name=name: [sites[name]["fn"]] for name in factors]
    read, *by_factor = readers(
        handlers.substitute(model, data=dict(fixed)),
        latents,
        lambda sites: distributions(sites).values(),
        *picks,
    )
    if steps := [name for name in discrete if name in read]:
        raise ValueError(
            f"The data depend on the discrete latent site {listed(steps)}, but parameters must be "
            "continuous. Sum it out, as dist.MixtureSameFamily does."
        )
    for name, reads in zip(factors, by_factor, strict=True):
        if reads.intersection(latents if names is None else names):
            remedy = (
                f"hide it, with numpyro.handlers.block(model, hide=[{name!r}]), and put it in yours"
                if names is None
                else f"say so, with prior_factors=[{name!r}]"
            )
            warn(
                f"The factor {name!r} is no distribution of data, so it is taken for a prior and "
                f"left out of the likelihood. If it is one, {remedy}. If it holds data, observe a "
                "jb.density in its place."
            )
    return latents, [name for name in latents if name in read]


def listed(names: Collection[str]) -> str:
    return ", ".join(map(repr, names))
