"""AutoGluon MultiModal, run by the Python of its own environment. Prints one line of JSON.

autogluon_run.py fit MODEL TRAIN.csv BACKBONE SECONDS [SLOWNESS]
autogluon_run.py predict MODEL TEST.csv
"""

import json
import math
import sys
import time

import pandas as pd
from autogluon.multimodal import MultiModalPredictor
from PIL import Image

# Learning rate, batch, and roughly the 224-pixel photos it trains on in a second on a Zen 5.
RECIPES = {
    "mobilenetv3_large_100.ra_in1k": (1e-3, 32, 25),
    "resnet50.a1_in1k": (1e-3, 16, 5),
    "convnext_tiny.fb_in22k": (3e-4, 16, 4),
}
VALIDATION_PHOTOS = 200
# Its own choice for a quick run, ELECTRA, is no sentence encoder.
TEXT_ENCODER, TEXT_TOKENS, TEXTS_PER_SECOND = "sentence-transformers/all-MiniLM-L6-v2", 64, 60


def inputs_of(table: pd.DataFrame) -> pd.DataFrame:
    """A row a photo, with the columns that taxostack reads."""
    inputs = table.filter(["image", "title", "description", "price"]).fillna("")
    if "price" in inputs:
        inputs["price"] = pd.to_numeric(inputs.price.str.replace(r"[^\d.]", "", regex=True))
    return inputs


def fit(
    model: str, manifest: str, backbone: str, seconds: str, slowness: str = "1"
) -> dict[str, float]:
    """With its defaults, a short CPU run would end while the learning rate is still warming up."""
    table = pd.read_csv(manifest)
    photos = inputs_of(table).assign(label=table.label).drop_duplicates()
    learning_rate, batch, rate = RECIPES[backbone]
    side = max(Image.open(photos.image[0]).size)
    size = 64 if side <= 32 else 96 if side <= 96 else 224
    rate, text = rate * (224 / size) ** 2, {}
    if "title" in photos:
        rate = 1 / (1 / rate + 1 / TEXTS_PER_SECOND)
        text = {
            "model.names": ["timm_image", "hf_text", "numerical_mlp", "fusion_mlp"],
            "model.hf_text.checkpoint_name": TEXT_ENCODER,
            "model.hf_text.max_text_len": TEXT_TOKENS,
            "model.hf_text.pooling_mode": "mean",
            # The encoders learn at a tenth of the new layers' rate.
            "optim.lr_choice": "two_stages",
            "optim.lr": learning_rate / 5,
            "optim.lr_mult": 10,
        }
    epochs = rate / float(slowness) * int(seconds) / len(photos)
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
        }
        | text,
    )
    return {"own_estimate": float(predictor.fit_summary()["val_accuracy"])}


def predict(model: str, manifest: str) -> dict[str, float]:
    """An item's photos are averaged, as a user would have to do."""
    table = pd.read_csv(manifest)
    rows = inputs_of(table)
    photos, place = rows.drop_duplicates(), rows.groupby(list(rows), sort=False).ngroup()
    predictor = MultiModalPredictor.load(model, verbosity=0)
    # Its default batch of 128 does not fit a CPU's cache. It has no public setting after a fit.
    settings = predictor._learner._config.env
    settings.per_gpu_batch_size, settings.inference_batch_size_ratio = 8, 1
    start = time.perf_counter()
    scores = predictor.predict_proba(photos)
    rate = len(photos) / (time.perf_counter() - start)
    ids = table.get("id", table.image).to_numpy()
    scores = scores.iloc[place].groupby(ids).mean()
    return {
        "accuracy": float((scores.idxmax(axis=1) == table.label.groupby(ids).first()).mean()),
        "mean_confidence": float(scores.max(axis=1).mean()),
        "photos_per_second": rate,
    }


if __name__ == "__main__":
    action = {"fit": fit, "predict": predict}[sys.argv[1]]
    print("\n" + json.dumps(action(*sys.argv[2:])))
