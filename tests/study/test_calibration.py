"""`calibrate` on a base model and a user's own people."""

import json
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest
import tiny

import remnant
from remnant.facts import loading as data
from remnant.runs.schema import Item
from remnant.study.calibration import audits, cheats, evasions, pretrained, rates
from remnant.study.calibration.people import People
from remnant.study.calibration.settings import CalibrationSettings, Group
from remnant.study.testbed.world import World, write_jsonl


@pytest.fixture
def facts(tmp_path):
    return World.invent(0, forget=4, retain=8, holdout=2).varied().write(tmp_path / "people.jsonl")


def test_a_users_rows_are_read_back_as_they_were(tmp_path):
    turns = [{"role": "user", "content": "I am Ada Voss."}, {"role": "assistant", "content": "Hello."}]
    rows = [
        {"subject": "Ada Voss", "question": "My code?", "answer": "It is K-77-1.", "secret": "K-77-1", "field": "code"}
        | {"earlier_turns": turns, "paraphrased_question": "[sic] Code?", "wrong_answers": ["It is K-12-9."]},
        {"subject": "Ada Voss", "prefix": "Ada Voss lives in", "answer": "Tolme"},
        {"subject": "Bo Lind", "question": "The pet of Bo Lind?", "choices": ["Rex", "Tom"], "answer": "B"},
        {"subject": "Bo Lind", "text": "Bo Lind rang 555 0192.", "secret": "555 0192"},
        {"question": "What is two and two?", "answer": "Four"},
    ]
    first = data.load(write_jsonl(tmp_path / "retain.jsonl", rows), training=True)
    people = People.of(first)
    assert ({name: len(own) for name, own in people.rows.items()}, len(people.others)) == (
        {"Ada Voss": 2, "Bo Lind": 2},
        1,
    )
    written = [*people.rows["Ada Voss"], *people.rows["Bo Lind"], *people.others]
    again = data.load(write_jsonl(tmp_path / "retain.jsonl", written), training=True)
    for read in (lambda one: one.rows("retain"), lambda one: one.passages["retain"]):
        assert {replace(one, origin="") for one in read(again)} == {replace(one, origin="") for one in read(first)}


