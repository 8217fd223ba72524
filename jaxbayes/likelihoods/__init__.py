"""Calling a likelihood and matching it to data; custom densities and processes."""
