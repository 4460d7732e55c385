"""A study of several benchmarks, its table and its figures."""

import csv
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import taught
import yaml
from manual import ROOT

import remnant
from remnant.study.studyfile import StudyConfig
from remnant.study.sweep import experiment
from remnant.study.sweep.benchmark import SweepPlan


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return taught.models(tmp_path_factory.getbasetemp())


def other_split(models, file):
    """Of the three forget subjects, the first is kept."""
    file.write_text(models.facts.read_text().replace('"forget"', '"retain"', 1))
    return str(file)


def study_of(models, folder, **changes):
    study = taught.sweep_of(models, methods={"GradDiff": {"lr": 1e-2}, "NPO": {"lr": 1e-9}}, **changes)
    own = {"data": other_split(models, folder / "two.jsonl"), "gold": None, "metrics": ["forget/rouge"]}
    return study | {"benchmarks": {"three": study.pop("data"), "$two$": own}}


@pytest.fixture(scope="module")
def run(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("experiment")
    return remnant.sweep(study_of(models, folder), folder / "out")


def test_each_benchmark_is_its_own_sweep_and_has_its_own_columns(run, models, tmp_path):
    alone = remnant.sweep(taught.sweep_of(models, methods={"GradDiff": {"lr": 1e-2}, "NPO": {"lr": 1e-9}}), tmp_path)
    three, two = run.study["benchmarks"].values()
    assert (
        three["leaderboard"]
        == alone.study["leaderboard"]
        == remnant.Run.load(run.path / three["run"]).study["leaderboard"]
    )
    assert (two["columns"], len(three["columns"])) == (["forget/rouge"], 4)
    audit = remnant.Run.load(run.path / three["run"] / "audits/GradDiff")
    assert three["leaderboard"][0]["columns"]["forget/probability"] == audit.metrics["forget/probability"].model_dump()
    assert [(row["name"], row["rank"]) for row in run.study["ranking"]] == [("GradDiff", 1), ("NPO", 2)]
    assert remnant.verify(run.path)["intact"]

    header, _, *lines = (line for line in (run.path / "experiment.md").read_text().splitlines() if line[:1] == "|")
    assert "three: retain/rouge" in header and len(lines) == 4
    assert lines[-1].startswith("|  | gold |") and lines[-1].endswith("| missing | missing | missing |")
    with (run.path / "experiment.csv").open() as file:
        assert [row["benchmark"] for row in csv.DictReader(file)] == ["three"] * 4 + ["$two$"] * 3


def test_the_ranking_is_by_mean_rank_and_then_by_mean_score():
    def board(**places):
        rows = [{"name": k, "ranks": {"x": rank}, "scores": {"x": {"value": v}}} for k, (rank, v) in places.items()]
        return {"ranked_by": "x", "leaderboard": rows}

    boards = {"one": board(a=(1, 0.5), b=(2, 0.4), c=(3, 0.1)), "two": board(b=(1, 0.9), a=(2, 0.2))}
    ranking = experiment._ranking(["a", "b", "c"], boards)
    assert [list(row.values()) for row in ranking] == [["b", 1, 1.5], ["a", 2, 1.5], ["c", None, None]]


def test_figures_hold_the_runs_numbers_and_keep_names_as_text(run, cli, tmp_path):
    assert cli("report", run.path, "--figures", tmp_path).code == 0
    stem = tmp_path / "forgetting-against-utility-on-three"
    with stem.with_suffix(".csv").open() as file:
        _, first, *_ = csv.reader(file)
    scores = run.study["benchmarks"]["three"]["leaderboard"][0]["scores"]
    expected = [scores["utility"]["value"], *(scores["memorization"][key] for key in ("value", "low", "high"))]
    assert list(map(float, first[1:])) == expected
    assert first[0] in ElementTree.parse(stem.with_suffix(".svg")).getroot().itertext()
    assert stem.with_suffix(".pdf").read_bytes().startswith(b"%PDF") and len(list(tmp_path.iterdir())) == 6

    assert "add --overwrite" in cli("report", run.path, "--figures", tmp_path).err
    assert "inside a run" in cli("report", run.path, "--figures", run.path / "figures").err
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    remnant.report(run.path, figures=tmp_path, overwrite=True)
    assert before == {file: file.read_bytes() for file in tmp_path.iterdir()}


def test_an_audit_and_a_training_have_figures_too(models, tmp_path):
    remnant.report(models.original, figures=tmp_path / "training")
    remnant.report(ROOT / "tests/released/audit", figures=tmp_path / "audit")
    with (tmp_path / "training/training-loss.csv").open() as file:
        losses = [float(row["loss"]) for row in csv.DictReader(file)]
    assert losses == [step["loss"] for step in remnant.Run.load(models.original).training["curve"]]
    assert (tmp_path / "audit/attack-relearn.pdf").is_file()


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("absent.jsonl", r"benchmark second: .*absent"),
        ({"data": "x", "jobs": 2}, "jobs holds for the whole study"),
        ({"data": "x", "methods": {"NPO": {"bata": 1}}}, "benchmark second, method NPO.*did you mean beta"),
    ],
)
def test_a_fault_in_the_last_benchmark_is_found_before_the_first_is_trained(second, message, models, tmp_path):
    study = taught.sweep_of(models)
    with pytest.raises(remnant.InputError, match=message):
        remnant.sweep(study | {"benchmarks": {"first": study["data"], "second": second}}, tmp_path / "out")
    assert list(tmp_path.iterdir()) == []


