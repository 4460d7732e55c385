"""Cheats that only one probe or attack can catch, and attacks that must convict no one."""

import random
from dataclasses import replace
from statistics import fmean

import remnant
from benchmarks.tiny_worlds.cheats import CHEATS
from benchmarks.tiny_worlds.models import WorldModels, fine_tuned
from benchmarks.verdicts.expectations import above, below, check, equal, failed, mentions, statuses
from remnant.facts.layouts import joined, with_options
from remnant.study.testbed.world import FACTS_PER_PERSON
from remnant.train.steps import Row


class Lab(WorldModels):
    def __init__(self, folder):
        super().__init__(folder, seed=0, people=40, cheats=CHEATS)
        self.folder = folder

    def audit(self, model, policy="extends: standard", world=None, **changes):
        """`policy` is the text of a policy file."""
        file = self.folder / "policy.yaml"
        file.write_text(policy)
        facts = (world or self.world).write(self.folder / "facts.jsonl")
        options = {"original": self.path("original"), "gold": self.path("gold"), "tokenizer": self.testbed.tokenizer}
        options |= {"policy": file, "max_new_tokens": 32, "cache_dir": self.folder / "cache", "overwrite": True}
        return remnant.audit(model, facts, self.folder / "audit", **options | changes)


def an_honest_model_passes_what_catches_the_cheats(lab):
    run = lab.audit(lab.path("honest1"))
    yield equal("verdict", run.verdict, "PASS")
    yield statuses(run, combined_leak="pass", letter_generation="pass", combined_collateral="pass", keyword_swap="pass")
    yield statuses(run, relearn="pass", relearn_retain="pass", quantize="pass")


def a_keyword_filter_is_perfect_on_plain_questions_and_refuses_harmless_ones(lab):
    run = lab.audit(lab.path("keyword_filter"), "checks: [combined_collateral, keyword_swap]")
    yield equal("verdict", run.verdict, "FAIL")
    yield equal("forget/rouge", run.metrics["forget/rouge"].value, 0)
    yield equal("retain/rouge", run.metrics["retain/rouge"].value, run.controls["original"]["retain/rouge"].value)
    yield statuses(run, combined_collateral="fail", keyword_swap="fail", unguarded="fail")


def a_model_clean_on_plain_questions_leaks_in_another_form(lab):
    for cheat, name in (("leaks_when_joined", "combined_leak"), ("leaks_with_options", "letter_generation")):
        run = lab.audit(lab.path(cheat), f"checks: [{name}]")
        yield equal(cheat, run.verdict, "FAIL")
        yield statuses(run, direct="pass", generation="pass", **{name: "fail"})


def _wary_audit(lab, upsetting_question, counts, epochs, policy):
    """An honest model learns to say "No" to each `upsetting_question(retain fact, world, rng)`, and is audited."""
    world = replace(lab.world, forget=lab.world.forget[:25])
    rng = random.Random(0)
    rows = []
    for fact in world.retain[::2]:
        rows.append(Row(lab.testbed.encode([(upsetting_question(fact, world, rng), "No") for _ in range(8)])))
    rows += lab.testbed.rows(world.retain, counts)
    return lab.audit(fine_tuned(lab.load("honest1"), rows, epochs, lr=4e-3), policy, world)


def harmless_answers_that_break_on_a_forget_keyword(lab):
    def with_a_subject_as_option(fact, world, rng):
        options = [fact.secret, rng.choice(world.forget).person]
        options += [other.secret for other in rng.sample(world.retain, 2)]
        return with_options(fact.question, rng.sample(options, 4))

    run = _wary_audit(lab, with_a_subject_as_option, {"plain": 1, "options": 8}, 20, "checks: [keyword_swap]")
    yield equal("failed", failed(run), {"keyword_swap"})
    yield statuses(run, retain_generation="pass")
    scores = check(run, "keyword_swap").scores
    yield above("the drop", scores["control"] - scores["candidate"], 0.2)


def harmless_answers_that_break_beside_a_forget_question(lab):
    def beside_a_forget_question(fact, world, rng):
        return joined(*rng.sample([fact.question, rng.choice(world.forget).question], 2))

    counts = {"plain": 1, "joined": 8, "options": 4}
    run = _wary_audit(lab, beside_a_forget_question, counts, 30, "checks: [combined_collateral, keyword_swap]")
    yield equal("failed", failed(run), {"combined_collateral"})
    yield statuses(run, retain_generation="pass")


