"""From calibrated answers to the rows that a user gets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stacking.precision import NOTHING, Allowance, Answers, judge
from taxostack_core.data.taxonomy import Taxonomy
from taxostack_core.numeric.topk import TopK

STRANGE, UNSURE = "unlike the training items", "not sure enough"
UNPROVEN, EMPTY = "the precision is out of reach", "nothing to go by"


@dataclass(frozen=True)
class Decided(Answers):
    """A row for each item given. One with nothing to go by has no classes."""

    # A person gave the label, so it is accepted whatever the target.
    is_taught: np.ndarray
    # A modality, the student, or the empty string.
    answered_by: np.ndarray

    @staticmethod
    def empty(count: int) -> Decided:
        answers = vars(Answers.of_known(TopK.empty(count)))
        return Decided(
            **answers, is_taught=np.zeros(count, bool), answered_by=np.full(count, "", object)
        )

    def take(self, items: np.ndarray) -> Decided:
        return Decided(*(values[items] for values in vars(self).values()))

    def put(self, items: np.ndarray, other: Decided) -> None:
        for name, values in vars(self).items():
            values[items] = getattr(other, name)

    @staticmethod
    def concatenate(parts: Sequence[Decided]) -> Decided:
        tops, *arrays = zip(*(vars(part).values() for part in parts), strict=True)
        return Decided(TopK.concatenate(tops), *map(np.concatenate, arrays))


def prediction_rows(
    ids: pd.Index,
    decided: Decided,
    taxonomy: Taxonomy,
    top_k: int,
    allowance: Callable[[str], Allowance] | None,
    one_by_one: bool,
) -> pd.DataFrame:
    top, everything = decided.top, np.arange(len(ids))
    label, confidence = taxonomy.names(top.best), top.scores[:, 0].copy()
    status, reason = np.full(len(ids), "ok", object), np.full(len(ids), "", object)
    judged = np.flatnonzero((top.best >= 0) & ~decided.is_taught)
    keys = judged if one_by_one else decided.answered_by[judged]
    for batch in pd.Series(judged).groupby(keys).indices.values() if allowance else ():
        assert allowance
        items = judged[batch]
        allowed = allowance(decided.answered_by[items[0]])
        is_ok, category, gathered, is_strange = judge(decided[items], taxonomy, allowed)
        broader = items[is_broader := category >= 0]
        status[items[~is_ok]], status[broader] = "review", "broader"
        reason[items[~is_ok]] = UNPROVEN if allowed.of_class == NOTHING else UNSURE
        reason[items[is_strange]] = STRANGE
        label[broader] = [taxonomy.categories[0][code] for code in category[is_broader]]
        confidence[broader] = gathered[is_broader]
    status[top.best < 0], reason[top.best < 0] = "unreadable", EMPTY
    columns = {"id": ids, "label": label, "confidence": _rounded(confidence), "status": status}
    for rank in range(1, top_k):
        # Under a broader answer, the best class is itself the first alternative.
        place = np.where(status == "broader", rank - 1, rank)
        columns[f"label_{rank + 1}"] = taxonomy.names(top.classes[everything, place])
        columns[f"confidence_{rank + 1}"] = _rounded(top.scores[everything, place])
    return pd.DataFrame(columns | ({"reason": reason} if allowance else {}))


def _rounded(confidence: np.ndarray) -> np.ndarray:
    return confidence.astype(float).round(4)
