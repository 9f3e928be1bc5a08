"""Four of our packages have plain names, which a user's own file can take over."""

from importlib.util import find_spec
from pathlib import Path

PLAIN_NAMES = ("pipelines", "cnn", "features", "stacking")


def check_not_shadowed() -> None:
    home = Path(__file__).resolve().parents[2]
    for name in PLAIN_NAMES:
        spec = find_spec(name)
        if spec and spec.origin and Path(spec.origin).resolve() != home / name / "__init__.py":
            raise ImportError(
                f"{spec.origin} hides taxostack's own '{name}' package. "
                "Rename it, or run from another folder."
            )
