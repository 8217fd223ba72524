"""The package as a whole: its layers and its import."""

import ast
import pathlib
import subprocess
import sys

import jaxbayes as jb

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


def test_a_first_use_inside_jit_loads_what_it_needs():
    script = """
import jax, jaxbayes as jb, numpyro.distributions as dist
def information(x):
    return jb.fisher(lambda rate: dist.Poisson(rate), {"rate": x}).matrix[0, 0]
assert jax.jit(information)(4.0) == 0.25 and information(4.0).dtype == "float64"
"""
    subprocess.run([sys.executable, "-c", script], check=True)
