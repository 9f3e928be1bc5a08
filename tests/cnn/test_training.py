from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from cnn import loop
from cnn.augment import STAGES, augment
from cnn.feeding import Feed
from cnn.finetune import Classification, label_smoothing
from cnn.gradients import Gradients
from cnn.loop import LoopSettings, Samples, Trainer
from cnn.networks import Headed
from cnn.schedule import StagedSchedule
from pipelines.fitting.backbones import CDISCOUNT_BACKBONES
from taxostack_core.config import Backbone, Training
from taxostack_core.numeric.row_sources import RowsInMemory

CPU = torch.device("cpu")
DEVICES = [CPU] + [torch.device("cuda")] * torch.cuda.is_available()


def lessons_of(rows, labels):
    return Samples(rows, (labels[rows, None], np.ones((len(rows), 1), np.float32)))


def trainer_of(epochs, checkpoint=None, device=CPU, patience=2):
    """Brightness gives the class, but a third of the labels are wrong: validation must stall."""
    random = np.random.default_rng(0)
    labels = random.integers(2, size=129)
    pixels = (
        random.integers(180, size=(129, 32, 32, 3)) + 60 * labels[:, None, None, None]
    ).astype(np.uint8)
    labels = np.where(random.random(129) < 0.3, 1 - labels, labels)
    torch.manual_seed(0)
    task = Classification(
        Headed(Backbone(name="test_resnet", size=32, pretrained=False), 0, 2), 3e-3, 0
    )
    settings = LoopSettings("test", 16, epochs, 0, patience, checkpoint=checkpoint)
    # 97 examples would leave a last batch of one.
    parts = lessons_of(np.arange(97), labels), lessons_of(np.arange(97, 129), labels)
    return Trainer(task, Feed(RowsInMemory(pixels), device), *parts, settings)


@pytest.mark.parametrize("name", CDISCOUNT_BACKBONES)
def test_each_published_backbone_takes_a_training_step(name):
    torch.manual_seed(0)
    network = Headed(Backbone(name=name, size=32, pretrained=False), 0, 3)
    before = [parameter.detach().clone() for parameter in network.parameters()]
    pixels = np.random.default_rng(0).integers(256, size=(2, 32, 32, 3), dtype=np.uint8)
    lessons, settings = lessons_of(np.arange(2), np.arange(2)), LoopSettings("test", 2, 1, 0)
    curve = Trainer(
        Classification(network, 1e-3, 0), Feed(RowsInMemory(pixels), CPU), lessons, None, settings
    ).run()
    after = list(network.parameters())
    assert np.isfinite(curve[0]["training"])
    assert not torch.equal(before[0], after[0]) and not torch.equal(before[-1], after[-1])


def test_the_schedule_steps_until_a_step_does_not_help():
    schedule, stages = StagedSchedule(patience=2), []
    for loss in [3, 2, 2.1, 1.9, 2, 2, 1.5, 1.6, 1.499, 1.7, 1.6]:
        assert not schedule.finished
        schedule.observe(loss)
        stages.append(schedule.stage)
    assert stages == [0, 0, 0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert schedule.finished


@pytest.mark.parametrize("device", DEVICES, ids=str)
def test_a_real_plateau_raises_augmentation_and_doubles_the_batch(device):
    trainer = trainer_of(60, device=device)
    curve = trainer.run()
    step = next(number for number, point in enumerate(curve) if point["stage"] == 1)
    losses = [point["validation"] for point in curve]
    assert min(losses[step - 2 : step]) > 0.997 * min(losses[: step - 2])
    assert (curve[step - 1]["batch"], curve[step]["batch"]) == (16, 32)
    assert len(curve) < 60
    assert trainer._validation_loss(trainer.validation) == pytest.approx(
        trainer.schedule.best, rel=1e-3
    )


def test_resuming_mid_fold_ends_with_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_EVERY_SECONDS", 0)
    whole, cut, resumed = (
        trainer_of(8, path, patience=4) for path in (None, *[tmp_path / "saved"] * 2)
    )
    whole.run()

    def interrupt(*_):
        if cut.steps == 27:
            raise KeyboardInterrupt

    cut.task.register_forward_hook(interrupt)
    with pytest.raises(KeyboardInterrupt):
        cut.run()
    calls = []
    resumed.optimiser.register_step_post_hook(lambda *_: calls.append(1))
    assert resumed.run() == whole.curve
    assert 0 < len(calls) <= whole.steps - 20
    torch.testing.assert_close(resumed.task.state_dict(), whole.task.state_dict(), rtol=0, atol=0)


class Cramped(nn.Module):
    def __init__(self, room):
        super().__init__()
        self.weight, self.room = nn.Parameter(torch.ones(3)), room

    def forward(self, inputs):
        if len(inputs) > self.room:
            raise torch.OutOfMemoryError
        return (inputs * self.weight).square().mean()


@pytest.mark.parametrize("device", DEVICES, ids=str)
def test_running_out_of_memory_accumulates_the_same_gradient(device):
    roomy, cramped = Cramped(99).to(device), Cramped(7).to(device)
    plain, pieces = (Gradients(roomy, device, 4096), Gradients(cramped, device, 4096))
    for _ in range(3):
        batch = [torch.randn(50, 3, device=device)]
        torch.testing.assert_close(pieces.accumulate(batch, 0, 50), plain.accumulate(batch, 0, 50))
        torch.testing.assert_close(cramped.weight.grad, roomy.weight.grad)


def test_augmentation_starts_at_none_and_rises():
    torch.manual_seed(0)
    ramp = torch.arange(32, dtype=torch.uint8) * 8
    pixels = ramp[None, :, None, None].expand(200, 32, 32, 3)
    change = [
        (augment(pixels, stage).float() - pixels).abs().mean().item() for stage in range(STAGES)
    ]
    assert change[0] == 0
    assert change == sorted(set(change))


def test_the_learning_rate_is_brought_down_before_a_plateau_ends_training():
    trainer, rates = trainer_of(60), []
    trainer.optimiser.register_step_post_hook(
        lambda opt, *_: rates.append(opt.param_groups[0]["lr"])
    )
    assert len(trainer.run()) < 30
    assert rates[-1] < 0.51 * max(rates) and rates[-1] < rates[-2]


def test_validation_does_not_mind_a_network_that_is_merely_less_sure():
    # Three of four are right, so the best odds are 3 to 1.
    lessons = lessons_of(np.arange(4), np.array([0, 0, 0, 1]))
    task, settings = Classification(nn.Identity(), 0, 0), LoopSettings("test", 4, 1, 0)
    least = -(0.75 * np.log(0.75) + 0.25 * np.log(0.25))
    for sureness in (0.5, 1, 2):
        logits = RowsInMemory(np.float32([[sureness * np.log(3), 0]] * 4))
        trainer = Trainer(task, Feed(logits, CPU), lessons, lessons, settings)
        assert trainer._validation_loss(lessons) == pytest.approx(least, rel=1e-4)


@pytest.mark.parametrize(
    ("asked", "head", "used"), [(None, None, 0.1), (None, "fitted", 0), (0.2, "fitted", 0.2)]
)
def test_a_fitted_head_is_smoothed_only_on_request(asked, head, used):
    job = SimpleNamespace(training=Training(label_smoothing=asked), head=head)
    assert label_smoothing(job) == used
