"""Call a user's likelihood: check its names, trace it, and match what it returns to the data."""

import contextlib
import dataclasses
import inspect
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from jaxbayes.core.arguments import as_masked, check_names
from jaxbayes.core.densities.log_densities import in_support, is_valid
from jaxbayes.core.packing import pack
from jaxbayes.core.precision import float_type
from jaxbayes.core.programs import Program, trace
from jaxbayes.core.status import Finding, Status, fault
from jaxbayes.likelihoods.blocks import Block, Observed, as_block, data_label, family_name, unwrap
from jaxbayes.likelihoods.parameters import Layout, Param
from jaxbayes.likelihoods.rewriting import with_safe_powers

_VALIDATION = threading.RLock()


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Likelihood:
    """A likelihood with its inputs and data bound, as a pytree that a kernel can take.

    Attributes:
        blocks: From a dict of parameter values to a list of `Block`s.
        data: Each block's data, or None if only their shapes matter.
        layout: The parameters, in the order of the function's signature.
    """

    blocks: Program
    data: list[Any] | None
    layout: Layout

    def pointwise(self, values: Mapping[str, Array]) -> dict[str | None, Array]:
        """Each draw's log-likelihood, by block."""
        return {block.name: block.log_density(x) for block, x in self._with_data(values)}

    def log_likelihood(self, values: Mapping[str, Array]) -> Array:
        return jnp.asarray(sum(jnp.sum(x) for x in self.pointwise(values).values()))

    def is_valid(self, values: Mapping[str, Array]) -> Array:
        """Whether no distribution has an argument outside its range. NaN is another fault."""
        blocks = self.blocks(dict(values))
        return ~jnp.any(jnp.stack([_out_of_range(b) & ~_has_nan(b) for b in blocks]))

    def data_findings(self, values: Mapping[str, Array], *, support: bool = True) -> list[Finding]:
        """Faults of the data that no value of the parameters can mend."""
        findings = []
        supports = trace(lambda v: [pack(b.unpack().support) for b in self.blocks(v)], dict(values))
        for (block, x), moves in zip(self._with_data(values), supports.varies(), strict=True):
            d, used = block.unpack(), block.counts(block.shape) > 0
            x = block.events(x)
            lists = getattr(d, "lists_events", False)
            broken = jnp.isinf(x) if lists else ~jnp.isfinite(x)
            broken = jnp.any(broken, tuple(range(len(block.shape), x.ndim)))
            problem = "has NaN or infinite values. Mask them (numpy.ma.masked_invalid) or drop them"
            findings.append(_first(broken & used, f"{block.label} {problem}."))
            if support and not any(moves.numbers):
                kind = type(d.support).__name__.strip("_")
                problem = f"has values outside the support of {family_name(d)} ({kind})"
                findings.append(_first(~in_support(d, x) & used, f"{block.label} {problem}."))
        return findings

    def _with_data(self, values: Mapping[str, Array]) -> Iterator[tuple[Block, Any]]:
        assert self.data is not None
        return zip(self.blocks(dict(values)), self.data, strict=True)


def distribution_findings(blocks: list[Block], owner: str | None = None) -> list[Finding]:
    """Faults of the distributions themselves, at one value of the parameters."""
    findings = []
    for block in blocks:
        d = block.unpack()
        message = (
            f"The {family_name(d)} distribution of {owner or block.label} has an argument that is "
            "NaN or out of its range, such as a negative scale or rate, or probabilities that "
            "don't sum to 1. Check the inputs, and the values and bounds of the parameters."
        )
        findings.append(
            fault(Status.INVALID_INPUT, _out_of_range(block) | _has_nan(block), message)
        )
        findings += d.findings() if hasattr(d, "findings") else []
    return findings


def _out_of_range(block: Block) -> Array:
    d = block.unpack()
    return ~jnp.all(is_valid(d) | (block.counts(d.batch_shape) == 0))


def _has_nan(block: Block) -> Array:
    d = block.unpack()
    arguments = [x for name in d.arg_constraints if isinstance(x := vars(d).get(name), jax.Array)]
    return jnp.any(jnp.array([jnp.isnan(x).any() for x in arguments])) & (block.counts(()) > 0)


def bind(
    likelihood: Callable[..., Any],
    params: Mapping[str, Param],
    inputs: Any = None,
    data: Any = None,
    *,
    shapes_only: bool = False,
) -> Likelihood:
    """Trace `likelihood` now, so that it sees the current values of whatever it reads."""
    call = Call(likelihood, params, inputs, data)
    observed: list[Any] = []

    def blocks(values: dict[str, Array]) -> list[Block]:
        matched = call(values)
        if data is not None and not shapes_only:
            observed.extend(_filled(d, x) for d, x in matched.values())
        return [as_block(d, name, x) for name, (d, x) in matched.items()]

    if call.data and all(x.present is not None and not x.present.any() for x in call.data.values()):
        raise ValueError("Every entry of data is masked.")
    program = with_safe_powers(trace(blocks, abstract(params)), abstract(params))
    return Likelihood(program, observed or None, Layout.of({k: params[k] for k in call.order}))


