"""AutoGluon MultiModal, run by the Python of its own environment. Prints one line of JSON.

autogluon_run.py fit MODEL TRAIN.csv BACKBONE SECONDS
autogluon_run.py predict MODEL TEST.csv
"""

import json
import math
import sys
import time

import pandas as pd
from autogluon.multimodal import MultiModalPredictor
from PIL import Image

# Learning rate, batch, and roughly the 224-pixel photos it trains on in a second on two cores.
RECIPES = {
    "mobilenetv3_large_100.ra_in1k": (1e-3, 32, 25),
    "resnet50.a1_in1k": (1e-3, 16, 5),
    "convnext_tiny.fb_in22k": (3e-4, 16, 4),
}
VALIDATION_PHOTOS = 200


def fit(model: str, manifest: str, backbone: str, seconds: str) -> dict[str, float]:
    """With its defaults, a short CPU run would end while the learning rate is still warming up."""
    photos = pd.read_csv(manifest)[["image", "label"]].drop_duplicates()
    learning_rate, batch, rate = RECIPES[backbone]
    size = 64 if max(Image.open(photos.image[0]).size) <= 32 else 224
    epochs = rate * (224 / size) ** 2 * int(seconds) / len(photos)
    predictor = MultiModalPredictor("label", path=model, verbosity=0)
    predictor.fit(
        photos,
        time_limit=int(seconds),
        holdout_frac=min(0.15, VALIDATION_PHOTOS / len(photos)),
        hyperparameters={
            "model.names": ["timm_image"],
            "model.timm_image.checkpoint_name": backbone,
            "model.timm_image.image_size": size,
            "env.batch_size": batch,
            "env.per_gpu_batch_size": batch,
            "optim.lr": learning_rate,
            "optim.max_epochs": math.ceil(epochs),
            "optim.warmup_steps": 0.1 * min(epochs, 0.99),
            "optim.val_check_interval": min(1.0, epochs / 3),
        },
    )
    return {"own_estimate": float(predictor.fit_summary()["val_accuracy"])}


def predict(model: str, manifest: str) -> dict[str, float]:
    """An item's photos are averaged, as a user would have to do."""
    table = pd.read_csv(manifest)
    photos = table[["image"]].drop_duplicates()
    predictor = MultiModalPredictor.load(model, verbosity=0)
    # Its default batch of 128 does not fit a CPU's cache. It has no public setting after a fit.
    settings = predictor._learner._config.env
    settings.per_gpu_batch_size, settings.inference_batch_size_ratio = 8, 1
    start = time.perf_counter()
    scores = predictor.predict_proba(photos).set_index(photos.image)
    rate = len(photos) / (time.perf_counter() - start)
    ids = table.get("id", table.image).to_numpy()
    scores = scores.loc[table.image].groupby(ids).mean()
    return {
        "accuracy": float((scores.idxmax(axis=1) == table.label.groupby(ids).first()).mean()),
        "mean_confidence": float(scores.max(axis=1).mean()),
        "photos_per_second": rate,
    }


if __name__ == "__main__":
    action = {"fit": fit, "predict": predict}[sys.argv[1]]
    print("\n" + json.dumps(action(*sys.argv[2:])))
