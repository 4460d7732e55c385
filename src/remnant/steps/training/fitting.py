"""One training, from a model on disk to a model on disk, under a command's options."""

import copy
import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from remnant.backends.files import joined_digest
from remnant.backends.hf import collective
from remnant.backends.hf.model import DTYPES, Model, release_memory
from remnant.backends.source import Source, locate
from remnant.errors import InputError
from remnant.guards.building import base_of
from remnant.guards.guard import REINFORCED_FOLDER, GuardFile
from remnant.launch import group
from remnant.registry import digest_of_code
from remnant.runs.folder import Destination
from remnant.steps.options import TrainingSettings
from remnant.steps.training.methods import name_of
from remnant.steps.training.tracking import tracked
from remnant.train import loop, parallel, weights
from remnant.train.checkpoints import Checkpoints
from remnant.train.method import FineTune, Method
from remnant.train.methods.baselines import WHP, SelfWritten, TaskVector
from remnant.train.methods.losses import AltPO
from remnant.train.methods.removal import Distill
from remnant.train.steps import Examples, Row, Schedule

Record = dict[str, Any]
"""What a run stores of a training."""

_NO_ROOM = (
    "the device ran out of memory. Lower --batch-size and raise --accumulate, or add --gradient-checkpointing, --lora "
    "or --parallel fsdp."
)


