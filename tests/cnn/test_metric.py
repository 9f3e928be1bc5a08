import math
from itertools import combinations, permutations

import numpy as np
import pytest
import torch

from cnn.metric import ArcFace, distil_projection
from cnn.relational import angle_loss, distance_loss, relational_loss
from taxostack_core.numeric.vectors import pca, unit_length


def huber(gap):
    return 0.5 * gap**2 if abs(gap) < 1 else abs(gap) - 0.5


def naive_distance_loss(student, teacher):
    def distances(points):
        values = np.array([np.linalg.norm(a - b) for a, b in combinations(points, 2)])
        return values / values.mean()

    return np.mean([huber(gap) for gap in distances(student) - distances(teacher)])


def naive_angle_loss(student, teacher):
    def cosines(points):
        return np.array(
            [unit_length(a - b) @ unit_length(c - b) for a, b, c in permutations(points, 3)]
        )

    return np.mean([huber(gap) for gap in cosines(student) - cosines(teacher)])


@pytest.mark.parametrize("case", ["plain", "duplicates", "cosine of one"])
def test_losses_equal_the_papers_formulas(case):
    random = np.random.default_rng(0)
    student, teacher = random.normal(size=(6, 3)), random.normal(size=(6, 8))
    for points in (student, teacher):
        if case == "duplicates":
            points[1] = points[0]
        if case == "cosine of one":
            points[2] = 2 * points[1] - points[0]
    pair = torch.tensor(student, requires_grad=True), torch.tensor(teacher)
    distance, angle = naive_distance_loss(student, teacher), naive_angle_loss(student, teacher)
    assert distance_loss(*pair).item() == pytest.approx(distance)
    assert angle_loss(*pair).item() == pytest.approx(angle)
    loss = relational_loss(*pair)
    loss.backward()
    assert loss.item() == pytest.approx(distance + 2 * angle)
    assert pair[0].grad.isfinite().all() and 0 < pair[0].grad.abs().max() < 10


def test_a_batch_of_one_photo_repeated_has_no_loss():
    student = torch.ones(4, 3, requires_grad=True)
    loss = relational_loss(student, torch.ones(4, 8))
    loss.backward()
    assert loss.item() == 0 and not student.grad.any()


def arcface():
    features, labels = (
        np.random.default_rng(0).normal(size=(40, 12)).astype(np.float32),
        np.arange(40) % 4,
    )
    return ArcFace(features, labels, 4, 8).eval(), features, labels


def test_arcface_uses_half_a_radian_and_trains_its_class_weights():
    task, features, labels = arcface()
    cosines = (
        unit_length(task.projection()(features)) @ unit_length(task.loss.weight.detach().numpy()).T
    )
    cosines[np.arange(40), labels] = np.cos(np.arccos(cosines[np.arange(40), labels]) + 0.5)
    expected = torch.nn.functional.cross_entropy(torch.tensor(30 * cosines), torch.tensor(labels))
    assert task(torch.tensor(features), torch.tensor(labels)).item() == pytest.approx(
        expected.item(), rel=1e-3
    )
    assert any(parameter is task.loss.weight for parameter in task.parameter_groups()[0]["params"])


def test_arcface_survives_a_cosine_of_exactly_one():
    task, *_ = arcface()
    task.loss.weight.data = torch.eye(8)[:4].clone()
    vectors = torch.eye(8)[:4].clone().requires_grad_()
    loss = task.loss(vectors, torch.arange(4))
    loss.backward()
    assert (
        math.isfinite(loss.item())
        and vectors.grad.isfinite().all()
        and task.loss.weight.grad.isfinite().all()
    )


def test_distillation_keeps_relations_better_than_its_start():
    random = np.random.default_rng(0)
    teacher = (random.normal(size=(640, 256)) * np.linspace(1, 0.3, 256) + 0.5).astype(np.float32)

    def loss(student):
        return relational_loss(
            *(torch.tensor(unit_length(v[:100])) for v in (student(teacher), teacher))
        ).item()

    assert loss(distil_projection(teacher, 64, torch.device("cpu"), 0)) < 0.9 * loss(
        pca(teacher, 64)
    )
