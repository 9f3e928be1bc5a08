"""The tree libraries use the system's OpenMP, which macOS and slim Linux images lack."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from taxostack_core.errors import UserError

LOAD = "import ctypes, sys; list(map(ctypes.CDLL, sys.argv[1:]))"


def require_openmp(*packages: str) -> None:
    """Loads their libraries in a bare interpreter, where torch's own OpenMP cannot stand in."""
    origins = (spec.origin for spec in map(find_spec, packages) if spec and spec.origin)
    files = [file for origin in origins for file in Path(origin).parent.glob("lib/lib*")]
    command = [sys.executable, "-I", "-S", "-c", LOAD, *map(str, files)]
    errors = subprocess.run(command, capture_output=True, text=True).stderr
    if "libomp" in errors or "libgomp" in errors:
        remedy = "brew install libomp" if "libomp" in errors else "apt-get install libgomp1"
        raise UserError(f"The tree libraries need OpenMP, which is missing. Run: {remedy}")
