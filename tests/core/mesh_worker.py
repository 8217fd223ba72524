"""One process's part in `test_mesh.py`. Arguments: CPU devices, processes, rank and port."""

import functools
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jaxlib import _jax

import jaxbayes as jb
from jaxbayes.core.compiling import checked
from jaxbayes.core.status import fault


@checked()
def root(x):
    return jnp.sqrt(x), [fault(jb.Status.INVALID_INPUT, x < 0, "negative")]


def analyse(key, row):
    steps = jax.lax.while_loop(lambda i: i < row["x"], lambda i: i + 1, 0)
    return root(row["x"]), steps, jax.random.bits(key, dtype=jnp.uint32)


def check_rows(mesh, length):
    key, x = jax.random.key(0), np.arange(length) - 1.0
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        roots, steps, bits = jb.batch(analyse, {"x": x}, key=key, mesh=mesh)
    assert len(caught) == 1
    assert "1 INVALID_INPUT (row 0)" in str(caught[0].message)
    np.testing.assert_allclose(roots, [np.nan, *np.sqrt(x[1:])], rtol=1e-15)
    np.testing.assert_array_equal(steps, np.maximum(x, 0))
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(length))
    np.testing.assert_array_equal(bits, jax.vmap(jax.random.bits)(keys))


def check_gradient(mesh):
    def total(scale, x):
        return jb.batch(lambda x: root(scale * x), x, mesh=mesh).sum()

    x = np.arange(1.0, 12.0)
    np.testing.assert_allclose(jax.jit(jax.grad(total))(4.0, x), np.sqrt(x).sum() / 4, rtol=1e-6)


def check_sharded_rows(mesh):
    x = np.arange(16.0)
    sharded = jax.device_put(x, jax.NamedSharding(mesh, jax.P(mesh.axis_names)))
    np.testing.assert_array_equal(jb.batch(jnp.square, sharded, mesh=mesh), x * x)
    total = jax.jit(lambda x: jb.batch(jnp.square, x, mesh=mesh).sum())(sharded)
    assert total == x @ x


if __name__ == "__main__":
    devices, processes, rank, port = map(int, sys.argv[1:])
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", devices)
    if processes > 1:
        # Left alone, the collectives would listen on whatever address the host's name has.
        _jax.make_gloo_tcp_collectives = functools.partial(
            _jax.make_gloo_tcp_collectives, hostname="127.0.0.1"
        )
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(
            address,
            processes,
            rank,
            coordinator_bind_address=address,
            cluster_detection_method="deactivate",
            initialization_timeout=120,
        )
    meshes = [jax.make_mesh((2, 2), ("a", "b")), jax.sharding.Mesh(jax.devices(), "x")]
    check_rows(meshes[0], 3)
    check_rows(meshes[0], 1001)
    for mesh in meshes:
        check_gradient(mesh)
        check_sharded_rows(mesh)
    with jax.set_mesh(meshes[0]):
        check_gradient(meshes[0])
        np.testing.assert_array_equal(jb.batch(root, [4.0, 9.0], mesh=meshes[0]), [2, 3])
