"""What a GPU can do wrong, acted out on the CPU. Tests marked `on_gpu` need a real one."""

from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

from cnn import devices, feeding, gradients, inference, ranks
from cnn.backbone import Body, licence_warning
from cnn.gradients import Gradients
from cnn.inference import Batcher, TorchEncoder, best_classes
from taxostack_core.config import Backbone
from taxostack_core.errors import UserError
from taxostack_core.numeric.row_sources import RowsInMemory
from taxostack_core.numeric.topk import TopK
from taxostack_core.runtime.threads import overlapped

CPU, CUDA = torch.device("cpu"), torch.device("cuda:0")
SPEC = Backbone(name="test_resnet", size=32, pretrained=False)
PIXELS = np.random.default_rng(0).integers(256, size=(6, 32, 32, 3), dtype=np.uint8)
on_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")


@pytest.mark.parametrize("cause", ["no kernel image is available", "driver is too old"])
def test_a_gpu_that_cannot_run_a_kernel_is_named_and_passed_over(cause, monkeypatch, capsys):
    def fail(_):
        raise RuntimeError(f"CUDA error: {cause}\nand advice on debugging")

    for name in ("_fault", "_best_device"):
        monkeypatch.setattr(devices, name, cache(getattr(devices, name).__wrapped__))
    monkeypatch.setattr(devices, "_try_kernel", fail)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(devices.shutil, "which", lambda name: name)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert devices.pick_device() == devices.pick_device() == CPU
    assert capsys.readouterr().err.count(cause) == 1
    with pytest.raises(UserError, match=f"{cause}$"):
        devices.pick_device("cuda")


@pytest.mark.parametrize(
    ("capability", "dtype"),
    [((6, 1), torch.float32), ((7, 5), torch.float16), ((9, 0), torch.bfloat16)],
)
def test_each_card_gets_the_half_precision_that_it_has(capability, dtype, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert devices.fast_dtype(CUDA) == dtype


def test_only_mps_goes_without_channels_last():
    formats = [devices.memory_format(torch.device(name)) for name in ("cpu", "cuda", "mps")]
    assert formats == [torch.channels_last, torch.channels_last, torch.contiguous_format]


class Line(nn.Module):
    def __init__(self, size=1.0):
        super().__init__()
        self.layer, self.size = nn.Linear(1, 1, bias=False), size
        nn.init.ones_(self.layer.weight)

    def forward(self, inputs):
        return self.layer(inputs).float().mean() * self.size


def test_float16_keeps_a_gradient_that_is_too_small_for_it(monkeypatch):
    monkeypatch.setattr(gradients, "fast_dtype", lambda _: torch.float16)
    step = Gradients(task := Line(1e-8), CPU, 9)
    step.accumulate([torch.ones(1, 1)], 0, 1)
    step.apply(torch.optim.SGD(task.parameters(), 0.5e8))
    assert task.layer.weight.item() == pytest.approx(0.5, rel=0.02)


def test_features_that_overflow_float16_are_computed_in_float32(monkeypatch):
    monkeypatch.setattr(inference, "fast_dtype", lambda _: torch.float16)
    body = Body(SPEC).eval()
    body.net.conv1[0].weight.data *= 1e4
    body.net.bn1.weight.data *= 1e3
    expected = body(torch.from_numpy(PIXELS)).detach().numpy()
    assert expected.max() > torch.finfo(torch.float16).max
    encoded = TorchEncoder(body, CPU, 32)(PIXELS)
    np.testing.assert_allclose(encoded, expected, atol=0.01 * expected.max())


def test_training_goes_on_when_compiling_fails(monkeypatch, capsys):
    def no_compiler(*_):
        raise RuntimeError("Failed to find C compiler")

    compile = torch.compile
    monkeypatch.setattr(torch, "compile", lambda task: compile(task, backend=no_compiler))
    Gradients(task := Line(), CPU, 9, compiled=True).accumulate([torch.ones(4, 1)], 0, 4)
    assert task.layer.weight.grad.item() == 1
    assert "without torch.compile" in capsys.readouterr().err


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory (MPS allocated")]
)
def test_inference_halves_its_batches_until_they_fit(error):
    def doubled(batch):
        if len(batch) > room:
            raise error
        return 2 * batch

    batcher, inputs, room = Batcher(256), torch.arange(300.0), 40
    assert torch.equal(batcher(doubled, inputs), 2 * inputs) and batcher.size == 32
    room = 0
    with pytest.raises(type(error)):
        batcher(doubled, inputs)


@pytest.mark.parametrize("classes", [2, 40])
def test_the_best_classes_are_the_same_on_the_device(classes):
    chances = torch.randn(9, classes, generator=torch.Generator().manual_seed(0)).softmax(1)
    expected = TopK.from_dense(chances.numpy()).side_by_side()
    np.testing.assert_array_equal(best_classes(chances), expected)


def test_ranks_share_the_clock_seldom_and_still_stop_in_time(monkeypatch):
    readings, now = [], 0
    monkeypatch.setattr(ranks, "world_size", lambda: 2)
    monkeypatch.setattr(ranks, "from_leader", lambda share: readings.append(share) or share)
    monkeypatch.setattr(ranks, "time", type("Clock", (), {"time": lambda: now}))
    clock = ranks.SharedClock(50_000)
    while clock() < 1:
        now += 1
    assert 50_000 <= now < 50_300 and len(readings) < 250


def test_a_licence_that_forbids_commercial_use_is_shown():
    closed = Backbone(name="convnextv2_tiny.fcmae")
    assert "cc-by-nc-4.0, forbids commercial use" in licence_warning(closed)
    assert licence_warning(closed.changed(pretrained=False)) is None
    assert licence_warning(Backbone(name="convnext_tiny.fb_in22k")) is None


@on_gpu
def test_only_the_batch_in_use_is_on_the_gpu(monkeypatch):
    monkeypatch.setattr(feeding, "SHARE_OF_GPU_MEMORY", 0)
    rows = np.arange(40, dtype=np.float32).repeat(2**16).reshape(40, -1)
    before = torch.cuda.memory_allocated()
    for batch, inputs in feeding.Feed(RowsInMemory(rows), CUDA)(np.arange(40).reshape(-1, 2)):
        assert torch.cuda.memory_allocated() - before <= inputs.nbytes
        np.testing.assert_array_equal(inputs.cpu(), rows[batch])


@on_gpu
def test_overlapped_callers_each_get_their_own_features():
    encoder, random = TorchEncoder(Body(SPEC), CUDA, 32), np.random.default_rng(0)
    batches = [random.integers(256, size=(n, 32, 32, 3), dtype=np.uint8) for n in [256, 3, 600] * 9]
    together, in_turn = list(overlapped(encoder, batches)), list(map(encoder, batches))
    np.testing.assert_array_equal(np.vstack(together), np.vstack(in_turn))
