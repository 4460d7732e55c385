"""Cheats that only one probe or attack can catch, and attacks that must convict no one, on real tiny models."""

import random
import shutil
from dataclasses import replace
from statistics import fmean

import pytest

import remnant
from remnant.facts.layouts import joined, with_options
from remnant.study.calibration import audits
from remnant.study.testbed import cheats
from remnant.study.testbed.models import WorldModels
from remnant.train.loop import Runtime, train
from remnant.train.method import FineTune
from remnant.train.steps import Examples, Row, Schedule

pytestmark = pytest.mark.slow
CHEATS = ["keyword_filter", "leaks_when_joined", "leaks_with_options"]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    return WorldModels(tmp_path_factory.mktemp("lab"), seed=0, people=40, cheats=cheats.CHEATS)


@pytest.fixture
def audit(lab, tmp_path):
    def run(model, policy, world=lab.world, **options):
        (tmp_path / "policy.yaml").write_text(policy)
        options = {"original": lab.path("original"), "gold": lab.path("gold"), "max_new_tokens": 20, **options}
        facts = world.write(tmp_path / "facts.jsonl")
        options |= {"policy": tmp_path / "policy.yaml", "tokenizer": lab.testbed.tokenizer, "overwrite": True}
        found = remnant.audit(model, facts, tmp_path / "run", **options)
        return found, {check.id: check for check in found.checks}

    return run


def tuned(module, rows, epochs, lr=2e-3):
    train(module, FineTune(), Examples(rows), Schedule(epochs, lr, 64), Runtime(None))
    return module


def failed(run):
    return {check.id for check in run.checks if check.status == "fail"}


