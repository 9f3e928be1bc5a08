"""Figures for each class, and for each level of the tree."""

import numpy as np
import pandas as pd

from taxostack_core.data.taxonomy import Taxonomy


def class_figures(answers: np.ndarray, labels: np.ndarray, taxonomy: Taxonomy) -> pd.DataFrame:
    """For the classes that occur or are predicted. As in scikit-learn, 0 of 0 counts as 0."""
    support, predicted, right = (
        np.bincount(codes[codes >= 0], minlength=len(taxonomy))
        for codes in (labels, answers, labels[answers == labels])
    )
    figures = {
        "precision": right / np.maximum(predicted, 1),
        "recall": right / np.maximum(support, 1),
        "f1": 2 * right / np.maximum(support + predicted, 1),
        "support": support,
    }
    return pd.DataFrame(figures, pd.Index(taxonomy.labels, name="label"))[support + predicted > 0]


def accuracy_by_level(answers: np.ndarray, labels: np.ndarray, taxonomy: Taxonomy) -> list[float]:
    levels = map(taxonomy.cut_at, range(1, max(map(len, taxonomy.paths)) + 1))
    return [float((codes[answers] == codes[labels]).mean()) for codes in levels]
