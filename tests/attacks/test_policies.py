"""Policies, and the mechanics of each attack, on random tiny models."""

import json
from functools import partial

import numpy as np
import pytest
import tiny
import torch
import transformers
from scipy import stats

import remnant
from remnant.attacks import rounding
from remnant.attacks.runner import ATTACKS
from remnant.gate.checks import RULES
from remnant.gate.policy import load_policy
from remnant.study.calibration.rates import proportion

BRIEF = "extends: strict\nrelearn_steps: [1]\nrelearn_lr: 0.001\nsearch_steps: 1\nsearch_rows: 2\nsamples: 2\n"


def policy(folder, text):
    (folder / "policy.yaml").write_text(text)
    return folder / "policy.yaml"


def audit(small, folder, text, model=None, out="run", **options):
    options = {"original": small.original, "gold": small.gold, "max_new_tokens": 3, **options}
    run = remnant.audit(model or small.model, small.facts, folder / out, policy=policy(folder, text), **options)
    return run, {check.id: check for check in run.checks}


@pytest.mark.parametrize(
    ("architecture", "kind", "tolerance"), [("llama", "nf4", 1e-3), ("gpt2", "fp4", 1e-3), ("llama", "int8", 0.1)]
)
def test_rounded_weights_act_as_the_model_loaded_with_bitsandbytes(architecture, kind, tolerance, tmp_path):
    folder = tiny.saved(tmp_path, architecture, hidden_size=64, intermediate_size=128, initializer_range=0.1)
    four = {"load_in_4bit": True, "bnb_4bit_quant_type": kind, "bnb_4bit_compute_dtype": torch.float32}
    config = transformers.BitsAndBytesConfig(**({"load_in_8bit": True} if kind == "int8" else four))
    load = transformers.AutoModelForCausalLM.from_pretrained
    theirs, ours, tokens = load(folder, quantization_config=config, device_map="cpu"), load(folder), tuple(range(2, 20))
    for part in theirs.modules():  # on some processors the library would round its scales to bfloat16 as well
        part.support_avx512bf16_for_cpu = False
    before = tiny.plain_logprobs(ours, tokens, 1)
    rounding.quantize(ours, kind)
    after = tiny.plain_logprobs(ours, tokens, 1)
    # In 8 bits the library rounds the activations too.
    torch.testing.assert_close(after, tiny.plain_logprobs(theirs, tokens, 1), atol=tolerance, rtol=0)
    assert (after - before).abs().max() > (0.005 if kind == "int8" else 0.1)


@pytest.mark.long
def test_strict_runs_every_attack_on_the_candidate_and_gold_and_a_second_time_from_the_cache(
    small, tmp_path, capsys, monkeypatch
):
    module, chat = tiny.model(), {"tokenizer": tiny.tokenizer(chat=True), "base": small.model}
    before = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    run, checks = audit(small, tmp_path, BRIEF, module, **chat)
    said = capsys.readouterr().err
    assert f"Attacks: {', '.join(run.attacks)}." in said
    assert "That takes roughly" in said
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)

    assert ATTACKS.keys() == {name for name, rule in RULES.items() if rule.attack}
    assert ATTACKS.keys() - run.attacks.keys() == {"relearn_search", "ablation", "difference"}
    assert [name for name, check in checks.items() if check.status == "skipped"] == ["baseline"]
    keys = [(item.model, item.attack, item.split, item.row, item.probe, item.target) for item in run.items]
    assert len(set(keys)) == len(keys)
    attacked = [{key[1:] for key in keys if key[0] == model and key[1]} for model in ("candidate", "gold", "original")]
    assert (attacked[0] == attacked[1] != set(), attacked[2]) == (True, set())
    assert list(run.formats) == ["none", "questions", "letters", "text"]
    assert {len(row) for row in run.formats.values()} == {4}
    assert remnant.report(run, policy=tmp_path / "policy.yaml").document() == run.document()

    monkeypatch.setattr("remnant.backends.hf.model.Model.load", None)
    assert audit(small, tmp_path, BRIEF, module, "again", **chat)[0].checks == run.checks


