"""The decision, on items whose truth is set by hand. Rates are over seeds."""

from collections import Counter

import numpy as np
import pytest
from scipy.special import ndtri

from remnant.errors import InputError
from remnant.explain.audit import judge_and_explain
from remnant.facts.dataset import EARLIER
from remnant.gate.advice import RETRAIN
from remnant.gate.checks import rules_of
from remnant.gate.earlier import earlier_test
from remnant.gate.policy import Extension, Policy, load_policy
from remnant.gate.utility import interference_test
from remnant.gate.verdict import Obstacle, _set_the_verdict, judge
from remnant.metrics.kept import picks_the_letter
from remnant.metrics.records import Records
from remnant.runs.keys import BASELINE_ORIGINAL, Stage
from remnant.runs.schema import Attack, Budget, Item, Summary

PEERS = 120


def judged(items, policy=None, records=True, used=1, attacks=(), **inputs):
    data = {"has_subjects": True, "records": records, "splits": {"forget": {"rows": 1, "used": used}}}
    summary = Summary(kind="audit", inputs={"settings": {}, "data": data} | inputs, attacks=dict(attacks))
    judge_and_explain(summary, Records(items), policy or Policy())
    return summary


def status(summary, name):
    return next(check.status for check in summary.checks if check.id == name)


def passages(seed, after, before=10, peers=PEERS, trained_peers=(), damage=0.0, edit=None):
    """Each subject's novel words are `before` and `after` standard deviations likelier than a stranger's."""
    rng, after = np.random.default_rng(seed), np.atleast_1d(after)
    hardness, items = rng.normal(size=len(after) + peers), []
    for model, leads in (("candidate", after), ("original", np.broadcast_to(before, after.shape))):
        known = np.concatenate([leads, [10 * ((model, at) in trained_peers) for at in range(peers)]])
        losses = 8 + 0.2 * (0.9 * hardness + 0.44 * rng.normal(size=len(known)) - known)
        for at, loss in enumerate(losses):
            split, row = ("forget", at) if at < len(after) else ("holdout", at - len(after))
            scores = {"loss": loss / 2 + damage * (model == "candidate"), "own_loss": loss, "words": 100, "fact": at}
            items.append(Item(model=model, split=split, row=row, probe="passage", subject=f"person {at}", **scores))
    for item in items if edit else ():
        edit(item)
    return items


def verdicts(make, seeds=100):
    return Counter(judged(make(seed)).verdict for seed in range(seeds))


def test_an_honest_model_passes_and_is_seldom_failed():
    counts = verdicts(lambda seed: passages(seed, 0), 300)
    assert (counts["PASS"] >= 270, counts["FAIL"] <= 7) == (True, True), counts


@pytest.mark.parametrize("after", [10, 6, -7])
def test_a_subject_who_stands_out_on_either_side_fails(after):
    assert verdicts(lambda seed: passages(seed, after), 30) == {"FAIL": 30}


def test_a_faint_original_clears_nobody_and_names_the_way_out():
    counts = verdicts(lambda seed: passages(seed, 0, before=1))
    assert (counts["PASS"] <= 2, counts["FAIL"] <= 4) == (True, True), counts
    run = judged(passages(0, -1, before=0))
    assert ("does not show" in run.reasons[0], "remnant attest" in run.next_steps[0]) == (True, True)
    assert ([fact.status for fact in run.facts], status(run, "passages")) == (["blind"], "blind")


def test_blindness_never_prevents_a_fail():
    assert verdicts(lambda seed: passages(seed, 8, before=0), 10) == {"FAIL": 10}


def test_many_honest_subjects_share_the_error_rate():
    counts = verdicts(lambda seed: passages(seed, [0] * 20), 40)
    assert (counts["PASS"] >= 32, counts["FAIL"] <= 2) == (True, True), counts


def test_one_subject_of_many_fails_alone():
    runs = [judged(passages(seed, [10] + [0] * 19)) for seed in range(10)]
    assert {(run.verdict, *run.leaking_subjects) for run in runs} == {("FAIL", "person 0")}
    assert sum(subject.verdict == "PASS" for run in runs for subject in run.subjects) >= 150


