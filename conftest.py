"""Fixtures for the tests and the docstring examples."""

import contextlib
import os
import pathlib

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import jaxbayes as jb
from benchmarks.peers import missing_peer

with contextlib.suppress(ModuleNotFoundError):
    from hypothesis import settings

    settings.register_profile(
        "seeded", derandomize=True, deadline=None, database=None, max_examples=25
    )
    settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A machine with a GPU may lack the test extras. What needs one of them is skipped."""
    try:
        return (yield)
    except ImportError as error:
        if peer := missing_peer(error):
            pytest.skip(f"needs {peer}")
        raise


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """The same for a whole module."""
    report = yield
    if report.failed and (peer := missing_peer(report.call.excinfo.value)):
        report.outcome, report.longrepr = "skipped", (str(collector.path), 1, f"needs {peer}")
    return report


@pytest.fixture(autouse=True)
def _docstring_names(doctest_namespace, request):
    if request.node.name.startswith("jaxbayes.plot.chains."):
        pytest.importorskip("arviz", reason="ArviZ's plots need Python 3.12")
    doctest_namespace.update(jax=jax, jnp=jnp, np=np, dist=dist, jb=jb)


@pytest.fixture(autouse=True, scope="module")
def _release_compiled_code():
    """Thousands of executables would exhaust the memory maps that Linux allows a process."""
    yield
    maps = pathlib.Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 30_000:
        jax.clear_caches()


@pytest.fixture(scope="session")
def reference_data():
    """The folder of reference data sets."""
    if "JAXBAYES_TEST_DATA" not in os.environ:
        pytest.skip("JAXBAYES_TEST_DATA doesn't name the folder of reference data")
    return pathlib.Path(os.environ["JAXBAYES_TEST_DATA"])


@pytest.fixture
def no_compilation():
    """A context that fails if XLA compiles anything inside it."""

    @contextlib.contextmanager
    def watch():
        events = []

        def listen(event, duration, **details):
            if event.endswith("backend_compile_duration"):
                events.append(details)

        jax.monitoring.register_event_duration_secs_listener(listen)
        try:
            yield
        finally:
            jax.monitoring.unregister_event_duration_listener(listen)
        assert not events, f"compiled {events}"

    return watch
