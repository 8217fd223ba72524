import types

import jax
import numpy as np
import numpyro.distributions as dist
from numpy.testing import assert_allclose
from scipy import stats

import jaxbayes as jb


def test_arrays_that_a_float32_jit_holds_keep_their_digits():
    table = types.SimpleNamespace(times=2459000.5 + np.array([0.001, 0.003]))
    data = 2459000.5 + np.array([0.002, 0.006])
    model = jb.Model(
        lambda lag: dist.Normal(table.times + lag, 1e-3), {"lag": 0.0}, jb.priors.flat()
    )
    info = jb.fisher(model.likelihood, {"lag": 0.0})
    holder = jax.jit(lambda a: (a * table.times, a * data, a * info.matrix))
    holder(1.0)
    assert_allclose(jb.fit_map(model, data).params["lag"], 0.002, rtol=1e-6)
    assert_allclose(info.std()["lag"], 1e-3 / 2**0.5, rtol=1e-12)
    assert holder(2.0)[0].dtype == np.float32


def test_a_cached_table_serves_traces_in_both_precisions():
    x, y = np.arange(5.0), np.arange(6.0) + 1.5
    test = jax.jit(lambda x, y: jb.checks.cramer_von_mises(x, y).pvalue)
    narrow = test(x.copy(), y.copy())
    with jax.enable_x64(True):
        np.testing.assert_allclose(
            [narrow, test(x, y)], stats.cramervonmises_2samp(x, y).pvalue, 1e-6
        )
