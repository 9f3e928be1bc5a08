import csv
import io
import re
import zipfile

import pandas as pd
import pytest
from openpyxl import Workbook
from openpyxl.styles import Font

from taxostack_core.config import ColumnNames, read_settings
from taxostack_core.data.taxonomy import Taxonomy
from taxostack_core.errors import UserError
from taxostack_core.readers import read_catalog, read_new_catalog
from taxostack_core.readers.scores import read_outside_scores
from tests.support import write_photo


def table(order="id note image label", suffix=".jpg"):
    records = [
        {"id": str(n), "note": f"Article {n}", "image": f"p/{n}{suffix}", "label": "xy"[n % 2]}
        for n in range(8)
    ]
    return [order.split(), *([record[name] for name in order.split()] for record in records)]


def plain(path, rows, delimiter=","):
    path.write_text("".join(delimiter.join(row) + "\n" for row in rows))
    return path


def photo_names(catalog):
    return [catalog.photos.name(row).rpartition("/")[2] for row in range(len(catalog.photos))]


ORDERS = ["id note image label", "note image id label", "image label id note"]


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(
    ("delimiter", "suffix"), [(",", ".jpg"), (";", ".png"), ("\t", ".jpg"), ("\t", "")]
)
@pytest.mark.parametrize(("last", "notes"), [(3, ('"Harbour', '18"')), (7, ('"', '"'))])
def test_stray_quotes_never_swallow_rows(tmp_path, order, delimiter, suffix, last, notes):
    rows = table(order, suffix)
    rows[2][rows[0].index("note")], rows[last][rows[0].index("note")] = notes
    with pytest.raises(UserError, match="row 3: a quote opens"):
        read_catalog(plain(tmp_path / "m.txt", rows, delimiter))


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize(
    "note",
    [
        "Warm, soft, light\nblue, red",
        "Warm\na, b, c, d\ne, f, g, h",
        "Sizes:\nS\t10\nM\t12",
        "Warm, soft, light, dry\nchart.jpg\nblue",
        "a.jpg,b.jpg,c.jpg,d.jpg\ne.jpg,f.jpg,g.jpg,h.jpg",
        "QUJD" * 50_000,
    ],
    ids=range(6),
)
def test_quoted_and_long_cells_are_read(tmp_path, order, delimiter, note):
    rows = table(order)
    rows[2][rows[0].index("note")] = note
    with (tmp_path / "m.txt").open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    assert photo_names(read_catalog(tmp_path / "m.txt")) == [f"{n}.jpg" for n in range(8)]
    assert csv.field_size_limit() == 131_072


@pytest.mark.parametrize(
    ("label", "encoding"), [("Café", "cp1252"), ("Чай", "cp1251"), ("緑茶", "shift_jis")]
)
def test_another_encoding_must_be_named(tmp_path, label, encoding):
    text = f'image;note;label\na.jpg;"two\nlines";x\nb.jpg;;{label}\n'
    (path := tmp_path / "m.csv").write_bytes(text.encode(encoding))
    with pytest.raises(UserError, match=r"row 3: .* --encoding cp1252"):
        read_catalog(path)
    assert read_catalog(path, ColumnNames(encoding=encoding)).taxonomy.names(
        [0, 1]
    ).tolist() == sorted(["x", label])
    path.write_bytes(text.encode("utf-8-sig"))
    assert label in read_catalog(path, ColumnNames(encoding=encoding)).taxonomy.labels


def test_a_cut_letter_and_an_unknown_encoding_are_named(tmp_path):
    (path := tmp_path / "m.csv").write_bytes("image,label\na.jpg,Thé\nb.jpg,Café".encode()[:-1])
    with pytest.raises(UserError, match=r"row 3: 'b\.jpg,Caf"):
        read_catalog(path)
    with pytest.raises(UserError, match="'western' is not an encoding"):
        read_catalog(path, ColumnNames(encoding="western"))


def test_a_fits_encoding_is_not_remembered(tmp_path):
    write_photo(tmp_path / "a.jpg")
    (path := tmp_path / "m.csv").write_bytes("image,label\na.jpg,Thé\n".encode())
    assert read_new_catalog(path, ColumnNames(encoding="cp1252"), None, True).taxonomy.labels == (
        "Thé",
    )
    assert "cp1252" not in ColumnNames(encoding="cp1252").model_dump_json()


def test_spacing_in_a_path_makes_no_class():
    labels = ["A>B", "A >B", "A > B", "C>D", ">5kg", "5kg", "size->", "size-"]
    frame = pd.DataFrame({"id": [0, 0, *range(1, 7)], "image": "a.jpg", "label": labels})
    catalog = read_catalog(frame)
    assert catalog.taxonomy.names(catalog.labels).tolist() == ["A > B", "A > B", *labels[3:]]
    stored = Taxonomy.of(["C > D", "A>B"])
    coded = catalog.coded_as(stored.extended(catalog.taxonomy))
    assert coded.taxonomy.names(coded.labels).tolist() == ["A>B", "A>B", "C > D", *labels[4:]]
    assert Taxonomy.of(["A > B", "A>B"]).codes(["A > B", "A>B", "A"]).tolist() == [0, 1, -1]


