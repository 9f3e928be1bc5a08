"""Recorded steps against plain ones. All need a real GPU."""

import copy

import pytest
import torch
from torch import nn

from cnn import gradients, replay
from cnn.finetune import Classification
from cnn.gradients import Gradients
from cnn.networks import Headed
from taxostack_core.config import Backbone

CUDA = torch.device("cuda:0")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")


def batch_of(size):
    pixels = torch.randint(256, (size, 64, 64, 3), dtype=torch.uint8, device=CUDA)
    return [pixels, torch.randint(5, (size, 1), device=CUDA), torch.ones(size, 1, device=CUDA)]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    ("name", "frozen"), [("test_resnet", 0), ("test_convnext", 0.8), ("test_vit", 0.5)]
)
def test_recorded_steps_give_the_weights_of_plain_ones(name, frozen, dtype, monkeypatch):
    monkeypatch.setattr(gradients, "fast_dtype", lambda _: dtype)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    start = Headed(Backbone(name=name, size=64, pretrained=False), frozen, 5).to(CUDA)

    def trained(has_room):
        monkeypatch.setattr(replay, "_has_room", lambda: has_room)
        task = Classification(copy.deepcopy(start), 1e-3, 0).train()
        steps, losses = Gradients(task, CUDA, 12), []
        optimiser = torch.optim.SGD(task.parameter_groups())
        for seed, (stage, size) in enumerate([(1, 8), (1, 8), (3, 8), (3, 16)]):
            torch.manual_seed(seed)
            for _ in range(6):
                batch = batch_of(size)
                if frozen:
                    batch[0] = start.body.early(batch[0]).detach().half()
                losses.append(steps.accumulate(batch, stage, size))
                steps.apply(optimiser)
            assert bool(steps.replay.recording) == has_room
        return torch.stack(losses), task.state_dict()

    torch.testing.assert_close(trained(True), trained(False), rtol=1e-4, atol=1e-6)


def test_a_step_that_reads_a_value_is_never_recorded():
    def positives(batch):
        return batch[0][batch[0] > 0].sum()

    steps = replay.Replay()
    for number in range(6):
        values = torch.arange(-4, 4, device=CUDA) + number
        assert steps(positives, [values], None) == sum(range(max(number - 4, 0), number + 4))
    assert not steps.recording


def test_a_card_that_really_fills_up_trains_in_pieces():
    class Wasteful(nn.Linear):
        def forward(self, inputs):
            return super().forward(inputs).expand(-1, 2**24).float().clone().mean()

    torch.cuda.empty_cache()
    photos = torch.cuda.mem_get_info()[1] // 2**26
    steps = Gradients(task := Wasteful(1, 1).to(CUDA), CUDA, 4096)
    for _ in range(5):
        steps.accumulate([torch.ones(photos, 1, device=CUDA)], 0, photos)
        assert task.bias.grad.item() == pytest.approx(1, rel=0.02)
    assert steps.largest_piece < photos
    torch.cuda.empty_cache()
