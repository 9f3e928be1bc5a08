"""From photo scores to the stackers' tables: the same steps for held-out items and new ones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from features.columns import FeatureColumns, FeatureTable
from features.index import LabelIndex
from features.lookup import Lookup
from features.observed import Observed
from features.sources.protocol import Query
from features.table import level2_table, propose
from pipelines.model.card import Blend
from stacking.blending import route_weights
from stacking.calibration import calibration_inputs
from stacking.policy import Answer
from taxostack_core.config import Routes
from taxostack_core.data.taxonomy import Taxonomy
from taxostack_core.numeric import ragged
from taxostack_core.numeric.candidates import Candidates
from taxostack_core.numeric.topk import TopK, mix
from taxostack_core.runtime.threads import threads

ITEMS_PER_CHUNK = 16_000  # About 50 MB of table.


@dataclass(frozen=True)
class Evidence:
    """`tables[0]` describes the members' blend. For the separate route, one a member follows."""

    candidates: Candidates
    tables: list[FeatureTable]
    priors: FeatureColumns


def members_in_use(weights: dict[str, float], routes: Routes) -> list[str]:
    return [name for name, weight in weights.items() if weight > 0 or routes != "joint"]


def blend(observed: Observed, how: Blend, taxonomy: Taxonomy) -> TopK:
    used = members_in_use(how.weights, "joint")
    parts, weights = [observed.scores[n] for n in used], [how.weights[n] for n in used]
    return how.product(parts, weights, taxonomy) if how.product else mix(parts, weights)


def gather_evidence(
    observed: Observed, how: Blend, routes: Routes, lookup: Lookup, index: LabelIndex
) -> Evidence:
    blended = blend(observed, how, index.taxonomy)
    query = Query(observed, blended, lookup, index.taxonomy, index.class_counts, index.settings)
    members = [observed.scores[name] for name in members_in_use(how.weights, routes)]
    candidates = propose(members, query, index)
    routed = [blended, *(members if routes != "joint" else [])]
    tables = [level2_table(candidates, scores, members, query, index) for scores in routed]
    return Evidence(candidates, tables, index.columns(3, candidates, query))


def gather_in_chunks(
    observed: Observed, how: Blend, routes: Routes, lookup: Lookup, index: LabelIndex
) -> list[Evidence]:
    """On every core. Chunks keep the intermediate arrays small."""

    def gather(items: np.ndarray) -> Evidence:
        return gather_evidence(observed.take(items), how, routes, lookup.take(items), index)

    return list(threads().map(gather, ragged.chunks(len(observed), ITEMS_PER_CHUNK)))


def member_answers(observed: Observed) -> dict[str, TopK]:
    """Each member's item scores, and their plain average."""
    answers = {name: scores.pooled(observed.offsets) for name, scores in observed.scores.items()}
    return answers | {"average": mix(list(observed.scores.values())).pooled(observed.offsets)}


def layer_answers(
    layer: str, parts: Sequence[tuple[Candidates, np.ndarray]], routes: Routes
) -> dict[str, TopK]:
    """Each part has some sources' scores for its candidates, as sources x rows.

    When both routes run, each is also given alone.
    """
    sizes = [len(scores) for _, scores in parts]

    def answer(route: Routes) -> TopK:
        weights = np.split(route_weights(route, sum(sizes)), np.cumsum(sizes)[:-1])
        entries = [(c.owner, c.classes, w @ s) for (c, s), w in zip(parts, weights, strict=True)]
        rows, classes, scores = map(np.concatenate, zip(*entries, strict=True))
        return TopK.from_entries(rows, classes, scores, len(parts[0][0].offsets) - 1)

    answers = {layer: answer(routes)}
    if routes == "both":
        answers |= {f"{layer} joint": answer("joint"), f"{layer} separate": answer("separate")}
    return answers


def with_familiarity(top: TopK, lookup: Lookup) -> Answer:
    inputs = calibration_inputs(top, lookup.familiarity(top.best))
    return Answer(top, inputs, lookup.hash_disagrees(top.best))
