import json
import tracemalloc

import taxostack
from benchmarks import scale
from benchmarks.large_files import write_patterns
from benchmarks.scale import CLASSES
from tests.support import QUICK

PHOTOS = 26_000


def test_a_fit_holds_nothing_as_large_as_items_by_classes(tmp_path, few_rounds, no_charts):
    write_patterns(tmp_path / "tiny.bson", PHOTOS)
    settings = QUICK | {
        "trunks": [{"name": "test_resnet", "size": 16, "pretrained": False}],
        "stack": QUICK["stack"] | {"max_items": 1_000},
    }
    tracemalloc.start()
    try:
        model = taxostack.fit(tmp_path / "tiny.bson", tmp_path / "run", config=settings)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(model.taxonomy) > 5_000
    assert peak < 4 * PHOTOS * CLASSES


def test_the_scale_benchmark_fits_and_predicts(tmp_path, capsys, monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "quick.toml").write_text('stack = {level2 = ["lightgbm"], level3 = []}')
    scale.main(items=4_000, config=tmp_path / "quick.toml")
    simulated, fitted = map(json.loads, capsys.readouterr().out.splitlines())
    assert simulated["simulated"]["items"] == 5_000
    assert fitted["predict"]["level2"] > fitted["predict"]["average"] + 0.03
    assert [path.name for path in tmp_path.iterdir()] == ["quick.toml"]
