import os

import pytest

from gleason.errors import SettingsError
from gleason.runtime import resources
from gleason.runtime.resources import (
    WorkerResources,
    allocate_fold_workers,
    allocate_slide_workers,
    find_devices,
)

CORE_COUNT = 64


@pytest.fixture
def large_machine(monkeypatch):
    monkeypatch.setattr(resources, "count_usable_cores", lambda: CORE_COUNT)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no affinity")
def test_allocate_slide_workers_respects_affinity():
    allowed_cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed_cores)})
    try:
        assert allocate_slide_workers(["cpu"], 10) == [WorkerResources("cpu", 1)]
    finally:
        os.sched_setaffinity(0, allowed_cores)


@pytest.mark.parametrize("slide_count", [1, 3, 1000])
def test_allocate_slide_workers_uses_all_cores(large_machine, slide_count):
    allocations = allocate_slide_workers(["cpu"], slide_count)
    thread_count = sum(allocation.threads for allocation in allocations)
    assert len(allocations) <= slide_count
    assert CORE_COUNT <= thread_count < CORE_COUNT + len(allocations)


def test_allocate_slide_workers_returns_none_without_slides():
    assert allocate_slide_workers(["cpu"], 0) == []


def test_allocations_use_every_gpu(large_machine):
    gpus = ["cuda:0", "cuda:1", "cuda:2"]
    for allocations in (
        allocate_slide_workers(gpus, 3),
        allocate_slide_workers(gpus, 99, large_network=True),
        allocate_fold_workers(gpus, 5, side_by_side=True),
    ):
        assert [allocation.device for allocation in allocations] == gpus


@pytest.mark.parametrize("name", ["gpu", "cuda:99"])
def test_find_devices_names_unavailable_device(name):
    with pytest.raises(SettingsError, match=name):
        find_devices(name)
