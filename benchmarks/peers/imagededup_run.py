"""Every imagededup method on a folder. Run it with the Python that has imagededup.

It stores each method's similarity of every two photos, so that any threshold can be scored.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import timm
from imagededup.methods import CNN, AHash, DHash, PHash, WHash
from imagededup.utils import CustomModel
from imagededup.utils.models import MobilenetV3


def cnn() -> CNN:
    """Its own network comes from download.pytorch.org. timm's larger MobileNetV3 stands in."""
    network = timm.create_model("mobilenetv3_large_100.ra_in1k", pretrained=True, num_classes=0)
    network.conv_head = network.act2 = network.norm_head  # Cut at the pooling, as its own is.
    return CNN(False, CustomModel("mobilenet", network.eval(), MobilenetV3.transform))


def main(folder: Path) -> None:
    names, seconds = sorted(path.name for path in (folder / "photos").iterdir()), {}
    methods = {kind.__name__: kind(verbose=False) for kind in (AHash, DHash, PHash, WHash)}
    for name, method in (methods | {"CNN": cnn()}).items():
        start = time.perf_counter()
        codes = method.encode_images(folder / "photos", num_enc_workers=0 if name == "CNN" else 2)
        if name == "CNN":
            vectors = np.stack([codes[file] for file in names])
        else:
            digits = np.array([list(bytes.fromhex(codes[file])) for file in names], np.uint8)
            vectors = np.unpackbits(digits, axis=1) - np.float32(0.5)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        np.save(folder / f"{name}.npy", vectors @ vectors.T)
        seconds[name] = time.perf_counter() - start
    print(json.dumps({"methods": seconds}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
