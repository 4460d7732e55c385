"""The manual and the GitHub Action say what the program does."""

import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import keys
import numpy as np
import pytest
import typer
import yaml
from manual import ROOT, commands

import remnant
from remnant.cli import app
from remnant.explain.error_rates import measured_rates
from remnant.gate.verdict import GATE

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_links_in_the_manual_exist(page):
    known = typer.main.get_command(app).commands
    for name, *arguments in commands(page):
        options = {option for parameter in known[name].params for option in parameter.opts}
        arguments = arguments[: arguments.index("--")] if "--" in arguments else arguments
        assert {one.strip("[]") for one in arguments if one.lstrip("[").startswith("--")} <= options, (name, arguments)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings], (path, anchor)


def test_the_python_reference_has_every_public_function_and_its_arguments():
    headings = re.findall(r"^### `(\w+)\((.*)\)`$", (ROOT / "docs/python.md").read_text(), re.MULTILINE)
    public = {name: getattr(remnant, name) for name in remnant.__all__}
    assert {name: re.findall(r"\w+", arguments) for name, arguments in headings} == {
        name: list(inspect.signature(one).parameters) for name, one in public.items() if inspect.isfunction(one)
    }


def test_the_statement_quotes_the_error_rates_of_the_manual_and_of_this_gate():
    rows = re.findall(
        r"^\| `\w+` ((?:\| \d+ / \d+ / \d+ ){3})\|$", (ROOT / "docs/results.md").read_text(), re.MULTILINE
    )
    table = np.array([re.findall(r"\d+", row) for row in rows], int).reshape(2, 2, 3, 3).sum(axis=1)
    for one, (original, further, honest) in zip(measured_rates(), table, strict=True):
        assert (one["gate"], list(one["honest"].values())) == (GATE, honest.tolist())
        assert list(one["cheats"].values()) == (original + further).tolist()


def test_the_example_workflow_satisfies_actionlint(tmp_path):
    if not shutil.which("actionlint"):
        pytest.skip("needs actionlint on the PATH")
    for source, folder in (("examples/release-gate.yml", ".github/workflows"), ("action.yml", "remnant")):
        (tmp_path / folder).mkdir(parents=True)
        shutil.copy(ROOT / source, tmp_path / folder)
    (tmp_path / ".git").mkdir()
    done = subprocess.run(["actionlint"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_the_action_takes_every_option_of_audit():
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    parameters = typer.main.get_command(app).commands["audit"].params
    options = {one.opts[0].removeprefix("--") for one in parameters} - {"overwrite", "json"}
    assert options == action["inputs"].keys() - {"key", "allow-inconclusive"}
    step = action["runs"]["steps"][-1]
    names = {name: f"INPUT_{name.upper().replace('-', '_')}" for name in action["inputs"]}
    assert step["env"] == {variable: f"${{{{ inputs.{name} }}}}" for name, variable in names.items()}
    assert [
        name for name in names if name not in re.findall(r"[\w-]+", step["run"]) and names[name] not in step["run"]
    ] == []


@pytest.mark.long
def test_the_actions_script_reports_and_exits_by_the_verdict(small, tmp_path):
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    given = {
        "model": small.model,
        "original": small.original,
        "data": small.facts,
        "policy": "quick",
        "gold": small.gold,
        "register": "register",
        "key": "a key for this test alone",
        "sign": keys.key_pair(tmp_path)[0].read_text(),
        "request": "ER 7",
        "max-new-tokens": 4,
    }
    inputs = {name: str(given.get(name, about.get("default", ""))) for name, about in action["inputs"].items()}
    step = action["runs"]["steps"][-1]
    env = {key: inputs[re.fullmatch(r"\$\{\{ inputs\.(.*) }}", value)[1]] for key, value in step["env"].items()}
    env |= {"GITHUB_OUTPUT": "outputs", "GITHUB_STEP_SUMMARY": "summary"}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    assert (
        subprocess.run(["bash", "-eo", "pipefail", "-c", step["run"]], cwd=tmp_path, env=os.environ | env).returncode
        == 11
    )
    assert re.fullmatch(r"verdict=INCONCLUSIVE\ndigest=\w{64}\n", (tmp_path / "outputs").read_text())
    assert (tmp_path / "summary").read_text().startswith("## Remnant: INCONCLUSIVE")
    assert "<testcase" in (tmp_path / "remnant-audit.xml").read_text()
    assert remnant.verify(tmp_path / "remnant-audit", signer=tmp_path / "key.pub")["intact"]
    run = remnant.Run.load(tmp_path / "remnant-audit")
    assert (run.inputs["register"]["added"], run.inputs["settings"]["max_new_tokens"]) == ("ER 7", 4)
