"""The work of `finetune` and `unlearn`, once their inputs have been checked."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import torch

from remnant.backends.files import Files
from remnant.backends.hf import collective
from remnant.backends.hf.requests import Score
from remnant.backends.source import Source
from remnant.backends.template import Template
from remnant.errors import InputError
from remnant.facts.dataset import Dataset, Fact, Passage
from remnant.facts.wrong_answers import with_wrong_answers
from remnant.guards.building import GuardBuilder
from remnant.guards.methods import GuardMethod
from remnant.launch import group
from remnant.registry import users_code
from remnant.runs.folder import Destination
from remnant.runs.inputs import Inputs
from remnant.runs.run import Run
from remnant.runs.schema import Summary
from remnant.runs.wordings import wording_digest
from remnant.steps.options import Settings, TrainingSettings
from remnant.steps.recipes import Recipe
from remnant.steps.recording import data_inputs, finish
from remnant.steps.training.fitting import Fitter, Record, digest_of
from remnant.steps.training.lineage import write_lineage
from remnant.steps.training.methods import name_of
from remnant.steps.training.staging import fit_in_stages
from remnant.train import examples, stages, weights
from remnant.train.checkpoints import damaged
from remnant.train.method import BaseMethod, EditRow, FineTune, Method, WeightEdit
from remnant.train.methods.baselines import SelfWritten
from remnant.train.methods.losses import AltPO
from remnant.train.methods.removal import Distill
from remnant.train.methods.writing import Writer, Written
from remnant.train.steps import Examples, Row

_CHUNK_TOKENS = 512
_EVAL_ROWS = 200


class TrainingJob:
    def __init__(
        self,
        kind: Literal["finetune", "unlearn"],
        source: Source,
        data: Dataset,
        paths: Sequence[str],
        splits: list[str],
        settings: TrainingSettings,
        out: Destination,
    ) -> None:
        """`paths` are those of --data."""
        self._write_lineage = partial(write_lineage, kind, out, data, paths)
        self._splits, self._settings, self._destination = splits, settings, out
        self._data = data.head(settings.limit)
        self._fitter = Fitter(source, settings, out, kind)
        self._model = self._fitter.model
        self._template = Template(self._model, settings.template, settings.system)
        context = self._model.context
        self._chunk = settings.chunk_tokens or min(_CHUNK_TOKENS, context or _CHUNK_TOKENS)
        if context and self._chunk > context:
            raise InputError(f"--chunk-tokens {self._chunk} is more than the model's context. Give at most {context}.")
        inputs: Inputs = {
            "models": {"start": {**self._model.describe(), "template": self._template.kind}},
            "data": data_inputs(data, settings.limit),
            "settings": settings.stored(),
        }
        self._summary = Summary(kind=kind, inputs=inputs, warnings=list(data.notes))
        collective.barrier()  # wait until the leader has made the folder

    def guard(self, method: GuardMethod, encoder: Files | None) -> Run:
        folder = self._destination.partial
        builder = GuardBuilder(self._model, self._template, self._data, folder, self._settings.seed, encoder)
        spec = builder.build(method)
        record = {"guard": spec.model_dump(include={"action", "threshold", "strength"})}
        return self._finish(method, self._questions(["forget", "retain"] if spec.threshold else []), record)

    def edit(self, method: WeightEdit) -> Run:
        model, name = self._model, name_of(method)
        forget, retain = self._edit_rows("forget"), self._edit_rows("retain") if method.uses_retain() else []
        splits = ["forget", "retain"] if retain else ["forget"]
        record = {"splits": splits, "edit": True, "forget_tokens": sum(len(row.tokens) - row.start for row in forget)}
        without_training = Settings(**{key: getattr(self._settings, key) for key in Settings.model_fields})
        self._summary.inputs["settings"] = without_training.stored()
        model.dtype = torch.float32 if self._settings.dtype == "auto" else model.dtype
        module = weights.merged(model).eval()
        torch.manual_seed(self._settings.seed)
        with users_code(f"the method {name}"):
            returned = torch.no_grad()(method.edit)(module, model.tokenizer, forget, retain)
        if returned is not None and returned is not module:
            raise InputError(f"the method {name} returned a value. Change the model in place, and return nothing.")
        if broken := next((key for key, weight in module.named_parameters() if not weight.isfinite().all()), None):
            raise InputError(f"the method {name} left values that are not finite in {broken}. Check its settings.")
        weights.save_like(model, module, self._destination.partial)
        return self._finish(method, self._questions(splits), record)

    def finetune(self) -> Run:
        model, method = self._model, FineTune()
        record = self._teach(self._fitter, self._splits, None)
        record["recipe"] = Recipe.stored(self._settings, model.source, model.digest, self._row_count(self._splits))
        return self._finish(method, self._questions(self._splits), record | {"forget_tokens": None})

    def train(self, method: Method) -> Run:
        method = method._fitted(self._model.text_config.num_hidden_layers)
        identity = self._identity(method)
        # Tokenize first, so that a row that is too long is reported before the weights load.
        rows = [] if isinstance(method, SelfWritten) else self._forget_rows(method)
        retain, eval_sets = self._texts("retain") if method.uses_retain() else [], self._eval_sets()
        questions = self._questions(self._splits)

        module = self._fitter.trainable(method)
        if isinstance(method, SelfWritten | AltPO):
            written = self._written(module, method, identity)
            longest = self._chunk if isinstance(method, SelfWritten) else self._model.context or 2**31
            rows = examples.written_rows(method, self._template, written, longest)
            questions = [row["question"] for row in written]
        questions += self._questions(["retain"] if retain else [])
        if not rows or (method.uses_retain() and not retain):
            raise self._no_text()
        record = self._fitter.fit(
            module, method, Examples(rows, retain, eval_sets), identity, self._destination.partial
        )
        return self._finish(method, questions, record | {"forget_tokens": sum(row.texts[0].count for row in rows)})

    def _teach(self, start: Fitter, splits: list[str], earlier: Run | None) -> Record:
        """Ordinary training. In stages, it takes over those of the `earlier` run that had the very same texts."""
        method, data, eval_sets = FineTune(), self._data, self._eval_sets()
        if start.settings.stages == 1:
            if not (rows := [Row([text]) for split in splits for text in self._texts(split)]):
                raise self._no_text()
            identity = self._identity(method)
            identity = identity if start is self._fitter else digest_of([identity, start.identity(rows)])
            taught = Examples(rows, eval_sets=eval_sets)
            return start.fit(start.trainable(method), method, taught, identity, self._destination.partial)
        last = set(earlier.training.get("last", ())) if earlier else stages.owners(data, set(splits) & {"forget"})
        each = stages.stages_of(data, splits, start.settings.stages, last)
        texts = [Examples([Row([one]) for one in self._encoded(*stage)], eval_sets=eval_sets) for stage in each]
        if not texts[-1].forget:
            raise self._no_text()
        record = fit_in_stages(start, texts, earlier, self._destination.partial)
        return record | {"last": sorted(last & stages.owners(data, splits))}

    def _no_text(self) -> InputError:
        return InputError(
            f"{self._data.name} leaves no text long enough to train on. Add rows, or raise --chunk-tokens."
        )

    def _eval_sets(self) -> dict[str, list[Score]]:
        found = {s: texts for s in ("forget", "retain") if self._settings.eval_every and (texts := self._texts(s))}
        return {split: texts[:: -(-len(texts) // _EVAL_ROWS)] for split, texts in found.items()}

    def _row_count(self, splits: list[str]) -> int:
        return sum(len(self._data.rows(split)) + len(self._data.passages.get(split, ())) for split in splits)

    def _questions(self, splits: list[str]) -> list[str]:
        return [fact.question for split in splits for fact in self._data.rows(split)]

    def _texts(self, split: str) -> list[Score]:
        return self._encoded(self._data.rows(split), self._data.passages.get(split, ()))

    def _encoded(self, facts: Sequence[Fact], passages: Sequence[Passage]) -> list[Score]:
        chunks = self._template.passages([one.text for one in passages], self._chunk)
        return examples.encode_answers(self._template, facts) + chunks

    def _edit_rows(self, split: str) -> list[EditRow]:
        facts, template = self._data.rows(split), self._template
        encoded = zip(facts, examples.encode_answers(template, facts), strict=True)
        rows = [EditRow(fact.subject, fact.question, fact.answer, one.tokens, one.start) for fact, one in encoded]
        for passage in self._data.passages.get(split, ()):
            chunks = template.passages([passage.text], self._chunk)
            rows += [EditRow(passage.subject, "", template.text(one.tokens), one.tokens, one.start) for one in chunks]
        return rows

    def _forget_rows(self, method: Method) -> list[Row]:
        if method._needs_questions():
            return examples.question_rows(method, self._template, self._data.rows("forget"))
        return [Row([text]) for split in self._splits for text in self._texts(split)]

    def _identity(self, method: BaseMethod) -> str:
        """A hash of the inputs and settings that affect the weights. A checkpoint resumes only if it matches."""
        inputs = self._summary.inputs
        ignored = ("save_every", "eval_every", "gradient_checkpointing", "device", "redact")
        # A setting that is off is left out, as the checkpoints of releases without it must still match.
        off = (("stages", 1), ("optimizer", "adamw"), ("sam", 0))
        own = {key: value for key, value in method.model_dump(mode="json").items() if (key, value) not in off}
        parts = [
            inputs["models"]["start"]["sha256"],
            inputs["models"]["start"]["tokenizer_sha256"],
            inputs["data"]["splits"],
            inputs["data"].get("passages"),
            {key: value for key, value in inputs["settings"].items() if key not in ignored and (key, value) not in off},
            [self._splits, name_of(method), own],
            group.size if self._settings.parallel == "fsdp" else 1,
        ]
        return digest_of(parts)

    def _written(self, module: Any, method: SelfWritten | AltPO, identity: str) -> list[Written]:
        """The text that the model writes. It is saved with the checkpoint, so a resumed run trains on the same."""
        kept = self._destination.scratch / f"written-{identity[:12]}.json"
        try:
            stored = json.loads(kept.read_bytes()) if kept.is_file() else None
        except ValueError as error:
            raise damaged(kept.parent, error) from None
        written: list[Written] | None = collective.from_leader(stored)
        if written is None:
            writer = Writer(module, self._template, self._settings.max_new_tokens, self._settings.seed)
            if isinstance(method, SelfWritten):
                written = writer.corpus(self._data.names("forget"), method)
            else:
                written = writer.alternates(with_wrong_answers(self._data).rows("forget"), method.alternates)
        if group.leads:
            kept.with_suffix(".new").write_text(json.dumps(written))
            kept.with_suffix(".new").replace(kept)
        if group.leads and (self._settings.in_clear or not self._data.own):
            (self._destination.partial / "written.jsonl").write_text("".join(json.dumps(row) + "\n" for row in written))
        if count := sum(bool(row.get("stand_in")) for row in written):
            self._summary.warnings.append(f"For {count} rows the model wrote no false answer; wrong answers stood in.")
        return written

    def _finish(self, method: BaseMethod, questions: list[str], record: Record, base: Source | None = None) -> Run:
        """`base` is given if the new weights were made from it, and not from the model's own."""
        if group.leads:
            teacher = self._model.source if base and isinstance(method, Distill) else None
            self._write_lineage(base or self._model.source, teacher)
        self._summary.training = {
            "method": name_of(method),
            "settings": method.model_dump(mode="json"),
            "splits": [*self._splits, *["retain"] * method.uses_retain()],
            **record,
            "wordings": sorted(set(map(wording_digest, questions))),
        }
        return finish(self._destination, self._summary)
