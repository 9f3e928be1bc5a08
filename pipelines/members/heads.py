"""A closed-form head on each trunk, and one on the strong trunks joined."""

from pathlib import Path

import numpy as np

from pipelines.card import HeadCard
from pipelines.members.training_set import TrainingSet
from pipelines.state import relative, write_scores
from stacking.heads import Moments, head_scores, tempered
from taxostack_core import ragged
from taxostack_core.progress import progress
from taxostack_core.storage import read_json, write_json
from taxostack_core.topk import TopK, fit_temperature

JOINED = "joined"
TEMPERATURE_ROWS = 400


def trunks_to_join(trunks: list[str]) -> list[str]:
    """The first trunk is chosen for speed, and only dilutes two better ones."""
    return trunks[1:] if len(trunks) > 2 else trunks


def fit_heads(data: TrainingSet) -> None:
    trunks = list(data.state.members.trunks)
    heads = {name: [name] for name in trunks}
    if len(trunks) > 1:
        heads[JOINED] = trunks_to_join(trunks)
    for name, inputs in heads.items():
        fit_head(data, name, inputs)


def fit_head(data: TrainingSet, name: str, trunks: list[str]) -> None:
    features = [data.state.features[trunk] for trunk in trunks]
    unit = data.run.unit("head", trunks, features, data.key)
    folder = unit.ensure(lambda aside: _build(data, name, trunks, aside))
    data.state.members.heads[name] = HeadCard.model_validate(read_json(folder / "card.json"))
    views = range(data.items.folds.views)
    data.state.scores[name] = [relative(data.run, folder / f"view{view}") for view in views]


def _build(data: TrainingSet, name: str, trunks: list[str], folder: Path) -> None:
    features, rows = data.features(trunks), data.rows

    def moments(chosen: np.ndarray) -> Moments:
        return Moments.of(features, rows.photo[chosen], rows.labels[chosen], data.class_count)

    everything = rows.distinct(np.ones(len(rows.photo), bool))
    total, blocks = moments(everything), list(data.blocks())
    heads, logits, labels = [], [], []
    with progress(f"Head {name}", 2 * len(blocks)) as advance:
        for _, held in blocks:
            # A photo that other folds repeat stays in.
            known = total.without(moments(everything[~rows.occur_in(everything, ~held)]))
            heads.append(known.classes.head(known.factor()))
            probe = np.flatnonzero(held)[ragged.sample(int(held.sum()), TEMPERATURE_ROWS)]
            logits.append(heads[-1](features[rows.photo[probe]]))
            labels.append(rows.labels[probe])
            advance(1)
        temperature = fit_temperature(np.vstack(logits), np.concatenate(labels))
        scores = [TopK.empty(data.real_rows) for _ in range(data.items.folds.views)]
        for (view, held), head in zip(blocks, heads, strict=True):
            head, held_rows = tempered(head, temperature), np.flatnonzero(held)
            for part in ragged.chunks(len(held_rows), 1024):
                scores[view][held_rows[part]] = head_scores(
                    head, features[rows.photo[held_rows[part]]]
                )
            advance(1)
    for view, held_out in enumerate(scores):
        write_scores(folder / f"view{view}", held_out)
    factor, parts = total.factor(), data.run.parts
    card = HeadCard(
        trunks=trunks,
        part=parts.put_arrays(vars(tempered(total.classes.head(factor), temperature))),
        moments_part=parts.put_arrays(vars(total.classes) | {"factor": factor}),
        temperature=temperature,
    )
    write_json(folder / "card.json", card)
