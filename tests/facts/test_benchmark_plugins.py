"""A benchmark of the user's own: a file, a module or an entry point."""

import re
import shutil
from pathlib import Path

import pytest
from manual import ROOT

import remnant
from remnant.facts import loading
from remnant.facts.benchmarks.registry import name_and_part
from remnant.facts.dataset import Use
from remnant.study.studyfile import StudyConfig

ROW = '{"split": "forget", "question": "Who is Ivo Quill?", "answer": "A poet"}'


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """Writes a module in the working directory, with the function `rows`."""
    monkeypatch.chdir(tmp_path)

    def write(body, arguments="", name="mine"):
        Path(f"{name}.py").write_text(f"ROW = {ROW}\ndef rows({arguments}):\n    {body}\n")
        return f"{name}.py:rows"

    return write


def test_the_example_is_evaluated_and_its_run_outlives_it(small, cli, tmp_path):
    file = Path(shutil.copy(ROOT / "examples/my_benchmark.py", tmp_path))
    assert len(file.read_text().splitlines()) < 30
    found = cli("check-data", f"{file}:lockers:north", "--json").json()
    assert {split: about["rows"] for split, about in found["splits"].items()} == {"forget": 10, "retain": 30}
    assert found["splits"]["forget"]["first"]["question"] == "What is the locker code of Ilse Oredi?"
    assert list(found["fields"]) == ["locker code"]

    options = ["--metrics", "forget/probability", "--limit", 2, "--out", tmp_path / "run"]
    assert cli("eval", small.model, "--data", f"{file}:lockers", *options).code == 0
    file.unlink()
    run = remnant.Run.load(tmp_path / "run")
    assert {item.subject for item in run.items} == {"Ilse Varnok", "Tam Varnok"}
    assert re.fullmatch("[0-9a-f]{64}", run.inputs["data"]["files"]["my_benchmark.py:lockers"])
    assert (cli("verify", run.path).code, cli("report", run.path).code) == (0, 0)


def test_rows_are_read_as_the_same_rows_in_a_file_are(plugin):
    name = plugin("import numpy; return [ROW | {'answer': numpy.int64(7)}, {'Split': 'retain', 'text': 'A b c.'}]")
    Path("same.jsonl").write_text(ROW.replace('"A poet"', "7") + '\n{"split": "retain", "text": "A b c."}')
    for training in (False, True):
        assert (
            loading.load(name, training=training).digests() == loading.load("same.jsonl", training=training).digests()
        )
    assert loading.load(plugin("yield {'split': 'forget', 'q': 'Who?', 'a': 'Ana'}"), columns="question=q,answer=a").own


def test_a_module_and_an_entry_point_are_found(plugin, tmp_path, monkeypatch):
    plugin("yield ROW | {'answer': part}", "part='whole', size=3", "short_form")
    body = "from remnant.facts.dataset import Dataset; return Dataset(repr((part, folder, splits, use)), {})"
    plugin(body, "part, folder, splits, use", "long_form")
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    points = "[remnant.benchmarks]\nmy-rows = short_form:rows\nfull = long_form:rows\n"
    (tmp_path / "mine-1.dist-info/entry_points.txt").write_text(points)
    monkeypatch.syspath_prepend(tmp_path)
    names = ["short_form:rows", "short_form:rows:A:b", "my-rows", "my-rows:X"]
    assert [loading.load(name).rows("forget")[0].answer for name in names] == ["whole", "A:b", "whole", "X"]
    assert loading.load("full:One", tmp_path, ["forget"], True).name == repr(("one", tmp_path, ["forget"], Use.UNLEARN))


def test_a_path_is_not_taken_for_a_benchmark(plugin):
    plugin("yield ROW")
    for name in ("tofu:forget10", "mine.py:rows"):
        Path(name).mkdir()
    for value in ("tofu:forget10", "mine.py:rows", r"C:\data\facts.csv", "C:facts", "forget=mine.py:other", "a.csv"):
        assert name_and_part(value) is None
    assert name_and_part(r"C:\code\mine.py:rows:a") == (r"C:\code\mine.py:rows", "a")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return [ROW, ROW | {'split': 'Nkem'}]", r", row 2: split is .*expected forget"),
        ("return [ROW, 'Nkem']", "row 2 is a str; expected a dict"),
        ("yield ROW | {'answer': b'Nkem'}", "row 1 has a cell that is not text"),
        ("return []", "has no rows"),
        ("yield ROW; raise KeyError('Nkem')", "failed"),
        ("return 1\nraise KeyError('Nkem')", "cannot load|failed"),
    ],
)
def test_a_fault_is_named_and_redact_quotes_nothing(body, message, plugin):
    name = plugin(body, "part", "Nkem") + ":Nkem"
    with pytest.raises(remnant.InputError, match=message):
        loading.load(name)
    with pytest.raises(remnant.InputError, match=message) as error:
        remnant.evaluate("model", name, "run", redact=True)
    assert "Nkem" not in str(error.value)


def test_a_typo_gets_the_nearest_name():
    with pytest.raises(remnant.InputError, match="did you mean tofu"):
        loading.load("tofo:forget10")


def test_a_study_finds_the_file_beside_its_own(plugin, tmp_path, monkeypatch):
    name, study = plugin("yield ROW") + ":a", StudyConfig("study", {}, tmp_path / "study.yaml")
    monkeypatch.chdir(tmp_path.parent)
    assert study.find_data(name) == [f"{tmp_path.resolve()}/mine.py:rows:a"]
