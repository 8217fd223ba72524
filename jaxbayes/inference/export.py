"""Hand a posterior to ArviZ."""
