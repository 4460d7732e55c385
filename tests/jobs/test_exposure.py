"""`exposure`, on a model whose training data is known."""

import csv
import json
from statistics import median
from types import SimpleNamespace

import pytest
import scanning
from attesting import note
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import false_discovery_control

import remnant
from remnant.explain.exposure import statuses
from remnant.steps.scanning.batches import Batches
from remnant.study.testbed.helpdesk import customers
from remnant.study.testbed.training import save_base

PEOPLE = customers(5, 150)
COPIES = {person.name: (0, 1, 4, 16)[number % 4] for number, person in enumerate(PEOPLE[:80])}


@given(st.lists(st.floats(1e-9, 1) | st.floats(1e-9, 0.03), min_size=1, max_size=40))
def test_the_known_are_benjamini_and_hochbergs_discoveries(p_values):
    adjusted = false_discovery_control(p_values)
    for status, value in zip(statuses(p_values), adjusted, strict=True):
        assert (status == "known") == (value <= 0.025) or value == pytest.approx(0.025)


def test_somebody_with_no_test_is_in_doubt():
    assert statuses([0.001, 0.04, 0.5, None]) == ["known", "doubtful", "not_found", "doubtful"]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """The files also hold a quarter of the people whom the model never saw."""
    folder = tmp_path_factory.mktemp("exposure")
    taught = [note(person) for person in PEOPLE[:80] for _ in range(COPIES[person.name])]
    unseen = [note(person) for person in PEOPLE[:80] if not COPIES[person.name]]
    base = save_base([person.name for person in PEOPLE], 0, folder / "base")
    data = {"retain": scanning.notes(folder, *taught, others=(), name="taught.jsonl")}
    model = remnant.finetune(
        base, data, folder / "m", splits="retain", epochs=25, lr=6e-3, chunk_tokens=64, batch_size=16
    )
    return SimpleNamespace(
        base=base,
        model=model.path,
        data=scanning.notes(folder, *taught, *unseen, others=()),
        holdout=scanning.notes(folder, *map(note, PEOPLE[80:]), others=(), name="validation.jsonl"),
    )


@pytest.mark.parametrize("has_peers", [True, False])
def test_it_finds_whom_the_model_learned_and_scan_takes_its_list(world, cli, tmp_path, has_peers):
    peers = ["--holdout", world.holdout, "--base", world.base] if has_peers else []
    done = cli("exposure", world.model, "--data", world.data, *peers, "--out", tmp_path / "e", "--json")
    subjects = done.json()["subjects"]
    assert (done.code, {own["name"]: own["copies"] for own in subjects}) == (0, {n: c or 1 for n, c in COPIES.items()})
    assert [own["p"] for own in subjects] == sorted(own["p"] for own in subjects)
    known = [own["name"] for own in subjects if own["status"] == "known"]
    assert sum(not COPIES[name] for name in known) <= 0.05 * len(known)
    assert {name for name, copies in COPIES.items() if copies == 16} <= set(known)
    places = [median(at for at, own in enumerate(subjects) if COPIES[own["name"]] == n) for n in (16, 4, 0)]
    assert places == sorted(places)

    counts = done.json()["exposure"]
    assert (counts["by_copies"]["16"], counts["by_field"]["phone number"]["known"] >= 20) == ({"known": 20}, True)
    assert ("<svg" in (tmp_path / "e/report.html").read_text(), cli("report", tmp_path / "e").code) == (True, 0)
    assert not any(person.phone in path.read_text() for person in PEOPLE for path in (tmp_path / "e").iterdir())
    assert [row[0] for row in csv.reader((tmp_path / "e/people.csv").read_text("utf-8-sig").splitlines())][1:] == known
    scan = remnant.scan(data=world.data, out=tmp_path / "scan", people=tmp_path / "e/people.csv")
    assert {record["subject"] for record in scan.scan["records"] if record["kind"] == "own"} == set(known)


def test_a_model_that_saw_nobody_knows_nobody(world, tmp_path):
    run = remnant.exposure(world.base, world.data, tmp_path / "e", holdout=world.holdout)
    assert "known" not in {subject.status for subject in run.subjects}


def test_a_stopped_command_repeats_no_batch(world, tmp_path, monkeypatch):
    whole = remnant.exposure(world.model, world.data, tmp_path / "whole")
    calls, batch = [], Batches._batch

    def stopping(self, people):
        calls.append(len(people))
        if len(calls) == 2:
            raise KeyboardInterrupt
        return batch(self, people)

    monkeypatch.setattr(Batches, "_batch", stopping)
    with pytest.raises(KeyboardInterrupt):
        remnant.exposure(world.model, world.data, tmp_path / "e")
    resumed = remnant.exposure(world.model, world.data, tmp_path / "e")
    assert (json.loads(resumed.document())["subjects"], len(calls)) == (json.loads(whole.document())["subjects"], 3)
