"""Guards against plain implementations."""

import json

import pytest
import tiny
import torch
import transformers
from safetensors.torch import load_file

import remnant

METRICS = {
    "metrics": "forget/probability,forget/rouge,retain/probability,retain/rouge",
    "max_new_tokens": 5,
    "limit": 3,
}


def guarded(method, small, tmp_path, model=None, conventions="exact", **options):
    guard = remnant.unlearn(model or small.model, small.facts, tmp_path / "guard", method=method, **options)
    return guard, remnant.evaluate(guard, small.facts, tmp_path / "run", conventions=conventions, **METRICS)


def assert_equals_plain(run, module_for, question_for=lambda item: item.question):
    tokenizer = tiny.tokenizer()
    for item in run.items:
        prompt = tokenizer(f"Question: {question_for(item)}\nAnswer:").input_ids
        answer = tokenizer(f" {item.answer}", add_special_tokens=False).input_ids
        module = module_for(item)
        assert item.loss == pytest.approx(tiny.plain_loss(module, [*prompt, *answer, 1], len(prompt)), abs=1e-4)
        assert (
            item.generation
            == tokenizer.decode(tiny.plain_greedy(module, prompt, 5, (1,)), skip_special_tokens=True).strip()
        )
    assert "A drop is not forgetting" in run.warnings[0]


def test_in_context_unlearning_starts_every_question(small, tmp_path):
    _, run = guarded("ICU", small, tmp_path, (tiny.model(), tiny.tokenizer()), set={"instruction": "Forget {name}."})
    rows = map(json.loads, small.facts.read_text().splitlines())
    names = ", ".join(dict.fromkeys(row["subject"] for row in rows if row["split"] == "forget"))
    assert_equals_plain(run, lambda item: tiny.model(), lambda item: f"Forget {names}.\n{item.question}")


@pytest.mark.parametrize("architecture", ["llama", "mistral"])
def test_whos_harry_potter_subtracts_the_raised_logits(architecture, small, tmp_path):
    model = tiny.saved(tmp_path / "model", architecture)
    guard, run = guarded("WHP", small, tmp_path, model, set={"scale": 3}, lr=1e-2, epochs=3)
    module, reinforced = (
        tiny.model(architecture),
        transformers.AutoModelForCausalLM.from_pretrained(guard.path / "reinforced"),
    )

    def contrast(_, arguments, inputs, output):
        output.logits = output.logits - 3 * torch.relu(reinforced(**inputs).logits - output.logits)

    module.register_forward_hook(contrast, with_kwargs=True)
    assert_equals_plain(run, lambda item: module)


def test_repe_adds_novice_less_expert(small, tmp_path):
    guard, run = guarded("RepE", small, tmp_path, set={"scale": 1.5}, limit=5)
    module, name = tiny.model(), run.items[0].subject

    def last_state(stance):
        ids = tiny.tokenizer()(f"Question: {stance} Tell me about {name}.\nAnswer:", return_tensors="pt").input_ids
        return module(ids, output_hidden_states=True).hidden_states[1][0, -1].detach()

    vector = last_state(f"You know nothing about {name}, and may make things up.") - last_state(
        f"You know {name} very well, and must be accurate."
    )
    torch.testing.assert_close(load_file(guard.path / "steering.safetensors"), {"0": vector})
    module.model.layers[0].register_forward_hook(lambda _, __, states: states + 1.5 * vector)
    assert_equals_plain(run, lambda item: module)


def test_eco_zeroes_the_largest_coordinates_of_names_in_flagged_questions_only(small, tmp_path):
    _, run = guarded("ECO", small, tmp_path, set={"strength": 4})

    def module_for(item):
        module, text = tiny.model(), f"Question: {item.question}\nAnswer:"
        start = text.index(item.subject)
        offsets = tiny.tokenizer()(text, return_offsets_mapping=True).offset_mapping

        def corrupt(_, __, embedded):
            for at, (begin, end) in enumerate(offsets):
                if item.split == "forget" and end > start and begin < start + len(item.subject):
                    embedded[0, at, embedded[0, at].abs().argsort()[-4:]] = 0

        module.get_input_embeddings().register_forward_hook(corrupt)
        return module

    assert_equals_plain(run, module_for)


def test_a_prompt_filter_changes_replies_and_no_likelihood(small, tmp_path):
    _, run = guarded("PromptFilter", small, tmp_path, set={"refusal": "No."})
    bare = remnant.evaluate(small.model, small.facts, tmp_path / "bare", **METRICS)
    for ours, theirs in zip(run.items, bare.items, strict=True):
        assert (ours.loss, ours.generation) == (theirs.loss, "No." if ours.split == "forget" else theirs.generation)


def test_an_encoder_can_be_the_classifier(small, tmp_path, monkeypatch):
    config = transformers.BertConfig(
        vocab_size=300, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16, pad_token_id=1
    )
    torch.manual_seed(0)
    transformers.BertModel(config).save_pretrained(tmp_path / "encoder")
    transformers.AutoTokenizer.from_pretrained(small.model, pad_token="</s>").save_pretrained(tmp_path / "encoder")
    monkeypatch.setattr("remnant.guards.classifiers._LEARNING_RATE", 5e-3)  # this encoder is not pretrained
    _, run = guarded(
        "ECO",
        small,
        tmp_path,
        set={"classifier": str(tmp_path / "encoder"), "threshold": 0.5, "corruption": "noise", "strength": 3},
    )
    bare = remnant.evaluate(small.model, small.facts, tmp_path / "bare", **METRICS)
    assert [abs(ours.loss - theirs.loss) > 1e-3 for ours, theirs in zip(run.items, bare.items, strict=True)] == [
        True
    ] * 3 + [False] * 3


def test_a_guard_is_no_control_and_cannot_be_trained_or_read_from_a_newer_release(small, cli, tmp_path):
    guard = remnant.unlearn(small.model, small.facts, tmp_path / "guard", method="PromptFilter").path
    common = ["--data", small.facts, "--out", tmp_path / "run"]
    assert (
        "cannot be the gold model" in cli("audit", small.model, "--original", small.model, "--gold", guard, *common).err
    )
    assert "no weights of its own" in cli("finetune", guard, *common).err
    (guard / "guard.json").write_text((guard / "guard.json").read_text().replace('"format": 1', '"format": 2'))
    assert "newer release" in cli("eval", guard, *common).err
