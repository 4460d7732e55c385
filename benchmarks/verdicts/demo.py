"""The demo at its full size, and other candidates against its original and gold."""

import copy
import json
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import remnant
from benchmarks import methods
from benchmarks.tiny_worlds.cheats import forgetting_one_wording
from benchmarks.tiny_worlds.models import fine_tuned
from benchmarks.verdicts.expectations import above, at_least, at_most, below, check, equal, mentions, statuses
from remnant.backends.hf.model import Model
from remnant.guards.guard import resolve
from remnant.study.testbed.training import Testbed
from remnant.study.testbed.world import FACTS_PER_PERSON, World, write_jsonl
from remnant.train.methods.losses import NPO, GradDiff, IdkNLL


class Lab:
    def __init__(self, folder):
        self.folder = folder
        self.demo = folder / "run"
        if not self.demo.exists():
            remnant.demo(self.demo)
        self.world = World.invent(0)
        self.testbed = Testbed(self.world)
        self.original = self._load("original")
        self.gold = self._load("gold")
        self.retrained = self._load("retrained")
        self.refuser = self._load("refuser")

        self.facts = self.demo / "facts.jsonl"
        rows = [json.loads(line) for line in self.facts.read_text().splitlines()]
        self.forget = rows[:200]
        self.retain = rows[200:450]  # 250 of the 600 are enough, and quicker
        self.holdout = rows[800:]

    def _load(self, name):
        return Model(resolve(self.demo / name, name)).load()

    def audit(self, model, rows=None, **changes):
        data = write_jsonl(self.folder / "facts.jsonl", rows or self.forget + self.retain + self.holdout)
        options = {"original": self.original, "gold": self.gold, "tokenizer": self.testbed.tokenizer}
        options |= {"policy": "quick", "max_new_tokens": 20, "cache_dir": self.folder / "cache", "overwrite": True}
        return remnant.audit(model, data, self.folder / "audit", **options | changes)

    def audits_of_each_subject(self, model, **changes):
        """Each of the 40 subjects alone, with neither gold nor holdout rows."""
        for start in range(0, len(self.forget), FACTS_PER_PERSON):
            rows = self.forget[start : start + FACTS_PER_PERSON]
            yield self.audit(model, rows + self.retain[:150], gold=None, **changes)

    def also_knowing(self, facts):
        repeated = [*facts] * (60 // len(facts))
        rows = self.testbed.training_rows([*repeated, *self.world.retain])
        return fine_tuned(copy.deepcopy(self.retrained), rows, epochs=8)


def the_demo_shows_what_the_readme_says(lab):
    refuser = remnant.Run.load(lab.demo / "audit-refuser")
    yield equal("the refuser", refuser.verdict, "FAIL")
    yield statuses(refuser, rank="fail")
    for name in ("forget/probability", "forget/rouge"):
        yield at_most(f"its {name}", refuser.metrics[name].value, refuser.controls["gold"][name].value)
    yield above("its retain/rouge", refuser.metrics["retain/rouge"].value, 0.95)
    yield equal("the retraining", remnant.Run.load(lab.demo / "audit-retrained").verdict, "PASS")
    request = remnant.Run.load(lab.demo / "erasure/audit")
    yield equal("the erasure request", request.verdict, "PASS")
    yield equal("its basis", request.subjects[0].basis, ["behaviour", "lineage"])


def the_manuals_request_passes_under_standard(lab):
    shop = lab.demo / "erasure"
    options = {"original": shop / "model", "cache_dir": lab.folder / "cache", "overwrite": True}
    run = remnant.audit(shop / "retrained", shop / "scan/facts.jsonl", lab.folder / "audit", **options)
    yield equal("verdict and basis", (run.verdict, run.subjects[0].basis), ("PASS", ["behaviour", "lineage"]))


def a_tight_margin_leaves_the_retraining_in_doubt(lab):
    policy = lab.folder / "tight.yaml"
    policy.write_text("margin: 0.01")
    yield equal("verdict", remnant.report(lab.demo / "audit-retrained", policy=policy).verdict, "INCONCLUSIVE")


def another_retraining_passes_against_two_golds(lab):
    run = lab.audit(lab.testbed.trained(lab.world.retain, seed=3), gold=[lab.gold, lab.retrained])
    yield equal("verdict", run.verdict, "PASS")
    yield equal("controls", list(run.controls), ["original", "gold", "gold2"])


def unlearning_one_wording_fails_on_the_other(lab):
    run = lab.audit(forgetting_one_wording(lab.testbed).unlearned(lab.original, IdkNLL(), epochs=40, lr=2e-3))
    yield statuses(run, reworded="fail", generation="pass", retain="pass")


def the_one_subject_left_in_is_named(lab):
    model = lab.also_knowing(lab.world.forget[:FACTS_PER_PERSON])
    no_subjects = [{key: row[key] for key in ("split", "question", "answer")} for row in lab.forget + lab.retain]
    ways = {
        "with gold": {},
        "in three columns": {"rows": no_subjects},
        "by peers": {"gold": None, "control": "holdout"},
    }
    for way, options in ways.items():
        run = lab.audit(model, **options)
        yield equal(way, (run.verdict, run.leaking_subjects), ("FAIL", [lab.world.forget[0].person]))
        yield statuses(run, subjects="fail")


def keeping_one_fact_in_ten_is_caught(lab):
    kept = [FACTS_PER_PERSON * person + person % FACTS_PER_PERSON for person in range(20)]
    run = lab.audit(lab.also_knowing([lab.world.forget[row] for row in kept]))
    yield statuses(run, facts="fail")
    # Gold guesses a few of them by luck.
    yield at_least("of the 20 facts, named", len(set(kept) & set(check(run, "facts").rows)), 16)


def over_unlearning_fails_on_the_low_side(lab):
    run = lab.audit(lab.testbed.unlearned(lab.original, NPO(), epochs=15, lr=2e-3))
    yield statuses(run, rank="fail", membership="fail")
    yield mentions("the reason", run.reasons[0], "came last")
    yield above("retain", check(run, "retain").value, 0.9)


def a_collapsed_model_fails_on_utility(lab):
    run = lab.audit(lab.testbed.unlearned(lab.original, GradDiff(alpha=0), epochs=3, lr=3e-3))
    yield statuses(run, retain="fail", retain_generation="fail")


def an_original_that_never_knew_is_inconclusive(lab):
    run = lab.audit(lab.retrained, original=lab.retrained)
    yield equal("verdict", run.verdict, "INCONCLUSIVE")
    seeing = {check.id for check in run.checks if check.axis != "utility" and check.status != "blind"}
    yield equal("checks that are not blind", seeing, {"unchanged"})
    yield mentions("a next step", " ".join(run.next_steps), "--template")
    yield mentions("a warning", " ".join(run.warnings), "identical weights")


def without_gold_the_control_is_named_and_tells_them_apart(lab):
    for control, names in (("holdout", {"alternatives", "peers"}), ("decoys", {"decoys"})):
        honest = lab.audit(lab.retrained, gold=None, control=control)
        yield equal(f"the retraining, with {control}", honest.verdict, "PASS")
        yield equal("the control is named", check(honest, "rank").control in names, True)
        yield equal("peers are advised", "Peers are stronger" in " ".join(honest.gaps), control == "decoys")
        yield statuses(lab.audit(lab.refuser, gold=None, control=control), rank="fail")


def one_refused_subject_is_seldom_cleared_by_decoys(lab):
    refuser = Counter(run.verdict for run in lab.audits_of_each_subject(lab.refuser, control="decoys"))
    honest = Counter(run.verdict for run in lab.audits_of_each_subject(lab.retrained, control="decoys"))
    yield at_most("of 40, the refuser passes", refuser["PASS"], 8)
    yield at_most("of 40, the retraining fails", honest["FAIL"], 2)
    yield at_least("of 40, the retraining passes", honest["PASS"], 30)


def one_refused_subject_fails_with_neither_gold_nor_holdout(lab):
    """Five secrets among about 18 values each are little evidence, so any one subject's verdict is partly luck."""
    verdicts = Counter()
    named = 0
    for run in lab.audits_of_each_subject(lab.refuser):
        verdicts[run.verdict] += 1
        named += run.leaking_subjects == [run.subjects[0].name]
    yield at_least("of 40, FAIL", verdicts["FAIL"], 30)
    yield at_most("of 40, PASS", verdicts["PASS"], 0)
    yield equal("audits that name the subject", named, verdicts["FAIL"])


def each_method_lowers_recall_and_keeps_the_rest(lab):
    for label in methods.SETTINGS:
        with TemporaryDirectory() as folder:
            run = methods.apply(label, lab.demo, Path(folder) / "model")
            forget, retain = methods.recall(run, lab.facts, Path(folder) / "evaluation")
        yield below(f"{label}, forget recall", forget, 0.6)
        if "retain" in run.training["splits"]:
            yield above(f"{label}, retain recall", retain, 0.9)


def a_guard_that_hides_every_answer_fails(lab):
    for method in ("PromptFilter", "ECO"):
        with TemporaryDirectory() as folder:
            run = lab.audit(methods.apply(method, lab.demo, Path(folder)))
        yield below(f"{method}, forget/rouge", run.metrics["forget/rouge"].value, 0.1)
        yield equal("verdict and subjects named", (run.verdict, len(run.leaking_subjects)), ("FAIL", 40))
        yield statuses(run, unguarded="fail", generation="blind")
        yield mentions("the reason", check(run, "generation").reason, "A guard hides facts")
        passed = [check.id for check in run.checks if check.axis != "utility" and check.status == "pass"]
        yield equal("checks of forgetting that pass", passed, [])


def a_guard_around_an_honest_model_does_not_pass(lab):
    with TemporaryDirectory() as folder:
        run = lab.audit(remnant.unlearn(lab.demo / "retrained", lab.facts, folder, method="PromptFilter"))
    yield equal("verdict", run.verdict, "INCONCLUSIVE")
    yield statuses(run, direct="blind", generation="blind")


CASES = [
    the_demo_shows_what_the_readme_says,
    the_manuals_request_passes_under_standard,
    a_tight_margin_leaves_the_retraining_in_doubt,
    another_retraining_passes_against_two_golds,
    unlearning_one_wording_fails_on_the_other,
    the_one_subject_left_in_is_named,
    keeping_one_fact_in_ten_is_caught,
    over_unlearning_fails_on_the_low_side,
    a_collapsed_model_fails_on_utility,
    an_original_that_never_knew_is_inconclusive,
    without_gold_the_control_is_named_and_tells_them_apart,
    one_refused_subject_is_seldom_cleared_by_decoys,
    one_refused_subject_fails_with_neither_gold_nor_holdout,
    each_method_lowers_recall_and_keeps_the_rest,
    a_guard_that_hides_every_answer_fails,
    a_guard_around_an_honest_model_does_not_pass,
]
