"""`batch` gives each row what `fn` gives it alone, and lets no doubtful row pass unseen."""

import _thread
import threading
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax import lax

import jaxbayes as jb
from jaxbayes.core import mapping
from jaxbayes.core.compiling import checked
from jaxbayes.core.programs import trace
from jaxbayes.core.rows import chunks, row_kernels, tables
from jaxbayes.core.status import doubt, fault


@checked()
def root(x):
    """A small result of the library's kind: invalid below 0, doubtful above 100."""
    return jnp.sqrt(x), [
        fault(jb.Status.INVALID_INPUT, ~(x >= 0), "negative"),
        doubt(jb.Status.INACCURATE, x > 100, "large"),
    ]


def halvings(x):
    """A row with a loop of its own length: ceil(log2(x)) for x >= 1."""
    return lax.while_loop(lambda s: s[0] > 1, lambda s: (s[0] / 2, s[1] + 1), (x, 0))[1]


@pytest.fixture(params=["cpu", "accelerator"])
def either_path(request, monkeypatch):
    monkeypatch.setattr(mapping, "is_accelerator", lambda device: request.param != "cpu")


@pytest.mark.parametrize("chunk_size", [None, 7])
def test_rows_come_back_in_order(either_path, chunk_size):
    x = np.linspace(1, 5000, 1001)
    squares = jb.batch(lambda x: {"y": x * x * jnp.ones(2)}, x, chunk_size=chunk_size)
    np.testing.assert_array_equal(squares["y"], np.outer(x * x, [1, 1]))
    steps = jb.batch(halvings, x, chunk_size=chunk_size)
    np.testing.assert_array_equal(steps, np.ceil(np.log2(x)))


@pytest.mark.parametrize("chunk_size", [None, 3])
def test_each_row_folds_its_number_into_the_key(either_path, chunk_size):
    key = jax.random.key(3)
    keys = jb.batch(lambda key, x: key, np.zeros(20), key=key, chunk_size=chunk_size)
    expected = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(20))
    np.testing.assert_array_equal(jax.random.key_data(keys), jax.random.key_data(expected))


@pytest.mark.parametrize("make", [jax.random.key, jax.random.PRNGKey])
def test_keys_may_be_a_column(make):
    keys = jax.random.split(make(0), 5)
    draws = jb.batch(jax.random.uniform, keys, dtype=jnp.float32)
    np.testing.assert_array_equal(draws, jax.vmap(jax.random.uniform)(keys))


def test_eager_rows_keep_float64_and_float32_columns_stay_float32():
    epochs = 2459000.5 + np.array([0.001, 0.002])
    late, narrow = jb.batch(lambda r: (r[0] - 2459000.5, r[1]), (epochs, np.float32([1, 2])))
    np.testing.assert_allclose(late, [0.001, 0.002], rtol=1e-6)
    assert isinstance(late, np.ndarray)
    assert narrow.dtype == np.float32
    assert jb.batch(jnp.exp, np.zeros(2), dtype=jnp.float32).dtype == np.float32


def test_new_values_lengths_and_closures_compile_nothing(no_compilation, monkeypatch):
    monkeypatch.setattr(mapping, "is_accelerator", lambda device: False)

    def scaled(scale, rows, **options):
        return jb.batch(lambda x: scale * halvings(x), np.full(rows, 8.0), **options)

    scaled(1.0, 10)
    with no_compilation():
        np.testing.assert_array_equal(scaled(2.0, 777, chunk_size=50), np.full(777, 6.0))


def test_a_failed_row_is_nan_and_its_neighbours_are_untouched(either_path):
    message = r"3 of 5 rows.* 2 INVALID_INPUT \(rows 1, 3\), 1 INACCURATE \(row 4\)"
    with pytest.warns(jb.InferenceWarning, match=message) as caught:
        roots = jb.batch(root, [4.0, -1.0, 9.0, np.nan, 400.0])
    np.testing.assert_array_equal(roots, [2, np.nan, 3, np.nan, 20])
    assert [warning.filename for warning in caught] == [__file__]


@jax.custom_jvp
def custom_root(x):
    return root(x)


custom_root.defjvp(lambda x, dx: (root(*x), 7 * dx[0]))