@pytest.mark.parametrize(
    "names", [("sku", "image", "kind"), ("sku", "front", "label"), ("id", "front", "kind")]
)
@pytest.mark.parametrize("labelled", [False, True])
def test_each_role_finds_its_own_column(tmp_path, names, labelled):
    photo = str(write_photo(tmp_path / "a.png"))
    frame = pd.DataFrame([["s", photo, "x"], ["t", photo, "y"]], columns=names)
    fit = ColumnNames(id="sku", image=["front", "back"], label="kind", group="parent")
    assert list(read_new_catalog(frame, fit, None, labelled).ids) == ["s", "t"]
    with pytest.raises(UserError, match="no column 'code'"):
        read_new_catalog(frame, fit, {"id": "code"}, labelled)


def test_rows_without_ids_stay_apart(tmp_path):
    rows = [["a.jpg", "b.jpg", "x"], ["a.jpg", "c.jpg", "y"], ["a.jpg", "c.jpg", "y"]]
    frame = pd.DataFrame(rows, columns=["image", "image_2", "label"])
    training = read_catalog(frame)
    assert photo_names(training) == ["a.jpg", "b.jpg", "a.jpg", "c.jpg"]
    frame.loc[3] = ["", "", "z"]
    assert list(read_catalog(frame, labelled=False).ids) == ["a.jpg", "a.jpg", "a.jpg", "4"]
    with pytest.raises(UserError, match=r"row 2: item 'a\.jpg' appears twice"):
        read_outside_scores(tmp_path / "s.parquet", training, training.taxonomy, False)


@pytest.mark.parametrize("dtype", ["int32", "Int64", "category", object])
def test_results_line_up_with_a_frame(dtype):
    frame = pd.DataFrame({"id": [7, 7, 3], "image": ["a.jpg", "b.jpg", "c.jpg"]}, index=[9, 4, 2])
    frame = frame.astype({"id": dtype})

    def result(data):
        catalog = read_catalog(data, labelled=False)
        return catalog.joined(pd.DataFrame({"id": [item], "label": "x"}) for item in catalog.ids)

    pd.testing.assert_series_equal(result(frame).id, frame.id[[9, 2]])
    assert result(frame.set_index("id")).index.tolist() == [7, 3]
    assert len(result(frame.set_index("id")).merge(frame, on="id")) == 3
    assert result(frame[["image"]]).id.to_dict() == frame.image.to_dict()


def workbook(path, edit=lambda xml: xml, **cells):
    book = Workbook()
    for row in table():
        book.active.append(row)
    for address, value in cells.items():
        book.active[address] = value
    book.active["C12"].font = Font(bold=True)
    book.save(buffer := io.BytesIO())
    with zipfile.ZipFile(buffer) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            content = source.read(name)
            target.writestr(name, edit(content) if "sheet1" in name else content)
    return path


def test_a_formula_needs_its_value_only_where_it_is_read(tmp_path):
    def calculated(value):
        stored = b'<c r="C3" t="str"><f>B3</f><v>%s</v></c>' % value
        return lambda xml: re.sub(rb'<c r="C3".*?</c>', stored, xml)

    path = tmp_path / "m.xlsx"
    assert len(read_catalog(workbook(path, B3="=A3"))) == 8
    assert photo_names(read_catalog(workbook(path, calculated(b"z.jpg"))))[1] == "z.jpg"
    assert len(read_catalog(workbook(path, calculated(b""))).photos) == 7
    for address in ("C3", "D10"):
        with pytest.raises(UserError, match=f"Sheet!{address} has no stored value"):
            read_catalog(workbook(path, **{address: "=A3"}))


@pytest.mark.parametrize("old", [b"<worksheet", b'<row r="5"', b"</sheetData>"])
def test_a_damaged_sheet(tmp_path, old):
    path = workbook(tmp_path / "m.xlsx", lambda xml: xml.replace(old, b"<<"), A90="late")
    with pytest.raises(UserError, match="as a workbook"):
        read_catalog(path)


def test_deep_nesting(tmp_path):
    nested = "[" * 100_000 + "]" * 100_000
    (tmp_path / "m.jsonl").write_text(f'{{"image": {nested}}}')
    with pytest.raises(UserError, match="row 1"):
        read_catalog(tmp_path / "m.jsonl")
    (tmp_path / "c.toml").write_text(f"seed = {nested}")
    with pytest.raises(UserError, match="Cannot read the settings"):
        read_settings(tmp_path / "c.toml")


def test_one_item_may_lack_its_photo():
    assert len(read_new_catalog(pd.DataFrame({"image": ["gone.jpg"]}), ColumnNames(), None)) == 1


def test_a_path_may_differ_in_case_from_just_one_file(tmp_path):
    for name in ("P/a.JPG", "P/b.JPG", "P/B.jpg"):
        write_photo(tmp_path / name)
    rows = [["image"], ["p/a.jpg"], ["P/b.jpg"], ["p/B.jpg"], ["x/" * 2000]]
    catalog = read_catalog(plain(tmp_path / "m.csv", rows), labelled=False)
    assert catalog.photos.source_names[:3] == [
        f"{tmp_path}/P/{name}" for name in ("a.JPG", "b.jpg", "B.jpg")
    ]


def test_only_bson_needs_pymongo(tmp_path, python):
    (tmp_path / "bson.py").write_text("def loads(data): ...")
    (tmp_path / "t.bson").touch()
    plain(tmp_path / "m.csv", table())
    script = "from taxostack_core.readers import *; print(len(read_catalog('m.csv')))"
    done = python("-c", f"{script}; read_catalog('t.bson')", cwd=tmp_path)
    assert done.stdout == "8\n" and "UserError: Reading t.bson needs pymongo" in done.stderr
