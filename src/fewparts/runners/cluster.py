"""Connect to a Dask cluster."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import Executor
from typing import NamedTuple

from fewparts.errors import InputError
from fewparts.redaction import get_url_origin

_CONNECT_TIMEOUT_SECONDS = 10
_FIRST_WORKER_TIMEOUT_SECONDS = 60


class ClusterConnection(NamedTuple):
    """An executor for a cluster, and the number of tasks that the cluster runs at once."""

    executor: Executor
    slot_count: int


@contextlib.contextmanager
def connect_to_cluster(address: str) -> Iterator[ClusterConnection]:
    """Connect to the Dask scheduler at `address` for the duration of the `with` block.

    Raises:
        InputError: If Dask is not installed, the scheduler is unreachable or has no worker, or a
            task repeatedly kills its worker.
    """
    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise InputError(
            'a cluster needs Dask; in the fewparts source directory, run: pip install ".[cluster]"'
        ) from error
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        client.wait_for_workers(1, timeout=_FIRST_WORKER_TIMEOUT_SECONDS)
    except OSError, ValueError:
        # Not chained: Dask's message contains the whole address, with any credentials.
        raise InputError(
            f"{get_url_origin(address)}: no Dask scheduler with workers; start one"
        ) from None
    with client:
        try:
            yield ClusterConnection(
                executor=client.get_executor(pure=False), slot_count=sum(client.nthreads().values())
            )
        except KilledWorker as error:
            raise InputError(
                "a Dask task repeatedly killed its worker; give the workers more memory"
            ) from error