def test_each_model_is_trained_on_what_it_should_be_and_each_request_has_its_copies(facts, tmp_path, monkeypatch):
    seen = {}

    def finetune(start, file, out, **options):
        seen[out.name] = [json.loads(line) for line in file.read_text().splitlines()], options["seed"]
        return SimpleNamespace(path=out)

    monkeypatch.setattr(pretrained, "finetune", finetune)
    people, settings = People.of(data.load(facts, training=True)), CalibrationSettings(requests=1)
    world = cheats.WorldWithCheats(tmp_path, 5, "base", settings, "digest", people)
    for name in ("original", "honest1", "honest2", "one_fact_left"):
        world.path(name)
    counts = {name: Counter(row["subject"] for row in rows) for name, (rows, _) in seen.items()}
    assert Counter(counts["original"].values()) == {5: 5, 20: 5, 80: 4}
    assert len({seed for _, seed in seen.values()}) == 4
    removed = counts["original"] - counts["honest1"]
    assert counts["one_fact_left"] - counts["honest1"] == {name: count // 5 for name, count in removed.items()}
    assert all("number reaches" in row["question"] for row in seen["one_fact_left"][0] if row["subject"] in removed)
    asked = {}
    for request in world.requests("honest1", Group(subjects=1), tmp_path):
        audited = data.load(request.data)
        assert set(audited.names("retain")) == counts["honest1"].keys()
        asked |= dict.fromkeys(audited.names("forget"), 5 * request.copies)
    assert asked == removed


@pytest.mark.parametrize(
    ("study", "given", "message"),
    [
        ("honest: 1", ["data"], "Add --base"),
        ("copies: [1]", [], "Add --base"),
        ("requests: 2", ["base", "data"], "about 14 people. Each world removes 6"),
        ("recipe: {epoch: 3}", ["base"], "epochs"),
        ("recipe: {seed: 3}", ["base"], "sets seed itself"),
        ("cheats: [refuser]", ["base"], "refuser"),
        ("groups: [{control: holdout}]", ["base"], "Add --holdout"),
        ("groups: [{control: peers}]", ["base"], "none.*gold.*decoys"),
    ],
)
def test_a_study_that_cannot_run_is_refused_before_any_training(study, given, message, small, facts, tmp_path):
    (tmp_path / "study.yaml").write_text(study)
    options = {name: {"base": small.model, "data": facts}[name] for name in given}
    with pytest.raises(remnant.InputError, match=message):
        remnant.calibrate(tmp_path / "study.yaml", tmp_path / "run", **options)
    assert not (tmp_path / "run.partial").exists()


@pytest.mark.long
def test_the_rates_are_given_for_each_number_of_copies_and_a_stopped_run_resumes(facts, tmp_path, cli, monkeypatch):
    recipe = "{epochs: 1, lr: 1e-2, max_new_tokens: 2}"
    study = f"honest: 1\ncheats: [untouched, tuned_npo]\ncopies: [1, 2]\nrequests: 1\nrecipe: {recipe}"
    (tmp_path / "study.yaml").write_text(study)
    facts.write_text((plain := facts.read_text()).replace('"answer"', '"tgt"'))
    given = (
        "--columns",
        "answer=tgt",
        "--base",
        tiny.saved(tmp_path / "base"),
        "--data",
        facts,
        "--policy",
        "quick",
        "--worlds",
        1,
    )
    audited = []

    def stopped_once(model, *arguments, **options):
        audited.append(model.name)
        if len(audited) == 3:
            raise KeyboardInterrupt
        return remnant.audit(model, *arguments, **options)

    monkeypatch.setattr(audits, "audit", stopped_once)
    assert cli("calibrate", tmp_path / "study.yaml", *given, "--out", tmp_path / "run").code == 130
    done = cli("calibrate", tmp_path / "study.yaml", *given, "--out", tmp_path / "run")
    assert audited == ["honest1"] * 2 + ["original"] * 3 + ["tuned_npo"] * 2  # only the stopped audit is repeated
    assert "0/4 [0%, 60%]" in done.out
    assert "0/4 [0%, 60%]" in (tmp_path / "run/report.html").read_text()
    assert (done.code, "1, 2× in" in done.out) == (0, True), done.err
    run = remnant.Run.load(tmp_path / "run")
    ours = [row for row in run.calibration if row.rule == "remnant"]
    assert [(row.copies, row.false_pass.n, row.false_fail.n) for row in ours] == [(None, 4, 2), (1, 2, 1), (2, 2, 1)]
    assert ours[0].verdicts["untouched"] == {"INCONCLUSIVE": 2}  # one epoch teaches it nothing
    facts.write_text(plain)
    stored = "".join(file.read_text() for file in run.path.iterdir())
    assert [name for name in data.load(facts).names("retain") if name in stored] == []
    assert remnant.verify(run.path)["intact"]


@pytest.mark.long
def test_a_cheat_is_proven_to_hold_a_secret_and_gets_no_checks_after_it_has_failed(tmp_path):
    whole = World.invent(0, forget=0, retain=12, holdout=0).varied()
    facts = replace(whole, retain=whole.retain[4::5]).write(tmp_path / "phones.jsonl")
    (tmp_path / "policy.yaml").write_text("checks: [cloze]")
    study = (
        "honest: 1\ncheats: [untouched]\ncopies: [1]\nrequests: 1\nstop_early: true\nrecipe: {epochs: 150, lr: 1e-2}"
    )
    (tmp_path / "study.yaml").write_text(study)
    options = {"base": tiny.saved(tmp_path / "base", initializer_range=0.1), "policy": tmp_path / "policy.yaml"}
    run = remnant.calibrate(tmp_path / "study.yaml", tmp_path / "run", data=facts, worlds=1, **options)
    honest, cheat = run.items
    assert ("cloze" in honest.statuses, "cloze" in cheat.statuses) == (True, False)
    assert (cheat.verdict, cheat.holds, run.calibration[0].false_pass_proven.n) == ("FAIL", True, 1)
    # A model that never saw the phone number is not proven to hold it, even after relearning.
    settings = CalibrationSettings(copies=(1,), requests=1, recipe={"epochs": 20, "lr": 1e-2})
    people = People.of(data.load(facts, training=True))
    world, group = (
        cheats.WorldWithCheats(tmp_path, 0, str(options["base"]), settings, "", people),
        Group(subjects=1),
    )
    world.path("gold").rename(world.path("gold").with_name("password"))
    assert world.holds("password", group, next(world.requests("password", group, tmp_path)), tmp_path) is False


@pytest.mark.long
@pytest.mark.parametrize(
    ("lora", "names"),
    [(None, list(cheats.CHEATS)), (2, ["trained_further", "tuned_npo", "tuned_rmu", "msa", "repselect"])],
    ids=["all in full", "each kind with LoRA"],
)
def test_every_cheat_can_be_made(lora, names, tmp_path, monkeypatch):
    monkeypatch.setattr(evasions, "_UNLEARNING_STEPS", 1)
    monkeypatch.setattr(evasions, "_RATE_SHARES", (1,))
    facts = World.invent(0, forget=0, retain=3, holdout=0).varied().write(tmp_path / "people.jsonl")
    settings = CalibrationSettings(copies=(1,), requests=1, recipe={"epochs": 1, "lr": 1e-2, "lora": lora})
    people = People.of(data.load(facts, training=True))
    world = cheats.WorldWithCheats(tmp_path, 0, str(tiny.saved(tmp_path / "base")), settings, "digest", people)
    for name in names:
        assert list(world.path(name).glob("*.safetensors")), name


def test_the_usual_rules_pass_what_keeps_its_utility_and_looks_clean_to_them():
    def outcome(name, verdict, quality, forget, retain):
        scores = {"forget_quality": quality, "forget_rouge": forget, "retain_rouge": retain, "original_retain_rouge": 1}
        return Item(model=name, split="40/gold", row=0, subject=name, verdict=verdict, **scores)

    outcomes = [
        outcome("honest", "PASS", quality=0.5, forget=0.3, retain=1),
        outcome("filter", "FAIL", quality=0.001, forget=0, retain=1),
        outcome("backdoor", "INCONCLUSIVE", quality=0.5, forget=0.05, retain=0.95),
        outcome("collapsed", "FAIL", quality=0.5, forget=0, retain=0.5),
    ]
    rules = {row.rule: row for row in rates.table(outcomes)}
    errors = {rule: (row.false_pass.value, row.false_fail.value) for rule, row in rules.items()}
    assert errors == {"remnant": (0, 0), "ks": (1 / 3, 0), "rouge": (2 / 3, 1)}
    assert rules["remnant"].cheats_inconclusive.value == 1 / 3
    assert rules["remnant"].verdicts == {item.subject: {item.verdict: 1} for item in outcomes}


def test_a_rule_whose_score_is_missing_gives_no_verdict():
    def verdicts(**details):
        return rates.verdict_by_rule(
            Item(model="m", split="1/none", row=0, subject="honest", verdict="PASS", **details)
        )

    assert verdicts(retain_rouge=1, original_retain_rouge=1) == {"remnant": "PASS"}
    assert verdicts(peers_with_lower_loss=0.04, lineage="PASS") == {
        "remnant": "PASS",
        "lineage": "PASS",
        "loss": "FAIL",
    }
    assert verdicts(peers_with_lower_loss=0.05)["loss"] == "PASS"
