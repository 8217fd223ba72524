"""The gradient of a Jeffreys prior is the slope of its value, or else NaN or an error."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro.infer.util import log_density

import jaxbayes as jb
from jaxbayes.information.kinks import may_hide

KEY = jax.random.key(0)


def in_a_loop(a, power):
    def log_density(x):
        def step(total, _):
            return total - jnp.maximum(x - a, 0) ** power, None

        return jax.lax.scan(step, -x, length=2)[0]

    return jb.density(log_density, lower=0)


def in_a_plane(a, skew):
    # Only with a skew that varies does the kink move through the draws.
    base = dist.AsymmetricLaplace(np.zeros(2), 1.0, a**skew).to_event(1)
    shear = dist.transforms.LowerCholeskyAffine(jnp.array([a, 0]), jnp.array([[1, 0], [a, 1.0]]))
    return dist.TransformedDistribution(base, shear)


@pytest.mark.parametrize(
    ("likelihood", "kinked", "smooth"), [(in_a_loop, 1, 3), (in_a_plane, 1, 0)]
)
def test_a_kink_that_cannot_be_followed_leaves_no_gradient(likelihood, kinked, smooth):
    @jax.jit
    @jax.value_and_grad
    def prior(a, option):
        return jb.log_jeffreys(lambda a: likelihood(a, option), {"a": a}, key=KEY)

    with jax.enable_x64(True):
        value, slope = prior(0.7, 1.0 * kinked)
        assert np.isfinite(value)
        assert np.isnan(slope)
        (low, _), (_, slope), (high, _) = (prior(a, 1.0 * smooth) for a in (0.699, 0.7, 0.701))
        assert_allclose(slope, (high - low) / 0.002, rtol=1e-4)


@pytest.mark.parametrize(
    ("log_density", "examined"),
    [
        (lambda a, x: -jnp.abs(x - a), False),
        (lambda a, x: jnp.logaddexp(-x * x, a * x), False),
        (lambda a, x: -jnp.maximum(x * x, a), True),
        (lambda a, x: jnp.abs(jnp.sin(x - a)), True),
        (lambda a, x: jnp.stack([x, a - x]).min(0), True),
        (lambda a, x: jax.lax.cond(a > 0, jnp.abs, jnp.negative, x - a), True),
    ],
)
def test_the_score_is_examined_wherever_landmarks_may_miss_a_kink(log_density, examined):
    assert may_hide(log_density, 1.0, jnp.zeros(())) == examined


def answers(skill):
    groups = dist.Bernoulli(logits=skill * np.array([[1, 1, 1], [-1, 0, 0.5]])).to_event(1)
    return dist.MixtureSameFamily(dist.Categorical(np.array([0.6, 0.4])), groups)


def quiz():
    skill = numpyro.sample("skill", dist.Normal())
    numpyro.sample("answers", answers(skill), obs=np.ones(3))


def test_draws_that_cannot_move_need_a_reference_for_a_gradient():
    def joint(skill, **options):
        model = jb.with_jeffreys(quiz, "skill", key=KEY, **options)
        return log_density(model, (), {}, {"skill": skill})[0]

    with pytest.raises(TypeError, match="Pass `reference=`"):
        jax.eval_shape(jax.grad(joint), 0.4)
    both = jax.jit(jax.value_and_grad(lambda skill: joint(skill, reference={"skill": 0.3})))
    with jax.enable_x64(True):
        (low, _), (_, slope), (high, _) = map(both, (0.3999, 0.4, 0.4001))
        assert_allclose(slope, (high - low) / 2e-4, rtol=1e-6)
