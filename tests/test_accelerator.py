"""Summaries, tests and `batch` on an accelerator's route: lowered for CUDA, or run on the CPU."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import jaxbayes as jb
from benchmarks import accelerator, catalogues
from benchmarks.interfaces import FUNCTIONS
from jaxbayes.core import mapping
from jaxbayes.summaries import runner
from tests import problems

MORE = {
    "weighted": lambda x: jb.hpd(x, weights=abs(x), bounds=(-9, 9), nan_policy="omit"),
    "of a quantile": lambda x: jb.mcse(x, "median", group_by_chain=False),
    "rearranged": lambda x: (
        jb.checks.spearman(x[:6], x[-6:]),
        jb.checks.anderson_darling(x[:6], x),
    ),
    "unequal sizes": lambda x: jb.checks.kolmogorov_smirnov(x, x[1:]),
    "by Newton's method": lambda x: jb.hpd(dist.Beta(abs(x[0]), 2.0)),
    "by quadrature": lambda x: jb.eti(dist.Weibull(1.0, abs(x[0]))),
    "batch": lambda x: jb.batch(jb.hpd, x.T),
}


@pytest.mark.parametrize("name", FUNCTIONS | MORE)
def test_it_lowers_for_cuda_in_full_precision_with_no_call_out(name, monkeypatch):
    monkeypatch.setattr(mapping, "is_accelerator", lambda device: True)
    fn = jax.jit(lambda x: jax.tree.leaves((FUNCTIONS | MORE)[name](x)))
    text = jax.export.export(fn, platforms=["cuda"])(np.ones((100, 3), "f4")).mlir_module()
    assert "callback" not in text and "lapack" not in text
    assert all("HIGHEST" in line for line in text.splitlines() if "stablehlo.dot" in line)


@pytest.mark.parametrize(
    ("name", "shape"),
    [("hpd", (4000, 100_000)), ("summary", (4000, 100_000)), ("hpd_mcse", (200, 2_000_000))],
)
def test_a_large_input_is_taken_in_chunks_that_fit_a_small_gpu(name, shape, monkeypatch):
    monkeypatch.setattr(runner._statistic_p, "bind", runner._device_form)
    x = jax.ShapeDtypeStruct(shape, np.float32)
    memory = jax.jit(FUNCTIONS[name]).lower(x).compile().memory_analysis()
    assert memory.argument_size_in_bytes + memory.temp_size_in_bytes < 8e9


@pytest.mark.parametrize(("name", "size"), [("hpd", 3), ("on_off", 3), ("summary", 2)])
def test_a_benchmark_for_the_gpu_runs_and_agrees_with_its_peers(name, size, monkeypatch):
    def once(*fns):
        return [1.0 for fn in fns if fn() is not None]

    for module in "accelerator", "harness":
        monkeypatch.setattr(f"benchmarks.{module}.medians", once)
    # With no background the posterior is a gamma, which spares the compilation of a quadrature.
    monkeypatch.setattr(catalogues, "limits", lambda row: jb.hpd(dist.Gamma(row["on"] + 0.5), 0.9))
    monkeypatch.setattr(problems, "on_off_cdf", lambda x, on, *rest: stats.gamma.cdf(x, on + 0.5))
    results = list(getattr(accelerator, name)(size))
    assert results and all(result.ratio > 0 for result in results)
