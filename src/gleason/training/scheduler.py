"""Running unfinished folds: in this process, in workers, on a cluster or under `torchrun`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch

from gleason.errors import SettingsError
from gleason.models.registry import find_method
from gleason.runtime.executor import JobExecutor
from gleason.runtime.progress import ProgressCallback, ignore_progress, track_progress
from gleason.runtime.resources import WorkerResources, allocate_fold_workers
from gleason.training.distributed import DistributedContext
from gleason.training.fold_job import FoldJob

# Fewer slide passes than this finish before worker processes have loaded PyTorch.
MIN_STEPS_FOR_WORKERS = 4000


def train_folds(
    jobs: Sequence[FoldJob], title: str, executor: JobExecutor, distributed: DistributedContext
) -> None:
    """Run the folds that have no result on disk. Only rank 0 calls this.

    Args:
        jobs: One method's folds.
        title: The progress bar's label.
        executor: The devices or the cluster to use.
        distributed: The process group. The other ranks are in `serve_broadcast_jobs`.

    Raises:
        SettingsError: If a cluster is combined with `torchrun`.
        ModelError: If a fold diverges or its process is killed.
    """
    jobs = [job for job in jobs if not job.is_finished]
    if not jobs:
        return
    if executor.cluster and distributed.world_size > 1:
        raise SettingsError("--cluster cannot be combined with torchrun. Use one of them.")
    slide_passes = sum(
        len(job.training) * job.recipe.limit_epochs(len(job.training)).epochs for job in jobs
    )
    # A CNN occupies every core by itself; a bag's small matrix products do not.
    is_on_features = not find_method(jobs[0].spec.method).pixels
    workers = allocate_fold_workers(
        executor.devices,
        len(jobs),
        side_by_side=is_on_features and slide_passes >= MIN_STEPS_FOR_WORKERS,
    )
    if executor.cluster or (len(workers) > 1 and distributed.world_size == 1):
        jobs = [replace(job, cache_bytes=job.cache_bytes // len(workers)) for job in jobs]
        executor.run(title, jobs, workers)
        return
    with track_progress(title, len(jobs)) as report_progress:

        def report_fold_progress(finished_count: int, fraction: float, note: str) -> None:
            report_progress(finished_count + fraction, note)

        for index, job in enumerate(jobs):
            distributed.broadcast_object(job)
            _run_in_process(job, executor, distributed, partial(report_fold_progress, index))


def serve_broadcast_jobs(executor: JobExecutor, distributed: DistributedContext) -> None:
    """On a rank above 0, run each fold that rank 0 broadcasts, until it broadcasts None."""
    while job := distributed.broadcast_object(None):
        _run_in_process(job, executor, distributed, ignore_progress)


def _run_in_process(
    job: FoldJob,
    executor: JobExecutor,
    distributed: DistributedContext,
    report_progress: ProgressCallback,
) -> None:
    device = distributed.select_device(executor.devices)
    resources = WorkerResources(device, torch.get_num_threads())
    with torch.random.fork_rng(devices=[]):  # Preserves the caller's CPU generator state.
        replace(job, distributed=distributed).run(resources, report_progress)
