"""Sort a product catalogue into categories."""

from taxostack_core.runtime.shadowing import check_not_shadowed

check_not_shadowed()

from pipelines.embed.encoder import Embedder
from pipelines.model.predictor import Predictor
from pipelines.model.teaching import add, rename, undo
from taxostack import embed
from taxostack.api import distil, export, fill, fit, load, pseudo_label, review
from taxostack.cli_duplicates import duplicates
from taxostack_core.errors import UserError

__all__ = [
    "Classifier",
    "Embedder",
    "Predictor",
    "UserError",
    "add",
    "distil",
    "duplicates",
    "embed",
    "export",
    "fill",
    "fit",
    "load",
    "pseudo_label",
    "rename",
    "review",
    "undo",
]


def __getattr__(name: str) -> object:
    """scikit-learn takes a second to import, which prediction can do without."""
    if name == "Classifier":
        from taxostack.estimator import Classifier

        return Classifier
    raise AttributeError(f"module 'taxostack' has no attribute '{name}'")
