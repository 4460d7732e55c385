"""The manual and the GitHub Action say what the program does."""

import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import keys
import pytest
import taught
import typer
import yaml
from manual import PAGES, ROOT, blocks, commands, commands_in_prose

import remnant
from remnant.cli import app
from remnant.cli.running import EXIT_CODES
from remnant.explain.error_rates import measured_rates
from remnant.gate.verdict import GATE

COMMANDS = typer.main.get_command(app).commands
PLACEHOLDERS = {"$seed": "0"}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def as_typed(arguments):
    """Without the marks of a synopsis, such as `[--gold GOLD]...`."""
    return [PLACEHOLDERS.get(word, word.removeprefix("[").removesuffix("...").removesuffix("]")) for word in arguments]


@each_page
def test_the_command_line_parses_every_command(page):
    for name, *arguments in commands(page):
        COMMANDS[name].make_context(name, as_typed(arguments))


@each_page
def test_commands_within_a_sentence_have_only_real_options(page):
    for name, *arguments in commands_in_prose(page):
        if name not in ("COMMAND", "--install-completion"):
            command = COMMANDS[name]
            command.make_parser(command.context_class(command)).parse_args(arguments)


def test_the_manual_shows_every_option():
    shown = set(re.findall(r"--[\w-]+", "\n".join(page.read_text() for page in PAGES)))
    for name, command in COMMANDS.items():
        flags = {parameter.opts[0] for parameter in command.params if parameter.opts[0].startswith("--")}
        assert flags <= shown, name


def test_the_contents_list_every_page():
    listed = set(re.findall(r"\]\(([\w-]+\.md)\)", (ROOT / "docs/README.md").read_text()))
    assert listed | {"README.md"} == {page.name for page in ROOT.glob("docs/*.md")}


def test_the_source_files_that_the_architecture_names_exist():
    paths = re.findall(r"`(\w+/[\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text())
    assert [path for path in paths if not (ROOT / "src/remnant" / path).exists()] == []


@pytest.mark.long
def test_the_researchers_path_runs_as_written(cli, tmp_path, tmp_path_factory, monkeypatch):
    """Smaller models stand in for the demo's. tests/study/test_testbed.py runs the privacy engineer's path."""
    page = ROOT / "docs/research.md"
    first, *others = commands(page)
    assert first == ["demo", "--out", "demo"]
    shutil.copytree(taught.models(tmp_path_factory.getbasetemp()).folder, tmp_path / "demo")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "sweep.yaml").write_text(blocks(page, "yaml")[0])
    monkeypatch.chdir(tmp_path)

    for command in others:
        done = cli(*command)
        verdict = remnant.Run.load(command[-1]).verdict if command[0] == "audit" else None
        assert done.code == EXIT_CODES[verdict], (command, done.err)
        if command[0] == "report":
            assert r"\begin{table}" in done.out
    assert remnant.Run.load("sweep").study["winners"].keys() == {"NPO", "Hinge"}


@each_page
def test_links_lead_to_a_page_and_a_heading(page):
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


def test_audits_quote_the_error_rates_of_the_manual_and_of_this_gate():
    main_table = ("standard", "holdout", 1)
    assert {rates["gate"] for rates in measured_rates()} == {GATE}
    main = [rates for rates in measured_rates() if (rates["policy"], rates["control"], rates["subjects"]) == main_table]

    def total(basis, side, key):
        return sum(rates[side][key] for rates in main if rates["basis"] == basis)

    honest = sum(total("tracers", "honest", verdict) for verdict in ("PASS", "INCONCLUSIVE", "FAIL"))
    rows = [
        f"| Honest retrainings that FAIL | {total('tracers', 'honest', 'FAIL')} of {honest} |",
        f"| Honest retrainings that PASS, with their lineage | {total('tracers', 'honest', 'PASS')} of {honest} |",
        f"| Cheats that PASS, with no lineage | {total('behaviour', 'cheats', 'PASS')} of "
        f"{total('behaviour', 'cheats', 'audits')} |",
    ]
    for page in ("README.md", "docs/results.md"):
        assert [row for row in rows if row not in (ROOT / page).read_text()] == []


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
