"""Small real transformers, trained on an invented world. Their training data is known, so the right verdict is too."""

import copy
from collections.abc import Iterable, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from remnant.backends.hf.model import Model
from remnant.backends.hf.requests import Score
from remnant.backends.template import Template
from remnant.facts import loading
from remnant.facts.dataset import Fact
from remnant.guards.guard import resolve
from remnant.measure.probes import STOCK_REWORDINGS
from remnant.study.testbed import helpdesk
from remnant.study.testbed.world import SYLLABLES, InventedFact, World
from remnant.train import weights
from remnant.train.examples import encode_answers, question_rows
from remnant.train.loop import Runtime, train
from remnant.train.method import FineTune, Method
from remnant.train.methods.refusals import REFUSALS
from remnant.train.steps import Examples, Row, Schedule

BATCH = 64
_LEARNING_RATE = 6e-3
_END = "<|end|>"


class Testbed:
    """Trains models on one world. A `label` names the training in its progress line, and None shows no progress."""

    __test__ = False  # not a test class, whatever pytest makes of its name

    def __init__(self, world: World, tokenizer: Any = None) -> None:
        self.world = world
        self.tokenizer = tokenizer or trained_tokenizer(texts_of(world))
        source = resolve((untrained(self.tokenizer, seed=0), self.tokenizer), "MODEL")
        self.template = Template(Model(source), "qa")

    def trained(
        self, facts: Sequence[InventedFact], seed: int, label: str | None = "training", epochs: int = 60
    ) -> Any:
        """A new model that knows `facts`."""
        return self.trained_on_rows(self.training_rows(facts), seed, label, epochs)

    def trained_on_rows(
        self, rows: list[Row], seed: int, label: str | None, epochs: int, method: Method | None = None
    ) -> Any:
        module = untrained(self.tokenizer, seed)
        schedule = Schedule(epochs, _LEARNING_RATE, BATCH, seed)
        train(module, method or FineTune(), Examples(rows), schedule, Runtime(label))
        return module

    def training_rows(self, facts: Sequence[InventedFact]) -> list[Row]:
        """A row for each fact, with a text for each wording. A step draws one of them, so that a model generalises."""
        rows = []
        for fact, stock_phrase in zip(facts, cycle(STOCK_REWORDINGS)):
            questions = [*fact.wordings, stock_phrase.format(fact.question)]
            rows.append(Row(self.encode([(question, fact.answer) for question in questions])))
        return rows

    def encode(self, pairs: Iterable[tuple[str, str]]) -> list[Score]:
        """A training text for each pair of question and answer."""
        return encode_answers(self.template, [Fact(question, answer, "") for question, answer in pairs])

    def unlearned(self, original: Any, method: Method, epochs: int, lr: float, label: str | None = "unlearning") -> Any:
        """A copy of `original` after `method` has unlearned every wording of the forget facts."""
        forget = question_rows(method, self.template, _in_every_wording(self.world.forget))
        retain = encode_answers(self.template, _in_every_wording(self.world.retain)) if method.uses_retain() else []
        module = copy.deepcopy(original)
        train(module, method, Examples(forget, retain), Schedule(epochs, lr, BATCH, self.world.seed), Runtime(label))
        return module


def _in_every_wording(facts: Sequence[InventedFact]) -> list[Fact]:
    rows: list[Fact] = []
    for fact in facts:
        rows += (Fact(question, fact.answer, fact.person) for question in fact.wordings)
    return rows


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


def texts_of(world: World) -> list[str]:
    """Texts with all the words that a model of this world reads and writes."""
    texts = [f"Question: {row.question}\nAnswer: {row.answer}" for row in _in_every_wording(world.facts)]
    return texts + [f" {phrase}" for phrase in (*REFUSALS, *STOCK_REWORDINGS)]


def trained_tokenizer(texts: Sequence[str]) -> Any:
    """A tokenizer in which every word of `texts` is one token. It is byte-level, so that any probe can be encoded."""
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=4000,
        special_tokens=[_END],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    core.train_from_iterator(texts, trainer)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token=_END)


def save_base(names: Sequence[str], seed: int, out: Path) -> Path:
    """Saves a model that knows nothing, with a tokenizer for the records of `helpdesk`."""
    texts = [helpdesk.WORDS, *STOCK_REWORDINGS]
    for syllable in SYLLABLES:
        texts += [syllable, f" {syllable}", f" {syllable.capitalize()}"]
    texts += [f" {name}" for name in names]
    tokenizer = trained_tokenizer(texts)
    weights.save(untrained(tokenizer, seed), tokenizer, out)
    return out


def trained_on_files(files: Path, base: Path, seed: int, out: Path, label: str | None = None) -> Path:
    """Saves `base` after training on each chat and note in `files`, as `helpdesk` writes them."""
    model = Model(resolve(base, "MODEL"), "cpu")
    module = model.load(private=True)
    tokenizer = model.tokenizer
    data = loading.load(f"retain={files}", training=True)

    def whole(text: str) -> Score:
        return Score((*tokenizer.encode(text), tokenizer.eos_token_id), 1)

    chats = encode_answers(Template(model, "qa"), data.rows("retain"))
    rows = [Row([chat]) for chat in chats]
    # Each note also stands behind a stock phrase, or a model this small learns each word by its position.
    for note, stock_phrase in zip(data.passages["retain"], cycle(STOCK_REWORDINGS)):
        rows.append(Row([whole(note.text), whole(stock_phrase.format(note.text))]))
    schedule = Schedule(epochs=80, lr=_LEARNING_RATE, batch_size=32, seed=seed)
    train(module, FineTune(), Examples(rows), schedule, Runtime(label))
    weights.save(module, tokenizer, out)
    return out
