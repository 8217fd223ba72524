import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbayes.summaries import runner


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=["numpy", "callback", "accelerator"])
def route(request, monkeypatch):
    """Call `fn(*arrays)` on one of the runner's three routes, in the arrays' own precision."""
    if request.param == "accelerator":
        monkeypatch.setattr(runner, "is_on_host", lambda x: not isinstance(x, jax.Array))

    def call(fn, *arrays):
        if request.param == "numpy":
            return fn(*arrays)
        with jax.enable_x64(any(x.dtype.itemsize == 8 for x in arrays)):
            fn = jax.jit(fn) if request.param == "callback" else fn
            return jax.tree.map(np.asarray, fn(*map(jnp.asarray, arrays)))

    call.name = request.param
    return call
