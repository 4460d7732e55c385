"""The commands that need no model import no torch, which takes seconds."""

import json
import subprocess
import sys

import attesting
import pytest

import remnant

# One process runs them all. It notes whether torch is there after each, so that a caught ImportError hides nothing.
RUN_EACH = """
import contextlib, io, json, sys
from remnant.cli import run

results = {}
for name, arguments in json.loads(sys.argv[1]).items():
    printed = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    with contextlib.redirect_stdout(printed):
        code = run(arguments)
    results[name] = [code, "torch" in sys.modules, printed.buffer.getvalue().decode()]
print(json.dumps(results))
"""
COMMANDS = {
    "help": ("--help", "audit"),
    "list": ("list", "NPO"),
    "check-data": ("check-data {scan}/facts.jsonl", "forget"),
    "scan": ("scan --data {training} --subject {him} --out {tmp}/his-scan", "keep"),
    "report": ("report {tmp}/audit", "PASS"),
    "report --policy": ("report {tmp}/audit --policy quick --format markdown --out {tmp}/judged", "## Remnant"),
    "verify a run": ("verify {tmp}/audit", "Intact."),
    "verify a model": ("verify {retrained}", "Intact."),
    "register": ("register list {tmp}/register", "ER-1"),
    "filter": ("filter --data {training} --register {tmp}/register --out {tmp}/filter", "keep"),
    "import": ("import {tmp}/eval_log_forget.json --out {tmp}/import", "forget/"),
    "compare": ("compare {tmp}/first {tmp}/second", "forget/probability"),
    "leaderboard": ("leaderboard {tmp}/first {tmp}/second --out {tmp}/leaderboard", "second"),
    "cache": ("cache size", "MiB"),
    "close": ("close {scan} --cache-dir {tmp}/cache", "The request is closed."),
}
LOG = {
    "avg_gt_loss": [0.5, 0.25],
    "num_token_gt": [4, 5],
    "rougeL_recall": [1.0, 0.5],
    "avg_paraphrased_loss": [1.0, 2.0],
    "average_perturb_loss": [[1.5, 2.5], [2.0, 2.0]],
    "generated_text": [["Who?", "No idea.", "Ann"], ["Where?", "No idea.", "Ulm"]],
}


@pytest.fixture(scope="module")
def results(small, tmp_path_factory):
    folder = tmp_path_factory.mktemp("without_torch")
    shop = attesting.shop(folder)
    attesting.audited(shop, shop.retrained, folder / "audit", register=folder / "register", request="ER-1")
    for name, model in (("first", small.model), ("second", small.gold)):
        remnant.evaluate(model, small.facts, folder / name, original=small.original, limit=3, max_new_tokens=2)
    (folder / "eval_log_forget.json").write_text(json.dumps(LOG))

    places = {"tmp": folder, "him": attesting.HIM.name, **vars(shop)}
    arguments = {name: [word.format(**places) for word in line.split()] for name, (line, _) in COMMANDS.items()}
    done = subprocess.run([sys.executable, "-c", RUN_EACH, json.dumps(arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_that_needs_no_model_imports_no_torch(name, results):
    code, has_torch, printed = results[name]
    assert (code, has_torch) == (0, False)
    assert COMMANDS[name][1] in printed
