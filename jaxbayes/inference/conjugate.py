"""Exact posteriors for conjugate priors."""
