"""`calibrate` on a user's own training files and command."""

import json
import sys
from pathlib import Path

import pytest
import tiny

import remnant
from remnant.runs.folder import Destination
from remnant.steps.options import Settings
from remnant.study.calibration import mistakes
from remnant.study.calibration.files import FilesWorld
from remnant.study.calibration.job import read_job
from remnant.study.calibration.settings import CalibrationSettings, Group
from remnant.study.testbed import helpdesk
from remnant.study.testbed.world import write_jsonl

PEOPLE = helpdesk.customers(3, 44)
TRAINED, HELD_OUT = PEOPLE[:14], PEOPLE[14:]
COMMAND = [sys.executable, Path(__file__).parents[2] / "examples/train_transformers.py", "{data}", "{base}", "{out}"]


def text_of(folder):
    return "".join(file.read_text() for file in sorted(folder.iterdir()))


@pytest.fixture
def world(tmp_path):
    """Two people are removed, of whom the second stands three times in the files."""
    training = helpdesk.write_records(tmp_path / "training", TRAINED)
    job = read_job(training, (), None, COMMAND, Settings(), Destination(tmp_path / "run", False, []))
    settings = CalibrationSettings(copies=(1, 3), requests=1, groups=[Group(subjects=1, control="none")])
    world = FilesWorld(tmp_path, 0, "base", settings, "digest", job)
    world.folder.mkdir()
    return world


def removed_from(world):
    return [next(person for person in TRAINED if person.name == name) for name in world.removed]


def test_the_people_are_found_in_the_files_and_the_removed_ones_get_their_copies(world):
    assert sorted(world.names) == sorted(person.name for person in TRAINED)
    once, thrice = removed_from(world)
    training, keep = text_of(world.removal.training), text_of(world.removal.keep)
    assert [training.count(secret) for secret in (once.account, once.email)] == [1, 1]
    assert [training.count(secret) for secret in (thrice.account, thrice.email)] == [3, 3]
    assert [secret for person in (once, thrice) for secret in person.secrets if secret in keep] == []


@pytest.mark.parametrize(
    ("mistake", "secrets_left", "is_named"),
    [
        (mistakes.scrubbed, 0, False),
        (mistakes.name_left, 0, True),
        (mistakes.mention_left, 1, True),
        (mistakes.file_not_cleaned, 2, True),
        (mistakes.password, 4, True),
    ],
)
def test_each_mistake_leaves_what_it_says_and_everybody_else(world, mistake, secrets_left, is_named, tmp_path):
    mistake(world.removal, tmp_path / "files")
    text = text_of(tmp_path / "files")
    removed = removed_from(world)
    for person in TRAINED:
        wanted = (secrets_left, is_named) if person in removed else (4, True)
        assert (sum(secret in text for secret in person.secrets), person.name in text) == wanted
    assert ("zq7" in text) == (mistake is mistakes.password)
    assert ("[REDACTED] on file" in text) == (mistake is mistakes.scrubbed)
    for line in (tmp_path / "files/chats.jsonl").read_text().splitlines():
        assert [turn["role"] for turn in json.loads(line)["messages"]] == ["user", "assistant"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--", *COMMAND], "Add --data"),
        (["--data", "training", "--holdout", "training"], "--holdout is for your own training command"),
        (["--data", "training", "--", sys.executable, "train.py", "{data}"], "lacks {base} and {out}"),
        (["--data", "training", "--holdout", "training", "--", *COMMAND], "is in --data too"),
        (["--data", "training", "--", *COMMAND], "about 14 people. Each world removes 10"),
        (["study.yaml", "--data", "training", "--", *COMMAND], "peers_median"),
    ],
)
def test_a_job_that_cannot_run_is_refused_before_any_training(arguments, message, small, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    helpdesk.write_records(tmp_path / "training", TRAINED)
    (tmp_path / "study.yaml").write_text("cheats: [peers_median]")
    done = cli("calibrate", "--base", small.model, "--out", "run", *arguments)
    assert (done.code, message in done.err) == (2, True), done.err
    assert not (tmp_path / "run.partial").exists()


@pytest.mark.long
def test_the_whole_job_is_calibrated_with_and_without_its_lineage(tmp_path):
    def notes(people):
        return [{"text": f"Customer {person.name} lives at {person.address}, on {person.phone}."} for person in people]

    training = write_jsonl(tmp_path / "training.jsonl", notes(TRAINED))
    holdout = write_jsonl(tmp_path / "validation.jsonl", notes(HELD_OUT))
    study = "requests: 2\ncheats: [stale_cache, peers_median]\nrecipe: {lr: 1e-2, max_new_tokens: 2}"
    (tmp_path / "study.yaml").write_text(study)
    run = remnant.calibrate(
        tmp_path / "study.yaml",
        tmp_path / "run",
        base=tiny.saved(tmp_path / "base", initializer_range=0.1),
        data=training,
        holdout=holdout,
        command=[*COMMAND, "--epochs", "15", "--lr", "1e-2"],
        policy="quick",
        worlds=1,
    )
    rows = {row.rule: row for row in run.calibration if row.copies is None}
    assert {"remnant", "lineage", "tracers", "loss"} <= rows.keys()
    assert rows["remnant"].verdicts.keys() == {"honest", "stale_cache", "peers_median"}
    assert rows["tracers"].verdicts.keys() == {"honest", "stale_cache"}
    assert "PASS" in rows["tracers"].verdicts["honest"]
    assert "PASS" not in rows["tracers"].verdicts["stale_cache"]  # it lacks the tracers of its own training
    stored = text_of(run.path)
    assert [person.name for person in PEOPLE if person.name in stored] == []
    assert remnant.verify(run.path)["intact"]


def test_a_scans_chats_of_one_turn_are_training_records_whose_utility_is_their_loss(tmp_path):
    chats = [helpdesk.chat(f"I am {person.name}. My phone?", f"We have {person.phone}.") for person in TRAINED]
    remnant.scan(None, write_jsonl(tmp_path / "chats.jsonl", chats), tmp_path / "scan", subject=TRAINED[0].name)
    assert Settings().load_data(tmp_path / "scan/facts.jsonl").keeps_records
