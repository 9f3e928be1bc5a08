"""Checks a light environment, whose folder is the argument, against this full one."""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import taxostack
from taxostack.synthetic import draw_catalogue
from tests.support import QUICK, manifest, write_encoder

MOST_BYTES = 500 * 10**6
SERVE = """
import threading, urllib.request, socket, uvicorn, taxostack
from taxostack.web.app import create_app
import taxostack.web.review
app, listening = create_app(taxostack.load("run")), socket.create_server(("127.0.0.1", 0))
server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
threading.Thread(target=server.run, args=([listening],), daemon=True).start()
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
url = f"http://127.0.0.1:{listening.getsockname()[1]}"
print(opener.open(url + "/predict", b"title=Navy+felt+tile").read().decode())
"""


def main(light):
    size = sum(f.stat().st_size for f in light.rglob("*") if f.is_file() and not f.is_symlink())
    print(f"The light install takes {size / 10**6:.0f} MB.")
    assert size <= MOST_BYTES
    with TemporaryDirectory() as name:
        train, test = draw_catalogue(folder := Path(name), 200, titled=True)
        write_encoder(folder / "encoder", manifest(train).title)
        settings = QUICK | {"stack": {"level2": ["catboost"], "level3": ["xgboost"]}}
        model = taxostack.fit(
            train, folder / "run", config=settings, text_encoder=folder / "encoder"
        )

        def run(*arguments):
            command = [light / "bin/python", *arguments]
            return subprocess.run(command, cwd=folder, capture_output=True, text=True)

        commands = ("predict", "run", test, "--out", "p.parquet"), ("evaluate", "run", "t.parquet")
        manifest(test).to_parquet(folder / "t.parquet")
        for arguments in (*commands, ("add", shutil.copytree(folder / "run", folder / "b"), test)):
            assert not (done := run("-m", "taxostack", *arguments)).returncode, done.stderr
        assert (
            pd.read_parquet(folder / "p.parquet").label.tolist()
            == model.predict(test).label.tolist()
        )
        served = run("-c", SERVE)
        assert model.predict(["Navy felt tile"]).label.item() in served.stdout, served.stderr
        assert "pip install ." in run("-m", "taxostack", "fit", train, "--out", "new").stderr


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
