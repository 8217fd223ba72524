"""Where information doesn't exist, or can't be had, the cause is named."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose

import jaxbayes as jb


def shifted_gamma(a, shape):
    return jb.density(lambda x: (shape - 1) * jnp.log(x - a) - x, lower=a)


@pytest.mark.parametrize(
    "likelihood",
    [
        lambda a: dist.Uniform(0.0, a),
        lambda a: dist.Pareto(a, 3.0),
        lambda a: dist.Binomial(a, 0.5),
        lambda a: jb.poisson_process(lambda t: jnp.where(t < a, 0.0, 1.0), lower=0, upper=5),
    ],
)
def test_a_moving_edge_has_no_information(likelihood):
    with pytest.raises(jb.InferenceError, match=r"about a doesn't exist.*log_uniform") as error:
        jb.fisher(likelihood, {"a": 2.0})
    assert error.value.status == jb.Status.NON_REGULAR


@pytest.mark.parametrize("wide", [False, True])
def test_a_moving_edge_is_regular_once_the_density_vanishes_fast_enough(wide):
    def fisher(shape):
        return jb.fisher(shifted_gamma, {"a": 1.0}, inputs={"shape": shape})

    with jax.enable_x64(wide):
        info = jax.jit(jax.vmap(fisher))(np.array([0.5, 1.0, 1.5, 2.0, 2.5, 4.0]))
    assert info.status.tolist() == [jb.Status.NON_REGULAR] * 4 + [jb.Status.OK] * 2
    assert np.isnan(info.matrix[:4]).all()
    assert np.all(np.abs(np.ravel(info.matrix[4:]) - [2, 0.5]) <= np.ravel(info.error[4:]))
    assert_allclose(np.ravel(info.matrix[4:]), [2, 0.5], rtol=1e-8 if wide else 1e-4)


def test_monte_carlo_sees_a_moving_edge_too():
    options = {"method": "monte_carlo", "key": jax.random.key(0)}
    with pytest.raises(jb.InferenceError, match="doesn't exist"):
        jb.fisher(lambda a: dist.Uniform(0.0, a), {"a": 2.0}, **options)


def test_the_amplitude_of_a_density_cannot_be_seen():
    def power_law(amplitude, index):
        return jb.density(lambda x: jnp.log(amplitude * x**-index), lower=1)

    info = jb.fisher(power_law, {"amplitude": 3.0, "index": 2.5})
    assert info.status == jb.Status.SINGULAR
    with pytest.raises(jb.InferenceError, match=r"combination of amplitude\."):
        info.std()
    with pytest.raises(jb.InferenceError, match="can't be normalised"):
        jb.fisher(power_law, {"amplitude": 3.0, "index": 0.5})
    with pytest.raises(jb.InferenceError, match="NaN inside its bounds"):
        jb.fisher(power_law, {"amplitude": -3.0, "index": 2.5})


def test_more_structure_than_the_rule_resolves_is_flagged():
    def comb(a):
        return jb.density(lambda x: a * jnp.sin(x), lower=0, upper=1e6)

    with pytest.warns(jb.InferenceWarning, match="may be off by"):
        assert jb.fisher(comb, {"a": 3.0}).status == jb.Status.INACCURATE


def test_information_past_the_range_of_float32_is_flagged():
    info = jax.jit(lambda a: jb.fisher(lambda a: dist.Normal(0.0, a), {"a": a}))(1e22)
    assert info.status == jb.Status.INACCURATE


def opaque(a):
    return dist.Normal(jax.pure_callback(np.sin, jax.ShapeDtypeStruct((), a.dtype), a), 1.0)


@pytest.mark.parametrize(
    ("likelihood", "options", "error", "words"),
    [
        (opaque, {}, TypeError, "can't differentiate the likelihood in a"),
        (lambda a: dist.Normal(jnp.floor(a)), {}, jb.InferenceError, "can't differentiate.* in a"),
        (lambda a: dist.Poisson(a), {"method": "monte_carlo"}, ValueError, "needs a random key"),
        (lambda a: dist.ProjectedNormal(a * np.ones(2)), {}, ValueError, "needs a random key"),
        (lambda a: dist.VonMises(a, 1.0), {"method": "exact"}, ValueError, "no closed form"),
        (lambda a: dist.LKJ(2, a), {"method": "quadrature"}, ValueError, "more than one dim"),
    ],
)
def test_what_cannot_be_done_is_refused(likelihood, options, error, words):
    with pytest.raises(error, match=words):
        jb.fisher(likelihood, {"a": 0.5}, **options)
