"""The whole method on a synthetic catalogue. Its networks start from scratch, so it is offline."""

from pathlib import Path
from typing import Any

from pipelines.model.predictor import Predictor
from taxostack.api import fit
from taxostack.synthetic import SIDE, draw_catalogue, write_export
from taxostack_core.errors import UserError
from taxostack_core.runtime.progress import say
from taxostack_core.store.run_store import claim_run

ITEMS = 1_200
SETTINGS = {
    "trunks": [{"name": "resnet10t", "size": SIDE, "pretrained": False}],
    "networks": [{"name": "test_resnet", "size": SIDE, "pretrained": False, "from_head": False}],
    "folds": {"count": 3},
    "training": {"max_epochs": 10, "patience": 1},
    "evidence": {"id_prior": True, "id_window": 16},
    "stack": {"routes": "both"},
    "int8": False,
    "text_encoder": False,
}


def run_demo(out: Path) -> tuple[Predictor, dict[str, Any]]:
    with claim_run(out, create=True) as run:
        if (run.path / "level1.json").exists() and not (run.path / "data").exists():
            raise UserError(f"{out} holds another run. Choose a new folder for the demo.")
        train, test = draw_catalogue(out / "data", ITEMS, titled=True)
        write_export(train, test, out / "data" / "products_export.csv")
    say(f"Drew {ITEMS:,} synthetic items in {out / 'data'}")
    predictor = fit(train, out, config=SETTINGS)
    return predictor, predictor.evaluate(test)