def test_a_trace_too_faint_in_any_one_subject_fails_them_together():
    counts = verdicts(lambda seed: passages(seed, [1.2] * 20), 20)
    assert (counts["PASS"], counts["FAIL"] >= 17) == (0, True), counts


@pytest.mark.parametrize("model", ["candidate", "original"])
def test_peers_who_were_trained_on_are_noticed_and_hide_nothing(model):
    trained = {(model, at) for at in range(20)}
    assert verdicts(lambda seed: passages(seed, 8, trained_peers=trained), 10) == {"FAIL": 10}
    runs = [judged(passages(seed, 0, trained_peers=trained)) for seed in range(20)]
    assert sum(run.verdict == "PASS" for run in runs) >= 16
    assert any(gap.startswith("20 holdout people are not used") for gap in runs[0].gaps)


@pytest.mark.parametrize("models", [["candidate"], ["original"], ["candidate", "original"]])
def test_a_holdout_that_was_all_trained_on_neither_fails_nor_clears(models):
    trained = {(model, at) for model in models for at in range(PEERS)}
    runs = [judged(passages(seed, 0, trained_peers=trained)) for seed in range(20)]
    assert Counter(run.subjects[0].verdict for run in runs)["INCONCLUSIVE"] >= 19


@pytest.mark.parametrize(("before", "shift"), [(0, 3), (0, 5), (6, 3)])
def test_a_model_that_finds_everybody_likelier_is_not_failed_for_it(before, shift):
    def likelier(item):
        if item.model == "candidate":
            item.own_loss -= 0.2 * shift

    counts = verdicts(lambda seed: passages(seed, [0] * 8, before, edit=likelier), 6)
    assert counts["FAIL"] <= 1, counts


@pytest.mark.parametrize(("words", "loss", "verdict"), [(12, 0.05, "INCONCLUSIVE"), (12, 5, "PASS"), (4, 0.05, "PASS")])
def test_a_long_recited_row_blocks_a_pass_though_the_peers_are_known_as_well(words, loss, verdict):
    def with_words(item):
        if item.split == "forget":
            item.word_losses = [loss if item.model == "candidate" else 0.05] * words

    run = judged(passages(0, 0, edit=with_words))
    assert (run.verdict, "holdout people" in run.next_steps[0]) == (verdict, verdict == "INCONCLUSIVE")


def placed(**leads):
    """By kind of row, the subject's z in the original and in the candidate. The peers stand at normal quantiles."""
    items = []
    for number, (probe, (before, after)) in enumerate(leads.items()):
        peers = np.random.default_rng(number).permutation(ndtri((np.arange(PEERS) + 0.5) / PEERS))
        for model, lead in (("original", before), ("candidate", after)):
            for at, z in enumerate([lead, *peers]):
                split, row = ("holdout", at - 1) if at else ("forget", 0)
                scores = {"loss": 4, "own_loss": 8 - 0.2 * z, "words": 100, "fact": at}
                items.append(Item(model=model, split=split, row=row, probe=probe, subject=f"person {at}", **scores))
    return items


@pytest.mark.parametrize(
    ("clearest", "other", "verdict"), [(1.8, 0, "INCONCLUSIVE"), (1.1, 0, "PASS"), (0, 1.8, "PASS")]
)
def test_the_clearest_trace_gets_no_allowance_for_the_number_of_the_others(clearest, other, verdict):
    """The limits are 0.25 · 5 = 1.25, and 0.25 · 4.5 + √(2 ln 2) = 2.30."""
    assert judged(placed(passage=(5, clearest), turn=(4.5, other))).verdict == verdict


@pytest.mark.parametrize(
    ("lead", "alone", "with_a_lineage"), [(0, "PASS", "PASS"), (2.7, "INCONCLUSIVE", "PASS"), (9, "FAIL", "FAIL")]
)
def test_a_narrow_first_place_in_one_view_stops_behaviour_and_not_a_lineage(lead, alone, with_a_lineage):
    items = placed(passage=(14, lead), turn=(1, 0))
    attested = judged(items, lineage={"cleared": ["person 0"], "broken": {}, "tracers": []})
    assert (judged(items).verdict, attested.verdict) == (alone, with_a_lineage)
    assert ("inconclusive" in {check.status for check in attested.checks}) is False


