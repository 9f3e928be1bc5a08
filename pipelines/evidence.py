"""From photo scores to the stackers' tables: the same steps for held-out items and new ones."""

from dataclasses import dataclass

import numpy as np

from features.memory import Memory
from features.observed import Observed
from features.recall import Recall
from features.table import Columns, level2_columns, prior_columns, propose
from stacking.blending import combine_routes, level2_summary
from stacking.calibration import calibration_inputs
from stacking.policy import Answer
from taxostack_core.candidates import Candidates
from taxostack_core.config import Routes
from taxostack_core.topk import TopK, mix


@dataclass(frozen=True)
class Evidence:
    """`tables[0]` describes the members' blend. For the separate route, one a member follows."""

    candidates: Candidates
    tables: list[Columns]
    priors: Columns


def members_in_use(weights: dict[str, float], routes: Routes) -> list[str]:
    return [name for name, weight in weights.items() if weight > 0 or routes != "joint"]


def blend(observed: Observed, weights: dict[str, float]) -> TopK:
    used = members_in_use(weights, "joint")
    return mix([observed.scores[name] for name in used], [weights[name] for name in used])


def gather_evidence(
    observed: Observed, weights: dict[str, float], routes: Routes, recall: Recall, memory: Memory
) -> Evidence:
    members = [observed.scores[name] for name in members_in_use(weights, routes)]
    candidates = propose(members, recall, memory)
    sources = [blend(observed, weights), *(members if routes != "joint" else [])]
    tables = [level2_columns(candidates, source, members, recall, memory) for source in sources]
    return Evidence(candidates, tables, prior_columns(candidates, observed, memory))


def member_answers(observed: Observed) -> dict[str, TopK]:
    """Each member's item scores, and their plain average."""
    answers = {name: scores.pooled(observed.offsets) for name, scores in observed.scores.items()}
    return answers | {"average": mix(list(observed.scores.values())).pooled(observed.offsets)}


def level3_columns(
    level2_scores: dict[str, np.ndarray], table: Columns, priors: Columns, candidates: Candidates
) -> Columns:
    return level2_summary(level2_scores, candidates.offsets) | priors | table


def matrix(columns: Columns, names: list[str]) -> np.ndarray:
    """Block by block, so that turning columns into rows happens in the cache."""
    chosen = [columns[name] for name in names]
    table = np.empty((len(chosen[0]), len(chosen)), np.float32)
    for start in range(0, len(table), 2048):
        block = slice(start, start + 2048)
        table[block] = np.array([column[block] for column in chosen], np.float32).T
    return table


def layer_answers(
    layer: str, scores: np.ndarray, candidates: Candidates, routes: Routes
) -> dict[str, TopK]:
    """`scores` is tables x rows. When both routes run, each is also given alone."""
    answers = {layer: candidates.ranked(combine_routes(scores, routes))}
    if routes == "both":
        answers[f"{layer} joint"] = candidates.ranked(combine_routes(scores, "joint"))
        answers[f"{layer} separate"] = candidates.ranked(combine_routes(scores, "separate"))
    return answers


def with_familiarity(top: TopK, recall: Recall) -> Answer:
    inputs = calibration_inputs(top, recall.familiarity(top.best))
    return Answer(top, inputs, recall.hash_disagrees(top.best))
