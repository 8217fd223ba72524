"""The package under strain. `benchmarks/strain.py` has the long loops."""

import concurrent.futures
import gc
import subprocess
import sys
import tracemalloc

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose

from benchmarks.strain import CALLS
from jaxbayes.core import kernels


@pytest.mark.parametrize("name", ["batch", "hpd", "exact hpd", "fisher", "fit_map"])
def test_fresh_lambdas_neither_compile_nor_pile_up(name, no_compilation):
    CALLS[name](1.0, 5)
    gc.freeze()  # Or each collection walks all that earlier tests have left.
    tracemalloc.start()
    sizes = []
    with no_compilation():
        for constants in np.linspace(1, 2, 75).reshape(3, -1).tolist():
            assert_allclose([CALLS[name](c, 5) for c in constants], constants, rtol=1e-6)
            gc.collect()
            sys._clear_type_cache()  # It keeps a few thousand names, and takes long to fill.
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    gc.unfreeze()
    assert sizes[2] - sizes[1] < 25 * 200


def test_programs_for_changing_shapes_dont_pile_up(monkeypatch, no_compilation):
    monkeypatch.setattr(kernels, "MOST_PROGRAMS", 4)
    total, backend = kernels.compiled(lambda x: x.sum()), jax.devices()[0].client
    gc.collect()
    before = len(backend.live_executables())
    for n in range(2, 14):
        total(np.zeros(n))
        with no_compilation():
            assert int(total(np.ones(n))) == n
    assert len(backend.live_executables()) - before <= 4


def test_calls_from_several_threads():
    names, constants = ["batch", "hpd", "exact hpd", "fisher", "fit_map"] * 6, range(1, 31)
    validation = dist.Distribution._validate_args
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda name, c: CALLS[name](float(c), 5), names, constants))
    assert_allclose(found, constants, rtol=1e-8)
    assert dist.Distribution._validate_args == validation and not jax.config.jax_enable_x64


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is set from /proc")
def test_what_is_past_a_limit_is_refused_under_a_cap_on_memory():
    script = r"""
import re, resource
import jax, numpy as np, numpyro.distributions as dist, pytest
from jaxbayes import *

jax.config.update("jax_platforms", "cpu")
jax.numpy.zeros(1).block_until_ready()
used = 1024 * int(re.search(r"VmData:\s+(\d+)", open("/proc/self/status").read())[1])
resource.setrlimit(resource.RLIMIT_DATA, (used + 2**29, used + 2**29))

def likelihood(m):
    return dist.Normal(m, 1.0)

x = np.zeros(10**6)
model = Model(likelihood, {"m": x}, priors.flat())
for message, call in [
    ("limited to 5,000", lambda: fisher(likelihood, {"m": x})),
    ("limited to 5,000", lambda: observed_fisher(likelihood, {"m": x}, x)),
    ("limited to 5,000", lambda: fit_map(model, x)),
    ("limited to 5,000", lambda: laplace(model, x)),
    ("limited to 1,000,000,000", lambda: sample(jax.random.key(0), model, x)),
    ("at most 3 scalar parameters", lambda: integrate(model, x)),
    ("max_intervals must be at most", lambda: hpd_region(x, max_intervals=10**9)),
    ("size must be at most", lambda: hpd_levels(x, x, size=10**6)),
    ("the limit is 10000", lambda: to_frame(x[None])),
]:
    with pytest.raises(ValueError, match=message):
        call()

# Below the limits, a grid for each of many short sets is never held all at once.
assert hpd_levels(*np.random.default_rng(0).normal(size=(2, 100, 1500)), size=64).levels.all()
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)
