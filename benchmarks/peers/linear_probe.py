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


def main(train_file: str, test_file: str, backbone: str, size: str) -> None:
    start = time.perf_counter()
    precision = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
    network = timm.create_model(backbone, pretrained=True, num_classes=0).eval()
    network.to(precision, memory_format=torch.channels_last)
    settings = timm.data.resolve_model_data_config(network) | {"input_size": int(size)}
    transform = timm.data.create_transform(**settings)

    @torch.inference_mode()
    def features(paths: pd.Series) -> np.ndarray:
        batches = np.array_split(paths.to_numpy(), max(len(paths) * int(size) ** 2 // 500_000, 1))
        photos = (
            torch.stack([transform(Image.open(p).convert("RGB")) for p in batch])
            for batch in batches
        )
        return np.vstack([network(batch.to(precision)).float().numpy() for batch in photos])

    train, test = (
        pd.read_csv(train_file)[["image", "label"]].drop_duplicates(),
        pd.read_csv(test_file),
    )
    head = make_pipeline(StandardScaler(), LogisticRegression(C=0.03)).fit(
        features(train.image), train.label
    )
    fit_seconds, photos = time.perf_counter() - start, test.image.drop_duplicates()
    scores = pd.DataFrame(head.predict_proba(features(photos)), photos, head.classes_)
    ids = test.get("id", test.image).to_numpy()
    correct = (
        scores.loc[test.image].groupby(ids).mean().idxmax(axis=1) == test.label.groupby(ids).first()
    )
    print(json.dumps({"accuracy": float(correct.mean()), "seconds": fit_seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
