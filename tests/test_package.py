"""The package as a whole: its layers, its import, and its behaviour under strain."""

import ast
import concurrent.futures
import gc
import pathlib
import subprocess
import sys
import tracemalloc

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose

import jaxbayes as jb
from tests.problems import poisson, positive

PACKAGE = pathlib.Path(jb.__file__).parent
LAYERS = "core summaries likelihoods information modeling inference checks plot".split()  # noqa: SIM905
MODULES = sorted(path.relative_to(PACKAGE) for path in PACKAGE.glob("*/**/*.py"))


def imported_layers(path):
    for node in ast.walk(ast.parse((PACKAGE / path).read_text())):
        if isinstance(node, ast.ImportFrom | ast.Import):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for parts in ((prefix + alias.name).split(".") for alias in node.names):
                if parts[0] == "jaxbayes":
                    yield parts[1]


def test_imports_point_down():
    upward = [
        (str(path), layer)
        for path in MODULES
        for layer in imported_layers(path)
        if LAYERS.index(layer) > LAYERS.index(path.parts[0])
    ]
    assert not upward


def test_no_module_shares_a_name_with_a_public_function():
    for space, folders in [(jb, LAYERS), (jb.checks, ["checks"]), (jb.plot, ["plot"])]:
        public = {name for name in space.__all__ if callable(getattr(space, name))}
        assert not public & {path.stem for path in MODULES if path.parts[0] in folders}


def test_importing_starts_nothing_and_changes_nothing():
    script = """
import sys, threading
import jax, numpyro, optax
from jax._src import xla_bridge

def settings():
    return dict(jax.config.values), numpyro.distributions.Distribution._validate_args

before = settings()
from jaxbayes import *
assert settings() == before
assert threading.active_count() == 1 and not xla_bridge.backends_are_initialized()
assert not {"matplotlib", "pandas", "xarray", "scipy.stats"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_fresh_lambdas_neither_compile_nor_pile_up(no_compilation):
    def information(scale):
        return jb.fisher(lambda mu: dist.Normal(mu, scale), {"mu": 0.0}).matrix[0, 0]

    information(1.0)
    tracemalloc.start()
    sizes = []
    with no_compilation():
        for scales in np.linspace(1, 2, 300).reshape(3, -1):
            assert_allclose([information(float(s)) for s in scales], scales**-2.0)
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[2] - sizes[1] < 100 * 200


def test_calls_from_several_threads():
    model = jb.Model(poisson, {"rate": positive()}, jb.priors.jeffreys())

    def work(count):
        return jb.fit_map(model, count).params["rate"]

    validation = dist.Distribution._validate_args
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        modes = list(pool.map(work, range(1, 25)))
    assert_allclose(modes, np.arange(1, 25) - 0.5, rtol=1e-8)
    assert dist.Distribution._validate_args == validation and not jax.config.jax_enable_x64


@pytest.mark.parametrize("call", ["fisher", "fit_map", "laplace"])
def test_too_many_parameters_are_refused_before_any_matrix_is_formed(call):
    def likelihood(m):
        return dist.Normal(m, 1.0)

    params, data = {"m": np.zeros(10**6)}, np.zeros(10**6)
    model = jb.Model(likelihood, params, jb.priors.flat())
    with pytest.raises(ValueError, match="limited to 5,000"):
        jb.fisher(likelihood, params) if call == "fisher" else getattr(jb, call)(model, data)


def test_a_first_use_inside_jit_loads_what_it_needs():
    script = """
import jax, jaxbayes as jb, numpyro.distributions as dist
def information(x):
    return jb.fisher(lambda rate: dist.Poisson(rate), {"rate": x}).matrix[0, 0]
assert jax.jit(information)(4.0) == 0.25 and information(4.0).dtype == "float64"
"""
    subprocess.run([sys.executable, "-c", script], check=True)
