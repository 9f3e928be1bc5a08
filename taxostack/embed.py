"""The Python API for embeddings."""

import glob
import time
from pathlib import Path
from typing import Any

import pandas as pd

from pipelines.embed.encoder import Embedder
from pipelines.embed.fit import fit_embedder
from taxostack_core.config import ConfigSource, Device, EmbedConfig, read_settings
from taxostack_core.readers import Data
from taxostack_core.readers.text import is_photo
from taxostack_core.runtime.progress import say


def fit(
    data: Data | list[Data],
    out: str | Path,
    *,
    unlabelled: Data | list[Data] | None = None,
    config: ConfigSource = None,
    **settings: Any,
) -> Embedder:
    """Fit on one data set or several, with or without labels.

    `unlabelled` is the catalogue to be searched. Any setting can be a keyword, such as
    `time_limit="10m"`.
    """
    chosen = EmbedConfig.checked(read_settings(config, **settings))
    others = [] if unlabelled is None else _data_sets(unlabelled)
    for note in fit_embedder(_data_sets(data), others, out, chosen, time.time()).notes:
        say(note)
    return load(out, chosen.device)


def load(run: str | Path, device: Device = "auto") -> Embedder:
    """The run of an embedding, or of a classifier."""
    return Embedder(run, device)


def _data_sets(data: Data | list[Data]) -> list[Data]:
    """A list of photos, or of records, is one data set."""
    if not isinstance(data, list | tuple):
        return [data]
    return list(data) if all(map(_is_data_set, data)) else [data]


def _is_data_set(part: object) -> bool:
    if isinstance(part, str | Path):
        return glob.has_magic(str(part)) or not is_photo(str(part))
    return isinstance(part, pd.DataFrame)
