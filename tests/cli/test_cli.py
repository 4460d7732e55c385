"""Exit codes and messages."""

import shutil
import subprocess
import sys

import pytest
from safetensors.torch import load_file, save_file

import remnant
from remnant.runs.folder import Destination

QUICK = ["--metrics", "forget/probability"]
WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from remnant.cli import main; main()"


def without_torch(*arguments):
    """A fresh process in which importing torch fails, as a stand-in for `before any long work`."""
    return subprocess.run(
        [sys.executable, "-c", WITHOUT_TORCH, *map(str, arguments)], capture_output=True, text=True, check=False
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("eval ./nowhere --data {facts}", "MODEL ./nowhere: no such folder"),
        ("eval {tmp} --data {facts}", "holds no model"),
        ("audit {model} --data {facts} --original {model} --gold /nowhere", "--gold /nowhere: no such folder"),
        ("eval {model} --data {tmp}/bad.csv", 'bad.csv, row 3: split is "forgot"'),
        ("audit {model} --data {tmp}/kept.csv --original {model}", "kept.csv has no forget rows"),
        ("eval {model} --data {tmp}/none.csv", "no such file"),
        ("eval {model} --data tofu:forget1", "did you mean forget10"),
        ("eval {model} --data {facts} --limt 3", "--limt"),
        ("eval {model} --data {facts} --limit 0", '--limit is "0"'),
        ("eval {model} --data {facts} --dtype int3", '--dtype is "int3"'),
        ("eval {model} --data {facts} --metrics forget/roug", "did you mean forget/rouge"),
        ("eval {model} --data {facts} --out {model}", "is not a run"),
        ("eval {model} --data {facts} --out {model} --overwrite", "is not a run"),
        ("audit {model} --data {facts} --original {model} --policy quik", "did you mean quick"),
        ("audit {model} --data {facts} --original {model} --policy {tmp}/p.yaml", "did you mean margin"),
        ("unlearn {model} --data {facts} --method NPOO", 'unknown method "NPOO"; did you mean NPO'),
        ("unlearn {model} --data {facts} --method NPO --set bta=1", "did you mean beta"),
        ("unlearn {model} --data {facts} --method NPO --set beta=0", 'beta is "0"'),
        ("finetune {model} --data {facts} --splits retian", "did you mean retain"),
        ("import {tmp}/bad.csv", "not a readable result file"),
        ("report {tmp}", "is not a run"),
    ],
)
def test_bad_input_exits_2_with_one_message_before_any_long_work(arguments, message, small, tmp_path):
    (tmp_path / "bad.csv").write_text("split,question,answer\nforget,Who?,Me\nforgot,Who?,You\n")
    (tmp_path / "kept.csv").write_text("split,question,answer\nretain,Who?,Me\n")
    (tmp_path / "p.yaml").write_text("margn: 0.1\n")
    words = [word.format(model=small.model, facts=small.facts, tmp=tmp_path) for word in arguments.split()]
    done = without_torch(*words, *([] if "--out" in words else ["--out", tmp_path / "out"]))
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    assert message in done.stderr
    assert done.stderr.lower().count("error:") == 1
    assert not list(tmp_path.glob("out*"))


def test_only_overwrite_replaces_a_run_and_json_is_run_json(small, cli, tmp_path):
    arguments = ["eval", small.model, "--data", small.facts, "--out", tmp_path, *QUICK]
    assert cli(*arguments, "--json").out == (tmp_path / "run.json").read_text()
    refused = cli(*arguments, "--limit", 2)
    assert (refused.code, remnant.Run.load(tmp_path).metrics["forget/probability"].n) == (2, 15)
    assert "--overwrite" in refused.err
    assert cli(*arguments, "--limit", 2, "--overwrite").code == 0
    assert remnant.Run.load(tmp_path).metrics["forget/probability"].n == 2
    assert "would replace the input" in cli(*arguments, "--overwrite", "--reference", tmp_path).err


def test_two_commands_cannot_share_an_out_and_a_strangers_partial_is_left_alone(small, cli, tmp_path):
    arguments = ["eval", small.model, "--data", small.facts, *QUICK, "--out"]
    with Destination(tmp_path / "run", False).working():
        assert "another command is writing" in cli(*arguments, tmp_path / "run").err
    assert cli(*arguments, tmp_path / "run").code == 0
    (tmp_path / "mine.partial").mkdir()
    (tmp_path / "mine.partial" / "notes.txt").write_text("keep")
    assert cli(*arguments, tmp_path / "mine").code == 2
    assert (tmp_path / "mine.partial" / "notes.txt").read_text() == "keep"


@pytest.mark.parametrize(
    ("damage", "message"), [("cut", "cannot load"), ("drop", "lacks 1 of its weights"), ("tokenizer", "no tokenizer")]
)
def test_a_damaged_model_is_refused_not_measured(damage, message, small, cli, tmp_path):
    folder = shutil.copytree(small.model, tmp_path / "model")
    weights = folder / "model.safetensors"
    if damage == "cut":
        weights.write_bytes(weights.read_bytes()[:5000])
    elif damage == "drop":
        save_file(
            {key: value.clone() for key, value in load_file(weights).items() if key != "model.norm.weight"}, weights
        )
    else:
        for file in folder.glob("tokenizer*"):
            file.unlink()
    done = cli("eval", folder, "--data", small.facts, "--out", tmp_path / "run", *QUICK)
    assert done.code == 2
    assert message in done.err


def test_a_damaged_or_newer_run_is_refused(small, tmp_path):
    remnant.evaluate(small.model, small.facts, tmp_path, metrics="forget/probability")
    items = tmp_path / "items.jsonl"
    items.write_text("".join(items.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(remnant.InputError, match="14 of 15 rows"):
        _ = remnant.Run.load(tmp_path).items
    (tmp_path / "run.json").write_text('{"format": 2}')
    with pytest.raises(remnant.InputError, match="Upgrade"):
        remnant.Run.load(tmp_path)


def test_python_options_are_checked_like_the_commands(small, tmp_path):
    with pytest.raises(remnant.InputError, match="did you mean limit"):
        remnant.evaluate(small.model, small.facts, tmp_path, limt=3)