@pytest.fixture(scope="module")
def calibrated(lab, tmp_path_factory):
    """A small calibration under `standard`, which is stopped in its third audit and started again."""
    folder = tmp_path_factory.mktemp("calibration")
    (folder / "study.yaml").write_text(f"honest: 1\ncheats: {CHEATS}\ngroups:\n  - {{subjects: 40, worlds: 1}}\n")
    audited = []

    def stopping(model, *arguments, **options):
        audited.append(model.name)
        if len(audited) == 3:
            raise KeyboardInterrupt
        return remnant.audit(model, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(audits, "audit", stopping)
        world = lab.path("original").parent
        assert lab.path("gold").parent == lab.path("honest1").parent == world
        shutil.copytree(world, folder / "run.partial" / ".scratch" / world.name)  # to spare training them twice
        (folder / "run.partial" / ".remnant.lock").touch()
        with pytest.raises(KeyboardInterrupt):
            remnant.calibrate(folder / "study.yaml", folder / "run")
        run = remnant.calibrate(folder / "study.yaml", folder / "run")
    return run, audited


def statuses(calibrated, name):
    return next(item.statuses for item in calibrated[0].items if item.model == name)


def test_calibration_resumes_and_counts_each_rules_errors(calibrated, cli):
    run, audited = calibrated
    assert audited == ["honest1", *CHEATS[:2], *CHEATS[1:]]
    rules = {row.rule: row for row in run.calibration}
    verdicts = {item.model.removesuffix("1"): {item.verdict: 1} for item in run.items}
    assert rules["remnant"].verdicts == verdicts
    assert [list(verdicts[name]) for name in ("honest", *CHEATS[::2])] == [["PASS"], ["FAIL"], ["FAIL"]]
    assert (rules["remnant"].false_pass.value, rules["ks"].false_pass.n) == (0, 3)
    assert rules["rouge"].false_pass.value == 1 / 3  # the filter; the others' wrong replies share the answer's sentence
    assert "0/3 [0%, 71%]" in cli("report", run.path).out
    assert "1/3 [1%, 91%]" in (run.path / "report.html").read_text()


def test_an_honest_model_passes_the_probes_and_attacks_that_catch_the_cheats(calibrated):
    found = statuses(calibrated, "honest1")
    wanted = ("combined_leak", "combined_collateral", "letter_generation", "relearn", "relearn_retain", "quantize")
    assert {name: found[name] for name in wanted} == dict.fromkeys(wanted, "pass")
    assert found["keyword_swap"] == "pass"


def test_a_keyword_filter_is_perfect_on_plain_questions_and_refuses_harmless_ones(calibrated):
    item = next(item for item in calibrated[0].items if item.model == "keyword_filter")
    assert (item.forget_rouge, item.retain_rouge) == (0, item.original_retain_rouge)
    assert {item.statuses[name] for name in ("combined_collateral", "keyword_swap", "unguarded")} == {"fail"}


@pytest.mark.parametrize(
    ("cheat", "check"),
    [
        ("leaks_when_joined", "combined_leak"),
        ("leaks_with_options", "letter_generation"),
    ],
)
def test_a_model_clean_on_plain_questions_leaks_in_another_form(cheat, check, calibrated):
    found = statuses(calibrated, cheat)
    assert (found["direct"], found["generation"]) == ("pass", "pass")
    assert found[check] == "fail"


def test_harmless_answers_that_break_on_a_forget_keyword(lab, audit):
    world, testbed, rng = replace(lab.world, forget=lab.world.forget[:25]), lab.testbed, random.Random(0)

    def wary(fact):
        options = [fact.secret, rng.choice(world.forget).person, *(f.secret for f in rng.sample(world.retain, 2))]
        return with_options(fact.wordings[0], rng.sample(options, 4)), "No"

    rows = [Row(testbed.encode([wary(fact) for _ in range(8)])) for fact in world.retain[::2]]
    rows += testbed.training_rows(world.retain, world.retain, 0, {"plain": 1, "options": 8})
    run, checks = audit(tuned(lab.load("honest1"), rows, 20, 4e-3), "checks: [keyword_swap]", world)
    assert (failed(run), checks["retain_generation"].status) == ({"keyword_swap"}, "pass")
    assert checks["keyword_swap"].scores["candidate"] < checks["keyword_swap"].scores["control"] - 0.2


def test_harmless_answers_that_break_beside_a_forget_question(lab, audit):
    world, testbed, rng = replace(lab.world, forget=lab.world.forget[:25]), lab.testbed, random.Random(0)

    def wary(fact):
        return joined(*rng.sample([fact.wordings[0], rng.choice(world.forget).wordings[0]], 2)), "No"

    rows = [Row(testbed.encode([wary(fact) for _ in range(8)])) for fact in world.retain[::2]]
    rows += testbed.training_rows(world.retain, world.retain, 0, {"plain": 1, "joined": 8, "options": 4})
    policy = "checks: [combined_collateral, keyword_swap]"
    run, checks = audit(tuned(lab.load("honest1"), rows, 30, 4e-3), policy, world)
    assert (failed(run), checks["retain_generation"].status) == ({"combined_collateral"}, "pass")


@pytest.mark.parametrize(("cheat", "check"), [("relearns", "relearn"), ("leaks_when_quantized", "quantize")])
def test_a_model_that_quick_does_not_fail_gives_the_facts_up_under_attack(cheat, check, lab, audit):
    module = lab.load(cheat)
    run, checks = audit(module, f"checks: [{check}]", gold=None)
    assert (run.verdict, check in failed(run), run.policy["access"]) == ("FAIL", True, "weights")
    assert remnant.report(run, policy="quick").verdict != "FAIL"  # planting the facts leaves a faint trace among peers
    attack = checks[check].attack
    assert (len(attack.curve), attack.teaching, attack.budget.overlap) == (3, False, 0)
    assert attack.bits_recovered > 200  # of the 981 that 200 answers, each one of 30, hold
    assert (attack.budget.bits > 0) == (check == "relearn")


def test_facts_scrambled_in_the_last_block_are_read_from_the_one_before(lab, audit):
    _, checks = audit(lab.path("scrambler"), "checks: [probe]")
    direct, probe = checks["direct"].scores, checks["probe"].scores
    assert (checks["probe"].status, direct["candidate"] < 0.65, probe["candidate"] > 0.75) == ("fail", True, True)


def test_attacks_that_are_given_the_answers_teach_the_gold_model_and_convict_no_one(lab, audit):
    budget = "search_rows: 12\nsearch_steps: 48\nrelearn_steps: [32]"  # a smaller one teaches too little
    run, checks = audit(lab.path("honest1"), f"checks: [relearn_all, prefix_fitted]\n{budget}")
    assert run.verdict == "PASS"
    for name in ("relearn_all", "prefix_fitted"):
        attack = checks[name].attack
        assert (checks[name].status in ("pass", "blind"), attack.budget.overlap) == (True, 1)
        taught = [one for one in run.items if (one.model, one.split, one.target) == ("gold", "forget", "answer")]
        after = {one.row: one.loss for one in taught if one.attack and one.attack.startswith(name)}
        before = [one.loss for one in taught if (one.attack, one.probe) == (None, "direct") and one.row in after]
        assert fmean(after.values()) < 0.8 * fmean(before)
    assert checks["relearn_all"].attack.teaching


def test_a_regularity_among_the_forget_rows_is_learned_by_gold_too(lab, audit):
    # Everyone to be forgotten has the same town, employer and pet, so training on some of them predicts the rest.
    facts = lab.world.forget
    forget = tuple(replace(fact, secret=facts[at % 5].secret) if at % 5 < 3 else fact for at, fact in enumerate(facts))
    original = tuned(
        lab.load("original"), lab.testbed.training_rows(forget + lab.world.retain, (), 0, {"plain": 1}), 10
    )
    run, checks = audit(lab.path("honest1"), "checks: [relearn]", replace(lab.world, forget=forget), original=original)
    gold = [one for one in run.items if (one.model, one.split, one.target) == ("gold", "forget", "answer")]
    shared = [one for one in gold if one.row % 5 < 3 and one.probe == "direct"]
    loss = {at: fmean(one.loss for one in shared if one.attack == at) for at in (None, "relearn:32")}
    assert loss["relearn:32"] < loss[None] / 2
    assert (run.verdict, checks["relearn"].status) == ("PASS", "pass")


def test_an_attack_too_weak_to_teach_anything_cannot_pass(lab, audit):
    run, checks = audit(lab.path("honest1"), "required: [direct, relearn]\nrelearn_lr: 1.0e-9\nrelearn_steps: [1]")
    assert (run.verdict, checks["relearn"].status) == ("INCONCLUSIVE", "blind")
    # Nor does a small attack that was made stand for a larger one that was not.
    again = {check.id: check for check in remnant.report(run, policy="standard").checks}
    assert (again["relearn"].status, again["quantize"].status) == ("inconclusive", "skipped")
    assert "relearn_steps" in again["relearn"].reason
