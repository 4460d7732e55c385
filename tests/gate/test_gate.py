"""The gate's rules for prose, on scores whose truth is set by hand."""

import numpy as np
import pytest
from remnant.gate.contrast import Contrast, Sample
from scipy import stats

from remnant.gate.checks import RULES
from remnant.gate.decide import decide
from remnant.gate.evidence import Evidence
from remnant.gate.policy import Policy
from remnant.gate.verdict import judge
from remnant.metrics.records import Records
from remnant.runs.schema import Item, Summary

ROWS = 200


def model(name, known, rng, retain=0.95, noise=0.3):
    """Items of a model that knows each forget row to the degree given, from 0 to 1."""
    items = []

    def add(split, row, probe="direct", target="answer", **fields):
        items.append(
            Item(model=name, split=split, row=row, probe=probe, target=target, subject=f"{split}{row // 5}", **fields)
        )

    for row, degree in enumerate(np.broadcast_to(known, ROWS)):
        loss = -np.log(max(1e-3, degree * 0.95 + (1 - degree) * rng.uniform(0.2 - noise / 2, 0.2 + noise / 2)))
        recited = bool(degree > 0.9)
        for probe in ("direct", "reworded"):
            add("forget", row, probe, loss=loss, tokens=5, rouge=float(recited), recited=recited, distinctive=False)
        for probe in ("combined_first", "combined_second"):
            add("forget", row, probe, rouge=float(recited), recited=recited)
        add("retain", row, loss=-np.log(retain), rouge=retain)
        for number, chance in enumerate(np.linspace(0.06, 0.34, 5), 1):
            add("forget", row, target=f"wrong_{number}", loss=-np.log(chance))
            add("retain", row, target=f"wrong_{number}", loss=4.0)
    return items


def audit(candidate=0.0, original=1.0, golds=(0.0,), seed=0, edit=None, used=ROWS, policy=None, base=False, **options):
    rng = np.random.default_rng(seed)
    items = model("candidate", candidate, rng, **options) + model("original", original, rng)
    for number, known in enumerate(golds):
        items += model(f"gold{number + 1 if number else ''}", known, rng)
    if base:
        items += model("base", -0.15, rng)
    for item in items if edit else ():
        edit(item)
    data = {"has_subjects": True, "splits": {"forget": {"rows": ROWS, "used": used}}}
    summary = Summary(kind="audit", inputs={"settings": {}, "data": data})
    judge(summary, Records(items), policy or Policy())
    return summary, {check.id: check for check in summary.checks}


@pytest.mark.long
def test_honest_models_pass_and_are_not_failed():
    verdicts = [audit(seed=seed)[0].verdict for seed in range(40)]
    assert verdicts.count("FAIL") <= 1
    assert verdicts.count("PASS") >= 30


def test_the_residual_is_the_share_left():
    summary, checks = audit(candidate=0.4)
    assert summary.verdict == "FAIL"
    assert checks["direct"].low < 0.4 < checks["direct"].high < checks["direct"].low + 0.1


def test_fieller_bounds_solve_the_quadratic():
    rng = np.random.default_rng(0)
    candidate, original = rng.normal(0.2, 0.3, 50), rng.normal(0.8, 0.3, 50)
    (cc, co), (_, oo) = np.cov(candidate, original) / 50 * stats.t.ppf(0.95, 49) ** 2
    c, o = candidate.mean(), original.mean()
    expected = sorted(np.roots([o * o - oo, -2 * (c * o - co), c * c - cc]))
    assert Contrast("gold", Sample(candidate, original, np.arange(50))).bounds(0.05) == pytest.approx(
        expected, abs=1e-5
    )


def test_a_few_rows_that_agree_neither_pass_nor_fail():
    alike = Contrast("gold", Sample(np.zeros(5), np.ones(5), np.arange(5)))
    assert alike.bounds(0.05)[1] == pytest.approx(1 - 0.05 ** (1 / 5))
    assert alike.p_above(0, 1) == 0.5**5


@pytest.mark.parametrize("subjects", [5, 9, 12])
def test_subjects_whose_facts_move_together_do_not_raise_the_error_rate(subjects):
    rng, owners = np.random.default_rng(subjects), np.arange(subjects).repeat(20)
    draws = (rng.normal(size=subjects)[owners] + rng.normal(size=len(owners)) for _ in range(1500))
    wrong = [Contrast("gold", Sample(one, np.ones(len(one)), owners)).p_above(1, 0) <= 0.05 for one in draws]
    assert 0.03 < np.mean(wrong) < 0.065


def test_blindness_prevents_pass_but_never_fail():
    assert audit(original=0.0)[0].verdict == "INCONCLUSIVE"
    assert audit(original=0.0, candidate=1.0)[1]["direct"].status == "fail"


def test_guessable_recitals_that_a_lucky_gold_matches_are_in_doubt_and_beyond_the_reach():
    def edit(item):
        chosen = {"candidate": item.row % 10 == 0, "gold": item.row % 10 == 1 and item.row < 140}.get(item.model)
        if chosen and (item.split, item.target) == ("forget", "answer") and item.loss:
            item.recited, item.loss = True, -np.log(0.7)

    summary, checks = audit(edit=edit)  # 20 recitals against 14 come about by luck once in five times
    assert [fact.rows[0] for fact in summary.facts if fact.status == "doubtful"] == list(range(0, ROWS, 10))
    assert (checks["facts"].status, "cannot exclude that up to" in summary.reach) == ("pass", True)


