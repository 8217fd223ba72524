import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

from jaxbayes.core.packing import pack
from jaxbayes.core.programs import trace

call = jax.jit(lambda program, x: program(x))


def test_new_constants_reach_the_same_compiled_code(no_compilation):
    def scaled(factor, table):
        return trace(lambda x: jax.nn.softplus(factor * x) + jnp.where(x > 0, table, 0.0), 1.0)

    call(scaled(2.0, np.arange(3.0)), 1.0)
    with no_compilation():
        result = call(scaled(3.0, np.ones(3)), 1.0)
    np.testing.assert_allclose(result, np.logaddexp(0, 3) + 1, rtol=1e-6)


def test_a_changed_constant_inside_a_loop_is_seen():
    def repeated(step):
        return trace(lambda x: jax.lax.fori_loop(0, 3, lambda _, y: y + step, x), 1.0)

    assert call(repeated(1.0), 0.0) == 3
    assert call(repeated(2.0), 0.0) == 6


def test_closed_over_tracers_are_differentiable_leaves():
    assert jax.grad(lambda a: call(trace(lambda x: a * a * x, 1.0), 2.0))(3.0) == 12


def test_varies_follows_the_arguments():
    program = trace(lambda x: {"a": 2 * x, "b": jnp.ones(2), "c": 1.0}, 1.0)
    assert program.varies() == {"a": True, "b": False, "c": False}


@pytest.mark.parametrize(
    ("make", "value", "expected"),
    [
        (lambda: dist.LogNormal(0.0, 2), 1.5, stats.lognorm(2).logpdf(1.5)),
        (lambda: dist.Beta(2.0, 3.0).expand([2]), 0.2, stats.beta(2, 3).logpdf(0.2)),
        (lambda: dist.TruncatedNormal(low=0.0), 1.0, stats.halfnorm.logpdf(1)),
        (
            lambda: dist.Multinomial(np.array([3, 3]), np.array([0.4, 0.6])),
            np.array([1, 2]),
            stats.binom(3, 0.4).logpmf(1),
        ),
    ],
)
def test_packed_distributions_pass_through_jit(make, value, expected):
    result = jax.jit(lambda packed: packed.unpack().log_prob(value))(pack(make()))
    np.testing.assert_allclose(result, expected, rtol=1e-5)
    assert hash(pack(make()).recipe) == hash(pack(make()).recipe)
