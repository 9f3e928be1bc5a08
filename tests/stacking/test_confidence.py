import numpy as np
import pytest

from stacking.calibration import calibrated, calibration_inputs, fit_calibration
from stacking.policy import CASCADE_LOSS, Answer, Truth, fit_policy, nested_decisions, overruled
from stacking.precision import NEVER, best_categories, supported_acceptance
from stacking.statistics import effective_count, expected_clump, wilson_interval
from taxostack_core.data.taxonomy import Taxonomy
from taxostack_core.numeric.topk import TopK

TAXONOMY = Taxonomy.of(["A > B > x", "A > B > y", "A > z", "w"])


def labels_of(count):
    return np.arange(count) // 2 % 2


def top_of(correct, confidence):
    """The truth is one of two siblings, and a wrong answer is the other."""
    top = TopK.empty(len(correct))
    top.classes[:, :2] = labels_of(len(top))[:, None] ^ np.column_stack([~correct, correct])
    top.scores[:, 0], top.scores[:, 1] = confidence, 0.9 * (1 - confidence)
    return top


def answer_of(correct, confidence):
    top = top_of(correct, confidence)
    return Answer(top, calibration_inputs(top, np.zeros((len(top), 0))), np.zeros(len(top), bool))


def truth_of(count, group_size=1):
    zeros = np.zeros(count, int)
    return Truth(
        labels_of(count), zeros, np.arange(count) // group_size, np.full(count, group_size)
    )


def honest(random, count, low=0.5):
    confidence = 1 - (1 - low) * random.random(count) ** 3
    return random.random(count) < confidence, confidence


def test_confidence_is_right_for_familiar_and_unfamiliar_items_alike():
    random = np.random.default_rng(0)
    familiar = np.arange(6000) % 2 == 0
    correct = random.random(6000) < np.where(familiar, 0.97, 0.6)
    top = top_of(correct, np.full(6000, 0.99))
    inputs = calibration_inputs(top, familiar[:, None])
    scores = calibrated(top, inputs, fit_calibration(inputs, correct, np.ones(6000))).scores
    assert scores[:2, 0].tolist() == pytest.approx([0.97, 0.6], abs=0.02)
    assert (scores.sum(axis=1) <= 1).all()


def test_a_spotless_handful_does_not_give_certainty():
    answer = answer_of(np.ones(10, bool), np.full(10, 0.999))
    coefficients = fit_calibration(answer.inputs, np.ones(10, bool), np.ones(10))
    assert 0.8 < calibrated(answer.top, answer.inputs, coefficients).scores[0, 0] < 0.95


def test_a_layer_is_used_only_if_it_beats_the_one_below():
    random = np.random.default_rng(0)
    correct, confidence = honest(random, 2000)
    answers = {
        "blend": answer_of(correct, confidence),
        "level2": answer_of(random.permutation(correct), confidence),
    }
    assert fit_policy(answers, [], truth_of(2000)).layer == "blend"
    answers["level3"] = answer_of(correct | (random.random(2000) < 0.3), confidence)
    assert fit_policy(answers, [], truth_of(2000)).layer == "level3"


def test_guessing_is_not_chosen_over_a_blend_that_is_below_chance():
    confidence, place = np.full(400, 0.7), np.arange(400)
    answers = {
        "blend": answer_of(place % 10 < 1, confidence),
        "level2": answer_of(place % 8 < 4, confidence),
    }
    assert fit_policy(answers, [], truth_of(400)).layer == "blend"


def test_the_choice_of_layer_is_never_scored_on_the_items_that_made_it():
    fold, confidence = np.arange(400) % 2, np.full(400, 0.7)
    answers = {
        "blend": answer_of(fold == 0, confidence),
        "level2": answer_of(fold == 1, confidence),
    }
    assert not (
        nested_decisions(answers, [], truth_of(400), fold)["full"].best == labels_of(400)
    ).any()


