"""Jobs on a real Dask scheduler and two workers, on the loopback interface."""

import logging
import threading
import time
from functools import partial
from itertools import pairwise

import h5py
import numpy as np
import psutil
import pytest

import gleason
from gleason.errors import SettingsError
from gleason.runtime.cluster import run_on_cluster
from gleason.runtime.executor import JobExecutor
from tests.helpers.cohorts import train_on_bags
from tests.helpers.jobs import CRASHING_NUMBER, PLUGINS, LoggingJob, PluginJob, SquareJob, TimedJob

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.slow

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}


@pytest.fixture(scope="module")
def cluster():
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster:
        yield cluster


def read_features(directory):
    arrays = {}
    for path in directory.glob("*.h5"):
        with h5py.File(path) as file:
            arrays[path.name] = file["features"][()]
    return arrays


def test_cluster_extract_survives_killed_worker(
    cluster, synthetic_cohort, synthetic_run, tiny_encoder, tmp_path
):
    worker_process, files_at_kill = psutil.Process(cluster.workers[0].pid), []

    def kill_after_first_file():
        deadline = time.monotonic() + 120
        while not list(tmp_path.glob("*.h5")) and time.monotonic() < deadline:
            time.sleep(0.002)
        worker_process.kill()
        files_at_kill.extend(tmp_path.glob("*.h5"))

    threading.Thread(target=kill_after_first_file, daemon=True).start()
    address = cluster.scheduler_address
    rows = gleason.extract(
        synthetic_cohort / "slides", out=tmp_path, encoder=tiny_encoder, cluster=address
    )
    assert 0 < len(files_at_kill) < len(rows)
    assert {row.status for row in rows} == {"ok"}
    (local_directory,) = (synthetic_run.model.parent / "features").iterdir()
    np.testing.assert_equal(read_features(tmp_path), read_features(local_directory))


def test_cluster_grade_equals_local_grade(cluster, synthetic_cohort, synthetic_run, tmp_path):
    local, remote = (
        gleason.grade(
            synthetic_cohort / "slides", model=synthetic_run.model, out=tmp_path / name, **options
        )
        for name, options in {"a": {}, "b": {"cluster": cluster.scheduler_address}}.items()
    )
    assert [grade.isup_grade for grade in remote] == [grade.isup_grade for grade in local]
    np.testing.assert_allclose(
        *([g.probabilities for g in run] for run in (local, remote)), atol=1e-5
    )


def test_cluster_train_equals_local_train(cluster, bags, tmp_path):
    local = train_on_bags(bags, tmp_path / "a")
    remote = train_on_bags(bags, tmp_path / "b", cluster=cluster.scheduler_address)
    probabilities = ([grade.probabilities for grade in run.grades] for run in (local, remote))
    np.testing.assert_allclose(*probabilities, atol=1e-4)


def test_cluster_receives_plugins_and_forwards_log_records(cluster, caplog):
    PLUGINS.register("constant", lambda: 42)
    executor = JobExecutor("cpu", cluster.scheduler_address)
    with caplog.at_level(logging.WARNING, "gleason"):
        assert executor.run("Jobs", [PluginJob("constant"), LoggingJob()], []) == [42, None]
    assert [r.message for r in caplog.records if r.name == "gleason.jobs"] == ["problem"]


def test_cluster_isolates_crashing_job(cluster):
    jobs = [SquareJob(number) for number in (2, CRASHING_NUMBER, 3, 4)]
    results = JobExecutor("cpu", cluster.scheduler_address).run("Squares", jobs, [])
    assert results == [4, "crashed", 9, 16]


def test_cluster_waits_for_worker_and_serialises_its_jobs(caplog):
    caplog.set_level(logging.INFO, "gleason")
    with distributed.LocalCluster(n_workers=0, threads_per_worker=3, **LOOPBACK) as cluster:
        threading.Timer(1, cluster.scale, [1]).start()
        spans = JobExecutor("cpu", cluster.scheduler_address).run("Spans", [TimedJob()] * 3, [])
    assert all(before[1] <= after[0] for before, after in pairwise(sorted(spans)))
    assert "Waiting for a worker" in caplog.text


@pytest.fixture
def short_timeouts():
    with pytest.importorskip("dask").config.set({"distributed.comm.timeouts.connect": "2s"}):
        yield


def test_cluster_reports_lost_scheduler(short_timeouts):
    with distributed.LocalCluster(
        n_workers=1, processes=False, protocol="tcp", **LOOPBACK
    ) as cluster:
        close_scheduler = partial(cluster.loop.add_callback, cluster.scheduler.close)
        jobs = run_on_cluster(
            [TimedJob()] * 50, cluster.scheduler_address, "cpu", lambda *_: close_scheduler()
        )
        with pytest.raises(SettingsError, match="connection to the scheduler was lost"):
            list(jobs)