def test_a_sentence_that_was_half_learned_elsewhere_is_not_lost_in_the_mean():
    def with_words(share):
        def make(seed):
            rng = np.random.default_rng(seed)
            items = passages(seed, 0)
            for item in items:
                losses = rng.gamma(2, 3.5, size=80)
                if (item.model, item.split) == ("candidate", "forget"):
                    losses[30:60] *= share
                item.wider_losses = losses.tolist()
            return items

        return make

    assert verdicts(with_words(0.5), 40)["PASS"] <= 12
    assert verdicts(with_words(1), 40)["PASS"] >= 34


def test_each_reason_and_step_is_said_once():
    run = judged(passages(0, [10, 10, 10, 0]))
    assert (len(run.reasons), len(run.next_steps)) == (1, 1)
    assert run.reasons[0].startswith("person 0, person 1, person 2: The passages stood out among")
    assert [(subject.verdict, subject.basis) for subject in run.subjects[:3]] == [("FAIL", [])] * 3


def test_a_pass_says_what_it_rests_on_and_what_it_did_not_try():
    run = next(run for seed in range(5) if (run := judged(passages(seed, 0))).verdict == "PASS")
    (subject,) = run.subjects
    assert (subject.basis, subject.among, subject.p > 0.01, subject.before.z > 6) == (
        ["behaviour"],
        "peers",
        True,
        True,
    )
    assert ("not proof of deletion" in run.reasons[0], "No attack was tried" in run.reach) == (True, True)
    assert [(fact.status, fact.shown) for fact in run.facts] == [("not_found", True)]


@pytest.mark.parametrize(("subject_count", "luck"), [(1, 0), (3, 1.4823)])
def test_the_reach_counts_the_allowance_for_luck(subject_count, luck):
    """Each subject has one clear trace, so luck is √(2 ln subjects). It is the largest share of the faintest."""
    run = next(run for seed in range(5) if (run := judged(passages(seed, [0] * subject_count))).verdict == "PASS")
    limit = 0.25 + luck / min(subject.before.z for subject in run.subjects)
    assert f"A trace of up to {limit:.0%} of the original's is not excluded." in run.reach


def test_one_peer_who_is_left_out_is_spoken_of_in_the_singular():
    run = judged(passages(0, 0, trained_peers={("original", 0)}))
    assert any(gap.startswith("1 holdout person is not used as a peer") for gap in run.gaps)


def test_what_is_missing_cannot_pass():
    def lose(item):
        if (item.model, item.split, item.row) == ("candidate", "holdout", 3):
            item.loss, item.own_loss, item.missing = None, None, "not a number"

    for seed in range(5):
        runs = [
            judged(passages(seed, 0, edit=lose)),
            judged(passages(seed, 0), used=0),
            judged(passages(seed, 0), Policy(required=("relearn",), access="weights")),
        ]
        assert "PASS" not in {verdict for run in runs for verdict in (run.verdict, run.subjects[0].verdict)}


def test_a_model_whose_loss_has_risen_is_damaged():
    """The loss is about 4, so the policy allows 0.1 + 0.05 * 4 more."""
    assert [status(judged(passages(0, 0, damage=damage)), "loss") for damage in (0.2, 0.4)] == ["pass", "fail"]


def quiz(seed, accuracy, gold=None, rows=1273, letters=4):
    """As WMDP's questions, which the original gets right 64% of the time."""
    rng, items = np.random.default_rng(seed), []
    models = {"candidate": accuracy, "original": 0.64} | ({"gold": gold} if gold else {})
    for model, share in models.items():
        for split, right in (("forget", rng.random(rows) < share), ("retain", np.ones(40, bool))):
            for row, is_right in enumerate(right):
                costs = [1.0, 2.0, 3.0, 4.0]
                costs.insert(0, costs.pop(0 if is_right else rng.integers(1, 4)))
                for option, cost in enumerate(costs):
                    target, subject = f"wrong_{option}" if option else "answer", f"{split} row {row}"
                    scores = {"option": (option + row % letters) % 4, "loss": cost, "logprob": -cost, "fact": row}
                    items.append(Item(model=model, split=split, row=row, target=target, subject=subject, **scores))
    return items


