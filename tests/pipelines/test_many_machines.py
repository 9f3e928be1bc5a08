"""Two gloo processes and a two-node Ray cluster, all on 127.0.0.1."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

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
from cnn.finetune import Classification, _outputs
from cnn.loop import Samples, LoopSettings, Trainer
from cnn.networks import Headed
from taxostack_core.config import Backbone
from taxostack_core.numeric.row_sources import RowsInMemory

gradients.fast_dtype = lambda device: torch.float32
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
with ranks.together(), open(f"{ranks.world_size()}-{ranks.rank()}.json", "w") as file:
    curve = Trainer(task, feed, *parts, LoopSettings("", 9, 8, 0, patience=1)).run()
    json.dump([curve, _outputs(network, feed, parts[1].rows, 32).tolist()], file)
if ranks.launched() > 1:
    import taxostack
    taxostack.fit(sys.argv[1], "run", config=json.loads(sys.argv[2]))
"""

# `ray`, which would otherwise replace 127.0.0.1 with the machine's own address.
RAY_ON_LOOPBACK = """
from ray._private import ray_constants, services
from ray.scripts.scripts import main

ray_constants.ENABLE_RAY_CLUSTER = True
services.get_node_ip_address = lambda *_, **__: "127.0.0.1"
main()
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
    # Rank 0 trains the embedding alone, and the ranks must agree on the clock.
    more = {"networks": [NETWORK], "device": "cpu", "embedding": True, "time_limit": 600}
    settings = json.dumps(QUICK | more)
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
    layers = taxostack.load(tmp_path / "run").evaluate(small[1])["layers"]
    assert {"tuned test_convnext@32", "embedding"} <= set(layers)


@pytest.fixture
def cluster(monkeypatch):
    """Started by the commands in docs/scale.md. The second node claims to have a GPU."""
    lines = (ROOT / "docs/scale.md").read_text().splitlines()
    address = f"127.0.0.1:{(port := free_port())}"
    token, head, other = (
        [sys.executable, "-c", RAY_ON_LOOPBACK, *line.partition("#")[0].split()[1:]]
        for line in (line.replace("HEAD:6379", address) for line in lines if line[:4] == "ray ")
    )
    small = ["--node-ip-address=127.0.0.1", "--num-cpus=1", "--object-store-memory=100000000"]
    # Ray's sockets need a short path.
    with TemporaryDirectory(ignore_cleanup_errors=True) as home:
        for name, value in {"PYTHONPATH": ROOT, "HOME": home, "RAY_TMPDIR": home}.items():
            monkeypatch.setenv(name, str(value))
        # This keeps every Ray process on the loopback address.
        monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        subprocess.run(token, check=True, capture_output=True)
        nodes = []
        try:
            for command in ([*head, f"--port={port}", "--num-gpus=0"], [*other, "--num-gpus=1"]):
                nodes.append(started_node([*command, *small]))
            yield address
        finally:
            import ray

            ray.shutdown()
            for node in nodes:
                for process in (*node.children(recursive=True), node):
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
                node.communicate()


def started_node(command):
    """With --block, the node's processes stay its children."""
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    node = psutil.Popen([*command, "--block"], stdout=subprocess.PIPE, text=True, env=environment)
    assert any("Ray runtime started" in line for line in node.stdout)
    return node


def test_a_cluster_gives_the_same_model_though_a_worker_is_killed(
    small, tmp_path, cluster, monkeypatch
):
    settings, killed = QUICK | {"networks": [NETWORK], "device": "cpu", "folds": {"count": 2}}, []

    def kill_a_busy_worker():
        for _ in range(6000):
            with suppress(psutil.NoSuchProcess):  # Ray's short-lived helpers come and go.
                children = psutil.Process().children(recursive=True)
                busy = [child for child in children if child.name().startswith("ray::task")]
                if busy and any((tmp_path / "spread/units").glob("network_fold-*.partial")):
                    busy[0].send_signal(signal.SIGKILL)
                    return killed.append(busy[0].pid)
            time.sleep(0.02)

    threading.Thread(target=kill_a_busy_worker, daemon=True).start()
    spread = taxostack.fit(small[0], tmp_path / "spread", config=settings, cluster=cluster)
    expected = taxostack.fit(small[0], tmp_path / "local", config=settings).predict(small[1])
    assert killed
    monkeypatch.setattr("pipelines.model.shards.PHOTOS_PER_SHARD", 20)
    shards = list(spread.stream(read_catalog(small[1]), Request(), {}, cluster))
    assert len(shards) > 1
    pd.testing.assert_frame_equal(pd.concat(shards, ignore_index=True), expected, atol=0.02)
    workers = run_units(lambda _: os.getpid(), range(3), cluster, ["any"], are_short=True)
    assert len(set(workers)) == 1


def test_each_job_sees_one_local_gpu():
    seen = list(run_units(os.getenv, ["CUDA_VISIBLE_DEVICES"] * 3, gpus=["3", "5"]))
    assert len(seen) == 3 and set(seen) == {"3", "5"}
