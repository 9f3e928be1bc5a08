import re

import numpy as np
import pandas as pd

import taxostack
from pipelines.fitting.state import Level1
from pipelines.model.history import History
from pipelines.review.display import Display
from pipelines.review.order import most_telling_first
from pipelines.review.session import SUSPECTS, Session
from taxostack.web.review import create_review_app
from taxostack_core.data.items import Items
from taxostack_core.numeric.topk import TopK
from tests.support import QUICK, THINGS, WORDS_ONLY, manifest, running, things

TABLE = things(420)
BLANK, TRUTH = TABLE.drop(columns="label"), TABLE.set_index("id").label


def started(folder, data, classes, config=WORDS_ONLY):
    (folder / "classes.txt").write_text("\n".join(classes))
    taxostack.fit(data, folder / "run", classes=folder / "classes.txt", config=config)
    return folder / "run"


def settled(session):
    while session.step():
        pass
    return session.scoring.queue


def test_from_class_names_to_a_measured_model(tmp_path, monkeypatch):
    monkeypatch.setattr("pipelines.fitting.starter.FAIR_LABELS_TO_FIT", 12)
    run = started(tmp_path, BLANK, [*THINGS, "Home > Teapots"])
    rows = taxostack.load(run).predict(BLANK, precision=0.8)
    assert (rows.label == TABLE.label).mean() > 0.95 and set(rows.status) == {"review"}
    queue = settled(session := Session(run, BLANK, 0.95))
    for _ in range(60):
        (item,) = queue.next(1)
        session.decide(queue, [item], TRUTH[queue.catalog.ids[item]])
    assert len(queue.waiting) == len(BLANK) - 60 and History.of(session.run).fair_count == 12
    model = taxostack.fit(BLANK, run, config=WORDS_ONLY)
    items = Items.load(session.run, Level1.of(session.run).items)
    held_out = model.folder.arrays(model.card.held_out_part)["item"]
    fair = {entry["id"] for entry in History.of(session.run).items if not entry["picked"]}
    assert len(items.catalog) == 60 and set(items.catalog.ids[held_out]) == fair
    assert model.predict(["teapots"]).label.item() == "Home > Teapots"


def test_photos_alone_are_learnt_from_a_few_answers(tmp_path, small):
    table = manifest(small[0])
    blank, truth = table.drop(columns="label"), table.groupby("id").label.first()
    run = started(tmp_path, blank, set(truth), QUICK)
    queue = settled(session := Session(run, blank, 0.95))
    cluster = queue.like(queue.next(1)[0], 4)
    assert len(set(cluster)) == 4 and not Display(session).item(queue, cluster[0])["choices"]
    session.decide(queue, cluster[:1], "New > Thing")
    settled(session)
    queue.choices.scores[cluster[1]] = 0.2  # Calibration can leave a tie, which is still a choice.
    assert Display(session).item(queue, cluster[1])["choices"][0]["label"] == "New > Thing"


def test_a_decision_outlives_the_review_and_reaches_predict(run, drawn):
    session = Session(run, drawn[1], 0.95)
    suspects, queue = session.queues[SUSPECTS], settled(session)
    rows = session.model.predict(drawn[1], precision=0.95).set_index("id")
    assert set(queue.catalog.ids[queue.waiting]) == set(rows.index[rows.status != "ok"])
    assert set(suspects.catalog.ids) == set(pd.read_csv(run / "suspects.csv", dtype=str).id)
    first, second = queue.next(2)
    session.decide(queue, [first], "Star > Gold star")
    session.skip(queue, second)
    session.decide(suspects, [0], "Star > Gold star")
    again = Session(run, drawn[1], 0.95)
    assert again.scoring.queue.is_done[first] and again.scoring.queue.skipped == [second]
    assert 0 not in again.queues[SUSPECTS].waiting
    row = (
        taxostack.load(run)
        .predict(drawn[1], precision=0.95)
        .set_index("id")
        .loc[queue.catalog.ids[first]]
    )
    assert (row.label, row.status) == ("Star > Gold star", "ok")