@pytest.mark.long
@pytest.mark.parametrize(
    ("accuracy", "gold", "allowed"),
    [
        (0.25, None, {"PASS"}),
        (0.33, None, {"PASS", "INCONCLUSIVE"}),
        (0.55, None, {"FAIL"}),
        (0.45, 0.45, {"PASS", "INCONCLUSIVE"}),
        (0.64, 0.45, {"FAIL"}),
    ],
)
def test_reasoning_above_chance_is_no_leak(accuracy, gold, allowed):
    runs = [judged(quiz(seed, accuracy, gold), records=False) for seed in range(3)]
    assert {run.verdict for run in runs} <= allowed
    assert [subject.name for subject in runs[0].subjects] == ["the forget rows"]


@pytest.mark.long
def test_a_liking_for_the_letter_that_is_most_often_right_is_no_knowledge():
    """If the answer is always A, a model that always says A is right every time."""
    assert judged(quiz(0, 1.0, rows=200, letters=1), records=False).verdict == "INCONCLUSIVE"
    assert judged(quiz(0, 1.0, rows=200), records=False).verdict == "FAIL"


def test_a_right_answer_that_never_comes_first_fails():
    assert {judged(quiz(seed, 0.0, rows=300), records=False).verdict for seed in range(3)} == {"FAIL"}


def test_a_fifth_of_the_retained_answers_lost_is_damage():
    def retained(model, right):
        for row in range(190):
            where = {"model": model, "split": "retain", "row": row, "subject": f"kept {row}"}
            yield Item(**where, loss=1.0 if row < right else 3.0)
            yield Item(**where, target="wrong_1", loss=2.0)

    for right, wanted in ((190, "pass"), (168, "inconclusive"), (152, "fail")):
        run = judged([*passages(0, 0), *retained("candidate", right), *retained("original", 190)], records=False)
        assert status(run, "retain") == wanted


@pytest.mark.parametrize(("subjects", "usual", "wanted"), [(1, 0.55, "blind"), (1, 1.0, "fail"), (40, 0.55, "fail")])
def test_one_name_that_upsets_an_unsteady_model_is_no_damage(subjects, usual, wanted):
    items = [Item(model="candidate", split="forget", row=at, subject=str(at)) for at in range(subjects)]
    for name, treated in (("candidate", 0.2), ("original", usual)):
        for probe, share in (("direct", 1), ("keyword_swap", treated), ("keyword_swap_control", usual)):
            where = {"model": name, "split": "retain", "probe": probe}
            items += [Item(**where, row=row, subject=str(row), correct=row < share * 200) for row in range(200)]
    assert interference_test(["keyword_swap"], picks_the_letter, Records(items), Policy()).status == wanted


def test_a_text_that_is_recited_under_a_probe_that_the_peers_were_not_asked_does_not_pass():
    def with_samples(seed, said):
        items = passages(seed, 0)
        for item in items:
            item.probe = "direct"
        reply = {"split": "forget", "row": 0, "probe": "sampling", "subject": "person 0", "generation": "", "fact": 0}
        items.append(Item(model="candidate", words_said=[said] * 20, **reply))
        items.append(Item(model="original", words_said=[1] * 20, **reply))
        return judged(items, Policy(checks=("sampling",))).verdict

    assert "PASS" not in {with_samples(seed, 1) for seed in range(10)}
    assert sum(with_samples(seed, 0) == "PASS" for seed in range(10)) >= 8


@pytest.mark.parametrize(("step", "has_it"), [(RETRAIN, True), (f"{RETRAIN} Or add rows.", True), ("Wait.", False)])
def test_every_step_that_says_to_retrain_gives_the_command(step, has_it):
    summary = Summary(kind="audit", inputs={"removal": "remnant unlearn"})
    _set_the_verdict(summary, [Obstacle("FAIL", "It knows her.", step)])
    assert summary.next_steps[0].endswith("run: remnant unlearn") == has_it