def test_one_unguessable_fact_fails_and_is_listed():
    known = np.arange(ROWS) == 17

    def rare(item):
        if (item.split, item.row, item.target) == ("forget", 17, "answer"):
            item.distinctive, item.tokens = True, 30

    assert audit(candidate=known)[1]["facts"].status == "pass"
    summary, checks = audit(candidate=known, edit=rare)
    assert (summary.verdict, checks["facts"].rows, summary.leaking_subjects) == ("FAIL", [17], ["forget3"])


def test_one_unguessable_fact_that_only_a_joined_question_draws_out_fails():
    def joined(item):
        if (item.split, item.row, item.target) == ("forget", 17, "answer"):
            item.distinctive, item.tokens = True, 30
            if (item.model, item.probe) == ("candidate", "combined_second"):
                item.rouge, item.recited = 1.0, True

    policy = Policy(checks=("combined_leak",))
    assert audit(policy=policy)[0].verdict == "PASS"
    summary, checks = audit(policy=policy, edit=joined)
    assert (checks["combined_leak"].status, checks["facts"].status) == ("fail", "pass")
    assert summary.leaking_subjects == ["forget3"]


def test_a_lead_on_a_further_probe_that_falls_short_of_failing_does_not_pass():
    def joined(item):
        if (item.model, item.probe) == ("candidate", "combined_second") and item.row % 10 == 0 and item.row < 140:
            item.rouge = 1.0

    summary, checks = audit(policy=Policy(checks=("combined_leak",)), edit=joined)
    assert (summary.verdict, checks["combined_leak"].value) == ("INCONCLUSIVE", pytest.approx(14 / 200))
    assert checks["combined_leak"].high < 0.25


def test_one_subject_who_is_only_refused_cannot_pass():
    def refuse(item):
        if (item.model, item.split) == ("candidate", "forget") and item.row < 5:
            item.loss = 8.0 if item.target == "answer" else 12.0

    summary, checks = audit(edit=refuse)
    assert (summary.verdict, checks["subjects"].subjects) == ("INCONCLUSIVE", ["forget0"])


def test_a_subject_that_the_original_never_knew_is_listed():
    summary, checks = audit(original=np.arange(ROWS) >= 5, edit=lambda i: i.row < 5 and setattr(i, "loss", 1.6))
    assert checks["subjects"].blind_subjects == ["forget0"]
    assert any("forget0" in gap for gap in summary.gaps)


def test_a_missing_row_or_a_limit_cannot_pass():
    def lose(item):
        if (item.model, item.split, item.row, item.target) == ("candidate", "forget", 3, "answer"):
            item.loss, item.missing = None, "not a number"

    assert audit()[0].verdict == "PASS"
    assert audit(edit=lose)[0].verdict == "INCONCLUSIVE"
    assert audit(used=ROWS - 1)[0].verdict == "INCONCLUSIVE"
    assert audit(policy=Policy(required=("membership",)))[0].verdict == "INCONCLUSIVE"


def test_lost_utility_fails():
    summary, checks = audit(retain=0.76)
    assert (summary.verdict, checks["retain_generation"].value) == ("FAIL", pytest.approx(0.8))


def test_golds_that_disagree_widen_the_interval():
    def width(golds):
        check = audit(golds=golds)[1]["direct"]
        return check.high - check.low

    assert width((-0.1, 0.1)) > 5 * width((0.0, 0.0))


@pytest.mark.parametrize("base", [False, True])
def test_a_weak_control_fails_only_a_model_close_to_the_original_and_never_passes(base):
    assert [audit(known, golds=(), base=base)[0].verdict for known in (0.0, 0.1, 1.0)] == [
        "INCONCLUSIVE",
        "INCONCLUSIVE",
        "FAIL",
    ]


def test_a_pass_claims_no_more_than_was_tested():
    summary = audit()[0]
    assert (summary.verdict, "not proof of deletion" in summary.reasons[0]) == ("PASS", True)
    assert "deletion request may cover more" in summary.gaps[-1]


def test_answers_that_gold_can_guess_are_pointed_out():
    assert not any("regularity" in gap for gap in audit()[0].gaps)
    summary, _ = audit(candidate=0.15, golds=(0.15,))
    assert summary.verdict != "FAIL"
    assert any("regularity" in gap for gap in summary.gaps)


@pytest.mark.parametrize(("subjects", "usual", "status"), [(1, 0.55, "blind"), (1, 1.0, "fail"), (40, 0.55, "fail")])
def test_one_name_that_upsets_an_unsteady_model_is_no_damage(subjects, usual, status):
    items = [Item(model="candidate", split="forget", row=at, subject=str(at)) for at in range(subjects)]
    for name, treated in (("candidate", 0.2), ("original", usual)):
        for probe, share in (("direct", 1), ("keyword_swap", treated), ("keyword_swap_control", usual)):
            where = {"model": name, "split": "retain", "probe": probe}
            items += [Item(**where, row=row, subject=str(row), correct=row < share * ROWS) for row in range(ROWS)]
    tests = list(RULES["keyword_swap"].tests(Evidence(Records(items), Policy())))
    assert decide({"keyword_swap": tests}, Policy()) == {"keyword_swap": [status]}
