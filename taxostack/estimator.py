"""taxostack as a scikit-learn estimator."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from taxostack import api
from taxostack_core.config import ConfigSource, Preset
from taxostack_core.data.labels import clean_label, label_path
from taxostack_core.numeric.topk import TOP
from taxostack_core.readers import Data
from taxostack_core.readers.loose import as_frame, with_labels

# Names that no column of a user's has. Every row is an item of its own, whatever its id.
ROW, LABEL = "taxostack row", "taxostack label"


class Classifier(ClassifierMixin, BaseEstimator):
    """Takes the settings of `taxostack.fit`. X is a DataFrame, or a list of photos or titles.

    After `fit`, `model_` is the `Predictor`, which lies in a temporary folder.
    """

    def __init__(
        self,
        preset: Preset | None = None,
        backbones: str | Sequence[str] | None = None,
        time_limit: str | float | None = None,
        config: ConfigSource = None,
        **settings: Any,
    ) -> None:
        self.preset, self.backbones, self.time_limit = preset, backbones, time_limit
        self.config, self._settings = config, settings

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return dict(super().get_params(deep)) | self._settings

    def set_params(self, **params: Any) -> Self:
        for name in super().get_params().keys() & params.keys():
            setattr(self, name, params.pop(name))
        self._settings = self._settings | params
        return self

    def fit(self, X: Data, y: Any) -> Self:
        labels = np.asarray(y).ravel()
        is_known = ~pd.isna(labels)
        classes, codes = np.unique(labels[is_known], return_inverse=True)
        names, texts = _class_names(classes), np.full(len(labels), "", object)
        texts[is_known] = np.array(names, object)[codes]
        settings = self.get_params()
        settings["columns"] = settings.get("columns", {}) | {"id": ROW, "label": LABEL}
        folder = TemporaryDirectory(prefix="taxostack-")
        self.model_ = api.fit(with_labels(_numbered(X), texts, LABEL), folder.name, **settings)
        self.classes_, self._names, self._folder = classes, names, folder
        self._prior = np.bincount(codes) / len(codes)
        return self

    def predict(self, X: Data) -> np.ndarray:
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(axis=1)]

    def predict_proba(self, X: Data) -> np.ndarray:
        """Classes past the best five share what is left. An unreadable item gets the prior."""
        check_is_fitted(self)
        rows, names = self.model_.predict(_numbered(X), top_k=TOP), pd.Index(self._names)
        ranks = ["", *(f"_{rank}" for rank in range(2, TOP + 1))]
        chances = np.zeros((len(rows), len(names) + 1))  # The last column takes empty places.
        for rank in ranks:
            places = np.arange(len(rows)), names.get_indexer(rows[f"label{rank}"])
            chances[places] = rows[f"confidence{rank}"] + (1e-6 if rank else 2e-6)
        chances, is_unlisted = chances[:, :-1], chances[:, :-1] == 0
        left = (1 - chances.sum(axis=1)) / np.maximum(is_unlisted.sum(axis=1), 1)
        chances += is_unlisted * np.clip(left, 0, rows.confidence.to_numpy())[:, None]
        chances[is_unlisted.all(axis=1)] = self._prior
        return chances / chances.sum(axis=1, keepdims=True)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if model := state.pop("model_", None):
            state["_folder"] = {
                file.name: file.read_bytes() for file in model.folder.path.iterdir()
            }
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if files := state.get("_folder"):
            self._folder = TemporaryDirectory(prefix="taxostack-")
            for name, content in files.items():
                Path(self._folder.name, name).write_bytes(content)
            self.model_ = api.load(self._folder.name, self._settings.get("device", "auto"))


def _numbered(data: Data) -> pd.DataFrame:
    frame = as_frame(data)
    return frame.assign(**{ROW: np.arange(len(frame))})


def _class_names(classes: np.ndarray) -> list[str]:
    """Their own text, which the model learns from, unless it would take two of them for one."""
    names = [clean_label(str(label)) for label in classes]
    are_sound = all(names) and len(set(map(label_path, names))) == len(names)
    return names if are_sound else [f"{name} #{n}".strip() for n, name in enumerate(names)]
