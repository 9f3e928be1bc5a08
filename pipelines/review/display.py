"""What the review page shows of items and classes."""

from collections import defaultdict
from functools import lru_cache
from typing import Any

from features.lookup import APPEARANCE
from pipelines.model.history import FAIR_LABELS_TO_FIT
from pipelines.model.loaded import LoadedModel
from pipelines.model.taught import photo_file
from pipelines.model.thumbnails import SIDE, Thumbnails
from pipelines.review.queue import Queue
from pipelines.review.session import DOUBTFUL, Session
from taxostack_core.photos.jpeg import shrunk

EXAMPLES, MOST_PHOTOS, MOST_CHARACTERS = 3, 12, 600


class Display:
    """Examples of a class are its latest taught photos, and then its training photos."""

    def __init__(self, session: Session) -> None:
        self.session, self._trained = session, lru_cache(1)(_training_thumbnails)
        self._taught: tuple[object, dict[str, list[int]]] = (None, {})

    def progress(self) -> dict[str, Any]:
        session, fair = self.session, self.session.history.fair_count
        note = ""
        if session.queues[DOUBTFUL].draws_at_random:
            note = "This precision cannot be shown yet, so every fifth item is drawn at random. "
            note += f"{fair:,} of those are labelled. "
            if fair < FAIR_LABELS_TO_FIT and not session.model.card.held_out_part:
                note += f"From {FAIR_LABELS_TO_FIT}, a new fit can measure precision."
            else:
                note += "The next fit will count them."
        return {
            "waiting": {name: len(queue.waiting) for name, queue in session.queues.items()},
            "unscored": session.scoring.unscored,
            "version": session.scoring.version,
            "note": note,
            "fault": session.fault
            and f"Decisions are stored, but the model is not learning: {session.fault}",
        }

    def classes(self) -> list[dict[str, Any]]:
        taxonomy = self.session.model.taxonomy
        return [self._class(code) for code in range(len(taxonomy))]

    def _class(self, code: int) -> dict[str, Any]:
        taxonomy = self.session.model.taxonomy
        label = taxonomy.labels[code]
        return {
            "label": label,
            "title": taxonomy.title(code),
            "examples": len(self._examples(label)),
        }

    def item(self, queue: Queue, item: int) -> dict[str, Any]:
        catalog, choices, labels = queue.catalog, queue.choices, queue.labels
        details, taxonomy = catalog.details, self.session.model.taxonomy
        scores = choices.scores[item]
        named = {
            labels[c]: float(s)
            for c, s in zip(choices.classes[item], scores, strict=True)
            if 0 <= c < len(labels)
        }
        codes = (
            dict(zip(taxonomy.codes(named).tolist(), named.values(), strict=True))
            if queue.has_choices
            else {}
        )
        title, text = details.titles[item], details.texts[item]
        return {
            "number": item,
            "id": catalog.ids[item],
            "title": title,
            "text": text.removeprefix(title).lstrip(". ")[:MOST_CHARACTERS],
            "numbers": {
                n: catalog.columns[n].iloc[item]
                for n in details.columns.number
                if n in catalog.columns
            },
            "photos": list(range(*catalog.offsets[item : item + 2]))[:MOST_PHOTOS],
            "reason": queue.reasons[item],
            "choices": [
                self._class(code) | {"confidence": s} for code, s in codes.items() if code >= 0
            ],
        }

    def _examples(self, label: str) -> list[int | bytes]:
        if self._taught[0] is not (history := self.session.history):
            by_label: dict[str, list[int]] = defaultdict(list)
            for entry in reversed(history.items):
                by_label[entry["label"]] += [photo["hash"] for photo in entry["photos"][:1]]
            self._taught = history, by_label
        trained = self._trained(self.session.model).get(label, [])
        found: list[int | bytes] = [
            *self._taught[1].get(label, [])[: 1 if trained else EXAMPLES],
            *trained,
        ]
        return found[:EXAMPLES]

    def example(self, label: str, number: int) -> bytes:
        found = self._examples(label)[number]
        if isinstance(found, bytes):
            return found
        return shrunk(photo_file(self.session.run, found).read_bytes(), 2 * SIDE)


def _training_thumbnails(model: LoadedModel) -> dict[str, list[bytes]]:
    by_label: dict[str, list[bytes]] = defaultdict(list)
    if part := model.card.thumbnails_part:
        shown = Thumbnails(**model.folder.arrays(part))
        for number, code in enumerate(model.index.banks[APPEARANCE].classes[shown.rows]):
            if len(own := by_label[model.card.labels[code]]) < EXAMPLES:
                own.append(shown.jpeg(number))
    return by_label
