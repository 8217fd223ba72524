"""A streamlined program has the values and derivatives of the plain one, in fewer steps."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxbayes.core.jaxprs import flatten, is_call
from jaxbayes.core.streamlining import hoist, streamline, streamline_with_gradient

RESPONSE = np.random.default_rng(0).random((300, 120))
ENERGY, POINT = np.linspace(1, 9, 300), np.array([2.0, 1.5])


@pytest.fixture(autouse=True)
def _in_float64():
    with jax.enable_x64(True):
        yield


def folded(x):
    response = jnp.asarray(RESPONSE)

    def counts(x):
        return x[0] * ENERGY ** -x[1] @ response

    slopes = jax.jacfwd(counts)(x)
    spread = jnp.sum(jnp.log(counts(x))) + jnp.sum((slopes.T / counts(x)) ** 2)
    return jnp.where(jnp.all(counts(x) > 0) & ~jnp.any(slopes > 1e9), spread, 0)


def test_a_fixed_matrix_is_read_once_each_way_and_derivatives_are_kept():
    both = jax.value_and_grad(folded)
    steps = flatten(streamline(both), POINT, is_call).eqns
    assert sum(eqn.primitive.name == "dot_general" for eqn in steps) == 2

    def results(fn):
        return jax.tree.leaves(jax.jit(lambda x: jax.jvp(fn, (x,), (x,)))(POINT))

    for ours, plain in zip(results(lambda x: hoist(both, x)(x)), results(both), strict=True):
        assert_allclose(ours, plain, rtol=1e-12)


def test_a_sum_that_is_only_compared_stays_out_of_the_gradient():
    def fn(x):
        return jnp.where(jnp.sum(jnp.sqrt(x)) > 0, jnp.sum(x**2), 0)

    assert_allclose(jax.jit(jax.grad(streamline(fn)))(ENERGY - 1), 2 * (ENERGY - 1))


def test_a_power_keeps_its_special_values():
    bases = np.resize([0.0, 1.0, -1.0, -2.0, 1e-13, 1e22, np.inf, np.nan], 40)
    power = jax.jit(streamline(lambda y: bases**y))
    with np.errstate(all="ignore"):
        for y in [0.0, 1.0, 2.0, -3.0, 0.5, -1.7]:
            assert_allclose(power(y), bases**y, rtol=1e-13)


@pytest.mark.parametrize("loops", [False, True])
def test_a_callers_derivatives_pass_through_in_each_argument(loops):
    def fn(a, b):
        a = jax.lax.while_loop(lambda a: a < 3, lambda a: a * a, a) if loops else a * a
        return a * b**3, b > 0

    hessian = jax.jacfwd(jax.jacfwd(lambda x: streamline_with_gradient(fn)(*x)[0]))
    assert_allclose(jax.jit(hessian)(POINT), [[6.75, 27], [27, 36]])
