"""Erasure requests from the command line, with tiny models whose training files are known."""

import re
from types import SimpleNamespace

import pytest
from keys import key_pair

import remnant
from remnant.study.testbed.helpdesk import customers, write_records
from remnant.study.testbed.training import save_base, trained_on_files

pytestmark = pytest.mark.long
PEOPLE = customers(0)[:16]
HER = PEOPLE[0]
SUBJECTS = [HER, *PEOPLE[2:6]]  # the second customer has a note that mentions the first


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Five people share one scan and one retraining, and each is then audited alone."""
    folder = tmp_path_factory.mktemp("shop")
    files = write_records(folder / "training", PEOPLE)
    base = save_base([person.name for person in PEOPLE], 0, folder / "base")
    model = trained_on_files(files, base, 0, folder / "model")
    scan = remnant.scan(model, files, folder / "scan", subject=[person.name for person in SUBJECTS])
    retrained = trained_on_files(scan.path / "keep", base, 0, folder / "retrained")
    given = ["--original", model, "--data", scan.path / "facts.jsonl", "--policy", "quick"]
    return SimpleNamespace(model=model, scan=scan, retrained=retrained, given=given)


def test_the_scan_finds_her_facts_in_the_model_and_her_mention(shop):
    assert [(mention.subject, mention.file, mention.row) for mention in shop.scan.mentions] == [
        (HER.name, "notes.csv", 34)
    ]
    known = {fact.field for fact in shop.scan.facts if (fact.subject, fact.status) == (HER.name, "known")}
    assert {"phone number", "account number"} <= known


def test_most_requests_end_in_a_signed_statement_of_a_pass(shop, cli, tmp_path):
    """Luck makes a person stand out in about one honest audit in ten, so no single verdict is asserted."""
    private, public = key_pair(tmp_path)
    signed = [*shop.given, "--request", "ER-17", "--operator", "Privacy desk", "--sign", private]
    codes = {
        person: cli("audit", shop.retrained, *signed, "--subject", person.name, "--out", tmp_path / person.name).code
        for person in SUBJECTS
    }
    passed = [person for person in SUBJECTS if codes[person] == 0]
    assert len(passed) >= 3, codes
    assert list(codes.values()).count(10) <= 1

    for person in passed:
        run = remnant.Run.load(tmp_path / person.name)
        assert cli("verify", run.path, "--signer", public).code == 0
        page = cli("report", run.path, "--format", "statement").out
        hashes = [model["sha256"] for model in run.inputs["models"].values()]
        request = [person.name, "ER-17", "Privacy desk", run.created[:10], run.seal.sha256]
        for wanted in ("PASS. The tests below found", "No error rate has been measured", *request, *hashes):
            assert wanted in page
        assert re.search(r"phone number</td><td>1</td><td>In the model</td><td>Not found", page)
        assert not any(secret in page for secret in person.secrets)
        assert not re.search(r"(?i)residual|blind|decoy|line-up|gold", page)


def test_the_untouched_model_fails_and_its_statement_shows_no_secret(shop, cli, tmp_path):
    assert cli("audit", shop.model, *shop.given, "--subject", HER.name, "--out", tmp_path / "audit").code == 10
    assert remnant.Run.load(tmp_path / "audit").leaking_subjects == [HER.name]
    page = cli("report", tmp_path / "audit", "--format", "statement").out
    assert "Still in the model" in page
    assert not any(secret in page for secret in HER.secrets)
