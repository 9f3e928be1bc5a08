"""Many cores, several GPUs, macOS and slim Linux, as far as this machine can act them out."""

import os
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import taxostack
from pipelines.members import network_training, runtime
from taxostack_core.data import batches
from taxostack_core.data.scan import scan
from taxostack_core.errors import UserError
from taxostack_core.photos import reading
from taxostack_core.readers import read_catalog
from taxostack_core.runtime import openmp, processes
from taxostack_core.runtime.threads import overlapped
from taxostack_core.store.run_store import Run
from tests.support import QUICK, manifest

pytestmark = pytest.mark.usefixtures("few_rounds", "no_charts")


def test_workers_and_overlapped_batches_change_no_answer(model, drawn, tmp_path, monkeypatch):
    table = manifest(drawn[1])[:12]
    table.loc[3, "image"] = str(tmp_path / "gone.png")
    monkeypatch.setattr(batches, "PHOTOS_PER_BATCH", 1)
    expected, catalog = model.predict(table), read_catalog(table)
    pixels = scan(catalog, Run(tmp_path), 32, cache_gb=1).pixels
    jobs = []

    def in_worker(*job):
        jobs.append(job)
        return processes.in_worker(*job)

    monkeypatch.setattr(reading, "in_worker", in_worker)
    monkeypatch.setattr(reading, "MANY_CORES", 1)
    monkeypatch.setattr(reading, "PHOTOS_WORTH_WORKERS", 1)
    monkeypatch.setattr(runtime.Runtime, "each", staticmethod(overlapped))
    pd.testing.assert_frame_equal(taxostack.load(model.folder.path).predict(table), expected)
    uncached, rows = scan(catalog, Run(tmp_path), 32, cache_gb=0).pixels, np.arange(9)[::-1]
    np.testing.assert_array_equal(uncached[rows], pixels[rows])
    assert sum(len(job[1]) for job in jobs) > 2 * len(pixels)
    workers = reading.waiting_threads().map(processes.in_worker, [os.getpid] * 20)
    assert len(set(workers)) <= processes.worker_count()


def test_all_networks_share_one_queue_for_the_gpus(small, tmp_path, monkeypatch):
    queues = []

    def run_units(work, jobs, *_):
        queues.append(jobs := list(jobs))
        return map(work, jobs)

    monkeypatch.setattr(network_training, "local_gpus", lambda _: ["0", "1"])
    monkeypatch.setattr(network_training, "run_units", run_units)
    network = {"name": "test_resnet", "pretrained": False, "from_head": False, "mode": "once"}
    networks = [network | {"size": size} for size in (32, 40)]
    model = taxostack.fit(small[0], tmp_path, config=QUICK, networks=networks, time_limit=600)
    (jobs,) = queues
    assert [job.spec.size for job in jobs] == [32, 40]
    assert all(job.seconds > 400 for job in jobs)
    assert {job.title for job in jobs} <= {member.name for member in model.card.members}


def test_on_macos_a_torch_network_predicts_in_one_child(monkeypatch):
    monkeypatch.setattr(processes, "sys", SimpleNamespace(platform="darwin"))
    encoder = processes.kept_with_torch_isolated(lambda n: lambda m: (n + m, os.getpid()), 1)
    (two, child), (three, same) = encoder(1), encoder(2)
    assert (two, three) == (2, 3) and child == same != os.getpid()


@pytest.mark.parametrize(
    ("missing", "remedy"),
    [("libgomp.so.1", "apt-get install libgomp1"), ("@rpath/libomp.dylib", "brew install libomp")],
)
def test_a_missing_openmp_stops_a_fit_at_once(missing, remedy, small, tmp_path, monkeypatch):
    monkeypatch.setattr(openmp, "LOAD", f"raise OSError('{missing}: cannot be opened')")
    with pytest.raises(UserError, match=remedy):
        taxostack.fit(small[0], tmp_path / "run", config=QUICK)
    assert not (tmp_path / "run").exists()


def test_libraries_keep_to_a_containers_quota_and_a_huge_timeout_is_capped(python, monkeypatch):
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "1500000000")
    script = """
import numpy, os, threadpoolctl
from taxostack_core.runtime.threads import limit_library_threads
limit_library_threads()
import scipy.linalg
print({pool["num_threads"] for pool in threadpoolctl.threadpool_info()})
print(os.environ["HF_HUB_ETAG_TIMEOUT"])
"""
    assert python("-c", script).stdout.split() == ["{1}", "86400"]


def test_a_process_that_decodes_photos_starts_without_the_heavy_libraries(python):
    check = "import sys, taxostack_core.photos.reading; print(*sys.modules)"
    loaded = python("-c", check).stdout.split()
    assert "numpy" in loaded and not {"pandas", "pydantic", "rich"} & set(loaded)
