"""An executor on a Dask cluster. Dask is an optional extra."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

from studio.model.errors import InputError

CONNECT_SECONDS = 10.0


@contextmanager
def dask_executor(address: str) -> Iterator[Executor]:
    """The cluster is the user's, and keeps running. Leaving takes back the points that have not begun."""
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("Dask is not installed; get it with pip install 'partition-studio[dask]'.") from error
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"no Dask scheduler answers at '{address}' ({error}). An address looks like tcp://HOST:8786."
        ) from error
    with client:
        yield client.get_executor(pure=False)
