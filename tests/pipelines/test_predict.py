import json
import shutil

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import taxostack
from taxostack import UserError
from taxostack_core.data import batches
from taxostack_core.numeric.onnx_runner import OnnxEncoder
from taxostack_core.photos.decode import decode
from tests.support import manifest, write_photo


def assert_same(first, second):
    pd.testing.assert_frame_equal(
        first.reset_index(drop=True), second.reset_index(drop=True), atol=2e-3
    )


def test_an_item_scores_the_same_alone_in_any_batch_and_after_a_move(
    model, drawn, tmp_path, monkeypatch
):
    table = manifest(drawn[1])
    together = model.predict(table)
    assert list(together) == ["id", "label", "confidence", "status"]
    assert together.id.tolist() == table.id.unique().tolist()
    shutil.copytree(model.folder.path, tmp_path / "moved")
    monkeypatch.chdir(tmp_path)
    alone = taxostack.load("moved")
    assert_same(
        pd.concat(alone.predict(table[table.id == item]) for item in together.id[:8]), together[:8]
    )
    monkeypatch.setattr(batches, "PHOTOS_PER_BATCH", 5)
    backwards = table.sort_values("id", ascending=False, kind="stable")
    assert_same(taxostack.load("moved").predict(backwards)[::-1], together)


def test_a_repeated_photo_and_a_shared_trunk_are_computed_once(fitted_run, drawn, monkeypatch):
    calls, call = [], OnnxEncoder.call

    def counted(encoder, pixels):
        calls.extend((id(encoder), photo.tobytes()) for photo in pixels)
        return call(encoder, pixels)

    monkeypatch.setattr(OnnxEncoder, "call", counted)
    monkeypatch.setattr(batches, "PHOTOS_PER_BATCH", 5)
    table, model = manifest(drawn[1])[:60], taxostack.load(fitted_run, "cpu")
    model.predict(pd.concat([table, table.assign(id="9" + table.id)]), cascade=False)
    assert len(calls) == len(set(calls)) == 4 * table.image.nunique()


def test_prediction_needs_neither_torch_nor_the_network(fitted_run, drawn, python):
    script = f"""
import sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "pickle.find_class") and print(event))
import taxostack
rows = taxostack.load({str(fitted_run)!r}, "cpu").predict({str(drawn[1])!r}, cascade=False)
print(set(rows.status), "torch" in sys.modules)
"""
    assert python("-c", script).stdout.strip() == "{'ok'} False"


def test_unreadable_photos_keep_their_rows(model, drawn, tmp_path, capsys):
    good = manifest(drawn[1]).drop_duplicates("id")[:4].reset_index(drop=True)
    (tmp_path / "bad.jpg").write_text("<html>")
    extra = pd.DataFrame(
        {
            "id": [good.id[0], "lost", "none"],
            "image": [str(tmp_path / "bad.jpg"), "gone.jpg", ""],
            "label": good.label[0],
        }
    )
    rows = model.predict(pd.concat([good, extra]))
    assert_same(rows[:4], model.predict(good))
    assert rows[4:].values.tolist() == [
        ["lost", "", 0, "unreadable"],
        ["none", "", 0, "unreadable"],
    ]
    assert "Skipped 3 unreadable" in capsys.readouterr().err
    assert model.predict(extra[:1]).status.tolist() == ["unreadable"]
    assert model.evaluate(pd.concat([good, extra]))["accuracy"] == pytest.approx(
        model.evaluate(good)["accuracy"] * 4 / 6
    )


def test_a_test_set_is_scored_by_name(model, drawn):
    table = manifest(drawn[1])
    table = table[table.label > model.card.labels[2]]
    table.loc[table.label == model.card.labels[-1], "label"] = "A new class"
    truth, result = table.drop_duplicates("id").label.to_numpy(), model.evaluate(table)
    assert result["accuracy"] == pytest.approx((model.predict(table).label == truth).mean())
    assert result["unknown_class"] == (truth == "A new class").sum() > 0


def test_a_precision_target(model, drawn, tmp_path):
    rows, result = (
        model.predict(drawn[1], precision=0.7, top_k=3),
        model.evaluate(drawn[1], precision=0.7),
    )
    truth = manifest(drawn[1]).drop_duplicates("id").label.to_numpy()
    assert (
        result["coverage"] == pytest.approx((rows.status == "ok").mean())
        and result["coverage"] > 0.2
    )
    assert (
        result["precision"] == pytest.approx((rows.label == truth)[rows.status == "ok"].mean())
        and result["precision"] > 0.7
    )
    strict = model.predict(drawn[1], precision=0.95)
    is_broader = strict.status == "broader"
    shapes = pd.Series(truth).str.partition(" > ")[0]
    assert (strict.reason != "").equals(strict.status != "ok")
    assert is_broader.sum() > 5 and (strict.label == shapes)[is_broader].mean() > 0.8
    assert (rows.confidence >= rows.confidence_2).all() and (
        rows.confidence_2 >= rows.confidence_3
    ).all()


