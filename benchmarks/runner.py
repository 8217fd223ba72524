"""Run the benchmarks, each in a fresh process, and list the worst ratios first."""

import argparse
import concurrent.futures
import importlib
import multiprocessing
import os
import pathlib
import platform
import re

from benchmarks.peers import missing_peer

HERE = pathlib.Path(__file__).parent
HEADER = (
    "| Work | jaxbayes | First call | Extra MB | Peer | Peer's time | Ratio | Target |\n"
    "|---|--:|--:|--:|---|--:|--:|--:|"
)


def discover(patterns):
    for path in sorted(HERE.glob("*.py")):
        for name in re.findall(r"^def (bench_\w+)", path.read_text(), re.MULTILINE):
            if not patterns or any(re.search(p, f"{path.stem}.{name}") for p in patterns):
                yield path.stem, name


def run(module, name):
    results = []
    try:
        for result in getattr(importlib.import_module(f"benchmarks.{module}"), name)():
            print(row(result), flush=True)
            results.append(result)
    except ImportError as error:
        if not (peer := missing_peer(error)):
            raise
        print(f"The rest of {module}.{name} needs {peer}, and is skipped.", flush=True)
    return results


def duration(seconds):
    if seconds is None:
        return ""
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def row(r):
    target = (
        "" if r.target is None else f"{r.target:.3g}×" + " **missed**" * bool(r.ratio < r.target)
    )
    memory = "" if r.megabytes is None else f"{r.megabytes:.0f}"
    cells = [r.work, duration(r.ours), duration(r.first), memory, r.peer_name, duration(r.peer)]
    return f"| {' | '.join(cells)} | {float(f'{r.ratio:.3g}'):g}× | {target} |"


def hardware():
    import jax
    import numpyro

    return (
        f"{jax.devices()[0].device_kind}, {os.cpu_count()} {platform.machine()} "
        f"cores, Python {platform.python_version()}, jax {jax.__version__}, "
        f"numpyro {numpyro.__version__}"
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("patterns", nargs="*", help="run only module.function names that match")
    parser.add_argument("--write", type=pathlib.Path, help="write the table to this file")
    options = parser.parse_args()
    # JAX would take most of a GPU's memory at once, and leave too little for torch and CuPy.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    results, failures = [], []
    for module, name in discover(options.patterns):
        context = multiprocessing.get_context("spawn")
        with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
            try:
                results += pool.submit(run, module, name).result()
            except Exception as error:
                failures.append(f"{module}.{name}: {error!r}")
    results.sort(key=lambda r: r.ratio / (r.target or 1))
    table = "\n".join([f"Measured on: {hardware()}.", "", HEADER, *map(row, results), ""])
    print(f"\n{table}")
    if options.write:
        options.write.write_text(table)
    if failures:
        raise SystemExit("\n".join(failures))
