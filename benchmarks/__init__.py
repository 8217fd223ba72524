"""Timings of jaxbayes beside its peers. Run `python -m benchmarks --help`."""