def test_a_photo_unlike_any_in_training_goes_to_review(run, drawn):
    index = json.loads((run / "model/model.json").read_text())
    assert 0 < index["card"]["least_closeness"] < 1
    index["card"]["least_closeness"] = 0.999
    (run / "model/model.json").write_text(json.dumps(index))
    rows, table = taxostack.load(run).predict(drawn[1], precision=0.7), manifest(drawn[1])
    was_trained_on = (
        table.image.isin(manifest(drawn[0]).image).groupby(table.id, sort=False).any().to_numpy()
    )
    assert set(rows.status[~was_trained_on]) == {"review"}
    assert "ok" in set(rows.status[was_trained_on])


@pytest.mark.parametrize("damage", ["newer", "index", "changed", "missing", "outside", "symlink"])
def test_a_damaged_or_newer_model_gets_a_clear_message(run, damage):
    path = run / "model/model.json"
    index = json.loads(path.read_text())
    part = run / "model" / index["card"]["index_part"]
    if damage == "newer":
        index["format_version"] += 1
    if damage == "outside":
        index["card"]["index_part"] = f"../units/parts/{part.name}"
    path.write_text(json.dumps(index)[: 50 if damage == "index" else None])
    if damage == "changed":
        part.write_bytes(part.read_bytes()[:-1] + b"\x55")
    if damage in ("missing", "symlink"):
        part.unlink()
    if damage == "symlink":
        part.symlink_to(run / "units/parts" / part.name)
    with pytest.raises(UserError, match="Upgrade taxostack" if damage == "newer" else "is damaged"):
        taxostack.load(run)


@pytest.mark.parametrize("member", ["joined", "tuned test_resnet@32"])
def test_an_exported_member_stands_alone(model, drawn, tmp_path, member):
    session = onnxruntime.InferenceSession(taxostack.export(model.folder.path, tmp_path, member))
    labels = np.array(json.loads(session.get_modelmeta().custom_metadata_map["labels"]))
    table, side = manifest(drawn[1]).drop_duplicates("id"), session.get_inputs()[0].shape[1]
    pixels = np.stack([decode((tmp_path / path).read_bytes(), side) for path in table.image])
    accuracy = (labels[session.run(None, {"pixels": pixels})[0].argmax(1)] == table.label).mean()
    assert accuracy == pytest.approx(model.evaluate(table)["layers"][member], abs=0.01)


def test_a_student_answers_alone_and_is_the_default_export(run, drawn, tmp_path):
    with pytest.raises(UserError, match="taxostack distil"):
        taxostack.load(run).predict(drawn[1], student=True)
    state = json.loads((run / "level1.json").read_text())
    state["config"]["pretrained"] = False
    (run / "level1.json").write_text(json.dumps(state))
    model = taxostack.distil(run, backbone="test_resnet", size=32)
    assert model.evaluate(drawn[1], student=True)["accuracy"] > 2 / 12
    assert len(model.runtime._encoders) == 1
    session = onnxruntime.InferenceSession(taxostack.export(run, tmp_path / "out"))
    assert session.get_modelmeta().custom_metadata_map["member"] == "student"


def test_add_teaches_a_class_and_an_interruption_leaves_the_old_model(
    run, drawn, tmp_path, monkeypatch
):
    for number in range(12):
        write_photo(tmp_path / f"{'new' if number < 5 else 'later'}/Noise/{number}.png", number)
    before = taxostack.load(run).predict(drawn[1])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            "taxostack_core.store.model_folder.write_json",
            lambda *_: (_ for _ in ()).throw(KeyboardInterrupt),
        )
        taxostack.add(run, tmp_path / "new")
    assert_same(taxostack.load(run).predict(drawn[1]), before)
    assert taxostack.add(run, tmp_path / "new") == {"items": 5, "classes": 1}
    assert taxostack.add(run, tmp_path / "new") == {"items": 0, "classes": 0}
    model = taxostack.load(run)
    assert model.evaluate(tmp_path / "later")["accuracy"] > 0.7
    assert (model.predict(drawn[1]).label == before.label).mean() > 0.93


def test_evaluate_scores_the_photos_that_it_was_trained_on_apart(model, drawn, tmp_path, cli):
    train, test = map(manifest, drawn)
    is_seen = test.image.isin(train.image)
    result, fresh = model.evaluate(test, report=tmp_path / "r.html"), model.evaluate(test[~is_seen])
    assert (result["photos"], result["seen_photos"]) == (len(test), is_seen.sum())
    for name, value in result["unseen"].items():
        assert value == (fresh[name] if name == "classes" else pytest.approx(fresh[name]))
    assert result["seen"]["items"] == test[is_seen].id.nunique() and "seen" not in fresh
    assert f"<b>{fresh['accuracy']:.1%}</b> right on unseen" in (tmp_path / "r.html").read_text()
    _, out, err = cli("evaluate", model.folder.path, drawn[0])
    assert "test set" not in out.lower() and f"trained on {len(train):,} of these" in err
