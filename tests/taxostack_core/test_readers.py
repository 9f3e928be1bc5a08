import csv
import json
import unicodedata

import bson
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from taxostack_core.config import ColumnNames
from taxostack_core.errors import UserError
from taxostack_core.photos.sources import photo_hash
from taxostack_core.readers import read_catalog, read_new_catalog
from tests.support import write_photo

BIG = str(2**53 + 1)
ROWS = [
    [BIG, "p/a.jpg", "007"],
    ["2", "p/b.jpg", "7"],
    [BIG, "p/c.jpg", "007"],
    ["03", "p/d.jpg", "NA"],
    ["4", "p/é.jpg", "None"],
    ["5", "p/f.jpg", "Café > Crème"],
]
EXPECTED = [
    (BIG, ["p/a.jpg", "p/c.jpg"], "007"),
    ("2", ["p/b.jpg"], "7"),
    ("03", ["p/d.jpg"], "NA"),
    ("4", ["p/é.jpg"], "None"),
    ("5", ["p/f.jpg"], "Café > Crème"),
]
HEADER = ["id", "image", "label"]
CLEAN = "".join(",".join(row) + "\n" for row in [HEADER, *ROWS])


def contents(catalog, base):
    names = [
        catalog.photos.name(row).removeprefix(f"{base}/") for row in range(len(catalog.photos))
    ]
    labels, offsets = catalog.taxonomy.names(catalog.labels), catalog.offsets
    return [
        (item, names[offsets[n] : offsets[n + 1]], labels[n]) for n, item in enumerate(catalog.ids)
    ]


def read_text(tmp_path, text, **columns):
    (tmp_path / "m.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_catalog(tmp_path / "m.csv", ColumnNames(**columns))


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "Spring export, final\n\n" + CLEAN,
        "Image\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("id,image,label", " ID , Image ,LABEL "),
        CLEAN.replace(",", ", "),
        CLEAN.replace("p/", "p\\"),
        CLEAN + CLEAN,
        CLEAN.replace(" ", "\N{NO-BREAK SPACE}"),
        CLEAN.replace("NA", "NA\0"),
        CLEAN.replace("Café", unicodedata.normalize("NFD", "Café")),
    ],
    ids=range(19),
)
def test_text_as_people_save_it(tmp_path, saved):
    assert contents(read_text(tmp_path, saved), tmp_path) == EXPECTED


def test_other_formats_agree(tmp_path, monkeypatch):
    frame = pd.DataFrame(ROWS, columns=HEADER)
    frame.to_parquet(tmp_path / "m.parquet")
    lines = [
        json.dumps({"id": int(i) if i == BIG else i, "image": p, "label": c}) for i, p, c in ROWS
    ]
    (tmp_path / "m.jsonl").write_text("\n".join(lines))
    book = Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in [["Export"], [], HEADER, *ROWS]:
        sheet.append(row)
    sheet["A5"], sheet["C5"], sheet["C4"], sheet["C4"].number_format = 2, 7, 7, "000"
    book.save(tmp_path / "m.xlsx")
    monkeypatch.chdir(tmp_path)
    for data in (frame, frame.set_index("id"), "m.parquet", "m.jsonl", "m.xlsx"):
        assert contents(read_catalog(data), tmp_path) == EXPECTED


def test_whole_numbers_beside_a_blank_stay_whole():
    frame = pd.DataFrame(
        {"image": ["a.jpg", "b.jpg", "c.jpg"], "id": [1, 1, 2], "label": [1000010653, None, 7]}
    )
    assert read_catalog(frame).taxonomy.labels == ("1000010653", "7")


@pytest.mark.parametrize(
    "text",
    [
        'id,image,label\n1,"a.jpg, b, c.jpeg",x\n',
        'id,image,label\n1,"a.jpg|b, c.jpeg",x\n',
        'id,image,label\n1,"a.jpg\nb, c.jpeg",x\n',
        'id,Image 1,image_2,image3,label\n1,a.jpg,"b, c.jpeg",,x\n',
    ],
)
def test_several_photos_in_a_row(tmp_path, text):
    assert contents(read_text(tmp_path, text), tmp_path) == [("1", ["a.jpg", "b, c.jpeg"], "x")]


def test_named_columns_and_groups(tmp_path):
    text = "sku,parent,kind,front,back\n1,P,x,a.jpg,b.jpg\n2,P,x,c.jpg,\n3,,y,d.jpg,\n4,,y,e.jpg,\n"
    catalog = read_text(
        tmp_path, text, id="sku", group="parent", label="kind", image=["front", "back"]
    )
    assert np.diff(catalog.offsets).tolist() == [2, 1, 1, 1]
    assert pd.factorize(catalog.groups)[0].tolist() == [0, 0, 1, 2]


