"""Rows shared among devices and processes. Each run needs a JAX of its own."""

import os
import pathlib
import socket
import subprocess
import sys

import pytest

import jaxbayes as jb

WORKER = pathlib.Path(__file__).with_name("mesh_worker.py")


@pytest.mark.parametrize(("devices", "processes"), [(4, 1), (2, 2)])
def test_a_mesh_changes_no_row_key_status_or_gradient(devices, processes):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    # A proxy would take the workers' traffic off the loopback interface.
    env = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    env["PYTHONPATH"] = str(pathlib.Path(jb.__file__).parents[1])
    workers = [
        subprocess.Popen(
            [sys.executable, WORKER, *map(str, (devices, processes, rank, port))],
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for rank in range(processes)
    ]
    try:
        for worker in workers:
            output, _ = worker.communicate(timeout=180)
            assert worker.returncode == 0, output
    finally:
        for worker in workers:
            worker.kill()
            worker.communicate()