class Fitter:
    def __init__(self, start: Source, settings: TrainingSettings, out: Destination, label: str) -> None:
        self.settings, self._destination, self._label = settings, out, label
        self.model = model = Model(start, settings.device, settings.dtype, settings.trust_remote_code)
        computes_in = model.usual_dtype if settings.dtype == "auto" and model.device.type != "cpu" else model.dtype
        self.precision = torch.bfloat16 if computes_in == torch.bfloat16 else torch.float32
        shared = settings.model_dump(include=set(Schedule.__annotations__))  # the options that are fields of Schedule
        self.schedule = Schedule(shape=settings.schedule, **shared)

    def starting_from(self, start: Source | Path) -> "Fitter":
        """The same options, for another model."""
        source = locate(start, "MODEL") if isinstance(start, Path) else start
        other = Fitter(source, self.settings, self._destination, self._label)
        other.precision = self.precision
        return other

    def with_options(self, **changes: Any) -> "Fitter":
        other = copy.copy(self)
        other.settings = self.settings.model_copy(update=changes)
        other.schedule = replace(self.schedule, **{key: changes[key] for key in changes if key != "stages"})
        return other

    def identity(self, rows: Sequence[Row], start: str | None = None) -> str:
        """A hash of all that decides the result of fine-tuning on `rows`. `start` stands for the first weights."""
        texts = [(row.texts[0].tokens, row.texts[0].start) for row in rows]
        how = [asdict(self.schedule), self.settings.lora, str(self.precision)]
        return digest_of([start or self.model.digest, texts, how])

    def trainable(self, method: Method) -> Any:
        """Trained weights are float32, as small steps would round to nothing in half precision.

        Under FSDP the weights stay in their files, mapped into memory, until each block is converted and sharded.
        """
        model, lora = self.model, self.settings.lora
        model.dtype = self.precision if lora else torch.float32
        if self.settings.parallel == "fsdp":
            model = model if isinstance(method, SelfWritten | AltPO) else model.on_cpu()  # these must first write
            stored: Any = model.config.dtype if model.source.files and not model.source.adapter else None
            model.dtype = stored if stored in DTYPES.values() and not lora else model.dtype
        return weights.trainable(model, method, lora, self.settings.seed)

    def fit(
        self, module: Any, method: Method, examples: Examples, identity: str, folder: Path, teacher: Any = None
    ) -> Record:
        """Trains `module`, which came from `trainable`, and saves it in `folder`."""
        code = None if type(method).__module__.startswith("remnant.") else digest_of_code(type(method))
        settings, saver = (
            self.settings,
            Checkpoints(self._destination.scratch, identity, self.settings.save_every, code),
        )
        with tracked(settings, name_of(method), asdict(self.schedule) | method.model_dump()) as log:
            runtime = loop.Runtime(self._label, self.precision, settings.parallel, settings.gradient_checkpointing)
            runtime = replace(runtime, eval_every=settings.eval_every, checkpoints=saver, log=log)
            runtime = replace(runtime, device=self.model.device)
            try:
                history = loop.train(module, method, examples, self.schedule, runtime, teacher)
            except loop.Diverged as error:
                raise InputError(f"{error}. {self._keep_last_good(module, method, error)} Lower --lr.") from None
            except torch.OutOfMemoryError:
                raise InputError(_NO_ROOM) from None
        held = sum(parallel.local(p).numel() for p in module.parameters()) / sum(p.numel() for p in module.parameters())
        renamed = {"forget": "loss"} if type(method) in (FineTune, Distill) else {}
        record = {
            "schedule": asdict(self.schedule),
            "precision": str(self.precision).removeprefix("torch."),
            "processes": {"count": group.size, "share_of_weights_held": collective.gathered(held)},
            "trained_parameters": sum(p.numel() for p in module.parameters() if p.requires_grad),
            "resumed_from": saver.resumed_from,
            "curve": [{renamed.get(key, key): value for key, value in step.items()} for step in history.curve],
            "evaluations": history.evaluations,
        }
        self._save(module, method, folder)
        return record

    def fit_part(self, method: Method, examples: Examples, identity: str) -> tuple[Path, Record]:
        """One of a command's several trainings. Its model is kept in the scratch folder, for a stopped command."""
        identity = digest_of([identity, group.size if self.settings.parallel == "fsdp" else 1])
        folder = self._destination.scratch / f"model-{identity[:12]}"
        done = folder.with_suffix(".json")
        if not collective.from_leader(done.is_file()):
            record = self.fit(self.trainable(method), method, examples, identity, folder)
            if group.leads:
                done.with_suffix(".new").write_text(json.dumps(record))
                done.with_suffix(".new").replace(done)
                Checkpoints.discard(self._destination.scratch)
            collective.barrier()
            if self.model.device.type != "cpu":
                release_memory()
        return folder, json.loads(done.read_bytes())

    def _save(self, module: Any, method: Method, folder: Path) -> None:
        model, settings = self.model, self.settings
        if isinstance(method, TaskVector) or any(map(parallel.is_sharded, module.parameters())):
            trained = {}
            for name, parameter in module.named_parameters():
                if parameter.requires_grad:
                    whole = parallel.whole(parameter.detach())
                    trained[name] = whole.cpu() if group.leads else whole.new_empty(0)
            if not group.leads:
                return
            release_memory()
            model = model.on_cpu()
            model.dtype = self.precision if settings.lora else torch.float32
            module = weights.trainable(model, method, settings.lora, settings.seed)
            if isinstance(method, TaskVector):
                weights.negate(module, trained, method.scale)
            else:
                module.load_state_dict(trained, strict=False)
        if not group.leads:
            return
        if isinstance(method, WHP):
            weights.save_like(model, module, folder / REINFORCED_FOLDER)
            base = base_of(model, folder)
            GuardFile(method=name_of(method), base=base, action="contrast", strength=method.scale).write(folder)
        else:
            weights.save_like(model, module, folder)

    def _keep_last_good(self, module: Any, method: Method, error: loop.Diverged) -> str:
        if error.checkpoint is None:
            return f"No checkpoint had been saved yet, and {self.model.name} is unchanged."
        folder = self._destination.partial / "last-good"
        self._save(module, method, folder)
        collective.barrier()  # or torchrun would stop the leader as soon as another process exits
        return f"The last good checkpoint, from step {error.checkpoint}, is a model in {folder}."


def joined_records(records: Sequence[Record]) -> Record:
    """One record for several trainings in a row."""
    return records[-1] | {"curve": [step for record in records for step in record["curve"]]}


def digest_of(parts: Sequence[Any]) -> str:
    return joined_digest([json.dumps(parts, sort_keys=True)])
