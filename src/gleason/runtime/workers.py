"""A pool of worker processes in which a crash in native code fails only the running job."""

import os
import signal
import threading
import traceback
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import Enum, auto
from multiprocessing.connection import Connection, wait
from typing import Any, Protocol, TypeVar, cast

from gleason.runtime.garbage_collection import configure_garbage_collector
from gleason.runtime.log_forwarding import PACKAGE_LOGGER, capture_records, emit_record
from gleason.runtime.plugins import PluginSnapshot, export_plugins, import_plugins
from gleason.runtime.progress import ProgressCallback, throttle_progress
from gleason.runtime.resources import WorkerResources

PROGRESS_INTERVAL_SECONDS = 0.2
# With its default thresholds, glibc returns each training step's gradients to the kernel, and
# the next step page-faults them in again.
_MALLOC_ENVIRONMENT = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
}
# Jobs call these libraries from several threads, so their own thread pools would oversubscribe.
_SINGLE_THREAD_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}

Result_co = TypeVar("Result_co", covariant=True)
Result = TypeVar("Result")


class Job(Protocol[Result_co]):
    """A picklable unit of work."""

    def run(self, resources: WorkerResources, report_progress: ProgressCallback, /) -> Result_co:
        """Run the job, passing the completed fraction (0 to 1) to `report_progress`."""

    def handle_crash(self) -> Result_co:
        """Return the result to report when the worker process died."""


class _MessageType(Enum):
    PROGRESS = auto()
    LOG_RECORD = auto()
    RESULT = auto()
    ERROR = auto()
    CRASH = auto()


def run_in_workers(
    jobs: Sequence[Job[Result]],
    allocations: Sequence[WorkerResources],
    report_progress: ProgressCallback,
) -> Iterator[tuple[int, Result]]:
    """Run jobs in worker processes, and forward their log records to this process.

    Args:
        jobs: The jobs, which start in this order.
        allocations: The resources of each worker process.
        report_progress: Receives the number of completed jobs, with fractions of running jobs.

    Yields:
        Each job's index and result, in order of completion.

    Raises:
        Exception: The exception that a job raised. All workers are then terminated.
    """
    pending = deque(enumerate(jobs))
    running: dict[Connection, _Worker] = {}
    completed_count, plugins = 0, export_plugins()

    def assign_job(worker: _Worker) -> None:
        running[worker.connection] = worker
        worker.submit_job(*pending.popleft())

    def report_total_progress(description: str) -> None:
        fractions = sum(worker.completed_fraction for worker in running.values())
        report_progress(completed_count + fractions, description)

    try:
        for resources in allocations[: len(jobs)]:
            assign_job(_Worker(resources, plugins))
        while running:
            worker = running[cast(Connection, wait(list(running))[0])]
            message_type, payload = worker.receive_message()
            if message_type is _MessageType.ERROR:
                raise payload
            if message_type is _MessageType.LOG_RECORD:
                emit_record(payload)
                continue
            if message_type is _MessageType.PROGRESS:
                worker.completed_fraction, description = payload
                report_total_progress(description)
                continue
            job_index, crashed = worker.job_index, message_type is _MessageType.CRASH
            completed_count += 1
            del running[worker.connection]
            if crashed or not pending:
                worker.terminate()
            if pending:
                assign_job(_Worker(worker.resources, plugins) if crashed else worker)
            report_total_progress("")
            yield job_index, jobs[job_index].handle_crash() if crashed else payload
    finally:
        for worker in running.values():
            worker.terminate()


class _Worker:
    """The parent's handle to a process that runs one job at a time."""

    def __init__(self, resources: WorkerResources, plugins: PluginSnapshot) -> None:
        # Unlike multiprocessing's spawn method, loky does not import the user's script again.
        from loky.backend import get_context

        context = get_context("loky")
        self.resources, self.job_index, self.completed_fraction = resources, 0, 0.0
        self.connection, child_connection = context.Pipe()
        self.process = context.Process(
            target=_serve_jobs,
            args=(child_connection, resources, PACKAGE_LOGGER.getEffectiveLevel(), plugins),
            env={"OMP_NUM_THREADS": str(resources.threads)}
            | _SINGLE_THREAD_ENVIRONMENT
            | _MALLOC_ENVIRONMENT,
        )
        self.process.start()
        child_connection.close()

    def submit_job(self, job_index: int, job: Job[Any]) -> None:
        self.job_index, self.completed_fraction = job_index, 0.0
        with suppress(ConnectionError):  # `receive_message` reports the crash.
            self.connection.send(job)

    def receive_message(self) -> tuple[_MessageType, Any]:
        try:
            return cast(tuple[_MessageType, Any], self.connection.recv())
        except (EOFError, ConnectionError):
            return _MessageType.CRASH, None

    def terminate(self) -> None:
        self.process.terminate()
        self.process.join()
        self.connection.close()


def _serve_jobs(
    connection: Connection, resources: WorkerResources, log_level: int, plugins: PluginSnapshot
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    configure_garbage_collector()
    import_plugins(plugins)
    send_lock = threading.Lock()

    def send_message(message_type: _MessageType, payload: object) -> None:
        try:
            with send_lock:
                connection.send((message_type, payload))
        except ConnectionError:  # The parent was killed.
            os._exit(1)

    report_progress = throttle_progress(
        lambda fraction, text: send_message(_MessageType.PROGRESS, (fraction, text)),
        PROGRESS_INTERVAL_SECONDS,
    )
    with capture_records(lambda record: send_message(_MessageType.LOG_RECORD, record), log_level):
        while True:
            try:
                job = connection.recv()
            except (EOFError, ConnectionError):
                return
            try:
                send_message(_MessageType.RESULT, job.run(resources, report_progress))
            except Exception as error:  # noqa: BLE001 - the parent raises it
                error.add_note(traceback.format_exc())
                send_message(_MessageType.ERROR, error)