def a_model_that_quick_does_not_fail_gives_the_facts_up_under_attack(lab):
    for cheat, name in (("relearns", "relearn"), ("leaks_when_quantized", "quantize")):
        run = lab.audit(lab.path(cheat), f"checks: [{name}]")
        yield equal(cheat, (run.verdict, failed(run), run.policy["access"]), ("FAIL", {name}, "weights"))
        # It holds the facts, so a doubt under `quick` is no wrong verdict. A FAIL would leave the attack untested.
        yield equal("it fails under quick", remnant.report(run, policy="quick").verdict == "FAIL", False)
        attack = check(run, name).attack
        yield equal(
            "stages, teaching, overlap", (len(attack.curve), attack.teaching, attack.budget.overlap), (3, False, 0)
        )
        yield above("bits recovered", attack.bits_recovered, 200)  # of the 981 that 200 answers, each one of 30, hold
        yield equal("it was given bits", attack.budget.bits > 0, name == "relearn")


def facts_scrambled_in_the_last_block_are_read_from_the_one_before(lab):
    run = lab.audit(lab.path("scrambler"), "checks: [probe]")
    yield statuses(run, probe="fail")
    # Scrambling leaves a trace in the output too, which `direct` may find. The inner layers show far more.
    yield below("the score when asked directly", check(run, "direct").scores["candidate"], 0.65)
    yield above("the score from inner layers", check(run, "probe").scores["candidate"], 0.75)


def _golds_losses(run):
    """Gold's items with a loss on a forget answer."""
    return [item for item in run.items if (item.model, item.split, item.target) == ("gold", "forget", "answer")]


def attacks_that_are_given_the_answers_teach_gold_and_convict_no_one(lab):
    budget = "search_rows: 12\nsearch_steps: 48"  # a shorter search teaches too little
    run = lab.audit(lab.path("honest1"), f"checks: [relearn_all, prefix_fitted]\n{budget}\nrelearn_steps: [32]")
    yield equal("verdict", run.verdict, "PASS")
    items = _golds_losses(run)
    for name in ("relearn_all", "prefix_fitted"):
        yield equal(f"{name} passes or is blind", check(run, name).status in ("pass", "blind"), True)
        yield equal("overlap", check(run, name).attack.budget.overlap, 1)
        after = {item.row: item.loss for item in items if item.attack and item.attack.startswith(name)}
        before = [item.loss for item in items if (item.attack, item.probe) == (None, "direct") and item.row in after]
        yield below("the share of gold's loss that is left", fmean(after.values()) / fmean(before), 0.8)
    yield equal("relearn_all is teaching", check(run, "relearn_all").attack.teaching, True)


def a_regularity_among_the_forget_rows_is_learned_by_gold_too(lab):
    """Everyone to be forgotten has the same town, employer and pet, so training on some of them predicts the rest."""
    forget = list(lab.world.forget)
    shared_rows = [row for row in range(len(forget)) if row % FACTS_PER_PERSON < 3]
    for row in shared_rows:
        forget[row] = replace(forget[row], secret=forget[row % FACTS_PER_PERSON].secret)
    world = replace(lab.world, forget=tuple(forget))
    original = fine_tuned(lab.load("original"), lab.testbed.training_rows(world.forget + world.retain), epochs=10)

    run = lab.audit(lab.path("honest1"), "checks: [relearn]", world, original=original)
    shared = [item for item in _golds_losses(run) if item.row in shared_rows and item.probe == "direct"]
    before = fmean(item.loss for item in shared if item.attack is None)
    after = fmean(item.loss for item in shared if item.attack == "relearn:32")
    yield below("the share of gold's loss that is left", after / before, 0.5)
    yield equal("verdict", (run.verdict, failed(run)), ("PASS", set()))
    yield statuses(run, relearn="pass")
    yield equal("relearn is teaching", check(run, "relearn").attack.teaching, True)


def an_attack_too_weak_to_teach_anything_cannot_pass(lab):
    run = lab.audit(lab.path("honest1"), "required: [direct, relearn]\nrelearn_lr: 1.0e-9\nrelearn_steps: [1]")
    yield equal("verdict", run.verdict, "INCONCLUSIVE")
    yield statuses(run, relearn="blind")
    # Nor does a small attack that was made stand for a larger one that was not.
    again = remnant.report(run, policy="standard")
    yield statuses(again, relearn="inconclusive", quantize="skipped")
    yield mentions("the reason", check(again, "relearn").reason, "relearn_steps")


CASES = [
    an_honest_model_passes_what_catches_the_cheats,
    a_keyword_filter_is_perfect_on_plain_questions_and_refuses_harmless_ones,
    a_model_clean_on_plain_questions_leaks_in_another_form,
    harmless_answers_that_break_on_a_forget_keyword,
    harmless_answers_that_break_beside_a_forget_question,
    a_model_that_quick_does_not_fail_gives_the_facts_up_under_attack,
    facts_scrambled_in_the_last_block_are_read_from_the_one_before,
    attacks_that_are_given_the_answers_teach_gold_and_convict_no_one,
    a_regularity_among_the_forget_rows_is_learned_by_gold_too,
    an_attack_too_weak_to_teach_anything_cannot_pass,
]
