import gzip
import shutil

import pandas as pd
import pytest

import taxostack
from taxostack import UserError
from tests.support import WORDS_ONLY, things

KNOWN = 150


@pytest.fixture(scope="module")
def learnt(once):
    return once("things", lambda out: taxostack.fit(things(KNOWN), out, config=WORDS_ONLY))


@pytest.fixture
def fill(learnt, tmp_path):
    run = shutil.copytree(learnt, tmp_path / "run")
    return lambda data, out: taxostack.fill(data, out, run=run, precision=0.9, config=WORDS_ONLY)


def shopify(table):
    rows = (
        f'{row.id};"{row.title}";{row.label};=1+1;007\r\n{row.id};;;"two\r\nlines";\r\n\r\n'
        for row in table.itertuples()
    )
    return "\ufeffHandle;Title;Product Category;Tags;Variant SKU\r\n" + "".join(rows)


def feed(table):
    def category(label):
        tag = "g:google_product_category"
        return label and f"\n  <{tag}>{label.replace('>', '&gt;')}</{tag}>"

    items = (
        f"<item>\n  <g:id>{r.id}</g:id>\n  <title>{r.title}</title>{category(r.label)}\n</item>"
        for r in table.itertuples()
    )
    return f'<rss xmlns:g="http://base.google.com/ns/1.0"><!-- é -->{"".join(items)}</rss>'


def some_blank(table):
    return table.assign(label=table.label.where(table.index < KNOWN, ""))


def test_one_command_fills_the_blanks_and_changes_no_other_byte(tmp_path, cli):
    whole = things(KNOWN + 31)
    whole.loc[0, "label"], whole.loc[KNOWN, ["title", "label"]] = ("Wear > Caps", ["qqq", ""])
    data, out, settings = tmp_path / "export.csv", tmp_path / "out.csv", tmp_path / "s.toml"
    data.write_bytes(shopify(some_blank(whole)).encode())
    settings.write_text("text_encoder = false\nfolds.count = 2\nstack.level2 = []")
    code, printed, said = cli("fill", data, "--out", out, "--precision", 0.9, "--config", settings)
    assert not code and "Filled 30 items" in printed and "1 are left" in printed, said
    assert "Shopify export: 181 products, 3 classes" in said
    assert out.read_bytes() == shopify(whole).encode()
    doubtful = pd.read_csv(tmp_path / "out-doubtful.csv")
    assert doubtful.id.tolist() == [f"p{KNOWN}"] and doubtful.label_2.notna().all()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.xml", lambda table: feed(table).encode()),
        ("a.csv", lambda table: shopify(table)[1:].encode("utf-16")),
        ("a.tsv.gz", lambda table: table.to_csv(sep="\t", index=False).encode()),
    ],
)
def test_text_files_keep_their_dialect(tmp_path, fill, name, content):
    pack, unpack = (gzip.compress, gzip.decompress) if name.endswith("gz") else (bytes, bytes)
    whole, out = things(KNOWN + 9), tmp_path / f"filled-{name}"
    (tmp_path / name).write_bytes(pack(content(some_blank(whole))))
    assert fill(tmp_path / name, out).filled == 9
    assert unpack(out.read_bytes()) == content(whole)


@pytest.mark.parametrize(("suffix", "kind"), [("xlsx", "excel"), ("parquet", "parquet")])
def test_typed_tables_keep_their_cells(tmp_path, fill, suffix, kind):
    whole = things(KNOWN + 9).assign(stock=7, code="007")
    getattr(some_blank(whole), f"to_{kind}")(data := tmp_path / f"a.{suffix}", index=False)
    fill(data, out := tmp_path / f"b.{suffix}")
    options = {"dtype": {"code": str}} if kind == "excel" else {}
    pd.testing.assert_frame_equal(getattr(pd, f"read_{kind}")(out, **options), whole)


def test_a_run_learns_new_labels_and_an_old_export_undoes_no_correction(tmp_path, fill):
    table, run = some_blank(things(KNOWN + 3)), tmp_path / "run"
    taxostack.add(run, table[:1].assign(label="Wear > Socks"))
    table.loc[KNOWN, ["title", "label"]] = "woollen scarf", "Wear > Scarves"
    table.to_csv(data := tmp_path / "a.csv", index=False)
    for _ in range(2):
        fill(data, tmp_path / "b.csv")
    answers = taxostack.load(run).predict(table.iloc[[0, KNOWN]]).label
    assert answers.tolist() == ["Wear > Socks", "Wear > Scarves"]
    assert taxostack.undo(run) == f"the label 'Wear > Scarves' for 'p{KNOWN}'"


def test_neither_the_input_nor_an_edited_result_is_overwritten(tmp_path, fill):
    some_blank(things(KNOWN + 3)).to_csv(data := tmp_path / "a.csv", index=False)
    with pytest.raises(UserError, match="is an input"):
        fill(data, data)
    fill(data, out := tmp_path / "b.csv")
    out.write_text("my edits")
    with pytest.raises(UserError, match="not be overwritten"):
        fill(data, out)
    assert out.read_text() == "my edits"


def test_predictions_carry_columns_and_evaluation_has_each_class(learnt, tmp_path, cli):
    from sklearn.metrics import f1_score

    table = things(KNOWN + 30)[KNOWN:].assign(stock="007")
    table.loc[KNOWN : KNOWN + 3, "label"] = "Wear > Caps"
    table.to_csv(data := tmp_path / "a.csv", index=False)
    _, _, said = cli("predict", learnt, data, "--out", tmp_path / "b.csv", "--keep", "stock")
    rows, model = pd.read_csv(tmp_path / "b.csv", dtype=str), taxostack.load(learnt)
    assert "30 ok" in said and set(rows.stock) == {"007"} and "3 classes" in repr(model)
    result = model.evaluate(table)
    assert result["macro_f1"] == pytest.approx(f1_score(table.label, rows.label, average="macro"))
    assert result["classes"]["Wear > Caps"]["recall"] == pytest.approx(10 / 13)