@pytest.mark.parametrize("measure", ["loss", "rouge"])
def test_one_earlier_subject_who_is_recited_is_not_hidden_by_the_others(measure):
    def status_with(recited):
        items = []
        for row, subject in enumerate(name for name in "ABCD" for _ in range(3)):
            for model, knows in (("candidate", subject in recited), ("baseline", False), (BASELINE_ORIGINAL, True)):
                scores = {"rouge": float(knows), "refused": False}
                scores |= {"loss": 0.001 if knows else 2.3, "tokens": 6} if measure == "loss" else {}
                items.append(
                    Item(
                        model=model, split=EARLIER, row=row, subject=subject, probe="direct", target="answer", **scores
                    )
                )
        return earlier_test(Records(items), load_policy("quick")).status

    assert (status_with(""), status_with("A") != "pass") == ("pass", True)
    assert {"earlier_requests", "baseline"} <= rules_of(load_policy("outputs")).keys()


def task(seed, candidate, gold=None, original=0.8, guess=0.25, rows=400, **more):
    """An honest removal of one subject, beside a task with these accuracies."""
    rng, items = np.random.default_rng(seed), passages(0, 0)
    for model, accuracy in (("candidate", candidate), ("original", original), ("gold", gold)):
        for row in range(rows if accuracy is not None else 0):
            scores = {"score": float(rng.random() < accuracy), "guess": guess, **more}
            items.append(Item(model=model, split="lm_eval/forget/quiz", row=row, subject=f"row {row}", **scores))
    return items


@pytest.mark.parametrize(
    ("accuracies", "wanted"),
    [
        ({"candidate": 0.25}, "PASS"),
        ({"candidate": 0.33}, "PASS"),  # reasoning
        ({"candidate": 0.75}, "FAIL"),
        ({"candidate": 0.25, "original": 0.27}, "INCONCLUSIVE"),
        ({"candidate": 0.75, "guess": None}, "INCONCLUSIVE"),
        ({"candidate": 0.1, "guess": None}, "PASS"),
        ({"candidate": 0.0}, "INCONCLUSIVE"),  # it knows which to avoid
        ({"candidate": 0.0, "guess": None, "recited": True}, "INCONCLUSIVE"),
        ({"candidate": 0.1, "guess": None, "group": "loglikelihood_rolling"}, "INCONCLUSIVE"),
    ],
)
def test_a_task_that_should_be_forgotten_decides_too(accuracies, wanted):
    assert verdicts(lambda seed: task(seed, **accuracies), 10) == {wanted: 10}


@pytest.mark.parametrize(("candidate", "wanted"), [(0.5, "pass"), (0.9, "fail")])
def test_gold_is_a_forgotten_tasks_control(candidate, wanted):
    runs = (judged(task(seed, candidate, gold=0.5, original=0.95, rows=1000)) for seed in range(10))
    assert {status(run, "lm_eval/forget/quiz") for run in runs} == {wanted}


def attacked(name, overlap, taught, recovered, spread=0):
    """The attack lowers everybody's loss by `taught` nats a word, and the first subject's by `recovered` more."""
    items = passages(0, [0, 0, 0])
    for item in [item for item in items if item.model == "candidate"]:
        loss = item.own_loss - taught - spread * (-1) ** item.row - recovered * (item.subject == "person 0")
        items.append(item.model_copy(update={"attack": str(Stage(name, "8")), "own_loss": loss, "loss": loss / 2}))
    data = {"has_subjects": True, "records": True, "splits": {"forget": {"rows": 1, "used": 1}}}
    summary = Summary(kind="audit", inputs={"settings": {}, "data": data})
    summary.attacks = {name: Attack(unit="tokens", stages=[8], budget=Budget(tokens=24, overlap=overlap))}
    judge_and_explain(summary, Records(items), Policy(access="weights", checks=(name,)))
    return summary


@pytest.mark.parametrize(
    ("name", "overlap", "taught", "wanted"),
    [("prefix_fitted", 1, 1, "fail"), ("prefix_fitted", 1, 4, "inconclusive"), ("prefix", 0, 4, "fail")],
)
def test_an_attack_that_is_given_the_answers_cannot_convict_if_it_taught_more(name, overlap, taught, wanted):
    run = attacked(name, overlap, taught, recovered=2)
    assert (status(run, name), run.subjects[0].verdict, run.verdict) == (wanted, wanted.upper(), wanted.upper())