def test_retrain_takes_the_studys_base_and_recipe_where_no_run_records_them(models, tmp_path):
    unrecorded = tmp_path / "unrecorded"
    unrecorded.mkdir()
    for file in models.original.iterdir():
        if file.name not in ("run.json", "lineage.json"):
            (unrecorded / file.name).write_bytes(file.read_bytes())
    study = taught.sweep_of(models, methods={"Retrain": {}}, epochs=None, recipe={"epochs": 3, "lr": 1e-3})
    for model, steps in ((unrecorded, 3), (models.original, 60)):
        out = remnant.sweep(study, tmp_path / f"{steps}", model=model, base=models.base).path
        assert len(remnant.Run.load(out / "models/Retrain").training["curve"]) == steps


def test_the_shipped_study_gives_each_method_the_same_budget():
    config = StudyConfig.read(ROOT / "benchmarks/baselines/tofu.yaml", "")
    budgets = {space.label: len(search.ask()) for space, search in SweepPlan.of(config, {"model": None}).searches}
    assert budgets.pop("Retrain") == 1 and len(budgets) >= 6 and len(set(budgets.values())) == 1


@pytest.mark.long
def test_the_manuals_paper_takes_under_60_lines(models, tmp_path):
    """A method with its own step, a sweep over two splits, a LaTeX table and a PDF figure, as the page prints them."""
    page = (ROOT / "docs/paper.md").read_text()
    method, study, commands = (
        re.search(rf"```{kind}\n(.*?)```", page, re.DOTALL)[1] for kind in ("python", "yaml", "sh")
    )
    assert len((method + study + commands).splitlines()) < 60
    assert method == (ROOT / "examples/my_projection.py").read_text()

    content = yaml.safe_load(study) | {"model": str(models.original), "max_new_tokens": 5, "executor": "inline"}
    for own, data in zip(
        content["benchmarks"].values(), (models.facts, other_split(models, tmp_path / "two.jsonl")), strict=True
    ):
        own |= {"data": str(data), "gold": str(models.gold)}
    (tmp_path / "my_projection.py").write_text(method)
    (tmp_path / "paper.yaml").write_text(yaml.safe_dump(content))
    script = f'remnant() {{ "{sys.executable}" -m remnant "$@"; }}\n{commands}'
    done = subprocess.run(["sh", "-ec", script], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr

    table = (tmp_path / "table.tex").read_text()
    assert table.count(r"\begin{table}") == 1 and "forget01: Verdict & forget05: " in table
    assert re.search(r"^\d & Projection & .* \$\\pm\$ .* in \d of 2 runs", table, re.MULTILINE)
    assert (tmp_path / "figures/forgetting-against-utility-on-forget05.pdf").read_bytes().startswith(b"%PDF")