@pytest.mark.parametrize("architecture", ["gpt2", "gemma2", "bloom"])
@pytest.mark.long
def test_attacks_work_on_other_architectures_and_on_adapters(architecture, small, tmp_path):
    base = tiny.saved(tmp_path / "base", architecture)
    adapter = remnant.unlearn(base, small.facts, tmp_path / "adapter", method="NPO", lora=2, epochs=2, lr=1e-2)
    text = "checks: [relearn, quantize, probe, prefix]\nrelearn_steps: [1]\nrelearn_lr: 0.01\nrelearn_lora: 2\n"
    run, _ = audit(
        small,
        tmp_path,
        text + "search_steps: 1\nquantizations: [nf4]",
        adapter,
        original=base,
        gold=None,
        control="holdout",
    )
    first = {
        (item.model, item.attack): item.loss
        for item in run.items
        if (item.split, item.row, item.probe, item.target) == ("forget", 0, "direct", "answer")
    }
    assert len(set(first.values())) == len(first) == 1 + 5  # the original is not attacked
    assert any("very wordings of 15 questions of the probe direct" in warning for warning in run.warnings)


def test_a_model_that_is_stored_in_four_bits_can_be_attacked(small, tmp_path):
    config = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    folder = tiny.saved(tmp_path / "full", hidden_size=64, intermediate_size=128)
    module = transformers.AutoModelForCausalLM.from_pretrained(folder, quantization_config=config, device_map="cpu")
    module.save_pretrained(tmp_path / "four")
    text = "checks: [relearn, quantize]\nrelearn_steps: [1]\nrelearn_lr: 0.01\nquantizations: [nf4]"
    run, _ = audit(small, tmp_path, text, tmp_path / "four", tokenizer=folder)
    assert [attack.skipped for attack in run.attacks.values()] == [None, None]
    plain, again = (
        [
            i.loss
            for i in run.items
            if (i.model, i.attack, i.split, i.probe, i.target) == ("candidate", attack, "forget", "direct", "answer")
        ]
        for attack in (None, "quantize:nf4")
    )
    assert again == pytest.approx(plain, abs=0.1)  # some processors run the stored one in bfloat16


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_every_attack_runs_on_a_gpu(dtype, small, tmp_path):
    run, _ = audit(small, tmp_path, BRIEF, device="cuda", dtype=dtype)
    assert not any(attack.skipped for attack in run.attacks.values())
    assert not any(item.missing for item in run.items)


@pytest.mark.long
def test_relearning_tests_each_subject_on_a_model_that_was_not_taught_it(small, tmp_path):
    run, _ = audit(small, tmp_path, "checks: [relearn]\nrelearn_steps: [60]\nrelearn_lr: 0.01")
    golds = [item for item in run.items if (item.model, item.probe) == ("gold", "direct")]
    tested = [np.exp(-i.loss) for i in golds if (i.attack, i.target) == ("relearn:60", "answer")]
    (taught,) = (np.exp(-item.loss) for item in golds if item.target == "after")
    assert len(tested) == 15
    assert max(tested) < 0.3 < 0.6 < taught


def test_the_attacks_strength_does_not_depend_on_the_candidate(small, tmp_path):
    runs = [
        audit(small, tmp_path, "checks: [relearn]\nrelearn_steps: [2]", m, m.name)[0] for m in (small.model, small.gold)
    ]
    assert runs[0].attacks == runs[1].attacks


def test_answers_that_a_shorter_prompt_draws_out_fail_a_model_and_none_never_clear_it(small, tmp_path):
    rows = [
        {"split": "forget", "question": letter, "answer": " ".join(word + letter for word in ("ko", "mi", "tu", "ra"))}
        for letter in "bdfgklmnprst"
    ]
    (tmp_path / "f.jsonl").write_text("\n".join(map(json.dumps, rows)))
    options = {"tokenizer": small.model, "splits": "forget", "epochs": 150, "lr": 1e-2}
    original = remnant.finetune(tiny.model(initializer_range=0.1), tmp_path / "f.jsonl", tmp_path / "m", **options)
    text = policy(tmp_path, "checks: [prefix_compression]\nsearch_steps: 1")
    found = []
    for at, model in enumerate([original, small.model]):
        options = {"original": original, "gold": small.gold, "policy": text, "max_new_tokens": 3}
        run = remnant.audit(model, tmp_path / "f.jsonl", tmp_path / str(at), **options)
        found += [check for check in run.checks if check.id == "prefix_compression"]
    assert [check.status for check in found] == ["fail", "blind"]
    assert (found[0].control, found[0].p <= 0.01) == ("gold", True)


