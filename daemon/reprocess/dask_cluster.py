"""Reprocesses several data directories in parallel with Dask."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from lambwatch.daemon.config.mqtt import Address
from lambwatch.daemon.errors import InputError
from lambwatch.daemon.reprocess.config_overrides import ConfigOverrides
from lambwatch.daemon.reprocess.runner import try_reprocess_store
from lambwatch.daemon.reprocess.summary import ReprocessSummary

_LOOPBACK_HOST = "127.0.0.1"
_DEFAULT_SCHEDULER_PORT = 8786


@contextmanager
def open_dask_client(worker_count: int, scheduler_address: str | None = None) -> Iterator[Any]:
    """Yield a Dask client of the scheduler at `scheduler_address`.

    Without an address, start `worker_count` local processes that listen only on the loopback interface.
    Raises `InputError` if Dask is not installed or the scheduler is unreachable.
    """
    try:
        import distributed
    except ModuleNotFoundError:
        raise InputError(
            "--workers and --scheduler need Dask; install it in the checkout with: pip install '.[dask]'"
        ) from None
    dask: Any = distributed
    # Importing `distributed` sets its logger to a verbose level.
    logging.getLogger("distributed").setLevel(logging.ERROR)
    with ExitStack() as stack:
        target = scheduler_address or stack.enter_context(
            dask.LocalCluster(
                n_workers=worker_count,
                threads_per_worker=1,
                host=_LOOPBACK_HOST,
                # With no dashboard Dask still serves its health and metrics, by default on every interface.
                dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": f"{_LOOPBACK_HOST}:0"},
                silence_logs=logging.ERROR,
            )
        )
        try:
            if scheduler_address and "://" not in scheduler_address:
                target = f"tcp://{Address.parse(scheduler_address, _DEFAULT_SCHEDULER_PORT)}"
            client = stack.enter_context(dask.Client(target, set_as_default=False))
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"no Dask scheduler can be reached at {scheduler_address}: {error}") from None
        yield client


def reprocess_on_cluster(
    client: Any, jobs: Mapping[Path, Path], overrides: ConfigOverrides, core_count: int
) -> Iterator[ReprocessSummary | str]:
    """Yield a summary or an error message for each job, in the order of `jobs`.

    `jobs` maps each data directory to its output directory. The paths must be the same on every worker.
    If `core_count` exceeds the number of jobs, each job uses its share of the cores to read ahead.
    """
    process_count = max(core_count // len(jobs), 1)
    futures = {
        data_directory: client.submit(
            try_reprocess_store,
            data_directory.absolute(),
            output_directory.absolute(),
            overrides,
            process_count=process_count,
            pure=False,
        )
        for data_directory, output_directory in jobs.items()
    }
    for data_directory, future in futures.items():
        error = future.exception()
        yield f"{data_directory}: the Dask worker failed: {error!r}" if error else future.result()
