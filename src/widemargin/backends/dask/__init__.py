"""Fitting and predicting on a Dask cluster. Only its other modules import Dask."""

import sys
from typing import Any


class RemoteRows:
    """Marks `Partitions`, for those who must tell it from a matrix without importing Dask."""


def is_collection(thing: Any) -> bool:
    """Whether this is a Dask array, DataFrame or Series."""
    return type(thing).__module__.startswith("dask") and hasattr(thing, "npartitions")


def active_client() -> Any:
    """The user's Dask client, if there is one."""
    try:
        return sys.modules["distributed"].get_client()
    except (KeyError, ValueError):
        return None
