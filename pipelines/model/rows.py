"""From calibrated answers to the rows that a user gets."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from stacking.precision import Acceptance, best_categories
from taxostack_core.data.taxonomy import Taxonomy
from taxostack_core.numeric.topk import TopK


@dataclass(frozen=True)
class Decided:
    """A row for each item given. One with nothing to go by has no classes."""

    top: TopK
    is_novel: np.ndarray
    # A person gave the label, so it is accepted whatever the target.
    is_taught: np.ndarray
    # The items that each modality's decider, or the student, answered.
    routed: dict[str, np.ndarray] = field(default_factory=dict)


def prediction_rows(
    ids: pd.Index, decided: Decided, taxonomy: Taxonomy, acceptance: Acceptance | None, top_k: int
) -> pd.DataFrame:
    top = decided.top
    label, confidence = taxonomy.names(top.best), top.scores[:, 0].copy()
    status = np.full(len(ids), "ok", object)
    if acceptance:
        category, gathered = best_categories(top, taxonomy, acceptance.of_category)
        doubtful = ((confidence < acceptance.of_class) | decided.is_novel) & ~decided.is_taught
        broader = doubtful & ~decided.is_novel & (category >= 0)
        status[doubtful], status[broader] = "review", "broader"
        label[broader] = np.array(taxonomy.categories[0], object)[category[broader]]
        confidence[broader] = gathered[broader]
    status[top.best < 0] = "unreadable"
    columns = {"id": ids, "label": label, "confidence": _rounded(confidence), "status": status}
    for rank in range(1, top_k):
        # Under a broader answer, the best class is itself the first alternative.
        place = np.where(status == "broader", rank - 1, rank)
        columns[f"label_{rank + 1}"] = taxonomy.names(top.classes[np.arange(len(ids)), place])
        columns[f"confidence_{rank + 1}"] = _rounded(top.scores[np.arange(len(ids)), place])
    return pd.DataFrame(columns)


def _rounded(confidence: np.ndarray) -> np.ndarray:
    return confidence.astype(float).round(4)
