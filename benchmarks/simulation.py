"""Simulated level-1 output, hashes and IDs, shaped like Cdiscount's. No photo is involved."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from features.index import EvidenceChoice
from features.observed import Observed
from pipelines.fitting.members import fit_members
from pipelines.fitting.state import Level1
from pipelines.members.plan import Plan
from pipelines.members.training_set import TrainingSet
from taxostack_core.config import Config
from taxostack_core.data.catalog import Catalog
from taxostack_core.data.details import Details
from taxostack_core.data.folds import Folds, assign_folds
from taxostack_core.data.items import Items
from taxostack_core.data.scan import Pixels, Scan
from taxostack_core.data.taxonomy import Taxonomy
from taxostack_core.numeric import ragged
from taxostack_core.numeric.pairs import pair_keys, split_keys
from taxostack_core.numeric.probability import softmax
from taxostack_core.numeric.topk import TOP, TopK
from taxostack_core.photos.sources import LocalFile, Photos
from taxostack_core.runtime.clock import Deadline
from taxostack_core.store.files import nest, read_arrays
from taxostack_core.store.run_store import Run

PHOTO_COUNT_SHARES = (0.618, 0.16, 0.077, 0.145)
REPEAT_SHARE, CONFLICT_SHARE = 0.37, 0.015
IN_RUN_SHARE = 0.5
# Networks mostly confuse classes within a family of this many.
FAMILY = 16
# The share of items that look like any class at all.
MISLEADING_SHARE = 0.06
# Set so that one network gets about 75% of the items right, given Cdiscount's class sizes.
SIGNAL = 2.05
FIRST_CLASS_ID = 1_000_000_000
NETWORKS = ("outside first", "outside second")


@dataclass(frozen=True)
class Simulated:
    observed: Observed
    labels: np.ndarray

    def take(self, items: np.ndarray) -> Simulated:
        return Simulated(self.observed.take(items), self.labels[items])

    @staticmethod
    def load(path: Path) -> Simulated:
        """From `write_arrays(path, flatten(simulated))`."""
        arrays = nest(read_arrays(path))
        observed, labels = arrays["observed"], arrays["labels"]
        del observed["details"]
        observed["scores"] = {name: TopK(**top) for name, top in observed["scores"].items()}
        return Simulated(
            Observed(
                **observed,
                columns=pd.DataFrame(index=range(len(labels))),
                details=Details.none(len(labels)),
            ),
            labels,
        )


def simulate(
    items: int, class_sizes: np.ndarray, run_length: int, seed: int = 0, knows_sizes: bool = True
) -> Simulated:
    """Half the items belong to one of the classes that their stretch of IDs favours.

    Trained networks favour large classes. Unless `knows_sizes`, these treat all alike, as heads do.
    """
    random, class_count = np.random.default_rng(seed), len(class_sizes)
    shares = class_sizes / class_sizes.sum()
    favoured = random.choice(
        class_count, (items // run_length + 1, max(class_count // 100, 1)), p=shares
    )
    in_run = favoured[
        np.arange(items) // run_length, random.integers(favoured.shape[1], size=items)
    ]
    labels = np.where(
        random.random(items) < IN_RUN_SHARE, in_run, random.choice(class_count, items, p=shares)
    )
    labels = labels.astype(np.int32)
    offsets = ragged.offsets_of(random.choice(4, items, p=PHOTO_COUNT_SHARES) + 1)
    owner = ragged.owners(offsets)
    original = _originals(labels[owner], random)
    is_misleading = random.random(items) < MISLEADING_SHARE
    looks = np.where(is_misleading, random.choice(class_count, items, p=shares), labels)
    clarity = SIGNAL * random.lognormal(0, 0.4, items).astype(np.float32)
    # Each class has a bias that only many items reveal.
    leaning = (knows_sizes * np.log(shares) + random.normal(0, 0.5, class_count)).astype(np.float32)
    distinct, photo = np.unique(original, return_inverse=True)
    scores = {name: TopK.empty(len(distinct)) for name in NETWORKS}
    for rows in ragged.chunks(len(distinct), 20_000):
        item = owner[distinct[rows]]
        for name, top in _scores(looks[item], clarity[item], leaning, random).items():
            scores[name][rows] = top
    hashes = random.integers(-(2**63), 2**63 - 1, len(distinct))[photo]
    scores = {name: top[photo] for name, top in scores.items()}
    columns = pd.DataFrame(index=range(items))
    return Simulated(
        Observed(
            offsets, hashes, photo, np.arange(items), columns, Details.none(items), {}, scores
        ),
        labels,
    )


def _originals(labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """For each photo, itself or the photo that it repeats."""
    original = np.arange(len(labels))
    is_copy = random.random(len(labels)) < REPEAT_SHARE
    firsts = np.flatnonzero(~is_copy)
    firsts = firsts[np.argsort(labels[firsts], kind="stable")]
    sizes = np.bincount(labels[firsts], minlength=labels.max() + 1)
    copies = np.flatnonzero(is_copy & (sizes[labels] > 0))
    # A few photos account for many of the repeats.
    within = (random.random(len(copies)) ** 3 * sizes[labels[copies]]).astype(int)
    original[copies] = firsts[ragged.offsets_of(sizes)[labels[copies]] + within]
    strays = copies[random.random(len(copies)) < CONFLICT_SHARE * len(firsts) / max(len(copies), 1)]
    original[strays] = random.choice(firsts, len(strays))
    return original


def _scores(
    looks: np.ndarray, clarity: np.ndarray, leaning: np.ndarray, random: np.random.Generator
) -> dict[str, TopK]:
    """Noisy evidence for the class that each photo looks like. The networks share most noise."""
    shape = len(looks), FAMILY
    classes = ((looks - looks % FAMILY)[:, None] + np.arange(FAMILY)) % len(leaning)
    shared = random.standard_normal(shape, np.float32)
    shared[np.arange(len(looks)), looks % FAMILY] += clarity
    result = {}
    for name in NETWORKS:
        evidence = shared + 0.5 * random.standard_normal(shape, np.float32)
        top = TopK.from_dense(softmax(leaning[classes] + 0.8 * clarity[:, None] * evidence), TOP)
        named = np.take_along_axis(classes, top.classes, axis=1).astype(np.int32)
        result[name] = TopK(named, top.scores)
    return result


def shape_of(data: Simulated) -> dict[str, float]:
    """What the simulation came to, measured as it would be on a real catalogue."""
    observed = data.observed
    number, distinct = pd.factorize(observed.hashes)
    pairs = pd.unique(pair_keys(number, data.labels[ragged.owners(observed.offsets)]))
    return {
        "items": len(observed),
        "photos": len(number),
        "repeats": 1 - len(distinct) / len(number),
        "conflicting_hashes": float((np.bincount(split_keys(pairs)[0]) > 1).mean()),
    }


def record_level1(run: Run, data: Simulated, class_count: int, config: Config) -> Level1:
    """Stores the simulation as a finished level 1."""
    observed, count = data.observed, len(data.labels)
    nowhere = np.zeros(len(observed.hashes), np.int8)
    photos = Photos.of([LocalFile("simulated")], nowhere)
    numbers = np.arange(count)
    ids = (
        pd.Index(observed.id_numbers).astype("int64[pyarrow]").astype("string[pyarrow]").astype(str)
    )
    taxonomy = Taxonomy.of(str(FIRST_CLASS_ID + code) for code in range(class_count))
    catalog = Catalog(
        "simulated",
        ids,
        observed.offsets,
        photos,
        data.labels,
        taxonomy,
        numbers,
        numbers,
        observed.columns,
        observed.details,
    )
    pixels = Pixels(photos, 16, run.path, nowhere, "simulated")
    scan = Scan(
        catalog,
        observed.hashes,
        pd.factorize(observed.hashes)[0],
        pixels,
        [],
        run.path,
        nowhere == 0,
    )
    items = Items(
        scan, Folds(assign_folds(data.labels, numbers, config.folds.count, 0)[None], numbers)
    )
    plan = Plan(stack_items=min(count, config.stack.max_items))
    members, notes = fit_members(
        TrainingSet(run, config, plan, items, {}, observed.scores), Deadline()
    )
    state = Level1(
        config=config,
        plan=plan,
        evidence=EvidenceChoice.of(config.evidence),
        items=items.store(run),
        trunks={},
        members=members,
        notes=notes,
    )
    run.record("level1", state)
    return state
