import numpy as np
import pandas as pd
from PIL import Image

import taxostack
from tests.support import QUICK, manifest

HOSTILE = "=<img src=x onerror=\"document.title='run'\">"


def test_the_report_finds_planted_faults_and_shows_text_as_text(tmp_path, browser):
    random, rows = np.random.default_rng(0), []
    for number in range(120):
        pixels = np.clip(random.normal(60, 15, (24, 24, 3)) + 150 * np.eye(3)[number % 3], 0, 255)
        Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / f"{number}.png")
        rows.append(
            (
                f"item{number}",
                f"{number}.png",
                [HOSTILE, "green", "blue"][(number + (number < 4)) % 3],
            )
        )
    rows += [("twin", "10.png", "blue"), ("lost", "<b>gone.png", "blue")]
    pd.DataFrame(rows, columns=["id", "image", "label"]).to_csv(tmp_path / "m.csv", index=False)
    taxostack.fit(tmp_path / "m.csv", run := tmp_path / "run", config=QUICK)
    suspects = pd.read_csv(run / "suspects.csv")
    assert set(suspects.id[:5]) == {"item0", "item1", "item2", "item3", "twin"}
    assert suspects.set_index("id").row["item2"] == 4
    assert set(suspects.label) == {f"'{HOSTILE}", "green", "blue"}
    assert set(pd.read_csv(run / "conflicts.csv").id) == {"item10", "twin"}
    assert pd.read_csv(run / "skipped.csv").id.tolist() == ["lost"]
    page, requests = browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((run / "report.html").as_uri())
    assert HOSTILE in page.inner_text("body") and "<b>gone.png" in page.inner_text("body")
    assert page.title().startswith("taxostack")
    assert page.evaluate(
        "document.images.length > 8 && [...document.images].every(i => i.naturalWidth)"
    )
    assert len(requests) == 1


def test_evaluate_writes_the_same_page(model, drawn, tmp_path):
    result = model.evaluate(drawn[1], report=tmp_path / "test.html")
    assert f"<b>{result['unseen']['accuracy']:.1%}</b>" in (tmp_path / "test.html").read_text()
    suspects = pd.read_csv(tmp_path / "test-suspects.csv")
    assert 0 < len(suspects) < result["items"] and suspects.suspicion.min() > 0.5


def test_the_accepted_share_is_predicts_and_the_page_fits_a_phone(model, drawn, tmp_path, browser):
    table = manifest(drawn[1])
    seen = {*manifest(drawn[0]).image}
    unseen = table[~table.id.isin(table.id[table.image.isin(seen)])]
    model.evaluate(unseen, precision=0.9, report=tmp_path / "test.html")
    share = (model.predict(unseen, precision=0.9).status == "ok").mean()
    page = browser.new_page(viewport={"width": 390, "height": 800})
    page.goto((tmp_path / "test.html").as_uri())
    assert 0 < share < 1 and page.inner_text(".accepted") == f"{share:.1%}"
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert max(cell.bounding_box()["height"] for cell in page.locator("td:visible").all()) < 80
