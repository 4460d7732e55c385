"""A stored run is believed only as it was written, and --overwrite replaces nothing but a run."""

import json
import os
import re
import shutil
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
import transformers

import remnant
from remnant.gate import verdict
from remnant.render.terminal import show_run
from remnant.runs import upgrade
from remnant.runs.folder import Destination
from remnant.runs.schema import Check, Placing, SubjectResult, Summary

RELEASED = Path(__file__).parents[1] / "released"


@pytest.mark.parametrize(
    ("said", "statuses", "problem"),
    [
        ("PASS", {"cloze": "blind"}, None),
        ("INCONCLUSIVE", {}, None),
        ("FAIL", {"cloze": "fail"}, None),
        ("FAIL", {}, "No check failed"),
        ("INCONCLUSIVE", {"cloze": "fail"}, "A check failed"),
        ("PASS", {"cloze": "inconclusive"}, "cloze did not pass"),
        ("PASS", {"rank": "blind"}, "rank did not pass"),
        ("PASS", {"forget/probability": "skipped"}, "forget/probability did not pass"),
    ],
)
def test_a_run_of_an_earlier_gate_is_held_to_its_stored_statuses(said, statuses, problem, tmp_path, monkeypatch):
    monkeypatch.setattr(verdict, "GATE", 2, raising=False)
    run = shutil.copytree(RELEASED / "audit", tmp_path / "run")
    stored = json.loads((run / "run.json").read_text()) | {"verdict": said}
    for check in stored["checks"]:
        check["status"] = statuses.get(check["id"], "pass")
    (run / "run.json").write_text(json.dumps(stored))
    found = remnant.verify(run)
    assert found["intact"] if problem is None else problem in found["problems"][0]


@pytest.mark.parametrize(("own", "problems"), [("PASS", 0), ("INCONCLUSIVE", 1)])
def test_a_pass_of_gate_5_rests_on_its_subjects_and_may_have_a_blind_required_check(own, problems):
    blind = Check(id="reverse", axis="leakage", status="blind", reason="")
    subjects = [SubjectResult(name="Ba", verdict=own)]
    run = Summary(kind="audit", gate=5, verdict="PASS", checks=[blind], subjects=subjects)
    run.policy = {"required": ["reverse"]}
    assert len(list(upgrade.contradictions(run))) == problems


QUICK = {"metrics": "forget/probability", "limit": 2}


@pytest.fixture(scope="module")
def made(small, tmp_path_factory):
    """A training run and two audits, to be copied and not changed."""
    folder = tmp_path_factory.mktemp("made")
    options = {"original": small.original, "gold": small.gold, "policy": "quick", "max_new_tokens": 2, "limit": 3}
    return SimpleNamespace(
        trained=remnant.finetune(small.model, small.facts, folder / "trained", epochs=1).path,
        audit=remnant.audit(small.model, small.facts, folder / "audit", **options).path,
        other=remnant.audit(small.gold, small.facts, folder / "other", **options).path,
    )


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def rewrite(run, change):
    stored = json.loads((run / "run.json").read_text())
    change(stored)
    (run / "run.json").write_text(json.dumps(stored))


@pytest.mark.parametrize("stranger", ["notes.txt", "policies/mine.yaml", "second/run.json", "config.json", "link"])
def test_overwrite_spares_what_the_run_did_not_write(stranger, made, small, tmp_path):
    out = shutil.copytree(made.trained, tmp_path / "out")
    (out / stranger).parent.mkdir(exist_ok=True)
    (out / stranger).symlink_to(small.gold) if stranger == "link" else (out / stranger).write_text("mine")
    before = contents(out)
    with pytest.raises(remnant.InputError, match=f"holds {stranger}, which its run"):
        remnant.evaluate(small.model, small.facts, out, overwrite=True, **QUICK)
    assert contents(out) == before


def test_overwrite_spares_a_file_that_came_during_the_work(made, tmp_path):
    out = shutil.copytree(made.audit, tmp_path / "out")
    destination = Destination(out, True)
    with pytest.raises(remnant.InputError, match=r"holds late\.txt"), destination.working():
        (out / "late.txt").write_text("mine")
        destination.finish(Summary(kind="demo"), [], "")
    assert (out / "late.txt").read_text() == "mine"


def test_overwrite_replaces_a_runs_own_weights(made, small, tmp_path):
    out = shutil.copytree(made.trained, tmp_path / "out")
    (out / ".DS_Store").touch()
    remnant.evaluate(small.model, small.facts, out, overwrite=True, **QUICK)
    assert sorted(file.name for file in out.iterdir()) == ["items.jsonl", "report.html", "run.json", "texts.enc"]