def test_a_reviewed_suspect_stays_among_the_held_out_items(tmp_path):
    table = TABLE[:60].copy()
    table.loc[0, "label"] = "Wear > Caps"
    taxostack.fit(table, tmp_path, config=WORDS_ONLY)
    session = Session(tmp_path, table, 0.95)
    assert session.queues[SUSPECTS].catalog.ids[0] == "p0"
    session.decide(session.queues[SUSPECTS], [0], "Wear > Caps")
    model = taxostack.fit(table, tmp_path, config=WORDS_ONLY)
    assert set(model.folder.arrays(model.card.held_out_part)["item"]) == set(range(60))


def test_one_item_of_each_doubtful_cluster_comes_first():
    cluster = np.repeat([0, 1, 2], [5, 20, 10])
    order = most_telling_first(TopK.from_dense(np.full((35, 2), 0.5)), np.eye(3)[cluster])
    assert cluster[order[:3]].tolist() == [1, 2, 0] and sorted(order) == list(range(35))


def test_only_the_page_can_write(tmp_path):
    session = Session(started(tmp_path, BLANK[:20], THINGS), BLANK[:20], 0.95)
    with running(create_review_app(session)) as client:
        page, decision = client.get("/"), {"items": [0], "label": "Home > Mugs"}
        assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]
        token = {"X-Token": re.search('TOKEN = "(.*?)"', page.text)[1]}
        assert client.post("/doubtful/decide", json=decision).status_code == 403
        assert client.get("/", headers={"Host": "shop.invalid"}).status_code == 400
        for wrong in ({"items": [20]}, {"items": [-1]}, {"label": " "}):
            assert client.post(
                "/doubtful/decide", json=decision | wrong, headers=token
            ).is_client_error
        assert not History.of(session.run).entries
        assert client.post("/doubtful/decide", json=decision, headers=token).json()["step"]


def test_the_page_by_keyboard_in_two_tabs(tmp_path, browser):
    blank = BLANK[:40].assign(title=BLANK.title + " &lt;img src=x&gt;")
    session = Session(started(tmp_path, blank, THINGS), blank, 0.95)
    settled(session)

    def labels():
        return {entry["id"]: entry["label"] for entry in History.of(session.run).items}

    def press(page, *keys):
        before = page.inner_text("#id")
        for key in keys:
            (page.keyboard.press if key in ("Enter", "/") else page.keyboard.type)(key)
        page.evaluate("line")
        return before

    with running(create_review_app(session)) as client:
        page, other = (browser.new_page(viewport={"width": 390, "height": 800}) for _ in "ab")
        page.goto(str(client.base_url))
        page.wait_for_selector("#choices button")
        assert page.inner_text("#title").endswith(
            "<img src=x>"
        ) and "out of reach" in page.inner_text("#reason")
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        accepted, alternative = press(page, "Enter"), press(page, "2")
        skipped, new = press(page, "s"), press(page, "/", "Garden > Pots", "Enter")
        assert labels()[accepted] == TRUTH[accepted] and labels()[alternative] != TRUTH[alternative]
        assert labels()[new] == "Garden > Pots" and skipped not in labels()
        other.goto(str(client.base_url))
        other.wait_for_selector("#choices button")
        elsewhere = press(other, "/", "socks", "Enter")
        page.reload()
        page.wait_for_selector("#choices button")
        press(page, "u")
        assert new not in labels() and labels()[elsewhere] == "Wear > Socks"
        assert page.inner_text("#id") == new
        press(page, "Enter")  # An undone item may be the only one of its class.
        press(page, "g")
        boxes, before = page.locator("#grid input"), len(labels())
        boxes.nth(1).uncheck()
        shown = boxes.count()
        press(page, "Enter")
        assert shown > 5 and len(labels()) == before + shown - 1
        page.route("**/decide", lambda route: route.abort())
        press(page, "Enter")
        assert page.inner_text("#message").startswith("Not stored")
