"""With TAXOSTACK_LIGHT=1, an install leaves out what only fitting needs. setup.cfg has the rest."""

import os
import re
from configparser import ConfigParser

from setuptools import setup

FITTING_ONLY = re.compile(
    r"(accelerate|catboost|lightgbm|matplotlib|onnx|pytorch-metric-learning|timm|torch|torchvision"
    r"|transformers|xgboost)\b"
)

(settings := ConfigParser()).read("setup.cfg")
needed = settings["options"]["install_requires"].strip().splitlines()
is_light = os.environ.get("TAXOSTACK_LIGHT") == "1"
setup(install_requires=[line for line in needed if not (is_light and FITTING_ONLY.match(line))])
