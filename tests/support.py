import io
import socket
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

QUICK = {
    "trunks": [{"name": "test_resnet", "size": 32, "pretrained": False}],
    "folds": {"count": 3},
    "training": {"max_epochs": 2},
    "stack": {"level2": ["lightgbm"], "level3": ["lightgbm"]},
    "int8": False,
}


def encoded(image, format="PNG", **options):
    image.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def noise(seed, side=24):
    return Image.fromarray(
        np.random.default_rng(seed).integers(256, size=(side, side, 3), dtype=np.uint8)
    )


def write_photo(path, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encoded(noise(seed)))
    return path


def manifest(path):
    """A drawn manifest as a DataFrame with absolute paths."""
    table = pd.read_csv(path, dtype=str)
    return table.assign(image=f"{Path(path).parent}/" + table.image)


def units(run):
    return {unit.name for unit in (run / "units").iterdir()}


def kinds(names):
    return {name.rpartition("-")[0] for name in names}


def write_encoder(folder, texts):
    """A tiny BERT with random weights, saved as sentence-transformers saves one."""
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import BertConfig, BertModel

    words = ["[UNK]", *sorted({word for text in texts for word in text.split() if word.isalpha()})]
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    sizes = {"hidden_size": 48, "num_hidden_layers": 1, "intermediate_size": 48}
    torch.manual_seed(0)
    BertModel(BertConfig(vocab_size=len(words), **sizes)).save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))


# Text alone, without trees: a fit takes about a second.
WORDS_ONLY = {"text_encoder": False, "folds": {"count": 2}, "stack": {"level2": [], "level3": []}}
THINGS = {"Home > Mugs": "mug", "Wear > Caps": "cap", "Wear > Socks": "sock"}


def things(count):
    """Titles that name their class, among words that say nothing."""
    letters = np.random.default_rng(0).choice(list("bdfhjlnrtvwxz"), (count, 2, 6))
    labels = [list(THINGS)[number % 3] for number in range(count)]
    titles = [
        f"{''.join(a)} {THINGS[label]} {''.join(b)}"
        for (a, b), label in zip(letters, labels, strict=True)
    ]
    return pd.DataFrame({"id": [f"p{n}" for n in range(count)], "title": titles, "label": labels})


@contextmanager
def running(app):
    """A client of the app, which is served on loopback."""
    import httpx
    import uvicorn

    from taxostack.web.protocol import TimedProtocol

    with socket.create_server(("127.0.0.1", 0)) as listening:
        server = uvicorn.Server(uvicorn.Config(app, http=TimedProtocol, log_level="warning"))
        thread = threading.Thread(target=server.run, args=([listening],))
        thread.start()
        address = f"http://127.0.0.1:{listening.getsockname()[1]}"
        try:
            with httpx.Client(base_url=address, trust_env=False, timeout=30) as opened:
                yield opened
        finally:
            server.should_exit = True
            thread.join()
