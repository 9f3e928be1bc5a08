"""Fits the teacher, then the ways of getting 64 dimensions from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import inf

import numpy as np

from cnn.backbone import fetch_weights, input_size
from cnn.devices import pick_device
from cnn.metric import distil_projection, fit_arcface_projection
from pipelines.embed.card import DISTILLED, EmbedCard
from pipelines.embed.choice import Choice, choose, held_out_classes
from pipelines.embed.examples import Examples, gather_examples
from pipelines.embed.network import Network
from pipelines.embed.projection import (
    STUDENT_WIDTH,
    TEACHER_WIDTH,
    Features,
    Projection,
    pooled,
    principal_student,
    turned,
    whitened_axes,
    with_text,
)
from pipelines.embed.sentences import encode_texts
from pipelines.embed.views import Views
from pipelines.embed.whitening import linear, pair_scatter
from pipelines.fitting.backbones import CONVNEXT
from pipelines.fitting.planner import SLOW_DOWNLOAD
from taxostack_core.config import NO_DETAILS, Backbone, EmbedConfig
from taxostack_core.data.catalog import NO_LABEL, Catalog
from taxostack_core.data.scan import square_size
from taxostack_core.errors import UserError
from taxostack_core.numeric import ragged
from taxostack_core.numeric.row_sources import RowSource, Subset
from taxostack_core.numeric.vectors import Affine, pca
from taxostack_core.runtime.allocator import keep_freed_memory
from taxostack_core.runtime.clock import Deadline, seconds_of
from taxostack_core.runtime.progress import say
from taxostack_core.store.run_store import Run

CLIP_LARGE = "vit_large_patch14_clip_224.laion2b"
# Of the labelled and of the unlabelled photos, for the linear maps: dozens for each feature.
MAP_SAMPLE, HURRIED_MAP_SAMPLE = 20_000, 4_000
MOST_VIEWS, VIEWS_PER_PHOTO = 600, 0.25
# Under a time limit, photos are left out so that a forward pass over all takes at most this.
SHARE_FOR_ONE_PASS, LEAST_PHOTOS = 0.5, 64
CLOSING_SECONDS = 18  # For the linear maps and storing, on two cores.
NO_CATALOGUE = (
    f"{STUDENT_WIDTH} dimensions keep what tells these classes apart. To search other classes, "
    f"give their photos as --unlabelled, or set dimensions = {TEACHER_WIDTH}."
)


def train_embedding(
    run: Run, catalogs: Sequence[Catalog], config: EmbedConfig, started: float
) -> EmbedCard:
    keep_freed_memory()
    device, deadline = pick_device(config.device), Deadline.after(config.time_limit, started)
    name = config.backbone or (CLIP_LARGE if device.type == "cuda" else CONVNEXT)
    largest = max(config.image_size, input_size(Backbone(name=name, size=config.image_size)))
    side = max(square_size(catalog.photos, largest) for catalog in catalogs)
    spec = Backbone(
        name=name, size=min(config.image_size, max(4 * side, 64)), pretrained=config.pretrained
    )
    # After a slow download the next fit will have more time, so it plans and trains afresh.
    is_delayed = seconds_of(lambda: fetch_weights(spec)) > SLOW_DOWNLOAD * (
        config.time_limit or inf
    )
    labelled, unlabelled = gather_examples(run, catalogs, side, config.cache_gb)
    if config.recipe == "published" and not labelled:
        raise UserError("The published recipe needs labelled photos of at least two classes.")
    untrained = Network.untrained(run, config, device, spec, side)
    fit = _Fit(run, config, untrained, deadline.less(CLOSING_SECONDS), is_delayed)
    card = fit.card([examples for examples in (labelled, unlabelled) if examples])
    if card.text_encoder:
        card.details = next(c.details.columns for c in catalogs if c.details.has_text.any())
    if not unlabelled and config.dimensions == STUDENT_WIDTH:
        card.notes.append(NO_CATALOGUE)
    run.model.publish(card, run.parts)
    return card


@dataclass
class _Fit:
    run: Run
    config: EmbedConfig
    untrained: Network
    deadline: Deadline
    is_delayed: bool

    def card(self, sets: list[Examples]) -> EmbedCard:
        """`sets` are the labelled examples and then the unlabelled, or one of the two."""
        config, untrained, parts = self.config, self.untrained, self.run.parts
        limit = HURRIED_MAP_SAMPLE if self.deadline.is_set else MAP_SAMPLE
        sets = [s if _is_labelled(s) else s.take(s.thinned(limit)) for s in sets]
        sets = self._affordable(sets)
        chosen = [examples.thinned(limit) for examples in sets]
        sample = reduce(Examples.then, map(Examples.take, sets, chosen, strict=True))
        encoder, sentences = encode_texts(self.run, config, sample.texts)
        viewed = ragged.sample(len(sample), min(int(VIEWS_PER_PHOTO * len(sample)) + 1, MOST_VIEWS))
        # An unlabelled photo meets only one network, but the cache lets a fit resume.
        sources = [*(s.pixels for s in sets), Views(Subset(sample.pixels, viewed))]
        share = config.cache_gb / sum(map(len, sources))
        *cached, views = (untrained.cached(source, share * len(source)) for source in sources)
        inputs = list(map(Subset, cached, chosen, strict=True))

        def features(network: Network, sources: Sequence[RowSource]) -> Features:
            photos = np.vstack([network.features(source) for source in sources])
            rows = slice(len(photos))
            return Features(photos, sentences[rows], sample.labels[rows], sample.item[rows])

        network, choice, before = untrained, Choice(), features(untrained, inputs[:1])
        if _is_labelled(sets[0]):
            examples, held = replace(sets[0], pixels=cached[0]), np.zeros(0, int)
            if config.recipe == "published":
                network = self._tuned(examples, [*inputs, views])
            elif len(held := held_out_classes(sets[0].take(chosen[0]), config.seed)):
                seen = examples.take(np.flatnonzero(~np.isin(examples.labels, held)))
                tuned = self._tuned(seen, [*inputs, views])
                choice = choose(before, features(tuned, inputs[:1]), held)
                network = tuned if choice.is_tuned else untrained
        final = features(network, inputs)
        if config.recipe == "published" and network.head:
            teacher = with_text(network.head, final, choice.text_weight)
        else:
            scatter = pair_scatter(final.photos[viewed], network.features(views))
            axes = whitened_axes(final, scatter, choice.shrinkage)
            teacher = turned(with_text(axes, final, choice.text_weight))
        projections = self._students(teacher, final)

        def stored(maps: dict[str, Affine | None]) -> dict[str, str]:
            return {name: parts.put_arrays(vars(m)) for name, m in maps.items() if m}

        unchanged = linear(np.eye(untrained.body.width))
        return EmbedCard(
            side=untrained.side,
            columns=config.columns,
            graph=network.graph,
            map_part=stored({name: p.photo for name, p in projections.items()}),
            untrained=untrained.graph,
            untrained_map_part=stored(
                {"backbone": unchanged, "backbone_pca": pca(before.photos, STUDENT_WIDTH)}
            ),
            details=NO_DETAILS,
            text_encoder=encoder,
            text_map_part=stored({name: p.text for name, p in projections.items()}),
            text_weight=teacher.text_weight,
            photos=sum(map(len, sets)),
            classes=len(np.unique(sets[0].labels)) * _is_labelled(sets[0]),
            epochs=network.epochs,
            notes=[choice.note] if choice.note else [],
        )

    def _affordable(self, sets: list[Examples]) -> list[Examples]:
        if not self.deadline.is_set:
            return sets

        def count() -> int:
            per_photo = self.untrained.seconds_per_row(sets[0].pixels)
            passed = SHARE_FOR_ONE_PASS * self.deadline.left / per_photo
            return max(int(max(passed - MOST_VIEWS, passed / (1 + VIEWS_PER_PHOTO))), LEAST_PHOTOS)

        inputs = self.untrained.graph, self.config.time_limit, [s.pixels.key for s in sets]
        unit = self.run.unit("plan", inputs, self.untrained.device.type, version=3)
        limit, total = count() if self.is_delayed else unit.value(count), sum(map(len, sets))
        if limit >= total:
            return sets
        say(f"The time allows {limit:,} of {total:,} photos; large classes are thinned.")
        # Half for each, and what one cannot use goes to the other.
        shares = (max(limit // len(sets), limit - (total - len(s))) for s in sets)
        return [s.take(s.thinned(share)) for s, share in zip(sets, shares, strict=True)]

    def _tuned(self, examples: Examples, to_encode: list[RowSource]) -> Network:
        deadline = self.deadline
        if deadline.is_set:
            per_row = self.untrained.seconds_per_row
            deadline = deadline.less(1.1 * sum(len(rows) * per_row(rows) for rows in to_encode))
        return self.untrained.tuned(examples, deadline, self.is_delayed)

    def _students(self, teacher: Projection, features: Features) -> dict[str, Projection]:
        device, seed = self.untrained.device, self.config.seed
        rows = np.arange(len(features.labels)).repeat(features.weights)
        vectors = teacher.of_rows(features)[np.random.default_rng(seed).permutation(rows)]
        students = {"teacher": teacher, "pooled": pooled(teacher)}
        if (known := features.labels != NO_LABEL).any():
            labelled = features.photos[known], features.labels[known]
            direct = fit_arcface_projection(*labelled, STUDENT_WIDTH, device, seed)
            students["direct"] = Projection(direct)
        students["pca"] = principal_student(teacher, features)
        students["relational"] = teacher.then(
            distil_projection(vectors, STUDENT_WIDTH, device, seed)
        )
        shipped = "relational" if self.config.recipe == "published" else "pca"
        is_whole = self.config.dimensions == TEACHER_WIDTH
        return students | {DISTILLED: teacher if is_whole else students[shipped]}


def _is_labelled(examples: Examples) -> bool:
    return bool(examples.labels[0] != NO_LABEL)
