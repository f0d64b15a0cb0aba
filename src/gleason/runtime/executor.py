"""Execution of jobs in local worker processes or on a cluster."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from gleason.extraction_config import DEFAULT_DEVICE, ExtractionConfig
from gleason.runtime.cluster import find_cluster_devices, run_on_cluster
from gleason.runtime.progress import track_progress
from gleason.runtime.resources import WorkerResources, find_devices
from gleason.runtime.workers import Job, Result, run_in_workers


@dataclass(frozen=True)
class JobExecutor:
    """Runs jobs on `device`, locally or on the Dask scheduler at the address `cluster`."""

    device: str = DEFAULT_DEVICE
    cluster: str | None = None

    @cached_property
    def devices(self) -> list[str]:
        """The PyTorch devices that `device` selects on the machine that runs the jobs."""
        if self.cluster:
            return find_cluster_devices(self.cluster, self.device)
        return find_devices(self.device)

    def run(
        self,
        title: str,
        jobs: Sequence[Job[Result]],
        allocations: Sequence[WorkerResources],
        *,
        on_result: Callable[[Result], None] | None = None,
    ) -> list[Result]:
        """Run jobs and display their progress.

        Args:
            title: The title of the progress display.
            jobs: The jobs to run.
            allocations: The resources of each local worker process. Not used on a cluster.
            on_result: Called in this process with each result, in order of completion.

        Returns:
            The results, in the order of `jobs`.
        """
        results: dict[int, Result] = {}
        with track_progress(title, len(jobs)) as report_progress:
            completed = (
                run_on_cluster(jobs, self.cluster, self.device, report_progress)
                if self.cluster
                else run_in_workers(jobs, allocations, report_progress)
            )
            for index, result in completed:
                results[index] = result
                if on_result:
                    on_result(result)
        return [results[index] for index in range(len(jobs))]


def create_executor(config: ExtractionConfig) -> JobExecutor:
    """Create the executor for `config.device` and `config.cluster`."""
    return JobExecutor(config.device, config.cluster)