def test_new_data_may_use_the_fits_columns_or_the_usual_ones(tmp_path):
    photo = str(write_photo(tmp_path / "a.png"))
    trained_with = ColumnNames(id="sku", image=["pics"], group="parent")
    for frame in (
        pd.DataFrame({"sku": ["s"], "pics": [photo]}),
        pd.DataFrame({"id": ["s"], "image": [photo]}),
    ):
        assert list(read_new_catalog(frame, trained_with, None).ids) == ["s"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "id,image,label\n1,a.jpg,x\n\n1,b.jpg,y\n",
            r"m.csv, row 4: item '1' has the label 'y' here and 'x' in row 2",
        ),
        (
            "image,Label,label \na.jpg,x,y\n",
            r"row 1: 'Label' \(column 2\) and 'label' \(column 3\)",
        ),
        ("id,image,label\n,a.jpg,x\n", "row 2: the id cell is empty"),
        ("image,label\na.jpg,Bags, small\n", "row 2: more cells"),
        ('image,label\na.jpg,"open\nb.jpg,x\n', "row 2: .* quotes"),
        ("id,image,label\n1.23457E+17,a.jpg,x\n", "row 2: .* lost digits"),
        ("photo,label\na.jpg,x\n", "no column 'image'.*photo, label"),
        ("image,kind\na.jpg,x\n", "has no labels"),
        ("image,label\n", "no items"),
        ("", "is empty"),
        (
            "id,image,label\n" + "".join(f"1,{n}.jpg,x\n" for n in range(1001)),
            "row 2: item '1' has 1,001 photos",
        ),
    ],
    ids=range(11),
)
def test_bad_manifests_name_the_row_and_cause(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read_text(tmp_path, text)


@pytest.mark.parametrize("name", ["m.xlsx", "m.parquet", "m.jsonl", "m.pdf"])
def test_a_file_that_is_not_what_its_name_says(tmp_path, name):
    (tmp_path / name).write_text(CLEAN)
    with pytest.raises(UserError, match=name):
        read_catalog(tmp_path / name)


def test_mostly_missing_paths_show_one_as_resolved(tmp_path):
    (tmp_path / "m.csv").write_text(CLEAN)
    with pytest.raises(UserError, match=f"{tmp_path}/p/a.jpg"):
        read_new_catalog(tmp_path / "m.csv", ColumnNames(), None)


words = st.text('ab7 0,;|"\t=é', min_size=1, max_size=6).map(str.strip).filter(bool)


@given(
    st.dictionaries(words, words, min_size=1, max_size=6),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_any_ids_and_labels_survive(tmp_path_factory, labels, delimiter, encoding):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(
            [HEADER, *([i, "a.jpg", c] for i, c in labels.items())]
        )
    assert contents(read_catalog(path, ColumnNames(encoding=encoding)), path.parent) == [
        (i, ["a.jpg"], c) for i, c in labels.items()
    ]


def test_folders(tmp_path):
    root = tmp_path / "data"
    kept = ["men/shoes/a.JPG", "thé vert/b c.png", "women/shoes/deep/c.jfif", "women/shoes/d.webp"]
    for name in [
        *kept,
        ".git/x.jpg",
        "men/shoes/._a.JPG",
        "__MACOSX/men/a.jpg",
        "men/Thumbs.db",
        "men/notes.txt",
    ]:
        write_photo(root / name)
    write_photo(tmp_path / "elsewhere/e.png")
    (root / "zlinked").symlink_to(tmp_path / "elsewhere")
    (root / "men/loop").symlink_to(root)
    catalog = read_catalog(root)
    assert list(catalog.ids) == [*kept[:2], kept[3], kept[2], "zlinked/e.png"]
    assert [label for *_, label in contents(catalog, root)] == [
        "men > shoes", "thé vert", "women > shoes", "women > shoes > deep", "zlinked",
    ]  # fmt: skip
    assert catalog.taxonomy.categories[0] == ["men", "women", "women > shoes"]


RECORDS = [
    {
        "_id": 2**59 + 1,
        "imgs": [{"picture": b"first"}, {"picture": b"other"}],
        "category_id": 1000010653,
    },
    {"_id": 1, "imgs": [{"picture": b"first"}], "category_id": 1000010654},
]
ENCODED = b"".join(map(bson.encode, RECORDS))


def test_bson_with_its_tree(tmp_path):
    (tmp_path / "t.bson").write_bytes(ENCODED)
    tree = "category_id,category_level1,category_level2,category_level3\n"
    tree += "1000010653,A,X,Z\n1000010654,B,X,Z\n"
    (tmp_path / "category_names.csv").write_text(tree)
    catalog = read_catalog(tmp_path / "t.bson")
    assert list(catalog.ids) == [str(2**59 + 1), "1"]
    assert catalog.id_numbers().tolist() == [2**59 + 1, 1]
    assert [catalog.photos.read(row) for row in range(3)] == [b"first", b"other", b"first"]
    assert catalog.photos.hashes.tolist() == [photo_hash(p) for p in (b"first", b"other", b"first")]
    assert catalog.taxonomy.labels == ("1000010653", "1000010654")
    assert catalog.taxonomy.categories[0] == ["A", "A > X", "B", "B > X"]


def test_bson_is_read_alike_by_several_processes(tmp_path, monkeypatch):
    monkeypatch.setattr("taxostack_core.readers.bson_index.SPAN_BYTES", 300)
    monkeypatch.setattr("taxostack_core.readers.bson_index.PARALLEL_FROM_BYTES", 0)
    photos = [[b"%d of %d" % (n, item) for n in range(item % 3)] for item in range(60)]
    records = [
        bson.encode({"_id": item, "imgs": [{"picture": p} for p in own], "category_id": item % 7})
        for item, own in enumerate(photos)
    ]
    (path := tmp_path / "t.bson").write_bytes(b"".join(records))
    catalog, flat = read_catalog(path), [photo for own in photos for photo in own]
    assert catalog.id_numbers().tolist() == list(range(60))
    assert catalog.labels.tolist() == [item % 7 for item in range(60)]
    assert np.diff(catalog.offsets).tolist() == list(map(len, photos))
    assert [catalog.photos.read(row) for row in range(len(flat))] == flat
    assert catalog.photos.hashes.tolist() == list(map(photo_hash, flat))
    # Batches are taken from the ids, and Arrow would join several chunks anew for each.
    assert pa.chunked_array(pa.array(catalog.ids)).num_chunks == 1

    records[40] = bson.encode({"_id": 40})
    path.write_bytes(b"".join(records) + b"\xff" * 9)
    with pytest.raises(UserError, match=f"byte {catalog.places[40]}: not a product"):
        read_catalog(path)


@pytest.mark.parametrize(
    ("content", "message"), [(b"", "holds no items"), (ENCODED * 2, "appears twice")]
)
def test_bson_needs_items_that_differ(tmp_path, content, message):
    (tmp_path / "t.bson").write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_catalog(tmp_path / "t.bson")


def test_an_items_rows_may_lie_apart_and_leave_its_label_blank():
    rows = [("b", "2.jpg", ""), ("a", "1.jpg", "x"), ("b", "1.jpg", "y"), ("b", "2.jpg", "")]
    catalog = read_catalog(pd.DataFrame(rows, columns=["id", "image", "label"]))
    assert list(catalog.ids) == ["b", "a"]
    assert catalog.offsets.tolist() == [0, 2, 3]
    assert [catalog.photos.name(row)[-5:] for row in range(3)] == ["2.jpg", "1.jpg", "1.jpg"]
    assert catalog.taxonomy.names(catalog.labels).tolist() == ["y", "x"]
    with pytest.raises(UserError, match="row 5: item 'b' has the label 'z' here and 'y' in row 3"):
        read_catalog(pd.DataFrame([*rows, ("b", "3.jpg", "z")], columns=["id", "image", "label"]))


@pytest.mark.parametrize("lost", [1, 20, len(bson.encode(RECORDS[1])) - 2])
def test_truncated_bson_names_the_offset(tmp_path, lost):
    (tmp_path / "t.bson").write_bytes(ENCODED[:-lost])
    with pytest.raises(
        UserError, match=f"byte {len(bson.encode(RECORDS[0]))}: the file is cut off"
    ):
        read_catalog(tmp_path / "t.bson")


@given(
    st.dictionaries(st.integers(0, len(ENCODED) - 1), st.integers(0, 255), min_size=1, max_size=3)
)
def test_damaged_bson_is_read_or_refused(tmp_path_factory, damage):
    path = tmp_path_factory.getbasetemp() / "damaged.bson"
    path.write_bytes(bytes(damage.get(place, byte) for place, byte in enumerate(ENCODED)))
    try:
        photos = read_catalog(path, labelled=False).photos
    except UserError as error:
        assert "byte" in str(error)
    else:
        assert [
            photo_hash(photos.read(row)) for row in range(len(photos))
        ] == photos.hashes.tolist()


def test_other_columns_and_items_without_a_photo_are_carried(tmp_path):
    rows = "id,image,label,title,price\na,1.jpg,x,Mug,007\na,2.jpg,x,,\nb,,y,Cap,2.50\n"
    catalog = read_text(tmp_path, rows)
    assert catalog.columns.to_dict("list") == {"title": ["Mug", "Cap"], "price": ["007", "2.50"]}
    assert catalog.offsets.tolist() == [0, 2, 2]
    assert catalog.take(np.array([1])).columns.title.tolist() == ["Cap"]
