"""The held-out answers that a model keeps, so that any precision target can be checked later."""

from dataclasses import replace

from stacking.policy import Truth
from stacking.precision import Answers, HeldOutAnswers
from taxostack_core.data.taxonomy import Taxonomy
from taxostack_core.numeric.topk import TopK
from taxostack_core.store.files import Arrays, nest


def read_held_out(arrays: Arrays, mode: str, taxonomy: Taxonomy) -> HeldOutAnswers:
    """`mode` is cascade, full or student. Students and format 1 have only their scores."""
    stored, (merged, codes) = nest(arrays), taxonomy.merged()
    top, truth = TopK(**stored[mode]), Truth.stored(stored["truth"])
    if len(merged) < len(taxonomy):
        top, truth = top.recoded(codes), replace(truth, labels=codes[truth.labels])
    answers = Answers.of_known(top)
    if "known_odds" in stored:
        answers = Answers(top, stored["known_odds"], stored["is_novel"])
    return HeldOutAnswers(answers, truth, merged)
