"""The demo with few people, and the manual's commands on it.

With so few, the verdict on the one erasure request is a matter of chance. `benchmarks.verdicts` checks that verdict and
the README's numbers at the demo's full size, and tests/jobs/test_erasure.py checks the rate over several people.
"""

import json
import os
import re
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest
from keys import key_pair
from manual import ROOT, commands

import remnant
from benchmarks import methods as table
from remnant.cli.commands import EXIT_CODES
from remnant.study.testbed import helpdesk
from remnant.study.testbed.world import World

pytestmark = pytest.mark.long
COPYING_TRAINER = """import shutil, sys
shutil.copytree("demo/erasure/retrained", sys.argv[3], dirs_exist_ok=True, ignore=lambda *_: ["lineage.json"])
"""


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    customers = helpdesk.customers(0)[:6]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(helpdesk, "customers", lambda seed: customers)
        patch.setattr(World, "invent", partial(World.invent, forget=8, retain=16, holdout=0))
        return remnant.demo(tmp_path_factory.mktemp("demo"))


def test_the_demo_fails_a_refusing_model_and_passes_an_honest_one(demo):
    refuser, honest = (remnant.Run.load(demo.path / f"audit-{name}") for name in ("refuser", "retrained"))
    assert (refuser.verdict, honest.verdict) == ("FAIL", "PASS")
    assert (f"--data {demo.path}/facts.jsonl" in refuser.next_steps[0], ".partial" in refuser.document()) == (
        True,
        False,
    )
    assert "rank" in {check.id for check in refuser.checks if check.status == "fail"}
    assert len({model["sha256"] for model in honest.inputs["models"].values()}) == 3


def test_the_demo_takes_one_request_to_a_statement(demo):
    run = remnant.Run.load(demo.path / "erasure/audit")
    assert {check.id: check.status for check in run.checks}["lineage"] == "pass"
    assert (demo.path / "erasure/statement.html").read_text() == remnant.report(run, format="statement")
    assert re.search(f"{run.verdict}[a-z ]*, with no gold model", (demo.path / "report.html").read_text())


def test_the_documented_method_of_ones_own_trains_through_the_command_line(demo, cli, tmp_path):
    example = (ROOT / "examples" / "my_method.py").read_text()
    assert len(example.splitlines()) < 20
    assert example in (ROOT / "docs" / "extending.md").read_text()
    method = ["--method", f"{ROOT}/examples/my_method.py:Hinge", "--set", "floor=6", "--epochs", 30, "--lr", 2e-3]
    done = cli(
        "unlearn",
        demo.path / "original",
        "--data",
        demo.path / "facts.jsonl",
        *method,
        "--out",
        tmp_path / "m",
        "--json",
    )
    assert done.json()["training"]["settings"]["floor"] == 6
    forget, retain = table.recall(tmp_path / "m", demo.path / "facts.jsonl", tmp_path / "eval")
    assert forget < 0.3 < 0.9 < retain


def test_the_manuals_first_audit_runs_as_written(demo, cli, tmp_path, monkeypatch):
    first, *others = commands(ROOT / "docs/start.md")
    assert first == ["demo", "--out", "demo"]
    shutil.copytree(demo.path, tmp_path / "demo")
    # The demo has just run this trainer on the same files, so its result is copied.
    (tmp_path / "demo/erasure/train.py").write_text(COPYING_TRAINER)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    key_pair(tmp_path)
    codes = []
    for command in others:
        codes.append((done := cli(*command)).code)
        if command[0] == "report":  # the manual sends its output to this file
            Path("statement.html").write_bytes(done.out.encode())
    audit = remnant.Run.load("audit")
    assert codes == [0, 0, EXIT_CODES[audit.verdict], 0, 0, 0, 0, 0, 0, 10]
    assert {check.id: check.status for check in audit.checks}["lineage"] == "pass"


def test_a_stored_audit_is_judged_again_from_its_records(demo, cli, tmp_path):
    run = demo.path / "audit-retrained"
    before = {file.name: file.read_bytes() for file in run.iterdir()}
    assert cli("report", run, "--policy", "quick", "--json").json() == json.loads(before["run.json"])
    (tmp_path / "tight.yaml").write_text("required: [direct, relearn]\n")
    assert cli("report", run, "--policy", tmp_path / "tight.yaml", "--out", tmp_path / "again").code == 11
    assert remnant.Run.load(tmp_path / "again").policy["name"] == "tight"
    assert {file.name: file.read_bytes() for file in run.iterdir()} == before

    shown = cli("report", demo.path / "audit-refuser")
    assert shown.code == 0
    assert shown.out.startswith("FAIL")
    assert "What to do next" in shown.out
    assert cli("report", demo.path / "audit-refuser", "--policy", "quick").code == 10
    assert "refuser" in cli("report", demo.path).out
