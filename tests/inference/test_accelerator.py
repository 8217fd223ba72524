"""The route that an accelerator takes, run on the CPU and lowered for CUDA."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxbayes as jb
from jaxbayes.core import mapping
from tests.problems import positive

DESIGN = np.array([[1.0, 0.0], [0.0, 1.0], [0.0, 2.0]])
MODEL = jb.Model(
    lambda rates: dist.Poisson(DESIGN @ rates),
    {"rates": positive(np.ones(2))},
    jb.priors.jeffreys(),
)
COUNTS = np.array([[3, 1, 2], [40, 0, 9]])
ANALYSES = {
    "fit_map": lambda y: jb.fit_map(MODEL, y).params["rates"][0] + 1,
    "integrate": lambda y: jb.integrate(MODEL, y).mean()["rates"][0],
    "sample": lambda y: jb.sample(jax.random.key(0), MODEL, y).mean()["rates"][0],
}


@pytest.fixture(autouse=True)
def _as_on_an_accelerator(monkeypatch):
    monkeypatch.setattr(mapping, "is_accelerator", lambda device: True)


@pytest.mark.parametrize("name", ANALYSES)
def test_lowers_for_cuda_in_full_precision_with_no_callback(name):
    rows = jax.jit(jax.vmap(ANALYSES[name]))
    text = rows.trace(COUNTS).lower(lowering_platforms=("cuda",)).as_text()
    assert jax.export.export(rows, platforms=["cuda"])(COUNTS).platforms == ("cuda",)
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert "callback" not in text and products and all("HIGHEST" in line for line in products)


def test_vectorised_rows_are_right():
    means = jax.vmap(ANALYSES["integrate"])(COUNTS)
    assert_allclose(means, stats.gamma(COUNTS[:, 0] + 0.5).mean(), rtol=1e-4)
