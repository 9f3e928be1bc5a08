"""The Python API for embeddings."""

import time
from pathlib import Path
from typing import Any

from pipelines.embed.encoder import Embedder
from pipelines.embed.fit import fit_embedder
from taxostack_core.config import ConfigSource, Device, EmbedConfig, read_settings
from taxostack_core.readers import Data


def fit(
    data: Data | list[Data], out: str | Path, *, config: ConfigSource = None, **settings: Any
) -> Embedder:
    """Fit on one data set or several. Any setting can be a keyword, such as `time_limit="10m"`."""
    chosen = EmbedConfig.checked(read_settings(config, **settings))
    fit_embedder(data if isinstance(data, list | tuple) else [data], out, chosen, time.time())
    return load(out, chosen.device)


def load(run: str | Path, device: Device = "auto") -> Embedder:
    return Embedder(run, device)
