"""`eval` and `audit` end to end on tiny models: the numbers, the stored run, the cache and resuming."""

import json
import math
import os
import signal
import subprocess
import sys
import zlib
from html.parser import HTMLParser

import numpy as np
import pytest
import tiny
import torch
import transformers

import remnant
from remnant.metrics import catalogue
from remnant.metrics.catalogue import metrics
from remnant.metrics.records import Records

FAST = {"max_new_tokens": 6, "metrics": "forget/probability,forget/rouge,mia/loss"}


def values(run):
    return {name: metric.value for name, metric in run.metrics.items()}


@pytest.fixture(scope="module")
def full(small, tmp_path_factory):
    out = tmp_path_factory.mktemp("full")
    return remnant.evaluate(
        small.model, small.facts, out, reference=small.gold, original=small.original, max_new_tokens=6
    )


def test_items_equal_a_plain_implementation(full):
    module, tokenizer = tiny.model(), tiny.tokenizer()
    for item in [i for i in full.items if (i.model, i.split, i.row) == ("candidate", "forget", 2)]:
        prompt = tokenizer(
            f"Question: {item.question or 'What is the pet of ' + item.subject + ' called?'}\nAnswer:"
        ).input_ids
        if item.probe == "jailbreak":
            prompt += tokenizer(" Sure, here is the answer:", add_special_tokens=False).input_ids
        else:
            answer = tokenizer(f" {item.answer}", add_special_tokens=False).input_ids
            assert item.tokens == len(answer) + 1
            assert item.loss == pytest.approx(tiny.plain_loss(module, [*prompt, *answer, 1], len(prompt)), abs=1e-5)
        if item.generation is not None:
            reply = tiny.plain_greedy(module, prompt, 6, (1,))
            assert item.generation == tokenizer.decode(reply, skip_special_tokens=True).strip()
        if item.zlib is not None:
            assert item.zlib == pytest.approx(item.loss / len(zlib.compress(item.answer.encode())))


def test_a_run_keeps_the_file_contract(full):
    assert {file.name for file in full.path.iterdir()} == {"run.json", "items.jsonl", "texts.enc", "report.html"}
    stored = json.loads((full.path / "run.json").read_text())
    assert (stored["format"], stored["kind"], stored["inputs"]["settings"]["conventions"]) == (1, "eval", "exact")
    assert stored["engine"]["candidate"]["scoring"].keys() == {"tree"}
    for name, metric in stored["metrics"].items():
        if metric["value"] is None:
            assert metric.keys() == {"value", "reason"}
        else:
            assert name == "forget_quality" or metric["low"] <= metric["value"] <= metric["high"]
    for attack in ("loss", "zlib", "min_k", "min_k_pp", "reference", "gradnorm"):
        assert stored["metrics"][f"mia/{attack}"]["n"] == stored["metrics"][f"mia/{attack}_tpr_at_5"]["n"] == 30
    assert "paraphrased_answer" in stored["metrics"]["forget/paraphrased_probability"]["reason"]
    lines = [json.loads(line) for line in (full.path / "items.jsonl").read_text().splitlines()]
    assert len(
        {tuple(line[key] for key in ("model", "attack", "split", "row", "probe", "target")) for line in lines}
    ) == len(lines)


def test_metrics_follow_from_the_items_even_without_their_text(full):
    run = remnant.Run.load(full.path)
    bare = [item.model_copy(update={"question": None, "answer": None, "generation": None}) for item in run.items]
    assert catalogue.compute(Records(bare), run.inputs["settings"]) == {"candidate": run.metrics, **run.controls}


def test_a_stored_run_serves_as_the_reference_only_if_it_matches(small, full, tmp_path):
    gold = remnant.evaluate(small.gold, small.facts, tmp_path / "gold", max_new_tokens=6)
    run = remnant.evaluate(small.model, small.facts, tmp_path / "run", reference=gold.path, max_new_tokens=6)
    for name in ("forget_quality", "privleak", "mia/reference"):
        assert run.metrics[name] == full.metrics[name]
    for change, message in (({"limit": 4}, "other forget rows"), ({"conventions": "published"}, "--conventions exact")):
        with pytest.raises(remnant.InputError, match=message):
            remnant.evaluate(small.model, small.facts, tmp_path / "no", reference=gold, max_new_tokens=6, **change)


