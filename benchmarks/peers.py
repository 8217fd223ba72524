"""The packages that tests and benchmarks compare with, and that a machine may lack."""

PEERS = {
    *("arviz", "arviz_stats", "astropy", "blackjax", "getdist", "h5netcdf", "h5py"),
    *("hypothesis", "mpmath", "pandas", "xarray"),
}


def missing_peer(error):
    """The peer whose absence led to `error`, or None."""
    while error is not None:
        if isinstance(error, ModuleNotFoundError) and error.name in PEERS:
            return error.name
        error = error.__cause__
    return None
