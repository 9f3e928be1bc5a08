import pytest

import taxostack
from pipelines.model import history
from pipelines.model.history import History
from taxostack import UserError
from taxostack_core.store.run_store import Run
from tests.support import WORDS_ONLY, things

TABLE = things(60)


@pytest.fixture
def run(tmp_path):
    taxostack.fit(TABLE, tmp_path / "run", config=WORDS_ONLY)
    return tmp_path / "run"


def answers(run):
    return taxostack.load(run).predict(["big mug", "big cap", "big sock"], top_k=2)


def test_a_renamed_branch_survives_a_refit_and_can_be_undone(run):
    before = answers(run)
    assert taxostack.rename(run, "Wear", "Clothes") == {"renamed": 2, "merged": 0}
    renamed = ["Home > Mugs", "Clothes > Caps", "Clothes > Socks"]
    assert answers(run).label.tolist() == renamed
    assert taxostack.load(run).evaluate(TABLE)["accuracy"] == 1
    taxostack.fit(TABLE, run, config=WORDS_ONLY)
    assert answers(run).label.tolist() == renamed
    assert "rename" in taxostack.undo(run)
    assert answers(run).label.tolist() == before.label.tolist()
    with pytest.raises(UserError, match="nothing to undo"):
        taxostack.undo(run)


def test_a_merge_adds_chances_up_and_undo_gives_the_very_same_answers(run):
    before = answers(run)
    assert taxostack.rename(run, "Wear > Caps", "Wear > Socks")["merged"] == 1
    merged = answers(run)
    assert merged.label[1] == "Wear > Socks" and merged.label_2[1] == "Home > Mugs"
    assert merged.confidence[1] > before.confidence[1]
    taxostack.add(run, TABLE[:1].assign(title="big mug", label="Home > Cups"))
    assert answers(run).label[0] == "Home > Cups"
    taxostack.undo(run)
    assert answers(run).equals(merged)
    taxostack.undo(run)
    assert answers(run).equals(before)


def test_mistakes_in_names_are_pointed_out(run, capsys):
    taxostack.add(run, TABLE[:1].assign(title="new", label="Home > mug"))
    assert "New class: 'Home > mug', which is much like 'Home > Mugs'" in capsys.readouterr().err
    with pytest.raises(UserError, match="Close names: Wear > Caps"):
        taxostack.rename(run, "Caps", "Hats")


def test_a_write_that_was_cut_off_loses_no_other_step(tmp_path):
    history.append(run := Run(tmp_path), [{"rename": ["a", "b"]}])
    with (run.taught / history.RECORD).open("a") as file:
        file.write('{"step": 1, "ren')
    history.append(run, [{"rename": ["b", "c"]}])
    assert History.of(run).renames == (("a", "b"), ("b", "c"))
