"""Relational knowledge distillation: Park, Kim, Lu and Cho, CVPR 2019, equations 5 to 10."""

import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

ANGLE_WEIGHT = 2  # The paper's, for metric learning.
# Below this squared distance two photos are duplicates, and have no direction between them.
SAME_POINT = 1e-10


def _differences(points: Tensor) -> tuple[Tensor, Tensor]:
    """For each pair, its distance and its unit direction; both are 0 for duplicates."""
    differences = points[None] - points[:, None]
    squares = differences.square().sum(2)
    apart = squares > SAME_POINT
    # The root of 0 has no gradient, so it is never taken.
    distances = torch.where(apart, squares, 1).sqrt()
    return distances.where(apart, 0), differences * (1 / distances).where(apart, 0)[:, :, None]


def distance_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """Over all pairs of different rows, each side's distances divided by their own mean."""
    first, second = torch.triu_indices(len(student), len(student), 1, device=student.device)

    def normalised(points: Tensor) -> Tensor:
        distances = _differences(points)[0][first, second]
        return distances / distances.mean().clamp(min=1e-12)

    return smooth_l1_loss(normalised(student), normalised(teacher))


def angle_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """Over all triplets of different rows, the cosine at the middle one. Cubic in the batch."""

    def cosines(points: Tensor) -> Tensor:
        directions = _differences(points)[1]
        return directions @ directions.transpose(1, 2)

    differs = ~torch.eye(len(student), dtype=torch.bool, device=student.device)
    distinct = differs[:, :, None] & differs[:, None, :] & differs[None, :, :]
    losses = smooth_l1_loss(cosines(student), cosines(teacher), reduction="none")
    return losses.where(distinct, 0).sum() / distinct.sum().clamp(min=1)


def relational_loss(student: Tensor, teacher: Tensor) -> Tensor:
    return distance_loss(student, teacher) + ANGLE_WEIGHT * angle_loss(student, teacher)
