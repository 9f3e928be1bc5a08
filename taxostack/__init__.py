"""Sort a product catalogue into categories."""

from taxostack_core.runtime.shadowing import check_not_shadowed

check_not_shadowed()

from pipelines.embed.encoder import Embedder
from pipelines.model.add import add
from pipelines.model.predictor import Predictor
from taxostack import embed
from taxostack.api import distil, export, fit, load, pseudo_label
from taxostack_core.errors import UserError

__all__ = [
    "Embedder",
    "Predictor",
    "UserError",
    "add",
    "distil",
    "embed",
    "export",
    "fit",
    "load",
    "pseudo_label",
]