def looped(x):
    return lax.scan(lambda total, w: (total + w * root(x), total), 0.0, jnp.ones(3) / 3)[0]


def until_done(x):
    return lax.while_loop(lambda s: s[0] < x / 50, lambda s: (s[0] + 1, root(x)), (0, 0.0))[1]


NESTINGS = {
    "jit": (jax.jit(root), np.sqrt),
    "vmap": (lambda x: jax.vmap(root)(jnp.array([1.0, x]))[1], np.sqrt),
    "grad": (jax.grad(root), lambda x: 0.5 / np.sqrt(x)),
    "grad of jit": (jax.grad(jax.jit(root)), lambda x: 0.5 / np.sqrt(x)),
    "scan": (looped, np.sqrt),
    "grad of scan": (jax.grad(looped), lambda x: 0.5 / np.sqrt(x)),
    "cond": (lambda x: lax.cond(x > 50, root, lambda x: root(x - 4) + 2, x), np.sqrt),
    "grad of cond": (jax.grad(lambda x: lax.cond(x > 50, root, abs, x)), lambda x: [1, 1 / 40]),
    "while": (until_done, np.sqrt),
    "while's test": (lambda x: lax.while_loop(lambda i: i < root(x), lambda i: i + 1, 0), np.sqrt),
    "vmap of while": (
        lambda x: jax.vmap(until_done)(jnp.array([0.0, x])),
        lambda x: [[0, 2], [0, 20]],
    ),
    "checkpoint": (jax.checkpoint(root), np.sqrt),
    "custom_jvp": (custom_root, np.sqrt),
    "batch": (lambda x: jb.batch(root, jnp.array([1.0, x]))[1], np.sqrt),
    "discarded": (lambda x: (root(x), x)[1], lambda x: x),
}


@pytest.mark.parametrize("name", NESTINGS)
def test_a_status_is_counted_wherever_it_is_made(name):
    fn, expected = NESTINGS[name]
    x = np.array([4.0, 400.0])
    with pytest.warns(jb.InferenceWarning, match=r"1 of 2 rows.* 1 INACCURATE \(row 1\)\."):
        np.testing.assert_allclose(jb.batch(fn, x), expected(x), rtol=1e-14)


def test_a_summary_counts_only_if_it_is_used():
    def medians(scale):
        return [jb.quantile(dist.Normal(1.0, s), 0.5) for s in (abs(scale), scale)]

    np.testing.assert_array_equal(jb.batch(lambda s: medians(s)[0], [1.0, -1.0]), [1, 1])
    with pytest.warns(jb.InferenceWarning, match=r"1 INVALID_INPUT \(row 1\)"):
        jb.batch(lambda s: medians(s)[1], [1.0, -1.0])


def test_a_summary_that_fails_with_its_source_is_no_second_cause():
    def median(x):
        return jb.quantile(dist.Normal(100 - root(x), 20 - root(x)), 0.5)

    with pytest.warns(jb.InferenceWarning, match=r"doubtful: 1 INACCURATE \(row 1\)\."):
        jb.batch(median, [4.0, 900.0])


def test_a_branch_that_a_row_does_not_take_is_not_counted(either_path):
    roots = jb.batch(lambda x: lax.cond(x >= 0, root, lambda x: -root(-x), x), [4.0, -9.0])
    np.testing.assert_array_equal(roots, [2, -3])


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_a_sum_over_rows_has_its_gradient(either_path, wrap):
    x = np.arange(1.0, 12.0)

    def total(scale):
        return jb.batch(lambda row: root(scale * row["x"]), {"x": x, "id": ["a"] * 11}).sum()

    assert wrap(jax.grad(total))(4.0) == pytest.approx(np.sqrt(x).sum() / 4, rel=1e-6)


def test_a_custom_derivative_survives():
    slopes = jax.grad(lambda x: jb.batch(custom_root, x).sum())(jnp.ones(3))
    np.testing.assert_array_equal(slopes, 7)


def test_traced_rows_use_the_same_keys_as_eager_ones():
    def draws(key, x):
        return jb.batch(lambda k, x: x + jax.random.normal(k), x, key=key, dtype=jnp.float32)

    args = jax.random.key(1), jnp.arange(700.0)
    np.testing.assert_allclose(jax.jit(draws)(*args), draws(*args), rtol=1e-6)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_an_empty_table_gives_empty_results(wrap):
    run = wrap(lambda rows: jb.batch(lambda row: root(row["x"]) * jnp.ones(3), rows))
    assert run({"x": np.zeros(0)}).shape == (0, 3)