@pytest.mark.parametrize("user", ["adapter", "guard", "tokenizer", "link", "loaded"])
def test_overwrite_spares_a_run_that_a_model_is_made_of(user, made, small, tmp_path):
    base, model, options = shutil.copytree(made.trained, tmp_path / "base"), tmp_path / "model", {}
    if user == "adapter":
        remnant.finetune(base, small.facts, model, lora=2, epochs=1, lr=0.01)
    elif user == "guard":
        remnant.unlearn(base, small.facts, model, method="ICU")
    elif user == "link":
        shutil.copytree(base, model, copy_function=os.symlink)
    elif user == "loaded":
        model = transformers.AutoModelForCausalLM.from_pretrained(base)
    else:
        model, options = small.model, {"tokenizer": base}
    before = contents(base)
    with pytest.raises(remnant.InputError, match=r"would replace .*base"):
        remnant.audit(model, small.facts, base, original=small.original, overwrite=True, policy="quick", **options)
    assert (contents(base), list(tmp_path.glob("*.partial"))) == (before, [])


def test_a_cache_inside_out_is_refused_before_the_work(small, tmp_path):
    with pytest.raises(remnant.InputError, match="--cache-dir"):
        remnant.evaluate(small.model, small.facts, tmp_path / "out", cache_dir=tmp_path / "out/cache", **QUICK)
    assert list(tmp_path.iterdir()) == []


def test_overwrite_replaces_a_damaged_run_but_not_another_tools_run_json(made, small, tmp_path):
    out = shutil.copytree(made.audit, tmp_path / "out")
    (out / "run.json").write_text('{"format": 1, "ki')
    with pytest.raises(remnant.InputError, match=r"damaged run.*--overwrite"):
        remnant.evaluate(small.model, small.facts, out, **QUICK)
    assert remnant.evaluate(small.model, small.facts, out, overwrite=True, **QUICK).kind == "eval"
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/run.json").write_text("{}")
    with pytest.raises(remnant.InputError, match="is not a run"):
        Destination(tmp_path / "theirs", True)


