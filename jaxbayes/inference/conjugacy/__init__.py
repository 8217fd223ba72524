"""The distributions and steps under `jb.conjugate`."""
