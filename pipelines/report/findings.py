"""What a report says, apart from how it looks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from pipelines.report.summary import USUAL_TARGET, Summary
from taxostack_core.data.catalog import Catalog
from taxostack_core.numeric import ragged
from taxostack_core.numeric.topk import TopK

# Above this suspicion, the members prefer another class to the label.
SUSPECT = 0.5


@dataclass(frozen=True)
class Findings:
    """`item`, `view`, `decided` and `by_members` have a row for each case that was scored."""

    title: str
    summary: Summary
    layer: str
    weights: dict[str, float]
    catalog: Catalog
    hashes: np.ndarray
    skipped: list[dict[str, str]]
    curves: dict[str, list[dict[str, float]]]
    item: np.ndarray
    view: np.ndarray
    decided: TopK
    by_members: TopK
    # The cases that the members could judge. A class of one item is not.
    judged: np.ndarray
    # The precision whose accepted share leads the page.
    target: float = USUAL_TARGET

    @cached_property
    def labels(self) -> np.ndarray:
        return self.catalog.labels[self.item]

    def outcomes(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """For each view, confidence and correctness, most confident first."""
        order = np.argsort(-self.decided.scores[:, 0], kind="stable")
        confidence, correct = (
            self.decided.scores[order, 0],
            (self.decided.best == self.labels)[order],
        )
        masks = {name: self.view[order] == number for number, name in enumerate(self.summary.views)}
        return {
            name: (confidence[mask], correct[mask]) for name, mask in masks.items() if mask.any()
        }

    def confusions(self) -> pd.DataFrame:
        """Each (label, prediction) that was an error: how often, and its most confident items."""
        cases = pd.DataFrame(
            {"item": self.item, "label": self.labels, "predicted": self.decided.best}
        )
        cases = cases.assign(confidence=self.decided.scores[:, 0])[self.view == 0]
        errors = cases[cases.label != cases.predicted].sort_values("confidence", ascending=False)
        pairs = errors.groupby(["label", "predicted"]).size().nlargest(8).reset_index(name="errors")
        examples = [
            errors.item[(errors.label == p.label) & (errors.predicted == p.predicted)]
            .iloc[:2]
            .tolist()
            for p in pairs.itertuples()
        ]
        return pairs.assign(of=pairs.label.map(cases.label.value_counts()), examples=examples)

    def suspects(self) -> pd.DataFrame:
        """Items by how much the members prefer another class to the label.

        A fit judges by its last view, in which look-alikes can speak against an item's label. The
        stackers are not asked, since they would learn to trust a wrong label that repeats.
        """
        cases = self.judged
        top, labels = self.by_members[cases], self.labels[cases]
        rival = (top.best == labels).astype(int), np.arange(len(labels))
        table = pd.DataFrame(
            {"item": self.item[cases], "label": labels, "suggested": top.classes.T[rival]}
        )
        table["suspicion"] = (
            ((1 + top.scores.T[rival] - top.score_of(labels)) / 2).astype(float).round(4)
        )
        return table.sort_values("suspicion", ascending=False, kind="stable")

    def conflicts(self) -> pd.DataFrame:
        """Each use of a photo that appears under more than one label."""
        item = ragged.owners(self.catalog.offsets)
        labels = self.catalog.labels[item]
        number, distinct = pd.factorize(self.hashes)
        one_label = np.zeros(len(distinct), labels.dtype)
        one_label[number] = labels
        rows = np.flatnonzero(np.bincount(number, one_label[number] != labels)[number])
        table = pd.DataFrame(
            {"photo": number[rows], "row": rows, "item": item[rows], "label": labels[rows]}
        )
        return table.sort_values("photo", kind="stable")
