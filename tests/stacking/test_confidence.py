import numpy as np
import pytest

from stacking.calibration import calibrated, calibration_inputs, fit_calibration
from stacking.policy import CASCADE_LOSS, Answer, Truth, fit_policy, nested_decisions, overruled
from stacking.precision import NOTHING, Allowance, Answers, HeldOutAnswers, best_categories, judge
from stacking.statistics import effective_count, expected_clump, wilson_interval
from stacking.strangers import without_class
from taxostack_core.data.taxonomy import Taxonomy
from taxostack_core.numeric.topk import TopK

TAXONOMY = Taxonomy.of(["A > B > x", "A > B > y", "A > z", "w"])
FULL = Allowance(0.95, 0.05, 0.05)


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


def held_out(top, truth):
    return HeldOutAnswers(Answers.of_known(top), truth, TAXONOMY)


def accepted(confidence, allowance=FULL):
    top = top_of(np.ones(len(confidence), bool), np.array(confidence))
    return judge(Answers.of_known(top), TAXONOMY, allowance).is_ok


@pytest.mark.parametrize("low", [0.5, 0.1], ids=["as held out", "harder"])
def test_a_precision_target_holds_on_new_items_and_wastes_few(low):
    random, delivered, used = np.random.default_rng(0), [], []
    for _ in range(30):
        allowance = held_out(top_of(*honest(random, 800)), truth_of(800)).allowance(0.95)
        correct, confidence = honest(random, 20_000, low)
        is_ok, surest = accepted(confidence, allowance), correct[np.argsort(-confidence)]
        delivered.append(correct[is_ok].mean())
        used.append(
            is_ok.sum() / np.flatnonzero(surest.cumsum() >= 0.95 * np.arange(1, 20_001))[-1]
        )
    assert min(delivered) > 0.94 and np.mean(used) > 0.88


def test_an_overconfident_model_gets_a_smaller_allowance():
    correct, confidence = honest(np.random.default_rng(0), 4000)
    boastful = held_out(top_of(correct, 1 - (1 - confidence) / 2), truth_of(4000))
    assert 0.015 < boastful.allowance(0.95).of_class < 0.03


def test_an_item_alone_must_meet_the_target_and_a_likely_error_is_never_carried():
    assert [accepted([confidence])[0] for confidence in (0.96, 0.94)] == [True, False]
    assert accepted([1] * 99 + [0.6, 0.4])[-2:].tolist() == [True, False]


def test_a_batch_of_strangers_is_refused_though_the_model_is_sure():
    random, top = np.random.default_rng(0), top_of(np.ones(900, bool), np.full(900, 0.99))

    def share_accepted(is_stranger):
        # The log likelihood ratio of two normal distributions that lie two deviations apart.
        answers = Answers(top, random.normal(np.where(is_stranger, -2, 2), 2), np.zeros(900, bool))
        is_ok = judge(answers, TAXONOMY, FULL).is_ok
        return is_ok[is_stranger].sum() / 600, is_ok[~is_stranger].mean()

    strangers, known = share_accepted(np.arange(900) < 600)
    assert strangers < 0.1 and known > 0.25
    assert share_accepted(np.zeros(900, bool))[1] > 0.95


def test_a_hidden_class_leaves_the_others_their_proportions():
    top = without_class(TopK.from_dense(np.array([[0.8, 0.15, 0.05]])), np.array([0]))
    assert top.classes[0, :3].tolist() == [1, 2, -1]
    assert top.scores[0, :2].tolist() == pytest.approx([0.75, 0.25], abs=1e-5)


def test_broader_answers_stand_when_no_class_does():
    correct = np.random.default_rng(0).random(2000) < 0.72
    known = held_out(top_of(correct, np.full(2000, 0.72)), truth_of(2000))
    assert known.shares(0.95) == [(0, 1)]
    assert known.out_of_reach(0.95).endswith("both sure and right. 0.7 is within reach.")


@pytest.mark.parametrize(("count", "group_size"), [(30, 1), (600, 20)])
def test_too_little_evidence_accepts_nothing(count, group_size):
    known = held_out(
        top_of(np.ones(count, bool), np.full(count, 0.99)), truth_of(count, group_size)
    )
    assert known.allowance(0.95) == (0.95, NOTHING, NOTHING)
    assert "too few, or too alike" in known.out_of_reach(0.95)


def test_items_that_fail_together_count_as_one():
    groups = np.arange(1000) // 10
    assert effective_count(groups % 5 > 0, groups, 10) == pytest.approx(100, rel=0.02)


def test_the_deepest_sure_category_is_chosen():
    top = TopK.from_dense(
        np.array([[0.5, 0.45, 0.05, 0], [0.5, 0.1, 0.39, 0.01], [0.5, 0, 0, 0.4], [0, 0, 0, 1]])
    )
    names = [*TAXONOMY.categories[0], None]
    codes, gathered = best_categories(top, TAXONOMY, 0.9)
    assert [names[code] for code in codes] == ["A > B", "A", "A", None]
    assert gathered.tolist() == pytest.approx([0.95, 0.99, 0.5, 0])


@pytest.mark.parametrize("products", [np.arange(640), np.arange(640) // 4])
def test_one_more_error_never_gets_more_accepted(products):
    groups, zeros = np.arange(640) // 16, np.zeros(640, int)
    truth, bounds = Truth(labels_of(640), zeros, groups, expected_clump(products, groups)), []
    for errors in range(30):
        correct = ~np.isin(np.arange(640), 17 * np.arange(errors))
        bounds.append(wilson_interval(correct.mean(), truth.effective_count(correct), 1.645)[0])
    assert bounds == sorted(bounds, reverse=True)
    spotless = top_of(np.ones(640, bool), np.full(640, 0.99))
    assert held_out(spotless, truth).shares(0.95) == [(1, 0)]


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


def test_a_spotless_record_gives_no_confidence_to_a_guess():
    def answers(best):
        top = TopK.from_dense(np.column_stack([best, (1 - best) / 2, (1 - best) / 2]))
        return top, calibration_inputs(top, np.zeros((len(best), 6)))

    slopes = fit_calibration(answers(np.full(300, 0.9995))[1], np.ones(300, bool), np.ones(300))
    guess, sure = calibrated(*answers(np.array([0.36, 0.9995])), slopes).scores[:, 0]
    assert guess < 0.5 and 0.99 < sure < 0.999


def test_each_exit_has_its_own_threshold_and_a_needless_stack_is_never_asked():
    random = np.random.default_rng(0)
    correct, confidence = honest(random, 20_000)
    poor, good = answer_of(correct, confidence), answer_of(np.ones(20_000, bool), confidence)
    policy = fit_policy(
        {"poor": poor, "good": good, "blend": good}, ["poor", "good"], truth_of(20_000)
    )
    assert (
        list(policy.exits) == ["poor", "good"] and policy.exits["good"] == 0 < policy.exits["poor"]
    )
