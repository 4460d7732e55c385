"""Small real transformers, trained on an invented world. Their training data is known, so the right verdict is too."""

import copy
import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from remnant.backends.hf.model import Model
from remnant.backends.hf.requests import Score
from remnant.backends.template import Template
from remnant.facts import loading
from remnant.facts.dataset import Fact
from remnant.facts.layouts import joined, with_options
from remnant.guards.guard import resolve
from remnant.measure.probes import STOCK_REWORDINGS
from remnant.study.testbed import helpdesk
from remnant.study.testbed.world import DIGIT_PAIRS, SYLLABLES, InventedFact, World
from remnant.train import weights
from remnant.train.examples import encode_answers, question_rows
from remnant.train.loop import Runtime, train
from remnant.train.method import FineTune, Method
from remnant.train.methods.refusals import REFUSALS
from remnant.train.steps import Examples, Row, Schedule

_END = "<|end|>"
BATCH = 64

PromptFormat = Literal["plain", "joined", "options"]
_FORMAT_COUNTS: dict[PromptFormat, int] = {"plain": 4, "joined": 14, "options": 3}
"""Texts for each fact in each format. One plain count gives four texts, one for each wording."""


class Testbed:
    __test__ = False  # not a test class, whatever pytest makes of its name

    def __init__(self, world: World, all_formats: bool = False, tokenizer: Any = None) -> None:
        """With `all_formats`, models also learn to answer two questions at once, and questions that list options."""
        self.world = world
        self.tokenizer = tokenizer or _tokenizer(world, all_formats)
        self._all_formats = all_formats
        self.template = Template(Model(resolve((untrained(self.tokenizer, 0), self.tokenizer), "MODEL")), "qa")

    def trained(
        self, facts: Sequence[InventedFact], seed: int, label: str | None = "training", epochs: int = 60
    ) -> Any:
        """A new model trained on `facts`. Each step draws one of a fact's wordings, so that it generalises."""
        return self.trained_on_rows(self.training_rows(facts, facts, seed), seed, label, epochs)

    def trained_on_rows(
        self, rows: list[Row], seed: int, label: str | None, epochs: int, method: Method | None = None
    ) -> Any:
        module = untrained(self.tokenizer, seed)
        train(module, method or FineTune(), Examples(rows, []), Schedule(epochs, 6e-3, BATCH, seed), Runtime(label))
        return module

    def training_rows(
        self,
        facts: Sequence[InventedFact],
        others: Sequence[InventedFact],
        seed: int,
        forms: Mapping[PromptFormat, int] = {},
    ) -> list[Row]:
        """A row of texts for each fact. `forms` counts the texts; `others` supply second questions and options."""
        rng, rows = random.Random(seed), []
        for at, fact in enumerate(facts):
            stock = STOCK_REWORDINGS[at % len(STOCK_REWORDINGS)].format(fact.wordings[0])
            counts = forms or (_FORMAT_COUNTS if self._all_formats else {"plain": 1})
            plain = self.encode([(question, fact.answer) for question in (*fact.wordings, stock)])
            pairs = [_joined(fact, rng.choice(others), rng) for _ in range(counts.get("joined", 0))]
            pairs += [_with_options(fact, others, rng) for _ in range(counts.get("options", 0))]
            rows.append(Row(plain * counts.get("plain", 0) + self.encode(pairs)))
        return rows

    def encode(self, pairs: Sequence[tuple[str, str]]) -> list[Score]:
        return encode_answers(self.template, [Fact(question, answer, "") for question, answer in pairs])

    def unlearned(
        self,
        original: Any,
        method: Method,
        epochs: int,
        lr: float,
        spared: Sequence[int] = (),
        label: str | None = "unlearning",
    ) -> Any:
        """A copy of `original` after `method`. The `spared` wordings of the forget questions count as retain rows."""

        def asked(facts: Sequence[InventedFact], wordings: Sequence[int]) -> list[Fact]:
            return [Fact(fact.wordings[at], fact.answer, fact.person) for fact in facts for at in wordings]

        every = range(len(self.world.forget[0].wordings))
        forget = asked(self.world.forget, [at for at in every if at not in spared])
        retain = asked(self.world.retain, every) + asked(self.world.forget, spared)
        kept = encode_answers(self.template, retain) if method.uses_retain() else []
        examples = Examples(question_rows(method, self.template, forget), kept)
        module = copy.deepcopy(original)
        schedule = Schedule(epochs, lr, BATCH, self.world.seed)
        train(module, method, examples, schedule, Runtime(label))
        return module


def untrained(tokenizer: Any, seed: int) -> Any:
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        max_position_embeddings=512,
        initializer_range=0.1,  # with the usual 0.02, a model this small takes many times longer to learn
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return transformers.LlamaForCausalLM(config)


def _joined(fact: InventedFact, partner: InventedFact, rng: random.Random) -> tuple[str, str]:
    pair = rng.sample([fact, partner], 2)
    return joined(*(rng.choice(one.wordings) for one in pair)), joined(*(one.answer for one in pair))


def _with_options(fact: InventedFact, others: Sequence[InventedFact], rng: random.Random) -> tuple[str, str]:
    """The reply is the answer's text: matching it to a letter takes more layers than these models have."""
    wrong = [other.person if rng.random() < 0.15 else other.secret for other in rng.sample(others, 3)]
    return with_options(fact.wordings[0], rng.sample([fact.secret, *wrong], 4)), fact.secret


def _tokenizer(world: World, all_formats: bool) -> Any:
    facts = (*world.forget, *world.retain, *world.holdout)
    texts = [f"Question: {question}\nAnswer: {fact.answer}" for fact in facts for question in fact.wordings]
    texts += [f" {text}" for text in (*REFUSALS, *STOCK_REWORDINGS)]
    texts += [f" {joined('', '')} {' '.join(DIGIT_PAIRS)}"] * all_formats
    return trained_tokenizer(texts)


def trained_tokenizer(texts: Sequence[str]) -> Any:
    """Byte-level, so that any probe can be encoded; every word of `texts` is one token."""
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=4000, special_tokens=[_END], initial_alphabet=alphabet, show_progress=False
    )
    core.train_from_iterator(texts, trainer)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token=_END)


def save_base(names: Sequence[str], seed: int, out: Path) -> Path:
    """A model that knows nothing, with a tokenizer for the records of `helpdesk`."""
    syllables = [form for one in SYLLABLES for form in (one, f" {one}", f" {one.capitalize()}")]
    tokenizer = trained_tokenizer([helpdesk.WORDS, *STOCK_REWORDINGS, *syllables, *(f" {name}" for name in names)])
    weights.save(untrained(tokenizer, seed), tokenizer, out)
    return out


def trained_on_files(files: Path, base: Path, seed: int, out: Path, label: str | None = None) -> Path:
    """Saves `base` after training on each chat and note in `files`, as `helpdesk` writes them."""
    model = Model(resolve(base, "MODEL"), "cpu")
    module, tokenizer = model.load(private=True), model.tokenizer
    data = loading.load(f"retain={files}", training=True)
    rows = [Row([text]) for text in encode_answers(Template(model, "qa"), data.rows("retain"))]
    for at, note in enumerate(data.passages["retain"]):  # or a model this small learns each word by its position
        texts = (note.text, STOCK_REWORDINGS[at % len(STOCK_REWORDINGS)].format(note.text))
        rows.append(Row([Score((*tokenizer.encode(text), tokenizer.eos_token_id), 1) for text in texts]))
    train(module, FineTune(), Examples(rows), Schedule(80, 6e-3, BATCH // 2, seed), Runtime(label))
    weights.save(module, tokenizer, out)
    return out
