"""Runs a model's members. Each network loads when first needed, and sees each photo once."""

from collections import OrderedDict
from collections.abc import Iterable
from functools import cache
from threading import Lock

import numpy as np

from features.memory import Memory
from features.neighbours import votes
from features.observed import Observed
from features.recall import LOOKS
from pipelines.card import EMBEDDING, ModelCard
from pipelines.prediction.batches import Batch
from pipelines.prediction.encoders import open_encoder
from stacking.heads import head_scores
from taxostack_core import ragged
from taxostack_core.config import Device
from taxostack_core.graph import Graph
from taxostack_core.model_folder import Parts
from taxostack_core.topk import TopK
from taxostack_core.vectors import Affine, unit_length

STUDENT = "student"
REMEMBERED_PHOTOS = 2_048


class MemberRunner:
    def __init__(self, card: ModelCard, parts: Parts, memory: Memory, device: Device) -> None:
        self.card, self.members, self.memory = card, card.members, memory
        self.graphs: dict[str, Graph] = {
            name: trunk.graph for name, trunk in self.members.trunks.items()
        }
        self.graphs |= self.members.networks | (
            {STUDENT: card.student.graph} if card.student else {}
        )
        self.encoder = cache(lambda name: open_encoder(self.graphs[name], parts, device))
        self.affine = cache(lambda part: Affine(**parts.arrays(part)))
        # Each network's latest outputs, by the photo's hash.
        self.remembered: dict[str, OrderedDict[int, np.ndarray]] = {
            n: OrderedDict() for n in self.graphs
        }
        self.capacity, self._lock = REMEMBERED_PHOTOS, Lock()

    def outputs(self, name: str, batch: Batch, photos: np.ndarray) -> np.ndarray:
        """A trunk's projected features, or a network's best classes beside their scores."""
        remembered, keys = self.remembered[name], batch.hashes[photos].tolist()
        with self._lock:
            found = {key: remembered[key] for key in keys if key in remembered}
        if new := [photo for photo, key in zip(photos, keys, strict=True) if key not in found]:
            raw = self.encoder(name)(np.stack([batch.pixels[photo] for photo in new]))
            if name in self.members.trunks:
                rows = self.affine(self.members.trunks[name].projection_part)(raw)
            else:
                rows = np.hstack(list(vars(TopK.from_dense(raw)).values()))
            found.update(zip(batch.hashes[new].tolist(), map(np.copy, rows), strict=True))
        with self._lock:
            for key, row in found.items():
                remembered[key] = row
                remembered.move_to_end(key)
            while len(remembered) > self.capacity:
                remembered.popitem(last=False)
        return np.stack([found[key] for key in keys])

    def features(self, head: str, batch: Batch, photos: np.ndarray) -> np.ndarray:
        trunks = self.members.heads[head].trunks
        return np.hstack(
            [self.outputs(t, batch, photos)[:, : self.members.trunks[t].width] for t in trunks]
        )

    def vectors(self, space: str, batch: Batch, photos: np.ndarray) -> np.ndarray:
        if space == LOOKS:
            name, trunk = next(iter(self.members.trunks.items()))
            return unit_length(self.outputs(name, batch, photos)[:, trunk.width :])
        return unit_length(
            self.affine(self.members.heads[space].part)(self.features(space, batch, photos))
        )

    def scores(self, name: str, batch: Batch, photos: np.ndarray) -> TopK:
        if name == EMBEDDING:
            return votes(self.memory.banks[name].look_up(self.vectors(name, batch, photos)))
        if name in self.members.heads:
            return head_scores(
                self.affine(self.members.heads[name].part), self.features(name, batch, photos)
            )
        classes, scores = np.hsplit(self.outputs(name, batch, photos), 2)
        return TopK(classes.astype(np.int32), scores.astype(np.float32))

    def observe(
        self,
        batch: Batch,
        items: np.ndarray,
        names: Iterable[str],
        spaces: Iterable[str],
        outside: dict[str, TopK],
    ) -> Observed:
        """`items` are numbers in `batch.catalog`; `outside` covers the whole catalogue's photos."""
        offsets, rows = ragged.select(batch.catalog.offsets, items)
        photos, photo = np.unique(batch.photo[rows], return_inverse=True)
        scores = {
            name: outside[name][batch.rows[rows]]
            if name in outside
            else self.scores(name, batch, photos)[photo]
            for name in names
        }
        stale = [name for name in scores if name in self.members.networks or name in outside]
        if stale and self.card.added_classes:
            # Only heads know the added classes, so they speak for the others when they see one.
            head = [name for name in self.members.heads if name != EMBEDDING][-1]
            knowing = self.scores(head, batch, photos)[photo]
            is_added = knowing.best >= len(self.card.labels) - self.card.added_classes
            for name in stale:
                scores[name][is_added] = knowing[is_added]
        vectors = {space: self.vectors(space, batch, photos) for space in spaces}
        numbers = (
            batch.catalog.take(items).id_numbers(strict=False)
            if self.card.evidence.id_prior
            else None
        )
        return Observed(offsets, batch.hashes[photos][photo], photo, vectors, scores, numbers)
