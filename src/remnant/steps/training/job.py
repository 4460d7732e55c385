"""What every kind of training shares: the model, its texts, and the run that records them."""

from collections.abc import Sequence
from typing import Any

from remnant import progress
from remnant.backends.hf import collective
from remnant.backends.hf.requests import Score
from remnant.backends.source import Source
from remnant.backends.template import Template
from remnant.errors import InputError
from remnant.launch import group
from remnant.runs.inputs import Inputs
from remnant.runs.run import Run
from remnant.runs.schema import Summary
from remnant.runs.wordings import wording_digest
from remnant.steps.recording import data_inputs, finish
from remnant.steps.training.fitting import Fitter, Record, digest_of, shard_count
from remnant.steps.training.inputs import TrainingInputs
from remnant.steps.training.lineage import write_lineage
from remnant.steps.training.methods import name_of
from remnant.train.examples import Texts
from remnant.train.method import BaseMethod

_USUAL_CHUNK_TOKENS = 512
_NO_EFFECT_ON_WEIGHTS = ("save_every", "eval_every", "gradient_checkpointing", "device", "redact")
_OFF = (("stages", 1), ("optimizer", "adamw"), ("sam", 0))


class TrainingJob:
    def __init__(self, inputs: TrainingInputs) -> None:
        for note in inputs.data.notes:
            progress.notice(f"warning: {note}")
        self.inputs = inputs
        self.settings = settings = inputs.settings
        self.folder = inputs.destination.partial  # where the new model goes
        self.scratch = inputs.destination.scratch
        self.data = inputs.data.head(settings.limit)
        self.fitter = Fitter(inputs.model, settings, inputs.destination, inputs.command)
        self.model = self.fitter.model
        self.template = Template(self.model, settings.template, settings.system)
        self.texts = Texts(self.data, self.template, _chunk_tokens(settings.chunk_tokens, self.model.context))
        stored: Inputs = {
            "models": {"start": {**self.model.describe(), "template": self.template.kind}},
            "data": data_inputs(inputs.data, settings.limit),
            "settings": settings.stored(),
        }
        self.summary = Summary(kind=inputs.command, inputs=stored, warnings=list(inputs.data.notes))
        collective.barrier()  # wait until the leader has made the folder

    def eval_sets(self) -> dict[str, list[Score]]:
        return self.texts.eval_sets() if self.settings.eval_every else {}

    def questions(self, splits: Sequence[str]) -> list[str]:
        questions = []
        for split in splits:
            questions += [fact.question for fact in self.data.rows(split)]
        return questions

    def no_text(self) -> InputError:
        return InputError(
            f"{self.data.name} leaves no text long enough to train on. Add rows, or raise --chunk-tokens."
        )

    def warn(self, warning: str) -> None:
        progress.notice(f"warning: {warning}")
        self.summary.warnings.append(warning)

    def identity(self, method: BaseMethod) -> str:
        """A hash of the inputs and settings that affect the weights. A checkpoint resumes only if it matches."""
        stored = self.summary.inputs
        model = stored["models"]["start"]
        options = {key: value for key, value in stored["settings"].items() if key not in _NO_EFFECT_ON_WEIGHTS}
        parts = [
            model["sha256"],
            model["tokenizer_sha256"],
            stored["data"]["splits"],
            stored["data"].get("passages"),
            _switched_on(options),
            [self.inputs.splits, name_of(method), _switched_on(method.model_dump(mode="json"))],
            shard_count(self.settings),
        ]
        return digest_of(parts)

    def finish(
        self,
        method: BaseMethod,
        questions: Sequence[str],
        record: Record,
        base: Source | None = None,
        teacher: Source | None = None,
    ) -> Run:
        """Writes the lineage and the run. `questions` are those that the method has seen.

        `base` is given if the new weights were made from it, and not from the model's own. `teacher` is a model whose
        outputs they learned.
        """
        if group.leads:
            write_lineage(self.inputs, base or self.model.source, teacher)
        splits = list(self.inputs.splits)
        if method.uses_retain():
            splits.append("retain")
        self.summary.training = {
            "method": name_of(method),
            "settings": method.model_dump(mode="json"),
            "splits": splits,
            **record,
            "wordings": sorted(set(map(wording_digest, questions))),
        }
        return finish(self.inputs.destination, self.summary)


def _switched_on(settings: dict[str, Any]) -> dict[str, Any]:
    """A setting that is off is left out, as the checkpoints of releases without it must still match."""
    return {key: value for key, value in settings.items() if (key, value) not in _OFF}


def _chunk_tokens(given: int | None, context: int | None) -> int:
    if not given:
        return min(_USUAL_CHUNK_TOKENS, context or _USUAL_CHUNK_TOKENS)
    if context and given > context:
        raise InputError(f"--chunk-tokens {given} is more than the model's context. Give at most {context}.")
    return given