class Call:
    """A likelihood with checked names, giving each block's distribution and data."""

    def __init__(
        self, likelihood: Callable[..., Any], params: Mapping[str, Any], inputs: Any, data: Any
    ) -> None:
        if inputs is not None and not hasattr(inputs, "keys"):
            raise TypeError(f"inputs must be a dict from names to values, not {inputs!r:.60}.")
        inputs = {} if inputs is None else {key: inputs[key] for key in inputs.keys()}  # noqa: SIM118
        self.likelihood, self.data = likelihood, _observed(data)
        self.order = signature_order(likelihood, params, inputs)
        self.inputs = {key: self._input(x, f"inputs[{key!r}]") for key, x in inputs.items()}

    def __call__(self, values: Mapping[str, Any]) -> dict[str | None, tuple[Any, Any]]:
        with unvalidated():
            try:
                result = self.likelihood(**values, **self.inputs)
            except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as e:
                raise TypeError(
                    "JAX can't trace or differentiate the likelihood: it hands a parameter or a "
                    "traced input to NumPy, SciPy, `math` or an `if`. Use jax.numpy and jnp.where."
                ) from e
        named = dict(result) if isinstance(result, Mapping) else {None: result}
        if not named or not all(isinstance(d, dist.Distribution) for d in named.values()):
            raise TypeError(
                "likelihood must return a numpyro distribution, or a dict of them, not "
                f"{result!r:.80}. Wrap a log-density of your own in jb.density."
            )
        data = self.data
        if data is None:
            return {name: (d, None) for name, d in named.items()}
        if None in named and None not in data:
            raise ValueError("data is a dict, but the likelihood returns one distribution.")
        if None in data and None not in named:
            if len(named) > 1:
                raise ValueError(
                    f"data must be a dict with the keys {', '.join(map(repr, named))}."
                )
            data = dict.fromkeys(named, data[None])
        check_names(data, named, "data")
        return {name: (d, data[name]) for name, d in named.items()}

    def _input(self, value: Any, name: str) -> Any:
        """Arrays are cleaned; numbers, strings and other objects reach the likelihood as given."""
        if isinstance(value, dict):
            return {key: self._input(item, f"{name}[{key!r}]") for key, item in value.items()}
        numbers = isinstance(value, list) and _is_table_of_numbers(value)
        if isinstance(value, str) or not (numbers or hasattr(value, "__array__")):
            return value
        array, present = as_masked(value, name)
        masked = present is not None and not present.all()
        if not masked:
            # NaN in a row whose datum is masked would still reach the gradient.
            any_masked = any(x.present is not None for x in (self.data or {}).values())
            if not (any_masked and isinstance(array, np.ndarray) and np.isnan(array).any()):
                return array
            present = ~np.isnan(array)
        assert present is not None
        for observed in (self.data or {}).values():
            used = observed.present
            if (
                used is not None
                and used.shape == present.shape[: used.ndim]
                and present[used].all()
            ):
                return np.where(present, array, array.flat[np.argmax(present)])
        if masked:
            raise ValueError(f"{name} has masked entries. Mask the data there too, or fill them.")
        return array


@contextlib.contextmanager
def unvalidated() -> Iterator[None]:
    """Run user code with numpyro's checks off, so that results don't depend on that setting."""
    with _VALIDATION, numpyro.validation_enabled(False):
        yield


def abstract(params: Mapping[str, Param]) -> dict[str, jax.ShapeDtypeStruct]:
    """The parameters' shapes, to trace a function of them."""
    return {k: jax.ShapeDtypeStruct(np.shape(p.init), float_type()) for k, p in params.items()}


def signature_order(
    likelihood: Callable[..., Any],
    params: Mapping[str, Any],
    inputs: Mapping[str, Any] | None = None,
) -> tuple[str, ...]:
    """The parameters' names in the likelihood's order. With `inputs`, none may be missing."""
    if not callable(likelihood):
        raise TypeError(f"likelihood must be a function of the parameters, not {likelihood!r:.60}.")
    arguments = inspect.signature(likelihood).parameters.values()
    named = [a for a in arguments if a.kind in (a.POSITIONAL_OR_KEYWORD, a.KEYWORD_ONLY)]
    names = [a.name for a in named]
    faults = []
    for where, given in [("params", params), ("inputs", inputs or {})]:
        unknown = [key for key in given if key not in names]
        if unknown and not any(a.kind == a.VAR_KEYWORD for a in arguments):
            faults.append(f"{where} has the unknown {', '.join(map(repr, unknown))}")
    if inputs is not None:
        given = {**params, **inputs}
        if missing := [a.name for a in named if a.default is a.empty and a.name not in given]:
            faults.append(f"{', '.join(map(repr, missing))} is missing from params and inputs")
        if twice := [key for key in params if key in inputs]:
            faults.append(f"{', '.join(map(repr, twice))} is in both params and inputs")
    if faults:
        raise ValueError(f"The likelihood takes ({', '.join(names)}), but {', and '.join(faults)}.")
    return (*(key for key in names if key in params), *sorted(set(params) - set(names)))


def _is_table_of_numbers(value: list[Any]) -> bool:
    if all(isinstance(x, list) for x in value):
        return len({len(x) for x in value}) <= 1 and all(map(_is_table_of_numbers, value))
    return all(isinstance(x, int | float | np.number) for x in value)


def _observed(data: Any) -> dict[str | None, Observed] | None:
    if data is None:
        return None
    named = data if isinstance(data, Mapping) else {None: data}
    return {key: Observed(*as_masked(x, data_label(key))) for key, x in named.items()}


def _filled(d: Any, observed: Observed) -> Any:
    lists = getattr(unwrap(d)[0], "lists_events", False)
    if observed.values.size == 0 and not lists:
        raise ValueError("data is empty.")
    if observed.present is None:
        return observed.values
    return np.where(observed.present, observed.values, np.nan if lists else 0)


def _first(found: Array, message: str) -> Finding:
    where = " The first is entry $index." * (found.size > 1)
    index = jnp.argmax(found) if found.size else 0
    return fault(Status.INVALID_INPUT, found, message + where, index=index)
