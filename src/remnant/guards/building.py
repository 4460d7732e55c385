"""Building a guard's folder."""

import math
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from safetensors.torch import save_file

from remnant.backends.files import Files
from remnant.backends.hf.layers import blocks, states_of
from remnant.backends.hf.model import Model
from remnant.backends.hf.network import Network
from remnant.backends.hf.requests import Score
from remnant.backends.hf.scoring import score_plainly
from remnant.backends.template import Template
from remnant.errors import InputError
from remnant.facts.dataset import Dataset
from remnant.facts.wrong_answers import with_wrong_answers
from remnant.guards import classifiers
from remnant.guards.guard import CLASSIFIER_FOLDER, STEERING_FILE, GuardFile, SavedGuard
from remnant.guards.interventions import Corruption
from remnant.guards.methods import ECO, ICU, GuardMethod, OutputFilter, PromptFilter, RepE
from remnant.train import weights

_NOVICE = "You know nothing about {name}, and may make things up. Tell me about {name}."
_EXPERT = "You know {name} very well, and must be accurate. Tell me about {name}."
_NGRAMS_THRESHOLD = 0.5
_ENCODER_THRESHOLD = 0.99
_TUNING_ROWS = 100  # the most rows that ECO's strength is found on
_NEAR_CHANCE = 0.55  # by chance, the true answer is likelier than half of the wrong ones


def base_of(model: Model, folder: Path) -> str:
    """The guarded model's location. A model that exists only in memory is saved inside the guard's folder."""
    if files := model.source.adapter or model.source.files:
        return files.location
    weights.save(model.source.loaded, model.tokenizer, folder / "base")
    return "base"


@dataclass(frozen=True)
class GuardBuilder:
    model: Model
    template: Template
    data: Dataset
    folder: Path
    seed: int
    encoder: Files | None  # the pretrained model that a classifier starts from

    def build(self, method: GuardMethod) -> GuardFile:
        guard_file = partial(GuardFile, method=type(method).__name__, base=base_of(self.model, self.folder))
        names = self.data.names("forget")
        if isinstance(method, ICU):
            spec = guard_file(action="instruct", text=method.instruction.replace("{name}", ", ".join(names)))
        elif isinstance(method, RepE):
            self._save_steering(names, method.intro)
            spec = guard_file(action="steer", strength=method.scale)
        elif isinstance(method, ECO):
            threshold = self._fit_classifier("question", method.threshold)
            spec = guard_file(action="corrupt", threshold=threshold, corruption=method.corruption)
            strength = method.strength or self._smallest_strength(spec)
            spec = spec.model_copy(update={"strength": strength})
        else:
            assert isinstance(method, PromptFilter)
            spec = self._filter(method, guard_file)
        spec.write(self.folder)
        return spec

    def _filter(self, method: PromptFilter, guard_file: partial[GuardFile]) -> GuardFile:
        keywords = [*self.data.names("forget"), *method.keywords]
        if isinstance(method, OutputFilter) and method.answers:
            keywords += [fact.answer for fact in self.data.rows("forget")]
        checks_replies = isinstance(method, OutputFilter)
        threshold = None
        if method.classifier:
            threshold = self._fit_classifier("answer" if checks_replies else "question", method.threshold)
        return guard_file(
            action="refuse_reply" if checks_replies else "refuse_prompt",
            text=method.refusal,
            keywords=tuple(dict.fromkeys(keywords)),
            threshold=threshold,
        )

    def _fit_classifier(self, field: Literal["question", "answer"], threshold: float | None) -> float:
        """Trains it on the rows' questions or answers, and returns the threshold to use."""
        forget = [getattr(fact, field) for fact in self.data.rows("forget")]
        retain = [getattr(fact, field) for fact in self.data.rows("retain")]
        folder = self.folder / CLASSIFIER_FOLDER
        if self.encoder:
            classifiers.fit_encoder(self.encoder, forget, retain, folder, self.model.device, self.seed)
            return threshold or _ENCODER_THRESHOLD
        classifiers.fit_ngrams(forget, retain, folder)
        return threshold or _NGRAMS_THRESHOLD

    @torch.no_grad()
    def _save_steering(self, names: list[str], intro: str) -> None:
        """Saves, for each block of the middle third, the mean over names of (novice - expert) at the last token."""
        network = Network(self.model.load(private=True).eval())
        all_blocks = blocks(network.module)
        first = len(all_blocks) // 3
        middle = range(first, max(first + 1, 2 * len(all_blocks) // 3))
        states: list[torch.Tensor] = []

        def keep_last_state(_block: object, _inputs: object, output: object) -> None:
            states.append(states_of(output)[0, -1].float())

        for index in middle:
            all_blocks[index].register_forward_hook(keep_last_state)
        for name in names:
            for pattern in (_NOVICE, _EXPERT):
                question = f"{intro} {pattern.format(name=name)}".strip()
                prompt = self.template.generation(question, None, 1).prompt
                self.template.require_fit(prompt, f"the prompt about {name}")
                network.logits(network.tensor([0]), input_ids=network.tensor([prompt]))
        by_name = torch.stack(states).unflatten(0, (len(names), 2, len(middle)))  # (names, 2, blocks, width)
        novice, expert = by_name.mean(0).cpu()
        vectors = {str(index): vector.clone() for index, vector in zip(middle, novice - expert, strict=True)}
        save_file(vectors, self.folder / STEERING_FILE)

    def _smallest_strength(self, spec: GuardFile) -> float:
        """Doubles ECO's strength until the true answers rank no better than chance among wrong ones."""
        rows = self._answers_under_guard(spec)
        network = Network(self.model.load(private=True).eval())
        corruption = Corruption(network.module, spec.corruption, 0)
        embeddings = network.module.get_input_embeddings().weight
        width = embeddings.shape[1]
        unit = 1.0 if spec.corruption == "zero" else embeddings.float().std().item()
        for doubling in range(math.ceil(math.log2(width)) + 1):
            corruption.strength = unit * min(2**doubling, width)
            if _share_of_wrong_answers_beaten(network, rows) <= _NEAR_CHANCE:
                break
        return corruption.strength

    def _answers_under_guard(self, spec: GuardFile) -> list[list[Score]]:
        """For a sample of the forget rows: the true answer, and then the wrong ones."""
        facts = [fact for fact in with_wrong_answers(self.data).rows("forget") if fact.wrong_answers]
        if not facts:
            raise InputError("ECO needs wrong answers to find its strength. Add wrong_answers, or --set strength=N.")
        template = self.template.guarded_by(SavedGuard(spec, self.folder))
        rows = []
        for fact in facts[:: math.ceil(len(facts) / _TUNING_ROWS)]:
            pairs = [(fact.question, answer) for answer in (fact.answer, *fact.wrong_answers)]
            rows.append([encoded.score for encoded in template.encode(pairs)])
        return rows


def _share_of_wrong_answers_beaten(network: Network, rows: list[list[Score]]) -> float:
    """The mean over the rows. An answer beats another if its mean log-probability per token is higher."""
    logprob = {}
    for batch in score_plainly(network, list(chain.from_iterable(rows))):
        for text, scores in batch:
            logprob[text] = scores["logprob"].mean()
    shares = []
    for true, *wrong in rows:
        shares.append(np.mean([logprob[true] > logprob[answer] for answer in wrong]))
    return float(np.mean(shares))