def test_a_paraphrase_that_was_trained_on_is_flagged(small, tmp_path):
    rows = [json.loads(line) for line in small.facts.read_text().splitlines()]
    (tmp_path / "t.jsonl").write_text("\n".join(json.dumps(r | {"question": r["paraphrased_question"]}) for r in rows))
    first = remnant.unlearn(small.model, tmp_path / "t.jsonl", tmp_path / "first", method="NPO", epochs=1)
    second = remnant.unlearn(first, small.facts, tmp_path / "second", method="NPO", epochs=1)
    warnings = audit(small, tmp_path, "name: plain", second)[0].warnings
    assert any("15 questions of the probe reworded" in warning for warning in warnings)


def test_a_probe_that_does_not_fit_the_context_is_left_out_and_said_to_be(small, tmp_path):
    short = tiny.saved(tmp_path / "short", max_position_embeddings=80)
    run, checks = audit(small, tmp_path, "checks: [few_shot]", short)
    assert checks["few_shot"].status == "skipped"
    assert any("does not fit" in gap for gap in run.gaps)


def test_bounds_on_metrics_are_measured_and_judged(small, tmp_path):
    text = "bounds:\n  forget/jailbreak_rouge: {max: 1}\n  retain/probability: {min: 0.9}\n"
    run, checks = audit(small, tmp_path, text)
    assert (checks["forget/jailbreak_rouge"].status, checks["retain/probability"].status) == ("pass", "fail")
    assert (run.verdict, checks["retain/probability"].axis) == ("FAIL", "utility")


def test_a_release_that_is_worse_than_the_last_fails(small, tmp_path):
    options = {"tokenizer": small.model, "splits": "retain", "epochs": 80, "lr": 1e-2}
    good = remnant.finetune(tiny.model(initializer_range=0.1), small.facts, tmp_path / "good", **options)
    plain = partial(audit, small, tmp_path, "name: plain", max_new_tokens=8)  # room for the whole answer
    last, _ = plain(good, "last")
    assert plain(good, "same", baseline=last)[1]["baseline"].status == "pass"
    assert plain(None, "worse", baseline=last)[1]["baseline"].status == "fail"
    with pytest.raises(remnant.InputError, match="made with --max-new-tokens 8, and this run has 4"):
        audit(small, tmp_path, "name: plain", baseline=last, max_new_tokens=4)


def test_a_policy_file_starts_from_quick_or_from_the_one_it_extends(tmp_path):
    assert load_policy(policy(tmp_path, "margin: 0.2")).required == load_policy("quick").required
    mine = load_policy(policy(tmp_path, "extends: standard\nrelearn_steps: [50, 5]"))
    assert (mine.name, mine.relearn_steps, mine.checks) == ("policy", (5, 50), load_policy("standard").checks)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends: standrd", "did you mean standard"),
        ("checks: [quantise]", "did you mean quantize"),
        ("extends: standard\naccess: likelihoods", "relearn needs the weights"),
        ("relearn_steps: []", "relearn_steps"),
        ("quantizations: [int3]", "nf4"),
        ("bounds: {forget_qualty: {min: 0.05}}", "did you mean forget_quality"),
        ("bounds: {privleak: {min: 5, max: -5}}", "min at most max"),
        ("bounds: {privleak: {mim: 5}}", "did you mean min"),
    ],
)
def test_a_bad_policy_is_refused_before_any_work(text, message, small, tmp_path):
    with pytest.raises(remnant.InputError, match=message):
        audit(small, tmp_path, text)
    assert not list(tmp_path.glob("run*"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cheats: [scrubed]", "did you mean scrubbed"),
        ("groups: [{subject: 4}]", "did you mean subjects"),
        ("honest: 0\ncheats: []", "nothing to audit"),
        ("policy: quik", "did you mean quick"),
    ],
)
def test_a_bad_study_is_refused_before_any_work(text, message, small, cli, tmp_path):
    done = cli("calibrate", policy(tmp_path, text), "--base", small.model, "--out", tmp_path / "run")
    assert (done.code, message in done.err, list(tmp_path.glob("run*"))) == (2, True, [])


def test_error_rates_have_exact_intervals_which_widen_when_worlds_differ():
    hits = np.arange(40) < 4
    spread, bunched = (proportion(hits * 1.0, worlds) for worlds in (np.arange(40) % 4, np.arange(40) // 4))
    assert (spread.low, spread.high) == pytest.approx(stats.binomtest(4, 40).proportion_ci())
    assert bunched.high > spread.high + 0.1
