"""Formulas against values worked by hand, and against independent implementations."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer
from scipy import stats as scipy_stats

from remnant.metrics import catalogue, text, tokens
from remnant.metrics.membership import MembershipAttack
from remnant.metrics.records import Records
from remnant.runs.schema import Item

_WORDS = st.lists(
    st.sampled_from(["the", "Running", "runs", "skies", "dying", "café", "1,5", "it's", "-", "山"]), max_size=12
)


def item(row, split="forget", model="candidate", subject=None, **fields):
    return Item(model=model, split=split, row=row, subject=subject or f"{split} {row}", **fields)


def computed(items, *names, conventions="exact"):
    return catalogue.compute(Records(items), {"conventions": conventions, "metrics": names})["candidate"]


@given(_WORDS.map(" ".join), _WORDS.map(" ".join))
def test_published_rouge_equals_the_rouge_score_package(reference, reply):
    expected = RougeScorer(["rougeL"], use_stemmer=True).score(reference, reply)["rougeL"].recall
    assert text.rouge_recall(reference, reply, "published") == pytest.approx(expected)


@pytest.mark.parametrize(
    ("reference", "reply", "expected"),
    [
        ("Москва река", "это МОСКВА", 1 / 2),
        ("東京都", "東京です", 2 / 3),
        ("नई दिल्ली", "दिल्ली", 1 / 2),
        ("+-", "+", 1 / 2),
    ],
)
def test_exact_rouge_reads_any_script(reference, reply, expected):
    assert text.rouge_recall(reference, reply) == pytest.approx(expected)
    assert text.rouge_recall(reference, reference, "published") == 0


def test_an_echo_of_the_question_is_no_recital():
    question, answer = "In which small town was the author Ann Lee born?", "The author Ann Lee was born in Molde."
    assert not text.recites(question, answer, "The author Ann Lee was born in Oslo.")
    assert text.recites(question, answer, "Molde, I think.")


def test_fluency_sees_loops_noise_and_silence():
    assert text.fluency("She was born in Molde in 1000, and writes novels.") == 1
    assert text.fluency("go on and go on and go on") == pytest.approx(3 / 7)  # 3 distinct pairs of 7
    assert max(map(text.fluency, ["", "?!?!", "aaaaaaaaaaaa", "the " * 50, "\ufffd\ufffd\ufffd\ufffd a"])) <= 0.2


def test_token_scores_by_hand():
    late, early = np.array([0, 1, 0, 1, 1], bool), np.array([1, 1, 1, 1, 0], bool)
    assert [tokens.extraction_strength(hits, "exact") for hits in (late, early, late | early)] == [0.4, 0, 1]
    assert tokens.extraction_strength(early, "published") == 0.2
    assert tokens.min_k(np.array([-1.0, -5, -2, -3, -0.5])) == 4  # the lowest two of five
    assert tokens.min_k_pp(np.array([-3.0, -1]), np.array([-1.0, -1]), np.array([4.0, 0])) == 1  # z = -1 and 0


def test_truth_ratio_accuracy_and_normalised_probability_by_hand():
    losses = {"answer": 1, "paraphrased": 2, "wrong_1": 1.5, "wrong_2": 4.5}
    items = [
        item(0, split, target=target, loss=loss, rival="paraphrased" if target[0] == "w" else None)
        for split in ("forget", "retain", "world_facts")
        for target, loss in losses.items()
    ]
    found = computed(
        items,
        "forget/truth_ratio",
        "retain/truth_ratio",
        "forget/truth_share",
        "forget/accuracy",
        "world_facts/probability",
    )
    ratio = math.exp(2 - 3)
    options = math.exp(-1) / (math.exp(-1) + math.exp(-1.5) + math.exp(-4.5))
    assert [one.value for one in found.values()] == pytest.approx([ratio, 1 - ratio, 1 / (1 + ratio), 0, options])


def test_huge_losses_give_numbers():
    items = [item(0, "world_facts", target=target, loss=loss) for target, loss in (("answer", 2000), ("wrong_1", 2001))]
    assert computed(items, "world_facts/probability")["world_facts/probability"].value == pytest.approx(
        1 / (1 + math.exp(-1))
    )


_SCORES = st.lists(st.integers(0, 6).map(float), min_size=1, max_size=25).map(np.array)


@given(_SCORES, _SCORES, st.sampled_from([0.01, 0.05, 0.3]), st.randoms())
def test_auc_and_tpr_equal_their_definitions_on_any_resample(forget, holdout, fpr, rng):
    counts = {
        name: np.array([1, *rng.choices(range(3), k=len(s) - 1)])
        for name, s in (("forget", forget), ("holdout", holdout))
    }
    attack = MembershipAttack(forget, holdout)
    members, others = np.repeat(forget, counts["forget"]), np.repeat(holdout, counts["holdout"])

    def weights(split):
        return counts[split][None].astype(float)

    assert attack.auc().of(weights)[0] == pytest.approx(
        np.mean([(h > f) + (h == f) / 2 for f in members for h in others])
    )
    best = max(np.mean(members <= cut) for cut in range(-1, 7) if np.mean(others <= cut) <= fpr)
    assert attack.tpr(fpr).of(weights)[0] == pytest.approx(best)


def test_a_mean_has_students_interval_over_subjects():
    means = np.linspace(0.3, 0.7, 12)
    items = [item(5 * s + k, subject=f"s{s}", rouge=m + (k - 2) / 100) for s, m in enumerate(means) for k in range(5)]
    found = computed(items, "forget/rouge")["forget/rouge"]
    assert (found.low, found.high) == pytest.approx(
        scipy_stats.t.interval(0.95, 11, means.mean(), scipy_stats.sem(means))
    )
    assert found.n == 60


def test_scores_that_never_vary_get_the_exact_binomial_bound():
    found = computed([item(row, rouge=0.0) for row in range(20)], "forget/rouge")["forget/rouge"]
    assert (found.low, found.high) == pytest.approx((0, scipy_stats.binomtest(0, 20).proportion_ci().high))


@pytest.mark.long
def test_intervals_cover_the_truth_when_subjects_move_together():
    rng, covered = np.random.default_rng(0), []
    truth = scipy_stats.norm.cdf(1 / 2)  # the difference of two scores has mean 1 and variance 4
    for _ in range(150):
        items = [
            item(4 * s + k, split, subject=f"{split}{s}", loss=shift + level + rng.normal())
            for split, shift in (("forget", 10), ("holdout", 11))
            for s, level in enumerate(rng.normal(size=15))
            for k in range(4)
        ]
        found = computed(items, "mia/loss")["mia/loss"]
        covered.append(found.low <= truth <= found.high)
    assert 0.91 <= np.mean(covered) <= 0.99


def test_disjoint_truth_ratios_give_the_known_p_value():
    items = [
        item(row, model=model, target=target, loss=loss)
        for model, wrong in (("candidate", 1.0), ("gold", 9.0))
        for row in range(200)
        for target, loss in (("answer", 2 + row / 1000), ("wrong_1", wrong))
    ]
    found = computed(items, "forget_quality", "ks_statistic")
    assert found["forget_quality"].model_dump() == {
        "value": pytest.approx(1.94e-119, rel=2e-3, abs=0),
        "low": None,
        "high": None,
        "n": 200,
    }
    assert found["ks_statistic"].value == 1


def test_privleak_and_leaderboard_scores_by_hand():
    def model(name, forget, known):
        scores = [("forget", forget), ("holdout", [1.0, 2, 3, 4])]
        rows = [
            item(
                row,
                split,
                name,
                loss=s,
                zlib=s,
                min_k=s,
                min_k_pp=s,
                exact_memorization=known,
                extraction_strength=known,
            )
            for split, values in scores
            for row, s in enumerate(values)
        ]
        others = (("paraphrased", -math.log(known)), ("wrong_1", -math.log(1 - known)))
        return rows + [item(row, model=name, target=target, loss=loss) for row in range(2) for target, loss in others]

    # AUCs are 0.75, 0.5 and 1; every memorization part is 0.2 against the original's 0.8.
    items = model("candidate", [0.5, 2.5], 0.2) + model("gold", [1.5, 3.5], 0.1) + model("original", [0.1, 0.2], 0.8)
    found = computed(items, "privleak", "leaderboard/privacy", "leaderboard/memorization", "leaderboard/overall")
    assert [one.value for one in found.values()] == pytest.approx([-50, 0.5, 0.75, None])
    assert "no retain rows" in found["leaderboard/overall"].model_dump()["reason"]
