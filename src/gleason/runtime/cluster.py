"""Execution of jobs on a Dask cluster whose machines share storage."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from threading import Lock
from typing import TYPE_CHECKING

from gleason.errors import SettingsError
from gleason.runtime.log_forwarding import PACKAGE_LOGGER, capture_records, emit_record
from gleason.runtime.plugins import PluginSnapshot, export_plugins, import_plugins
from gleason.runtime.progress import ProgressCallback, ignore_progress
from gleason.runtime.resources import WorkerResources, count_usable_cores, find_devices
from gleason.runtime.workers import Job, Result

if TYPE_CHECKING:
    from distributed import Client

logger = logging.getLogger(__name__)

CONNECT_TIMEOUT_SECONDS = 15
# A Dask worker has one thread per core by default, but a process can run only one job at a time:
# the encoder's batch and PyTorch's random state are process-wide.
_JOB_LOCK = Lock()


def find_cluster_devices(address: str, device: str) -> list[str]:
    """Return `find_devices(device)` as evaluated on one worker of the cluster at `address`."""
    with _connect_client(address) as client:
        return list(client.submit(find_devices, device, pure=False).result())


def run_on_cluster(
    jobs: Sequence[Job[Result]], address: str, device: str, report_progress: ProgressCallback
) -> Iterator[tuple[int, Result]]:
    """Run jobs on a cluster. Dask reschedules the jobs of a worker that dies.

    Args:
        jobs: The jobs. Each one's log records are emitted here when it completes.
        address: The scheduler's address.
        device: The `--device` value, which each worker resolves.
        report_progress: Receives the number of completed jobs.

    Yields:
        Each job's index and result, in order of completion.

    Raises:
        SettingsError: Dask is not installed, or the scheduler cannot be reached.
    """
    from distributed import KilledWorker, as_completed

    run_job = partial(
        _run_job,
        device=device,
        log_level=PACKAGE_LOGGER.getEffectiveLevel(),
        plugins=export_plugins(),
    )
    with _connect_client(address) as client:
        futures = client.map(run_job, jobs, pure=False)
        index_by_key = {future.key: index for index, future in enumerate(futures)}
        killed_indices = []
        for completed_count, future in enumerate(as_completed(futures, loop=client.loop), 1):
            try:
                yield index_by_key[future.key], _unpack_result(*future.result())
            except KilledWorker:
                killed_indices.append(index_by_key[future.key])
            future.release()  # Otherwise Dask recomputes the result if its worker dies.
            report_progress(completed_count, "")
        # Dask also fails the jobs that were queued behind a crashing job, so retry each alone.
        for index in killed_indices:
            future = client.submit(run_job, jobs[index], pure=False)
            try:
                yield index, _unpack_result(*future.result())
            except KilledWorker:
                yield index, jobs[index].handle_crash()


@contextmanager
def _connect_client(address: str) -> Iterator["Client"]:
    try:
        from distributed import Client
        from distributed.utils import silence_logging_cmgr
    except ImportError as error:
        raise SettingsError("--cluster needs Dask. Install gleason's `cluster` extra.") from error
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SettingsError(
            f"--cluster {address}: cannot connect to a Dask scheduler. "
            "Pass the address that `dask scheduler` printed."
        ) from error
    with client:
        if not client.nthreads():
            logger.info("Waiting for a worker to join %s", address)
            client.wait_for_workers(1)
        try:
            yield client
        except CancelledError as error:
            with silence_logging_cmgr(logging.CRITICAL):  # Dask would print its own traceback.
                client.close()
            raise SettingsError(
                f"--cluster {address}: the connection to the scheduler was lost. Restart the "
                "scheduler and run the command again; completed work is reused."
            ) from error


def _run_job(
    job: Job[Result], device: str, log_level: int, plugins: PluginSnapshot
) -> tuple[Result, list[logging.LogRecord]]:
    records: list[logging.LogRecord] = []
    with _JOB_LOCK, capture_records(records.append, log_level):
        import_plugins(plugins)
        resources = WorkerResources(find_devices(device)[0], count_usable_cores())
        return job.run(resources, ignore_progress), records


def _unpack_result(result: Result, records: list[logging.LogRecord]) -> Result:
    for record in records:
        emit_record(record)
    return result