def test_the_cascade_spares_the_stack_and_loses_little():
    random = np.random.default_rng(0)
    correct, confidence = honest(random, 20_000)
    answers = {
        "cheap": answer_of(correct, confidence),
        "blend": answer_of(np.ones(20_000, bool), confidence),
    }
    policy, asked = fit_policy(answers, ["cheap"], truth_of(20_000)), {}

    def answer(name, items):
        asked[name] = len(items)
        return answers[name][items]

    assert (
        policy.decide_lazily(answer, 20_000, True).best != labels_of(20_000)
    ).mean() <= CASCADE_LOSS
    assert asked["blend"] < 0.75 * asked["cheap"]
    answers["cheap"].hash_disagrees[:] = True
    policy.decide_lazily(answer, 20_000, True)
    assert asked["blend"] == 20_000


def test_a_precision_target_holds_on_new_items():
    random, delivered = np.random.default_rng(0), []
    for _ in range(30):
        acceptance = supported_acceptance(
            top_of(*honest(random, 800)), truth_of(800), TAXONOMY, 0.95
        )
        correct, confidence = honest(random, 20_000)
        delivered.append(correct[confidence >= acceptance.of_class].mean())
    assert np.mean(np.array(delivered) >= 0.95) >= 0.85
    assert np.mean(delivered) < 0.99
    assert 0.9 <= round(acceptance.of_class, 6) < 0.97
    assert acceptance.of_category < 1


@pytest.mark.parametrize(("count", "group_size"), [(30, 1), (600, 20)])
def test_too_little_evidence_accepts_nothing(count, group_size):
    top = top_of(np.ones(count, bool), np.full(count, 0.99))
    assert supported_acceptance(top, truth_of(count, group_size), TAXONOMY, 0.95).of_class == NEVER


def test_items_that_fail_together_count_as_one():
    groups = np.arange(1000) // 10
    assert effective_count(groups % 5 > 0, groups, 10) == pytest.approx(100, rel=0.02)


def test_the_deepest_sure_category_is_chosen():
    top = TopK.from_dense(
        np.array([[0.5, 0.45, 0.05, 0], [0.5, 0.1, 0.39, 0.01], [0.5, 0, 0, 0.4], [0, 0, 0, 1]])
    )
    names = [*TAXONOMY.categories[0], None]
    assert [names[code] for code in best_categories(top, TAXONOMY, 0.9)[0]] == [
        "A > B",
        "A",
        None,
        None,
    ]


@pytest.mark.parametrize("products", [np.arange(640), np.arange(640) // 4])
def test_one_more_error_never_gets_more_accepted(products):
    groups, zeros = np.arange(640) // 16, np.zeros(640, int)
    truth, bounds = Truth(labels_of(640), zeros, groups, expected_clump(products, groups)), []
    for errors in range(30):
        correct = ~np.isin(np.arange(640), 17 * np.arange(errors))
        bounds.append(wilson_interval(correct.mean(), truth.effective_count(correct), 1.645)[0])
    assert bounds == sorted(bounds, reverse=True)
    spotless = top_of(np.ones(640, bool), np.full(640, 0.99))
    assert supported_acceptance(spotless, truth, TAXONOMY, 0.95).of_class <= spotless.scores[0, 0]


def test_confidence_cannot_fall_as_the_lead_grows():
    confidence = np.linspace(0.5, 0.99, 400)
    answer = answer_of(correct := confidence < 0.75, confidence)
    coefficients = fit_calibration(answer.inputs, correct, np.ones(400))
    assert calibrated(answer.top, answer.inputs, coefficients).scores[:, 0] == pytest.approx(
        0.51, abs=0.01
    )


def test_a_rival_changes_doubtful_answers_and_gains_no_confidence():
    decided = TopK.from_dense(np.array([[0.9, 0.1, 0], [0.5, 0.3, 0.2], [0.5, 0.3, 0.2]]))
    result = overruled(decided, np.array([1, 2, 0]))
    assert result.classes[:, :3].tolist() == [[0, 1, 2], [2, 0, 1], [0, 1, 2]]
    assert result.scores[:, 0].tolist() == pytest.approx([0.9, 0.2, 0.5])
