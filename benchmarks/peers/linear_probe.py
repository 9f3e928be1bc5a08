"""A plain linear probe: timm's pooled features and scikit-learn's logistic regression.

python linear_probe.py TRAIN.csv TEST.csv BACKBONE SIZE
"""

import json
import sys
import time

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def item_ids(table: pd.DataFrame) -> np.ndarray:
    return table.get("id", table.image).to_numpy()


class Probe:
    """Fits when it is made, on a table with a row a photo."""

    def __init__(self, train: pd.DataFrame, backbone: str, size: int) -> None:
        self.precision = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
        self.network = timm.create_model(backbone, pretrained=True, num_classes=0).eval()
        self.network.to(self.precision, memory_format=torch.channels_last)
        settings = timm.data.resolve_model_data_config(self.network) | {"input_size": size}
        self.transform, self.size = timm.data.create_transform(**settings), size
        train = train[["image", "label"]].drop_duplicates()
        self.head = make_pipeline(StandardScaler(), LogisticRegression(alpha=33))
        self.head.fit(self.features(train.image), train.label)

    @torch.inference_mode()
    def features(self, paths: pd.Series) -> np.ndarray:
        batches = np.array_split(paths.to_numpy(), max(len(paths) * self.size**2 // 500_000, 1))
        photos = (
            torch.stack([self.transform(Image.open(p).convert("RGB")) for p in batch])
            for batch in batches
        )
        return np.vstack([self.network(batch.to(self.precision)).float() for batch in photos])

    def probabilities(self, table: pd.DataFrame) -> pd.DataFrame:
        """Items x classes."""
        photos = table.image.drop_duplicates()
        scores = self.head.predict_proba(self.features(photos))
        scores = pd.DataFrame(scores, photos, self.head.classes_)
        return scores.loc[table.image].groupby(item_ids(table)).mean()


def figures(scores: pd.DataFrame, test: pd.DataFrame) -> dict[str, float]:
    answers, truth = scores.idxmax(axis=1), test.label.groupby(item_ids(test)).first()
    tops = [labels.str.split(" > ").str[0] for labels in (answers, truth)]
    return {"accuracy": (answers == truth).mean(), "top_level": (tops[0] == tops[1]).mean()}


def main(train_file: str, test_file: str, backbone: str, size: str) -> None:
    start = time.perf_counter()
    probe = Probe(pd.read_csv(train_file), backbone, int(size))
    seconds, test = time.perf_counter() - start, pd.read_csv(test_file)
    result = figures(probe.probabilities(test), test)
    predicting = time.perf_counter() - start - seconds
    print(json.dumps(result | {"seconds": seconds, "predict_seconds": predicting}))


if __name__ == "__main__":
    main(*sys.argv[1:])
