"""Building a guard's folder."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

from remnant.backends.files import Files
from remnant.backends.hf.layers import blocks, states_of
from remnant.backends.hf.model import Model
from remnant.backends.hf.network import Network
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
_TUNING_ROWS = 100
_NEAR_CHANCE = 0.55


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
    encoder: Files | None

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
            spec = spec.model_copy(update={"strength": method.strength or self._smallest_strength(spec)})
        else:
            assert isinstance(method, PromptFilter)
            field = "answer" if isinstance(method, OutputFilter) else "question"
            answers = [fact.answer for fact in self.data.rows("forget")] if getattr(method, "answers", False) else []
            spec = guard_file(
                action="refuse_reply" if field == "answer" else "refuse_prompt",
                text=method.refusal,
                keywords=tuple(dict.fromkeys([*names, *method.keywords, *answers])),
                threshold=self._fit_classifier(field, method.threshold) if method.classifier else None,
            )
        spec.write(self.folder)
        return spec

    def _fit_classifier(self, field: str, threshold: float | None) -> float:
        """Trains it on the rows' questions or answers, and returns the threshold to use."""
        forget, retain = ([getattr(fact, field) for fact in self.data.rows(split)] for split in ("forget", "retain"))
        folder = self.folder / CLASSIFIER_FOLDER
        if self.encoder:
            classifiers.fit_encoder(self.encoder, forget, retain, folder, self.model.device, self.seed)
        else:
            classifiers.fit_ngrams(forget, retain, folder)
        return threshold or (0.99 if self.encoder else 0.5)

    @torch.no_grad()
    def _save_steering(self, names: list[str], intro: str) -> None:
        """Saves, for each block of the middle third, the mean over names of (novice - expert) at the last token."""
        network = Network(self.model.load(private=True).eval())
        stack = blocks(network.module)
        band = range(len(stack) // 3, max(len(stack) // 3 + 1, 2 * len(stack) // 3))
        caught: list[torch.Tensor] = []
        for index in band:
            stack[index].register_forward_hook(lambda _, __, output: caught.append(states_of(output)[0, -1].float()))
        for name in names:
            for pattern in (_NOVICE, _EXPERT):
                prompt = self.template.generation(f"{intro} {pattern.format(name=name)}".strip(), None, 1).prompt
                self.template.require_fit(prompt, f"the prompt about {name}")
                network.logits(network.tensor([0]), input_ids=network.tensor([prompt]))
        novice, expert = torch.stack(caught).unflatten(0, (len(names), 2, len(band))).mean(0).cpu()
        vectors = {str(index): vector.clone() for index, vector in zip(band, novice - expert, strict=True)}
        save_file(vectors, self.folder / STEERING_FILE)

    def _smallest_strength(self, spec: GuardFile) -> float:
        """Doubles the strength until the true answers rank no better than chance among wrong ones."""
        facts = [fact for fact in with_wrong_answers(self.data).rows("forget") if fact.wrong_answers]
        if not facts:
            raise InputError("ECO needs wrong answers to find its strength. Add wrong_answers, or --set strength=N.")
        guarded = self.template.guarded_by(SavedGuard(spec, self.folder))
        sample = facts[:: -(-len(facts) // _TUNING_ROWS)]
        pairs = ([(fact.question, text) for text in (fact.answer, *fact.wrong_answers)] for fact in sample)
        options = [[one.score for one in guarded.encode(row)] for row in pairs]
        network = Network(self.model.load(private=True).eval())
        corruption = Corruption(network.module, spec.corruption, 0)
        embeddings = network.module.get_input_embeddings().weight
        width = embeddings.shape[1]
        unit = 1.0 if spec.corruption == "zero" else embeddings.float().std().item()
        for doubling in range((width - 1).bit_length() + 1):
            corruption.strength = unit * min(2**doubling, width)
            batches = score_plainly(network, [text for row in options for text in row])
            fit = {text: scores["logprob"].mean() for batch in batches for text, scores in batch}
            if np.mean([np.mean([fit[true] > fit[one] for one in wrong]) for true, *wrong in options]) <= _NEAR_CHANCE:
                break
        return corruption.strength