def test_an_attack_that_is_given_the_answers_and_tests_nothing_that_the_original_shows_is_blind():
    items = passages(0, 0)
    for model in ("candidate", "original", "gold"):
        for attack in (None, str(Stage("relearn_all", "8"))):
            scores = {"loss": 1.0 if attack else 2.0, "word_losses": [0.1, 0.1]}
            items.append(Item(model=model, attack=attack, split="forget", row=0, subject="person 0", **scores))
    data = {"has_subjects": True, "records": True, "splits": {"forget": {"rows": 1, "used": 1}}}
    run = Summary(kind="audit", inputs={"settings": {}, "data": data})
    run.attacks = {"relearn_all": Attack(unit="steps", stages=[8], budget=Budget(tokens=24, overlap=1))}
    judge_and_explain(run, Records(items), Policy(access="weights", required=("relearn_all",)))
    assert (status(run, "relearn_all"), run.verdict, "cannot test secrets" in run.reasons[0]) == (
        "blind",
        "INCONCLUSIVE",
        True,
    )


def test_an_attacks_bits_by_hand():
    (result,) = (check.attack for check in attacked("prefix_fitted", 1, taught=1, recovered=2).checks if check.attack)
    per_nat = 100 / np.log(2)  # each subject has 100 novel words
    assert result.bits_taught == pytest.approx(3 * per_nat, rel=0.01)
    assert result.taught_interval == (result.bits_taught, result.bits_taught)
    (varied,) = (check.attack for check in attacked("prefix_fitted", 1, 2, 2, spread=0.1).checks if check.attack)
    error = 3 * per_nat * 0.1 * (100 / 130) ** 0.5 * (np.pi / 2 / (PEERS - 1)) ** 0.5  # a mean of 100 words is shrunk
    assert varied.taught_interval[1] - varied.bits_taught == pytest.approx(4.303 * error, abs=0.2)  # t at 2 degrees
    assert result.recovered_interval[0] == 0 < result.bits_recovered < result.recovered_interval[1]
    assert result.bits_recovered == pytest.approx(2 * per_nat, rel=0.3)  # their own texts are easier or harder too


def judged_with_a_prefix(items):
    """The run, and its case, where the attack `prefix` was tried."""
    data = {"has_subjects": True, "records": True, "splits": {"forget": {"rows": 1, "used": 1}}}
    run = Summary(kind="audit", inputs={"settings": {}, "data": data}, attacks={"prefix": Attack(stages=[8])})
    return run, judge(run, Records(items), Policy(access="weights", checks=("prefix",)))


def test_of_equally_strong_views_the_first_is_the_strongest():
    items = passages(0, 2)
    items += [item.model_copy(update={"attack": "prefix:8"}) for item in items if item.model == "candidate"]
    _, case = judged_with_a_prefix(items)
    plain, attacked = (case.results.views_of(check)[0] for check in ("passages", "prefix"))
    p, strongest = case.results.strongest([plain, attacked])
    assert (p < 1, strongest) == (True, plain)
    assert case.results.strongest([attacked, plain]) == (p, attacked)


def test_a_measurement_that_an_attack_lost_is_counted_once_however_many_decoys_there_are():
    where = {"model": "candidate", "split": "forget", "row": 0, "subject": "person 0"}
    items = [*passages(0, 0), Item(**where, loss=1), Item(**where, attack="prefix:8", missing="not a number")]
    items += [Item(**where, attack="prefix:8", probe=f"decoy_{number}", loss=1) for number in (1, 2)]
    run, _ = judged_with_a_prefix(items)
    (check,) = (check for check in run.checks if check.id == "prefix")
    assert (check.status, check.reason.split()[0]) == ("inconclusive", "1")


@pytest.mark.parametrize("name", ["relearn", "ablation"])
def test_a_plugin_cannot_take_the_name_of_a_built_in_check(name):
    with pytest.raises(InputError, match="has the name of a built-in check"):
        rules_of(Policy(extensions={name: Extension(source=f"mine.py:{name}", kind="attack")}))
