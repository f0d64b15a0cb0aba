"""The cores and devices available to this process, and their allocation to worker processes."""

import math
import platform
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gleason.errors import SettingsError

# Above this number of threads, a process is limited by the global interpreter lock.
MAX_THREADS_PER_PROCESS = 8
# An additional process repays its start-up time only if it gets this many slides.
MIN_SLIDES_PER_PROCESS = 8
CORES_PER_GPU_PROCESS = 4
MAX_PROCESSES_PER_GPU = 4
_GPU_DEVICE_FILES = (Path("/dev/nvidiactl"), Path("/dev/kfd"))


@dataclass(frozen=True)
class WorkerResources:
    """The PyTorch device and the number of threads allocated to one worker process."""

    device: str
    threads: int


def count_usable_cores() -> int:
    """Return the number of cores within this process's affinity and its container's quota."""
    from loky import cpu_count

    return int(cpu_count())


def find_devices(name: str) -> list[str]:
    """Return the PyTorch devices that a `--device` value selects.

    Args:
        name: `auto`, `cpu`, `mps`, `cuda` (all GPUs) or `cuda:N`.

    Raises:
        SettingsError: `name` is invalid, or no such device is available.
    """
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise SettingsError(f"--device must be auto, cpu, cuda, cuda:N or mps; got {name!r}.")
    if name == "cpu":
        return ["cpu"]
    available = _find_accelerators()
    if name == "auto":
        return available or ["cpu"]
    selected = [device for device in available if name in (device, device.partition(":")[0])]
    if not selected:
        raise SettingsError(f"--device {name}: PyTorch finds no such device. Use --device cpu.")
    return selected


def _find_accelerators() -> list[str]:
    # Importing PyTorch takes seconds, so check for a driver first.
    has_driver = shutil.which("nvidia-smi") or any(path.exists() for path in _GPU_DEVICE_FILES)
    if not has_driver and platform.system() != "Darwin":
        return []
    import torch

    if torch.backends.mps.is_available():
        return ["mps"]
    return [f"cuda:{index}" for index in range(torch.cuda.device_count())]


def allocate_slide_workers(
    devices: Sequence[str], slide_count: int, *, large_network: bool = False
) -> list[WorkerResources]:
    """Allocate worker processes for reading and encoding slides.

    More processes overlap the serial parts of each slide (opening and saving); fewer processes
    leave more threads for the last slide. On a CPU each thread gets one core, so that a tile's
    activations stay in its cache. Threads that feed a GPU wait half of the time, so two share one.

    Args:
        devices: The result of `find_devices`.
        slide_count: The number of slides to process.
        large_network: Whether to load the network only once per device, to save memory.

    Returns:
        The resources of each process; none if `slide_count` is 0.
    """
    core_count, on_cpu = count_usable_cores(), devices[0] == "cpu"
    if large_network:
        per_device = 1
    elif on_cpu:
        min_count = math.ceil(core_count / MAX_THREADS_PER_PROCESS)
        useful_count = max(min_count, slide_count // MIN_SLIDES_PER_PROCESS)
        per_device = min(core_count, 2 * min_count, useful_count)
    else:
        cores_per_device = core_count / len(devices)
        per_device = min(MAX_PROCESSES_PER_GPU, math.ceil(cores_per_device / CORES_PER_GPU_PROCESS))
    worker_devices = ([*devices] * per_device)[:slide_count]
    total_threads = core_count if on_cpu else 2 * core_count
    return [
        WorkerResources(device, min(core_count, math.ceil(total_threads / len(worker_devices))))
        for device in worker_devices
    ]


def allocate_fold_workers(
    devices: Sequence[str], fold_count: int, *, side_by_side: bool
) -> list[WorkerResources]:
    """Allocate worker processes for training folds.

    Args:
        devices: The result of `find_devices`. Each GPU gets one process.
        fold_count: The number of folds to train.
        side_by_side: Whether folds run concurrently on a CPU, dividing its cores.

    Returns:
        The resources of each process.
    """
    core_count = count_usable_cores()
    candidates = ["cpu"] * core_count if devices[0] == "cpu" and side_by_side else devices
    worker_devices = candidates[:fold_count]
    return [
        WorkerResources(device, max(1, core_count // len(worker_devices)))
        for device in worker_devices
    ]
