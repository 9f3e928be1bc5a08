import pandas as pd
import pytest

from taxostack_core.config import ColumnNames
from taxostack_core.errors import UserError
from taxostack_core.readers import read_catalog
from tests.support import write_photo


def folders(root, *names):
    for name in names:
        write_photo(root / name / "a.png")
    return root


@pytest.mark.parametrize(
    "splits", [("train", "val", "test"), ("Training", "Validation"), ("seg_train", "seg_test")]
)
def test_splits_are_not_classes(tmp_path, splits):
    folders(tmp_path, *(f"{split}/caps" for split in splits))
    with pytest.raises(UserError, match=f"such as {tmp_path / splits[0]}"):
        read_catalog(tmp_path)
    assert len(read_catalog(tmp_path, labelled=False)) == len(splits)


def test_a_train_may_be_a_class(tmp_path):
    names = ("bus", "test tube", "toy_train", "train")
    assert read_catalog(folders(tmp_path, *names)).taxonomy.labels == names


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_labels_beside_the_photos(tmp_path, capsys, suffix):
    folders(tmp_path, "batch0", "batch1", "unlisted")
    frame = pd.DataFrame({"file_name": ["batch0/a.png", "batch1/a.png"], "label": ["x", "y"]})
    text = frame.to_csv() if suffix == "csv" else frame.to_json(orient="records", lines=True)
    (path := tmp_path / f"metadata.{suffix}").write_text(text)
    assert read_catalog(tmp_path).taxonomy.labels == ("x", "y")
    assert "1 photos" in capsys.readouterr().err
    assert len(read_catalog(tmp_path, labelled=False)) == 3

    path.write_text(text.replace("label", "text"))
    assert read_catalog(tmp_path).taxonomy.labels == ("batch0", "batch1", "unlisted")
    assert "Labels come from the folders" in capsys.readouterr().err
    assert read_catalog(tmp_path, ColumnNames(label="text")).taxonomy.labels == ("x", "y")
    with pytest.raises(UserError, match="no column 'kind'"):
        read_catalog(tmp_path, ColumnNames(label="kind"))


def test_links_repeat_no_photo(tmp_path):
    root = folders(tmp_path / "train", "a", "b", "c", ".store/d")
    folders(tmp_path, "test/a")
    for name in "abc":
        for target in ("../a", "../b", "../c", "../.."):
            (root / name / f"to{target[-1]}").symlink_to(target)
    (root / "d").symlink_to(".store/d")
    (root / "a/self").symlink_to("self")
    assert list(read_catalog(root).ids) == [f"{name}/a.png" for name in "abcd"]
