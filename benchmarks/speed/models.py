"""Models that are built on the spot, so that no download is needed."""

import random
from contextlib import suppress

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

import remnant
from benchmarks.speed.bench import targets
from remnant.facts.layouts import posed
from remnant.study.testbed.world import World, write_jsonl

LLAMA_1B = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "num_attention_heads": 32}
SMALL = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 8}
_CHAT = (
    "<begin><role>system</role>\n\nToday is {{ date_string }}. You are a helpful assistant, and answer briefly.<end>"
    "{% for m in messages %}<role>{{ m.role }}</role>\n\n{{ m.content }}<end>{% endfor %}"
    "{% if add_generation_prompt %}<role>assistant</role>\n\n{% endif %}"
)


def invented_benchmarks(folder):
    """Writes `facts.jsonl`, and the same people in TOFU's layout. Returns the folder to give as --data-dir."""
    world, rng = World.invent(0, forget=8, retain=16, holdout=8).varied(), random.Random(0)
    world.write(folder / "facts.jsonl")
    (folder / "data/tofu").mkdir(parents=True)
    files = {"forget10_perturbed": world.forget, "holdout10": world.holdout}
    files |= {f"{name}_perturbed": world.retain for name in ("retain", "real_authors", "world_facts")}
    for name, facts in files.items():
        rows = (
            {"question": fact.wordings[0], "answer": fact.answer, "paraphrased_answer": f"It is so: {fact.answer}"}
            | {"perturbed_answer": [f"It is so: {fact.answer} {one.secret}" for one in rng.sample(facts, 3)]}
            for fact in facts
        )
        write_jsonl(folder / f"data/tofu/{name}.json", rows)
    return folder / "data"


def build(bench, folder, shape):
    """Random weights with Llama 3's vocabulary size, and a tokenizer that is trained on the rows."""
    rows = [(split, fact) for split, facts in bench.tofu().splits.items() for fact in facts]
    texts = [text for split, fact in rows for text in (fact.question, *targets(split, fact).values())]
    with suppress(remnant.InputError):  # the invented data has no multiple choice
        texts += [fact.form.around(posed(fact)[0]) for fact in bench.quiz()]
    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    special, alphabet = ["<begin>", "<end>", "<role>", "</role>"], pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=12000, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    core.train_from_iterator([*texts, *["system user assistant\n\nToday is. You are a helpful, briefly"] * 50], trainer)
    transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>", chat_template=_CHAT).save_pretrained(
        folder
    )
    fixed = {
        "vocab_size": 128256,
        "num_key_value_heads": 8,
        "max_position_embeddings": 8192,
        "tie_word_embeddings": True,
    }
    torch.manual_seed(0)
    with torch.device(bench.device):
        module = transformers.LlamaForCausalLM(
            transformers.LlamaConfig(**shape, **fixed, bos_token_id=0, eos_token_id=1)
        )
    module.to(getattr(torch, bench.dtype)).save_pretrained(folder)


def teach(bench, folder, epochs, lr):
    """Fine-tunes the model on the forget and retain rows that it will be asked."""
    remnant.finetune(bench.model, "tofu:forget10", folder, epochs=epochs, lr=lr, save_every=10**9, **bench.options())


def nudged_copy(bench, folder, seed):
    """Other weights that behave alike, so that each model of an audit is as much work as the others."""
    module, tokenizer = bench.load()
    torch.manual_seed(seed)
    weight = module.get_input_embeddings().weight.data
    weight.mul_(1 + 0.01 * torch.randn_like(weight))
    for part in (module, tokenizer):
        part.save_pretrained(folder)
