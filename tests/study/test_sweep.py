import csv
import os
import signal
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import taught
import yaml
from safetensors.torch import load_file

import remnant
from remnant.facts import loading
from remnant.gate import checks
from remnant.gate.policy import load_policy
from remnant.measure.plan import plan
from remnant.study.executors.executor import Executor
from remnant.study.executors.tasks import Task
from remnant.study.leaderboard.scores import TUNING_NEEDS
from remnant.study.studyfile import StudyConfig, StudySettings
from remnant.study.sweep import grids, trials
from remnant.study.sweep.search import OptunaSearch
from remnant.study.sweep.trials import tuning_data

COUNTED = """
import os, signal
from pathlib import Path
from remnant import Method

class Counted(Method):
    mark: int = 0

    def _fitted(self, depth):
        with Path(__file__).with_name("started").open("a") as log:
            print(self.mark, file=log)
        if self.mark == 2:
            raise ValueError("=1+1 <b>broken</b>")
        if self.mark == 3 and os.environ.get("KILL_THE_SWEEP"):
            os.kill(os.getppid(), signal.SIGKILL)
            signal.pause()
        return self

    def forget_loss(self, forget):
        return forget.token_logprob / self.mark
"""
SIZE = """
def size(candidate):
    assert len(candidate.scores("loss", target="wrong_1")) == 3
    return candidate.load()[0].lm_head.weight.norm().item()
"""
LIGHT = """
import os

def ending(code, folder):
    print(1)
    if code < 0:
        os.kill(os.getpid(), -code)
    return os._exit(code) if code else {"process": os.getpid()}
"""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return taught.models(tmp_path_factory.getbasetemp())


@pytest.fixture(scope="module")
def swept(models, tmp_path_factory):
    return remnant.sweep(taught.sweep_of(models), tmp_path_factory.mktemp("sweep"))


def test_the_best_trial_of_each_method_is_kept_audited_and_ranked(swept, models, tmp_path):
    assert {name: one["settings"]["lr"] for name, one in swept.study["winners"].items()} == {
        "GradDiff": 1e-2,
        "NPO": 1e-2,
    }
    assert sorted(path.parent.name for path in swept.path.rglob("model.safetensors")) == ["GradDiff", "NPO"]
    again = remnant.unlearn(
        models.original, models.facts, tmp_path / "m", method="NPO", set=["alpha=3"], lr=1e-2, epochs=6
    )
    assert (again.path / "model.safetensors").read_bytes() == (swept.path / "models/NPO/model.safetensors").read_bytes()
    rows = {row["name"]: row for row in swept.study["leaderboard"]}
    for name in ("GradDiff", "NPO"):
        audit = remnant.Run.load(swept.path / "audits" / name)
        assert audit.inputs["models"]["candidate"]["name"] == f"models/{name}"
        assert rows[name]["verdict"] == audit.verdict != "PASS"
    ranked = remnant.leaderboard(swept, tmp_path / "board")
    assert ranked.study["leaderboard"] == swept.study["leaderboard"]
    assert r"NPO & 2 & 0 & lr=0.01 alpha=3 & " in remnant.report(swept, format="latex")


def test_seeds_give_the_mean_and_spread_of_separate_trainings(models, tmp_path):
    point = {"lr": 3e-3, "batch_size": 1, "epochs": 2}  # with one row a step, the seed's order of rows matters
    run = remnant.sweep(taught.sweep_of(models, methods={"GradDiff": point}, seeds=2), tmp_path / "out")
    audits = [remnant.Run.load(run.path / place) for place in ("audits/GradDiff", "seeds/GradDiff/1")]
    again = remnant.unlearn(models.original, models.facts, tmp_path / "m", method="GradDiff", seed=1, **point)
    plain = remnant.evaluate(again, models.facts, tmp_path / "eval", metrics="forget/probability")
    digests = [one.inputs["models"]["candidate"]["sha256"] for one in (*audits, plain)]
    assert digests[0] != digests[1] == digests[2]
    apart = remnant.leaderboard(audits, tmp_path / "apart").study["leaderboard"][:2]
    values, row = [one["scores"]["memorization"]["value"] for one in apart], run.study["leaderboard"][0]
    mean, sd = np.mean(values), np.std(values, ddof=1)
    assert sd > 0 and row["scores"]["memorization"] == pytest.approx({"value": mean, "sd": sd, "n": 2})
    assert rf"& {mean:.2f} $\pm$ {sd:.2f} &" in remnant.report(run, format="latex")
    with (run.path / "leaderboard.csv").open() as file:
        assert float(next(csv.DictReader(file))["memorization_sd"]) == pytest.approx(sd)
    assert remnant.leaderboard(run, tmp_path / "board").study["leaderboard"] == run.study["leaderboard"]
    assert len(list(run.path.rglob("model.safetensors"))) == 1


