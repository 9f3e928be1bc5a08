"""An ArcFace embedding of the frozen features, as a member that votes by neighbours.

It is trained afresh for each fold, so no item is ever placed by a map that knew its label.
"""

from pathlib import Path

import numpy as np

from cnn.devices import pick_device
from cnn.metric import TEACHER_WIDTH, fit_arcface_projection
from features.neighbours import Bank, votes
from pipelines.card import EMBEDDING, HeadCard
from pipelines.members.heads import trunks_to_join
from pipelines.members.training_set import TrainingSet
from pipelines.state import relative, write_scores
from taxostack_core.progress import progress
from taxostack_core.storage import read_json, write_json
from taxostack_core.topk import TopK
from taxostack_core.vectors import unit_length


def fit_embedding(data: TrainingSet) -> None:
    state, rows = data.state, data.rows
    trunks = trunks_to_join(list(state.members.trunks))
    blocks = [*data.blocks(), (0, np.zeros(len(rows.photo), bool))]

    def build(folder: Path) -> None:
        features, device = data.features(trunks), pick_device(state.config.device)
        scores = [TopK.empty(data.real_rows) for _ in range(data.items.folds.views)]
        with progress("Embedding", len(blocks)) as advance:
            for number, (view, held) in enumerate(blocks):
                known = rows.distinct(~held)
                projection = fit_arcface_projection(
                    features[rows.photo[known]],
                    rows.labels[known],
                    TEACHER_WIDTH,
                    device,
                    state.config.seed,
                )
                vectors = unit_length(projection.in_chunks(features)).astype(np.float16)
                np.save(folder / f"block{number}.npy", vectors)
                known = known[known < data.real_rows]
                bank = Bank.sample(vectors, rows.photo[known], rows.labels[known], known)
                scores[view][np.flatnonzero(held)] = votes(bank.look_up(vectors[rows.photo[held]]))
                advance(1)
        for view, held_out in enumerate(scores):
            write_scores(folder / f"view{view}", held_out)
        write_json(
            folder / "card.json",
            HeadCard(trunks=trunks, part=data.run.parts.put_arrays(vars(projection))),
        )

    folder = data.run.unit("embedding", [state.features[t] for t in trunks], data.key).ensure(build)
    state.members.heads[EMBEDDING] = HeadCard.model_validate(read_json(folder / "card.json"))
    state.scores[EMBEDDING] = [
        relative(data.run, folder / f"view{v}") for v in range(data.items.folds.views)
    ]
    state.vectors[EMBEDDING] = [
        relative(data.run, folder / f"block{n}.npy") for n in range(len(blocks))
    ]
