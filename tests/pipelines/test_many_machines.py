"""Two gloo processes and a two-node Ray cluster, all on 127.0.0.1."""

import json
import os
import signal
import socket
import threading
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest

import taxostack
from pipelines.model.loaded import Request
from taxostack_core.readers import read_catalog
from taxostack_core.runtime.cluster import run_units
from tests.support import QUICK

ROOT = Path(__file__).parents[2]
# No batch norm and no dropout, so the split of a batch cannot matter.
NETWORK = {"name": "test_convnext", "size": 32, "pretrained": False, "from_head": False}

RANK_SCRIPT = """
import json, sys, numpy as np, torch
from cnn import gradients, ranks
from cnn.feeding import Feed
from cnn.finetune import Classification, _logits
from cnn.loop import Samples, LoopSettings, Trainer
from cnn.networks import Headed
from taxostack_core.config import Backbone
from taxostack_core.numeric.row_sources import RowsInMemory

gradients.has_bfloat16 = lambda device: False
gradients.augment = lambda inputs, stage: inputs
ranks.join(True)
random = np.random.default_rng(0)
pixels = random.integers(256, size=(61, 32, 32, 3), dtype=np.uint8)
labels, shares = random.integers(3, size=(61, 1)), np.ones((61, 1), "f")
parts = [Samples(r, (labels[r], shares[r])) for r in np.split(np.arange(61), [44])]
torch.manual_seed(0)
network = Headed(Backbone(name="test_convnext", size=32, pretrained=False), 0, 3)
task = Classification(network, 1e-3, 0)
feed = Feed(RowsInMemory(pixels), torch.device("cpu"))
curve = Trainer(task, feed, *parts, LoopSettings("", 9, 8, 0, patience=1)).run()
with open(f"{ranks.world_size()}-{ranks.rank()}.json", "w") as file:
    json.dump([curve, _logits(task, feed, parts[1].rows, 32).tolist()], file)
if ranks.world_size() > 1:
    import taxostack
    taxostack.fit(sys.argv[1], "run", config=json.loads(sys.argv[2]))
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_two_ranks_train_as_one_process_does(small, tmp_path, python, monkeypatch):
    (tmp_path / "script.py").write_text(RANK_SCRIPT)
    monkeypatch.setenv(
        "GLOO_SOCKET_IFNAME", next(name for name in psutil.net_if_addrs() if name.startswith("lo"))
    )
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    settings = json.dumps(QUICK | {"networks": [NETWORK], "device": "cpu"})
    for prefix in ([], launcher):
        done = python(*prefix, "script.py", small[0], settings, cwd=tmp_path, timeout=200)
        assert done.returncode == 0, done.stderr
    alone, first, second = (
        json.loads((tmp_path / f"{name}.json").read_text()) for name in ("1-0", "2-0", "2-1")
    )
    assert first == second
    assert {point["batch"] for point in first[0]} >= {9, 18}
    pd.testing.assert_frame_equal(pd.DataFrame(first[0]), pd.DataFrame(alone[0]), atol=1e-3)
    pd.testing.assert_frame_equal(pd.DataFrame(first[1]), pd.DataFrame(alone[1]), atol=1e-2)
    assert "tuned test_convnext@32" in taxostack.load(tmp_path / "run").evaluate(small[1])["layers"]


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    # This keeps every Ray process on the loopback address.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    import ray
    from ray.cluster_utils import Cluster

    node = {
        "num_cpus": 1,
        "num_gpus": 0,
        "node_ip_address": "127.0.0.1",
        "object_store_memory": 10**8,
    }
    started = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    started.add_node(**node)
    yield started.address
    ray.shutdown()
    started.shutdown()


def test_a_cluster_gives_the_same_model_though_a_worker_is_killed(
    small, tmp_path, cluster, monkeypatch
):
    settings, killed = QUICK | {"networks": [NETWORK], "device": "cpu", "folds": {"count": 2}}, []

    def kill_a_busy_worker():
        for _ in range(6000):
            busy = [
                p
                for p in psutil.Process().children(recursive=True)
                if p.name().startswith("ray::task")
            ]
            if busy and any((tmp_path / "spread/units").glob("network_fold-*.partial")):
                killed.append(busy[0].pid)
                return busy[0].send_signal(signal.SIGKILL)
            time.sleep(0.02)

    threading.Thread(target=kill_a_busy_worker, daemon=True).start()
    spread = taxostack.fit(small[0], tmp_path / "spread", config=settings, cluster=cluster)
    expected = taxostack.fit(small[0], tmp_path / "local", config=settings).predict(small[1])
    assert killed
    monkeypatch.setattr("pipelines.model.shards.PHOTOS_PER_SHARD", 20)
    shards = list(spread.stream(read_catalog(small[1]), Request(), {}, cluster))
    assert len(shards) > 1
    pd.testing.assert_frame_equal(pd.concat(shards, ignore_index=True), expected, atol=0.02)


def test_each_job_sees_one_local_gpu():
    seen = list(run_units(os.getenv, ["CUDA_VISIBLE_DEVICES"] * 3, gpus=["3", "5"]))
    assert len(seen) == 3 and set(seen) == {"3", "5"}