def test_an_interrupt_starts_no_further_chunk(monkeypatch):
    seen, stopping = [], threading.Event()

    def record(x):
        seen.append(int(x))
        if x == 40:
            _thread.interrupt_main()
            stopping.wait(0.2)

    with pytest.raises(KeyboardInterrupt):
        jb.batch(lambda x: jax.debug.callback(record, x), np.arange(100_000), chunk_size=4)
    assert 40 in seen
    assert len(seen) < 100 + 8 * chunks.cores()
    assert not [thread for thread in threading.enumerate() if "jaxbayes-batch" in thread.name]


def test_slow_rows_are_cut_into_chunks_short_enough_for_every_worker():
    stretches, both_busy = [], threading.Barrier(2, timeout=20)

    def run(start, count):
        stretches.append((start, count))
        if start:
            both_busy.wait()
        threading.Event().wait(chunks.SECONDS * count)

    chunks.run_chunks(run, 5, chunks.Plan(1, 1024, 1024, jax.devices()[:1], 2), lambda count: None)
    assert sorted(stretches) == [(i, 1) for i in range(5)]


def test_a_million_rows_need_little_more_than_their_results():
    table = {name: np.arange(1e6).astype(">f8") for name in "abc"}
    tracemalloc.start()
    try:
        total = jb.batch(lambda row: row["a"] + row["b"], table)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(total, 2 * np.arange(1e6))
    assert peak < 2 * total.nbytes + 2 * chunks.BUFFER_BYTES * chunks.cores()


def test_an_accelerators_chunk_fits_its_memory(monkeypatch):
    monkeypatch.setattr(mapping, "is_accelerator", lambda device: True)
    program = trace(lambda x: jnp.sort(x * jnp.arange(1e6)).sum(), 1.0)
    width = chunks.plan_chunks(program, 10**6, jax.devices()[:1], None).width
    assert chunks.DEVICE_BYTES / 64 < width * 4e6 < chunks.DEVICE_BYTES / 4


def test_an_accelerators_column_is_not_read_by_the_host(monkeypatch):
    monkeypatch.setattr(mapping, "is_accelerator", lambda device: True)
    monkeypatch.setattr(tables.Column, "read", None)
    rows = jnp.arange(22).reshape(11, 2), jax.random.split(jax.random.key(0), 11)
    totals, keys = jb.batch(lambda row: (row[0].sum(), row[1]), rows, chunk_size=4)
    np.testing.assert_array_equal(totals, 4 * np.arange(11) + 1)
    assert (keys == rows[1]).all()


def test_the_accelerator_path_lowers_for_cuda_with_no_host_callback():
    x = jnp.ones(64)
    program, rows = trace(lambda x: [until_done(x)], x[0]), (jnp.uint32([0, 64]), [x])
    chunk = jax.jit(row_kernels._chunk, static_argnames=("width", "capacity", "mesh"))
    traced = chunk.trace(program, (), rows, width=64, capacity=64, mesh=None)
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "tensor<64xi32>" in text
    assert "custom_call" not in text


@pytest.mark.parametrize(("progress", "shown"), [(None, False), (False, False), (True, True)])
def test_a_bar_appears_in_a_pipe_only_when_asked_for(capsys, progress, shown):
    jb.batch(jnp.exp, np.zeros(12), progress=progress)
    err = capsys.readouterr().err
    assert "12/12" in err if shown else err == ""


@pytest.mark.parametrize(
    ("options", "error"),
    [({"chunk_size": 0}, ValueError), ({"mesh": 2}, TypeError), ({"key": 0}, TypeError)],
)
def test_a_bad_option_is_named(options, error):
    with pytest.raises(error, match=next(iter(options))):
        jb.batch(jnp.exp, np.zeros(2), **options)


def test_map_rows_gives_the_same_on_either_path(either_path):
    np.testing.assert_array_equal(mapping.map_rows(halvings, jnp.array([1.0, 9.0])), [0, 4])
