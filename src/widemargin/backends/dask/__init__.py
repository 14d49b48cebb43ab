"""Fitting on a Dask cluster: the rows stay on the workers, which compute kernel values for the client."""