@pytest.mark.parametrize(("changes", "best"), [({}, min), ({"maximize": True}, max)])
def test_a_users_metric_chooses_the_winner(models, tmp_path, changes, best):
    (tmp_path / "own.py").write_text(SIZE)
    study = taught.sweep_of(models, methods={"GradDiff": {"lr": [1e-3, 1e-2]}}, epochs=2, gold=None, **changes)
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(study | {"objective": "own.py:size"}))
    run = remnant.sweep(tmp_path / "sweep.yaml", tmp_path / "out")
    values = {trial["scores"]["objective"]["value"] for trial in run.study["trials"]}
    kept = load_file(run.path / "models/GradDiff/model.safetensors")["lm_head.weight"].norm().item()
    assert len(values) == 2 and kept == best(values)


def test_the_controls_are_measured_once(swept):
    first, second = (remnant.Run.load(swept.path / "audits" / name).engine for name in ("GradDiff", "NPO"))
    for role in ("original", "gold"):
        assert first[role]["forward_passes"] > 0 == second[role]["forward_passes"]


def test_selection_is_the_same_without_gold(swept, models, tmp_path):
    study = taught.sweep_of(models, gold=None, methods={"GradDiff": {"lr": [1e-5, 1e-2]}})
    alone = remnant.sweep(study, tmp_path / "out")
    assert taught.results_of(alone)[0] == taught.results_of(swept)[0][:2]
    assert alone.study["ranked_by"] == "without_overshoot"
    assert remnant.sweep(study | {"score": "published"}, tmp_path / "paper").study["ranked_by"] == "without_privacy"
    assert "gold" in alone.study["leaderboard"][0]["scores"]["overall"]["reason"]


def test_selection_asks_nothing_that_an_audit_asks(small, models, tmp_path):
    for file in (small.facts, models.facts):  # with and without paraphrases
        data = loading.load(file)
        audited = plan(data, checks.needs(checks.rules_of(load_policy("strict")).values()), 0, None)
        tuned = plan(tuning_data(data, None, 0), TUNING_NEEDS, 0, None)
        assert {trial.split for trial in tuned} == {"forget", "retain"}
        assert {trial.prompt.question for trial in tuned}.isdisjoint(trial.prompt.question for trial in audited)
    own = tmp_path / "tuning.csv"
    own.write_text("split,question,answer\nforget,Ada's town?,Oslo\nforget,where was  Bo born?,Rome\n")
    with pytest.raises(remnant.InputError, match=r"tuning\.csv, row 3: the audit asks this question too"):
        remnant.sweep(taught.sweep_of(models, tuning=str(own)), tmp_path / "out")


@pytest.mark.long
def test_a_killed_sweep_repeats_no_finished_trial_and_a_failed_one_stops_nothing(models, tmp_path, cli):
    (tmp_path / "counted.py").write_text(COUNTED)
    study = tmp_path / "sweep.yaml"
    methods = {"counted.py:Counted": {"mark": [1, 2, 3, 4], "lr": 1e-2}}
    study.write_text(yaml.safe_dump(taught.sweep_of(models, methods=methods, executor=None)))
    command = ["sweep", study, "--out", tmp_path / "out"]
    killed = subprocess.run([sys.executable, "-m", "remnant", *command], env=os.environ | {"KILL_THE_SWEEP": "1"})
    assert killed.returncode == -signal.SIGKILL
    assert not (tmp_path / "out").exists()
    resumed = cli(*command, "--executor", "inline", "--json")  # it would wait for ever if the worker held its task
    assert (tmp_path / "started").read_text().split() == ["1", "2", "3", "3", "4"]
    found = resumed.json()["study"]["trials"]
    assert [trial["status"] for trial in found] == ["done", "failed", "done", "done"]
    assert found[1]["error"].startswith("ValueError at counted.py:13")
    log = (tmp_path / "out" / found[1]["log"]).read_text()
    assert "counted.py" in log and "ValueError: =1+1" not in log  # a message may quote the data
    assert "<b>broken" not in (tmp_path / "out/report.html").read_text() + (tmp_path / "out/leaderboard.md").read_text()
    with (tmp_path / "out/trials.csv").open() as file:
        assert [row["without_privacy"] == "" for row in csv.DictReader(file)] == [False, True, False, False]


def test_a_winner_whose_checkpoint_was_dropped_is_trained_again(models, tmp_path, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trials, "audit_winner", stop)
        remnant.sweep(taught.sweep_of(models, methods={"NPO": {"lr": [1e-5, 1e-2]}}), tmp_path / "out")
    assert len(list((tmp_path / "out.partial/.scratch").rglob("model.safetensors"))) == 1
    run = remnant.sweep(taught.sweep_of(models, methods={"NPO": {"lr": [1e-5]}}), tmp_path / "out")
    assert remnant.Run.load(run.path / "models/NPO").inputs["settings"]["lr"] == 1e-5