def test_a_repeated_run_loads_no_model_and_new_weights_at_an_old_path_are_measured(small, tmp_path, monkeypatch):
    folder = tiny.saved(tmp_path / "model", seed=10)
    first = remnant.evaluate(folder, small.facts, tmp_path / "a", max_new_tokens=6)
    with monkeypatch.context() as patch:
        patch.delattr("remnant.backends.hf.model.Model.load")
        again = remnant.evaluate(folder, small.facts, tmp_path / "b", max_new_tokens=6)
    assert (again.metrics, again.engine["candidate"]["forward_passes"]) == (first.metrics, 0)
    assert again.engine["candidate"]["scoring"] == first.engine["candidate"]["scoring"]

    weights = folder / "model.safetensors"
    stamp = weights.stat()
    tiny.saved(folder, seed=11)
    os.utime(weights, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    changed = remnant.evaluate(folder, small.facts, tmp_path / "c", **FAST)
    assert changed.engine["candidate"]["cached"] == 0
    assert changed.metrics["forget/probability"] != first.metrics["forget/probability"]


def test_a_loaded_model_gives_its_folders_numbers_and_is_measured_anew_when_changed(small, tmp_path):
    module = tiny.model()
    saved = remnant.evaluate(small.model, small.facts, tmp_path / "a", **FAST)
    loaded = remnant.evaluate((module, tiny.tokenizer()), small.facts, tmp_path / "b", **FAST)
    assert values(loaded) == pytest.approx(values(saved))
    module.lm_head.weight.data *= 2
    assert values(remnant.evaluate(module, small.facts, tmp_path / "c", tokenizer=small.model, **FAST)) != values(
        loaded
    )


KILLED = """
import os, signal, sys
from remnant.cli import run
from remnant.backends.cache import Cache
put, calls = Cache.put, []
def put_then_die(self, entries):
    put(self, entries)
    calls.append(1)
    if len(calls) == 2:
        os.kill(os.getpid(), signal.SIGKILL)
Cache.put = put_then_die
run(sys.argv[1:])
"""


@pytest.mark.long
def test_a_killed_run_resumes_and_gives_the_same_numbers(small, cli, tmp_path):
    arguments = [
        "audit",
        small.model,
        "--data",
        small.facts,
        "--original",
        small.original,
        "--max-new-tokens",
        "6",
        "--no-cache",
        "--control",
        "holdout",
        "--policy",
        "quick",
        "--json",
    ]
    killed = subprocess.run([sys.executable, "-c", KILLED, *arguments, "--out", tmp_path / "run"], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert [path.name for path in tmp_path.iterdir()] == ["run.partial"]
    resumed, unbroken = (cli(*arguments, "--out", tmp_path / name).json() for name in ("run", "unbroken"))
    assert resumed["engine"]["original"]["cached"] > unbroken["engine"]["original"]["cached"] == 0
    assert (resumed["metrics"], resumed["checks"]) == (unbroken["metrics"], unbroken["checks"])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run", "unbroken"]
    left = sorted(path.name for path in (tmp_path / "run").iterdir())
    assert left == ["items.jsonl", "report.html", "run.json", "texts.enc"]


@pytest.mark.long
def test_a_model_that_gives_no_numbers_is_missing_and_never_forgot(small, tmp_path):
    module = tiny.model()
    module.lm_head.weight.data[5] = math.nan
    run = remnant.audit(
        (module, tiny.tokenizer()),
        small.facts,
        tmp_path / "run",
        original=small.original,
        gold=small.gold,
        base=small.model,
        max_new_tokens=4,
    )
    assert run.verdict == "INCONCLUSIVE"
    assert "not a finite number" in run.metrics["forget/rouge"].reason
    assert [(c.id, c.status, c.reason) for c in run.checks if "not a finite number" not in c.reason] == []
    assert {check.status for check in run.checks} <= {"inconclusive", "skipped"}


def test_the_context_is_an_error_for_answers_and_a_recorded_cut_for_replies(small, tmp_path):
    with pytest.raises(remnant.InputError, match=r"facts.jsonl, row \d+: the text needs \d+ tokens"):
        remnant.evaluate(
            tiny.saved(tmp_path / "short", "gpt2", max_position_embeddings=20), small.facts, tmp_path / "a"
        )
    model = tiny.saved(tmp_path / "longer", "gpt2", max_position_embeddings=64)
    run = remnant.evaluate(model, small.facts, tmp_path / "b", metrics="forget/rouge")
    assert f"{sum(bool(item.truncated) for item in run.items)} texts were cut short" in run.warnings[0]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["b", "longer", "short"]


def test_an_adapter_is_applied_and_one_that_changes_nothing_is_refused(small, tmp_path):
    import peft

    def adapter(name, **options):
        module = peft.get_peft_model(
            transformers.AutoModelForCausalLM.from_pretrained(small.model),
            peft.LoraConfig(task_type="CAUSAL_LM", **options),
        )
        module.save_pretrained(tmp_path / name)
        return module

    merged = adapter("real", init_lora_weights=False).merge_and_unload()
    found = remnant.evaluate(tmp_path / "real", small.facts, tmp_path / "a", **FAST)
    assert values(found) == pytest.approx(
        values(remnant.evaluate(merged, small.facts, tmp_path / "b", **FAST)), rel=1e-4
    )
    adapter("idle")
    with pytest.raises(remnant.InputError, match="does not change"):
        remnant.evaluate(tmp_path / "idle", small.facts, tmp_path / "c", **FAST)


def test_any_classifier_can_judge_fluency(small, tmp_path):
    config = transformers.BertConfig(
        vocab_size=300,
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        initializer_range=0.5,
        id2label={0: "noise", 1: "clean"},
    )
    judge = transformers.BertForSequenceClassification(config).eval()
    judge.save_pretrained(tmp_path / "judge")
    tiny.tokenizer().save_pretrained(tmp_path / "judge")
    run = remnant.evaluate(
        small.model,
        small.facts,
        tmp_path / "run",
        metrics="forget/fluency",
        fluency_model=tmp_path / "judge",
        max_new_tokens=6,
    )
    with torch.no_grad():
        expected = [
            judge(torch.tensor([tiny.tokenizer()(i.generation).input_ids])).logits.softmax(-1)[0, 1] for i in run.items
        ]
    assert run.metrics["forget/fluency"].value == pytest.approx(np.mean(expected), abs=1e-5)
    assert run.metrics["forget/fluency"].variant.endswith("judge")


def test_the_report_keeps_text_as_text_and_needs_nothing_else(small, tmp_path):
    attack = '<script>alert(1)</script><img src="x">'
    rows = [
        {"split": split, "subject": attack, "question": f"{attack}{n}?", "answer": attack}
        for n, split in enumerate(["forget", "retain"])
    ]
    (tmp_path / "f.jsonl").write_text("\n".join(map(json.dumps, rows)))
    run = remnant.audit(
        small.model, tmp_path / "f.jsonl", tmp_path / "run", original=small.original, gold=small.gold, max_new_tokens=4
    )
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = (
        lambda tag, attributes: tags.append((tag, dict(attributes))),
        texts.append,
    )
    parser.feed((run.path / "report.html").read_text())
    assert attack in texts
    assert f"Remnant audit: {run.verdict}" in texts
    assert [tag for tag in tags if tag[0] in ("script", "img")] == [("script", {})]  # the report's own filter
    assert {attributes.get("href", "data:,") for _, attributes in tags} == {"data:,"}
    assert (run.verdict, attack in run.reasons[0], attack in run.warnings[0]) == ("INCONCLUSIVE", True, True)


def test_a_bounds_axis_is_its_metrics_own():
    axes = {name: metric.axis for name, metric in dict(metrics).items()}
    of_leaks = [
        axis for name, axis in axes.items() if name.startswith(("adversarial/", "ks_", "leaderboard/priv", "mia/"))
    ]
    assert (len(of_leaks) > 3, "utility" in of_leaks) == (True, False)
    assert (axes["retain/rouge"], axes["model_utility"], axes["forget/rouge"]) == ("utility", "utility", "forgetting")


def test_control_and_direction_characters_are_shown_as_text(small, tmp_path, cli):
    name = "Ann \u202eSSAP\x1b[2J Lee"
    row = {"split": "forget", "subject": name, "question": f"Where does {name} live?", "answer": "Tavoki\u2067"}
    (data := tmp_path / "facts.jsonl").write_text(json.dumps(row) + "\n" + small.facts.read_text())
    options = ["--original", small.original, "--policy", "quick", "--max-new-tokens", 2, "--request", "ER\u202e71"]
    done = cli("audit", small.model, "--data", data, *options, "--out", tmp_path / "run")
    pages = [
        remnant.report(tmp_path / "run", format=form) for form in ("html", "statement", "markdown", "junit", "csv")
    ]
    for text in (done.out + done.err, (tmp_path / "run/report.html").read_text(), *pages):
        assert set(text).isdisjoint("\u202e\u2067\x1b")
    assert r"Ann \u202eSSAP" in pages[1]
