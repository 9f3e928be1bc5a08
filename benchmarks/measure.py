"""Times whole commands, one at a time, and keeps each result so that a benchmark can resume."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

TAXOSTACK = (sys.executable, "-m", "taxostack")
PEERS = Path(__file__).parent / "peers"


def timed(*command: object) -> dict[str, Any]:
    """Seconds and peak memory, with the JSON object that ends the output, if there is one."""
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"failed: {' '.join(map(str, command))}")
    last = output.strip().rpartition("\n")[2]
    measured = {"seconds": time.perf_counter() - start, "peak_gib": usage.ru_maxrss / 2**20}
    return measured | (json.loads(last) if last.startswith("{") else {})


def kept(work: Path, name: str, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    path = work / "results" / f"{name}.json"
    if not path.exists():
        result = measure()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(result, indent=1))
    result = json.loads(path.read_text())
    return result


def markdown(rows: list[dict[str, Any]]) -> str:
    header = list(dict.fromkeys(name for row in rows for name in row))
    lines = [header, ["---"] * len(header), *([row.get(n, "") for n in header] for row in rows)]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines) + "\n"
