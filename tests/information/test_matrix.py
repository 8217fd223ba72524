import pickle

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro.distributions import constraints

import jaxbayes as jb

X = np.array([0.0, 1.0, 2.0, 4.0])
DESIGN = np.vander(X, 3, increasing=True)
MATRIX = DESIGN.T @ DESIGN


def parabola(offset, beta, x):
    return dist.Normal(offset + beta[0] * x + beta[1] * x**2, 1.0)


def information(x=X):
    return jb.fisher(parabola, {"beta": np.array([2.0, 3.0]), "offset": 1.0}, inputs={"x": x})


def test_rows_follow_the_signature_and_survive_jit_and_pickle():
    info = pickle.loads(pickle.dumps(information()))
    assert info.names == jax.jit(lambda x: x)(info).names == ("offset", "beta[0]", "beta[1]")
    assert_allclose(info.matrix, MATRIX, rtol=1e-13)
    assert_allclose(info.covariance(), np.linalg.inv(MATRIX), rtol=1e-11)
    assert_allclose(info.std()["beta"], np.diag(np.linalg.inv(MATRIX))[1:] ** 0.5, rtol=1e-11)
    assert_allclose(info.log_det(), np.linalg.slogdet(MATRIX)[1], rtol=1e-12)
    assert "beta[1]" in repr(info)


def test_fix_marginalize_and_add():
    info = information()
    assert_allclose(info.fix("beta[0]").matrix, MATRIX[::2, ::2], rtol=1e-13)
    assert_allclose(info.marginalize("offset").covariance(), np.linalg.inv(MATRIX)[1:, 1:])
    other = jb.fisher(lambda c, offset: dist.Normal(c + offset, 0.5), {"offset": 1.0, "c": 0.0})
    expected = np.pad(MATRIX, (0, 1))
    expected[::3, ::3] += 4
    total = sum([info, other])
    assert (total.names[-1], other.status, total.status) == ("c", jb.Status.SINGULAR, 0)
    assert_allclose(total.covariance(), np.linalg.inv(expected), rtol=1e-10)
    with pytest.raises(ValueError, match="gamma"):
        info.fix("gamma")


def test_transform_propagates_the_covariance():
    jacobian = np.array([[2.0, 1.0, 0.0], [0.0, 0.0, 1e-13 / 3], [1.0, 0.0, 0.0]])
    covariance = jacobian @ np.linalg.inv(MATRIX) @ jacobian.T

    def two(offset, beta):
        return {"z": offset * beta[0], "a": 1e-13 * jnp.log(beta[1])}

    assert_allclose(information().transform(two).covariance(), covariance[:2, :2], rtol=1e-10)
    three = information().transform(lambda offset, beta: two(offset, beta) | {"m": offset})
    assert three.names == ("z", "a", "m")
    assert_allclose(three.covariance(), covariance, rtol=1e-10)


def test_a_slope_against_julian_dates_keeps_its_digits():
    t = 2459000.5 + np.arange(8) / 1024
    info = jb.fisher(lambda a, b: dist.Normal(a + b * t, 1.0), {"a": 0.0, "b": 0.0})
    assert_allclose(info.std()["b"], 1024 / 42**0.5, rtol=1e-6)


def test_a_product_is_a_valid_matrix_with_no_covariance():
    def likelihood(a, b, c):
        return dist.Normal(a * b * X + c, 1.0)

    info = jb.fisher(likelihood, {"a": 2e-13, "b": 3e13, "c": 0.0})
    with pytest.raises(jb.InferenceError, match="of a and b"):
        info.std()
    assert info.log_det() == -np.inf
    assert_allclose(info.marginalize("a", "b").matrix, [[4 - 49 / 21]])
    assert np.isnan(jax.jit(jb.Fisher.covariance)(info)).all()


def test_tied_entries_get_their_errors():
    p = np.array([0.2, 0.3, 0.5])
    info = jb.fisher(
        lambda p: dist.Multinomial(100, p), {"p": jb.Param(p, support=constraints.simplex)}
    )
    assert_allclose(info.std()["p"], np.sqrt(p * (1 - p) / 100))
    with pytest.raises(jb.InferenceError, match="simplex"):
        jb.fisher(lambda p: dist.Multinomial(100, p), {"p": p})


@pytest.mark.parametrize(
    ("ours", "plain"),
    [
        (lambda f: f.std()["offset"], lambda m: jnp.linalg.inv(m)[0, 0] ** 0.5),
        (lambda f: f.marginalize("beta").log_det(), lambda m: -jnp.log(jnp.linalg.inv(m)[0, 0])),
    ],
)
def test_derivatives_in_the_design(ours, plain):
    def design(last):
        return jnp.asarray(X).at[0].set(last)

    def matrix(last):
        return jnp.vander(design(last), 3, True).T @ jnp.vander(design(last), 3, True)

    def two_derivatives(fn):
        return jax.jit(lambda x: jax.jvp(jax.grad(fn), (x,), (1.0,)))(0.5)

    with jax.enable_x64(True):
        result = two_derivatives(lambda x: ours(information(design(x))))
        assert_allclose(result, two_derivatives(lambda x: plain(matrix(x))), rtol=1e-9)