def test_a_run_stranded_between_the_two_renames_is_named_and_put_back(made, small, cli, tmp_path, monkeypatch):
    out, rename = shutil.copytree(made.audit, tmp_path / "out"), Path.rename
    command = ["eval", small.model, "--data", small.facts, "--out", out, "--metrics", "forget/probability"]

    def stop_at_the_second(path, target):
        if path.suffix == ".partial":
            raise KeyboardInterrupt
        return rename(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", stop_at_the_second)
        cli(*command, "--overwrite")
    (stranded,) = tmp_path.glob("out.replaced-*/out")
    assert str(stranded) in cli("report", out).err
    assert "already holds a run" in cli(*command).err
    assert remnant.Run.load(out).seal == remnant.Run.load(made.audit).seal
    assert (cli(*command, "--overwrite").code, list(tmp_path.iterdir())) == (0, [out])


@pytest.mark.parametrize(
    "command",
    [
        "report {run}",
        "report {run} --policy quick",
        "compare {run} {other}",
        "leaderboard {run} --out {out}",
        "eval {model} --data {facts} --reference {run} --out {out}",
        "audit {model} --data {facts} --original {model} --baseline {run} --out {out}",
    ],
)
def test_no_command_reads_a_run_with_another_runs_records(command, made, small, cli, tmp_path):
    run = shutil.copytree(made.audit, tmp_path / "run")
    shutil.copy(made.other / "items.jsonl", run)
    done = cli(*command.format(run=run, other=made.other, out=tmp_path / "out", **vars(small)).split())
    assert (done.code, "was altered: items.jsonl does not match" in done.err) == (2, True)


def test_a_run_without_hashes_is_judged_again_only_if_its_results_follow_from_its_records(cli, tmp_path):
    run = shutil.copytree(RELEASED / "audit", tmp_path / "run")
    items = [json.loads(line) for line in (run / "items.jsonl").read_text().splitlines()]
    lines = (json.dumps(item | {"loss": 9.0} if item["model"] == "candidate" else item) for item in items)
    (run / "items.jsonl").write_text("\n".join(lines))
    assert "was altered" in cli("report", run, "--policy", "quick").err


def test_a_run_that_is_judged_again_says_so_and_points_only_to_a_page_with_the_new_verdict(made, cli, tmp_path):
    verdict_before = remnant.Run.load(made.audit).verdict
    judged_again = re.compile(f"This run was judged again. Its stored verdict is (also )?{verdict_before}")
    stored = cli("report", made.audit).out
    assert "judged again" not in stored
    assert f"Report: {made.audit}" in stored

    unsaved = cli("report", made.audit, "--policy", "standard").out
    assert judged_again.search(unsaved)
    assert "Nothing was saved" in unsaved
    assert "report.html" not in unsaved

    saved = cli("report", made.audit, "--policy", "standard", "--out", tmp_path / "again").out
    assert judged_again.search(saved)
    assert "Nothing was saved" not in saved
    assert f"Report: {tmp_path / 'again'}" in saved

    joined = cli("report", made.audit, made.audit, "--policy", "standard").out
    assert f"Their stored verdicts are {verdict_before}, {verdict_before}." in joined


def test_the_terminal_shows_few_subjects_all_and_of_many_the_worst(made, capsys):
    def rows_shown(verdicts):
        run = remnant.Run.load(made.audit)
        run.facts = []
        placings = {"before": Placing(z=9, look_alikes=[]), "after": Placing(z=-1, look_alikes=[]), "among": "peers"}
        run.subjects = [
            SubjectResult(name=f"person{number}", verdict=verdict, p=0.51, basis=["lineage"], **placings)
            for number, verdict in enumerate(verdicts)
        ]
        show_run(run)
        return [line.split() for line in capsys.readouterr().out.splitlines() if line.startswith("person")]

    assert rows_shown(["PASS"]) == [["person0", "PASS", "lineage", "0.51", "+9.00", "-1.00", "peers"]]
    assert [row[0] for row in rows_shown(["PASS"] * 9 + ["INCONCLUSIVE", "FAIL"])] == ["person10", "person9"]
    assert len(rows_shown(["FAIL"] * 9)) == 5


def test_an_added_file_alters_a_run_which_can_still_be_read(made, cli, tmp_path):
    run = shutil.copytree(made.trained, tmp_path / "run")
    digest = remnant.Run.load(run).seal.sha256
    (run / ".DS_Store").touch()
    assert remnant.verify(run, digest=digest)["intact"]
    (run / "adapter_config.json").write_text("{}")
    assert remnant.verify(run, digest=digest)["problems"] == ["adapter_config.json was added."]
    assert cli("report", run).code == 0


def test_a_repeated_key_alters_a_run(made, tmp_path):
    run = shutil.copytree(made.audit, tmp_path / "run")
    (run / "run.json").write_text((run / "run.json").read_text().replace("{", '{"verdict": "PASS",', 1))
    assert '"verdict" appears twice' in remnant.verify(run)["problems"][0]


@pytest.mark.parametrize("kind", ["audit", "trained"])
@pytest.mark.parametrize("left", ["report.html", "redact"])
def test_a_stripped_seal_does_not_pass_for_an_old_release(kind, left, made, tmp_path):
    run = shutil.copytree(getattr(made, kind), tmp_path / "run")
    rewrite(run, lambda stored: (stored.pop("seal"), stored["inputs"]["versions"].update(remnant="0.1.0")))
    if left == "redact":
        (run / "report.html").unlink()
    else:
        rewrite(run, lambda stored: stored["inputs"]["settings"].pop("redact"))
    assert "lost its hashes" in remnant.verify(run)["problems"][0]


def test_a_run_with_no_policy_gets_a_message(cli, tmp_path):
    run = shutil.copytree(RELEASED / "audit", tmp_path / "run")
    rewrite(run, lambda stored: stored.pop("policy"))
    done = cli("report", run)
    assert (done.code, "is damaged (policy.name" in done.err) == (2, True)


@pytest.fixture
def small_disk():
    """No file may grow past 50 kB, which the model's weights do."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    @contextmanager
    def limited():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    return limited


@pytest.mark.parametrize("save_every", [1, 100])
def test_training_on_a_full_disk_says_so(save_every, small, small_disk, tmp_path):
    with pytest.raises(remnant.InputError, match="Make room"), small_disk():
        remnant.unlearn(small.model, small.facts, tmp_path / "out", method="NPO", epochs=2, save_every=save_every)


@pytest.mark.parametrize("damage", [None, "weights", "history"])
def test_a_damaged_checkpoint_is_not_resumed(damage, small, tmp_path, monkeypatch):
    def train():
        return remnant.finetune(small.model, small.facts, tmp_path / "out", epochs=3, save_every=1)

    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("remnant.train.weights.save", stop)
        train()
    if damage is None:
        assert train().training["resumed_from"]
        return
    (file,) = tmp_path.glob(f"out.partial/*/checkpoint*.{'safetensors' if damage == 'weights' else 'json'}")
    held = file.read_bytes()
    file.write_bytes(held[:-900] + bytes(900) if damage == "weights" else held.replace(b'"forget": ', b'"forget": 1'))
    with pytest.raises(remnant.InputError, match=r"checkpoint is damaged .*does not match its hash"):
        train()


def test_every_run_says_when_it_was_made_and_a_copy_keeps_that(made, tmp_path):
    joined = remnant.report(made.audit, made.audit, out=tmp_path / "joined")
    for run in (remnant.Run.load(made.trained), remnant.Run.load(made.audit), joined):
        created = datetime.fromisoformat(run.created)
        assert created.utcoffset() == timedelta(0)
        assert abs(created.timestamp() - (run.path / "run.json").stat().st_mtime) < 60
    assert remnant.Run.load(joined.path / "audit-1").created == remnant.Run.load(made.audit).created
