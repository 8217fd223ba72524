"""Scalar densities: stable logarithms, and quadrature for their mass, CDF and inverse."""