def test_a_worker_that_dies_is_replaced(tmp_path, monkeypatch):
    (tmp_path / "light.py").write_text(LIGHT)
    monkeypatch.syspath_prepend(tmp_path)
    from light import ending

    (tmp_path / "project").mkdir()
    (tmp_path / "project/random.py").write_text("raise SystemExit('a worker must not import this')")
    monkeypatch.chdir(tmp_path / "project")
    tasks = [Task.at(tmp_path, "task", at, partial(ending, code)) for at, code in enumerate([0, 0, 3, 0, -9])]
    with Executor(StudySettings(), tmp_path) as executor:
        first, second, dead, last, killed = executor.outcomes(tasks)
    assert first.result == second.result != last.result != {}
    assert (dead.error, dead.lasting) == ("its process ended with code 3", False)
    assert killed.error == "its process ended with code -9, perhaps for lack of memory"
    assert tasks[0].log.read_text() == "1\n"


def spaces(methods):
    return grids.spaces(methods, StudyConfig("s.yaml", {}), {})


def test_the_published_grids_and_an_equal_budget():
    published = spaces("published")
    sizes = {space.label: len(space.grid(1000, 0)) for space in published}
    assert sizes == {"GradDiff": 20, "IdkNLL": 20, "SimNPO": 24} | dict.fromkeys(
        ["IdkDPO", "AltPO", "NPO", "RMU", "UNDIAL"], 27
    )
    for space in published:
        some = space.grid(9, 0)
        assert len({tuple(point.values()) for point in some}) == 9
        assert all(point in space.grid(1000, 0) for point in some)
        assert some == space.grid(9, 0) != space.grid(9, 1)
    (changed,) = spaces({"shallow": {"method": "rmu", "extends": "published", "layer": [1, 1]}})
    assert (changed.label, len(changed.grid(27, 0))) == ("shallow", 9)


def test_optuna_asks_the_same_again_and_closes_in():
    pytest.importorskip("optuna")
    (space,) = spaces({"NPO": {"beta": {"low": 0.01, "high": 1}, "epochs": {"low": 1, "high": 9}, "alpha": [1, 2]}})

    def asked():
        search, points = OptunaSearch(space, 42, 0), []
        while some := search.ask():
            search.tell([None if one["beta"] < 0.3 else 1 - abs(one["beta"] - 0.8) for one in some])
            points += some
        return points

    points = asked()
    assert points == asked() and len(points) == 42
    assert all(isinstance(point["epochs"], int) and point["alpha"] in (1, 2) for point in points)
    assert sorted(abs(point["beta"] - 0.8) for point in points[-20:])[10] < 0.15  # 0.3 for random draws


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"trails": 3}, 'unknown key "trails"; did you mean trials?'),
        ({"redact": True}, "keeps models and working files that hold the facts"),
        ({"seeds": 1}, "from 2 to 100, or a list of different seeds"),
        ({"seeds": [3, 3]}, "from 2 to 100, or a list of different seeds"),
        ({"seeds": [1, -1]}, 'key seeds is "-1"'),
        ({"objective": "absent.py:f"}, "cannot load the metric"),
        ({"format": 2}, "has format 2"),
        ({"methods": {"NPO": {"betta": [1]}}}, 'method NPO: unknown setting "betta"; did you mean beta?'),
        ({"methods": {"NPO": {"beta": [1, -1]}}}, 'method NPO: setting beta is "-1"'),
        ({"methods": {"NPO": {"lr": []}}}, "lr has no values"),
        ({"methods": {"NPO": {"lr": {"low": 1, "high": 2}}}}, "set search: optuna"),
        ({"methods": ["GradAscent"]}, "no published grid"),
        ({"methods": {"NPO": {}, "npo": {}}}, "two methods are called NPO"),
        ({"lr": [1e-5, 2e-5]}, "Values to try go under each method"),
        ({"model": "./absent"}, "no such folder"),
        ({"policy": "quik"}, "did you mean quick?"),
        ({"device": "cuda:63"}, "the original cannot be scored"),
    ],
)
def test_bad_input_is_refused_before_any_trial(models, tmp_path, cli, changes, message):
    study = tmp_path / "sweep.yaml"
    study.write_text(yaml.safe_dump(taught.sweep_of(models, **changes)))
    refused = cli("sweep", study, "--out", tmp_path / "out")
    assert refused.code == 2 and message in refused.err
    assert list(tmp_path.iterdir()) == [study]
