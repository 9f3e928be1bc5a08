from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw, ImageOps

import taxostack
from pipelines.duplicates import candidates
from pipelines.duplicates.finder import grouped
from pipelines.duplicates.placeholders import placeholder_pictures
from taxostack_core.config import Backbone, DetailColumns
from taxostack_core.data.catalog import Catalog
from taxostack_core.data.details import Details
from taxostack_core.numeric.vectors import unit_length
from tests.support import noise


@pytest.fixture(autouse=True)
def random_weights(monkeypatch):
    spec = Backbone(name="test_resnet", size=128, pretrained=False)
    monkeypatch.setattr(candidates, "BACKBONE", spec)


def product(seed, tint=(1, 1, 1)):
    """Every one has the same outline on the same white."""
    pattern = np.asarray(noise(seed, 14).resize((200, 200), Image.Resampling.BICUBIC))
    outline = Image.new("L", (200, 200))
    ImageDraw.Draw(outline).ellipse((25, 15, 175, 185), 255)
    pattern = Image.fromarray((pattern * tint).astype(np.uint8))
    return Image.composite(pattern, Image.new("RGB", (200, 200), "white"), outline)


def watermarked(photo):
    draw = ImageDraw.Draw(photo := photo.copy(), "RGBA")
    draw.text((20, 80), "SAMPLE", (255, 255, 255, 130), font_size=40)
    draw.rectangle((130, 170, 195, 195), "crimson")
    return photo


def listed(folder, photos, **columns):
    for name, photo in photos.items():
        photo.save(folder / f"{name}.jpg", quality=30 if name == "recompressed" else 90)
    files = [f"{folder}/{name}.jpg" for name in photos]
    return pd.DataFrame({"id": list(photos), "image": files, **columns})


def groups(found):
    return {frozenset(rows.id) for _, rows in found.groupby("group")}


def test_altered_copies_are_joined_and_similar_products_are_not(tmp_path):
    copies = {
        "cropped": product(0).crop((35, 5, 190, 165)),
        "resized": product(1).resize((90, 70)),
        "recompressed": product(2),
        "watermarked": watermarked(product(3)),
        "mirrored": ImageOps.mirror(product(4)),
        "padded": ImageOps.expand(product(5), (30, 0), "white"),
    }
    others = {"variant": product(6, tint=(1, 0.7, 1)), "blank": Image.new("RGB", (90, 90), "white")}
    photos = {f"p{n}": product(n) for n in range(8)} | copies | others
    found = taxostack.duplicates(listed(tmp_path, photos))
    assert groups(found) == {frozenset([f"p{n}", name]) for n, name in enumerate(copies)}
    assert list(found) == ["group", "id", "score"] and found.score.between(0.5, 1).all()


def test_the_command_writes_a_table_and_a_page_and_spares_other_files(tmp_path, cli):
    photos = {"a": product(0), "b": product(0).resize((150, 150)), "c": product(1)}
    table = listed(tmp_path, photos, title=["<script>alert(1)</script>", "Mug", "Cup"])
    table.loc[3], table.loc[4] = ["d", "gone.jpg", "Jug"], ["e", table.image[2], "Cup"]
    table.to_csv(data := tmp_path / "shop.csv", index=False)
    out, page = tmp_path / "found.csv", tmp_path / "found.html"
    page.write_text("mine")
    for refused in (data, out):
        code, _, err = cli("duplicates", data, "--out", refused)
        assert code == 2 and "not be overwritten" in err
    assert page.read_text() == "mine" and not out.exists()
    page.unlink()
    for _ in range(2):
        code, said, err = cli("duplicates", data, "--out", out)
        assert code == 0 and "4 items in 2 groups" in said and "gone.jpg" in err
    found = pd.read_csv(out)
    assert found.id.tolist() == ["c", "e", "a", "b"] and found.group.tolist() == [1, 1, 2, 2]
    assert found.score[0] == 1
    html = page.read_text()
    assert html.count("data:image/jpeg") == 4 and "<script" not in html and "http" not in html[200:]


def test_an_item_is_no_duplicate_of_itself_and_a_frame_keeps_its_ids(tmp_path):
    table = listed(tmp_path, {"a": product(0), "b": product(0).crop((10, 10, 190, 190))})
    assert taxostack.duplicates(table.assign(id=7), tmp_path / "none.parquet").empty
    assert "No item has a duplicate" in (tmp_path / "none.html").read_text()
    found = taxostack.duplicates(table.assign(id=[7, 9]).set_axis(["x", "y"]))
    assert found.id.to_dict() == {"x": 7, "y": 9}


def test_a_placeholder_joins_nothing_at_any_size(tmp_path, capsys):
    photos = {f"p{n}": product(0).resize((120 + 10 * (n % 3),) * 2) for n in range(12)}
    assert taxostack.duplicates(listed(tmp_path, photos)).empty
    assert "is on 12 items" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("pictures", "titles", "expected"),
    [
        ([[0]] * 4, [], []),
        ([[0]] * 10, [], [0]),
        ([[0]] * 12, [f"Trail running hoodie, size {n}" for n in range(12)], []),
        ([[0]] * 3, ["Oak table", "Red kettle", "Wool socks"], [0]),
        ([[0, 1]] * 4, [], []),
        ([[0, 1], [0, 2]], [], []),
        ([[0, 9, 1], [0, 9, 2], [0, 9, 3], [0, 9, 3]], [], [0, 9]),
    ],
)
def test_what_counts_as_a_placeholder(pictures, titles, expected):
    rows = [(item, picture) for item, own in enumerate(pictures) for picture in own]
    titles = titles or [""] * len(pictures)
    details = Details.of(DetailColumns(), titles, titles, np.zeros((len(titles), 0), np.float32))
    uses = pd.DataFrame(rows, columns=["item", "picture"])
    assert placeholder_pictures(uses, details).tolist() == expected


def test_the_search_in_blocks_finds_the_copies(monkeypatch):
    monkeypatch.setattr(candidates, "MOST_SEARCHED_EXACTLY", 100)
    monkeypatch.setattr("taxostack_core.data.lookalikes.LARGEST_BLOCK", 100)
    random = np.random.default_rng(0)
    vectors = random.normal(size=(400, 64))
    vectors = unit_length(np.vstack([vectors, vectors + 0.4 * random.normal(size=(400, 64))]))
    pairs = candidates.near_pairs(vectors.astype(np.float16))
    assert (pairs[:, 1] - pairs[:, 0] == 400).sum() == 400


def test_a_failed_download_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(candidates, "BACKBONE", Backbone(name="test_resnet", size=128))
    monkeypatch.setattr("cnn.backbone._cached_weights", lambda _: None)
    monkeypatch.setattr("timm.create_model", lambda *_, **__: 1 / 0)
    with pytest.raises(taxostack.UserError, match="Cannot get the pretrained weights"):
        taxostack.duplicates(listed(tmp_path, {"a": product(0)}))


def test_a_group_is_as_certain_as_its_weakest_match():
    catalog = Catalog.of_uploads([[b""]] * 6, list("abcdef"))
    scanned = SimpleNamespace(catalog=catalog, photo=np.array([0, 0, 1, 1, 2, 3]), pixels=range(4))
    matches = pd.DataFrame({"one": [0, 2], "other": [1, 3], "score": [0.6, 0.9]})
    found = grouped(scanned, matches).table()
    assert "".join(found.id) == "efabcd" and found.score.tolist() == [0.9, 0.9, 1, 1, 1, 1]
    assert grouped(scanned, matches[:0]).table().group.tolist() == [1, 1, 2, 2]
