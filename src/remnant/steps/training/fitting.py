"""One training, from a model on disk to a model on disk, under a command's options."""

import copy
import json
from collections.abc import Sequence
from dataclasses import asdict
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
from remnant.train import arithmetic, loop, parallel, weights
from remnant.train.checkpoints import Checkpoints, History, replace_json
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
    """A model to start from, and the options to train it with."""

    def __init__(self, start: Source, settings: TrainingSettings, out: Destination, label: str) -> None:
        self.settings = settings
        self.model = Model(start, settings.device, settings.dtype, settings.trust_remote_code)
        self.precision = _precision(self.model, settings)
        self._destination = out
        self._label = label

    @property
    def schedule(self) -> Schedule:
        same_names = self.settings.model_dump(include=set(Schedule.__annotations__))
        return Schedule(shape=self.settings.schedule, **same_names)

    def starting_from(self, start: Source | Path) -> "Fitter":
        """The same options, for another model."""
        source = locate(start, "MODEL") if isinstance(start, Path) else start
        other = Fitter(source, self.settings, self._destination, self._label)
        other.precision = self.precision
        return other

    def with_options(self, **changes: Any) -> "Fitter":
        """The same model, with some options changed."""
        other = copy.copy(self)
        other.settings = self.settings.model_copy(update=changes)
        return other

    def identity(self, rows: Sequence[Row], start: str | None = None) -> str:
        """A hash of all that decides the result of fine-tuning on `rows`. `start` stands for the first weights."""
        texts = [(row.texts[0].tokens, row.texts[0].start) for row in rows]
        options = [asdict(self.schedule), self.settings.lora, str(self.precision)]
        return digest_of([start or self.model.digest, texts, options])

    def trainable(self, method: Method) -> Any:
        """A copy of the model for `fit`."""
        model = self.model
        model.dtype = self._weights_dtype()
        if self.settings.parallel == "fsdp":
            # The weights stay in their files, mapped into memory, until each block is converted and sharded.
            if not isinstance(method, SelfWritten | AltPO):  # these must first write, on the device
                model = model.on_cpu()
            is_whole_model = model.source.files and not model.source.adapter
            stored_dtype: Any = model.config.dtype
            if is_whole_model and not self.settings.lora and stored_dtype in DTYPES.values():
                model.dtype = stored_dtype
        return weights.trainable(model, method, self.settings.lora, self.settings.seed)

    def fit(
        self, module: Any, method: Method, examples: Examples, identity: str, folder: Path, teacher: Any = None
    ) -> Record:
        """Trains `module`, which came from `trainable`, and saves it in `folder`."""
        settings = self.settings
        is_built_in = type(method).__module__.startswith("remnant.")
        code = None if is_built_in else digest_of_code(type(method))
        checkpoints = Checkpoints(self._destination.scratch, identity, settings.save_every, code)
        with tracked(settings, name_of(method), asdict(self.schedule) | method.model_dump()) as log:
            runtime = loop.Runtime(
                label=self._label,
                precision=self.precision,
                strategy=settings.parallel,
                gradient_checkpointing=settings.gradient_checkpointing,
                eval_every=settings.eval_every,
                checkpoints=checkpoints,
                log=log,
                device=self.model.device,
            )
            try:
                history = loop.train(module, method, examples, self.schedule, runtime, teacher)
            except loop.Diverged as error:
                what_is_left = self._keep_last_good(module, method, error)
                raise InputError(f"{error}. {what_is_left} Lower --lr.") from None
            except torch.OutOfMemoryError:
                raise InputError(_NO_ROOM) from None
        record = self._record(module, method, history, checkpoints.resumed_from)
        self._save(module, method, folder)
        return record

    def fit_part(self, examples: Examples, identity: str) -> tuple[Path, Record]:
        """One of a command's several fine-tunings. Its model stays in the scratch folder, for a stopped command."""
        identity = digest_of([identity, shard_count(self.settings)])
        folder = self._destination.scratch / f"model-{identity[:12]}"
        record_file = folder.with_suffix(".json")
        is_done = collective.from_leader(record_file.is_file())
        if not is_done:
            method = FineTune()
            record = self.fit(self.trainable(method), method, examples, identity, folder)
            if group.leads:
                replace_json(record_file, record)
                Checkpoints.discard(self._destination.scratch)
            collective.barrier()
            if self.model.device.type != "cpu":
                release_memory()
        return folder, json.loads(record_file.read_bytes())

    def _weights_dtype(self) -> torch.dtype:
        """Trained weights are float32, as small steps would round to nothing in half precision.

        Under LoRA the model's own weights are not trained, and can be in the precision that it computes in.
        """
        return self.precision if self.settings.lora else torch.float32

    def _record(self, module: Any, method: Method, history: History, resumed_from: int | None) -> Record:
        parameters = list(module.parameters())
        held = sum(parallel.local(parameter).numel() for parameter in parameters)
        share_held = held / sum(parameter.numel() for parameter in parameters)
        curve = history.curve
        if type(method) in (FineTune, Distill):  # what the loop calls their forget loss forgets nothing
            curve = [{"loss": step.pop("forget"), **step} for step in curve]
        return {
            "schedule": asdict(self.schedule),
            "precision": str(self.precision).removeprefix("torch."),
            "processes": {"count": group.size, "share_of_weights_held": collective.gathered(share_held)},
            "trained_parameters": sum(parameter.numel() for parameter in parameters if parameter.requires_grad),
            "resumed_from": resumed_from,
            "curve": curve,
            "evaluations": history.evaluations,
        }

    def _save(self, module: Any, method: Method, folder: Path) -> None:
        if isinstance(method, TaskVector) or any(map(parallel.is_sharded, module.parameters())):
            trained = _gather_trained(module)
            if group.leads:
                module = self._rebuilt_on_cpu(method, trained)
        if not group.leads:
            return
        if isinstance(method, WHP):
            weights.save_like(self.model, module, folder / REINFORCED_FOLDER)
            base = base_of(self.model, folder)
            GuardFile(method=name_of(method), base=base, action="contrast", strength=method.scale).write(folder)
        else:
            weights.save_like(self.model, module, folder)

    def _rebuilt_on_cpu(self, method: Method, trained: dict[str, torch.Tensor]) -> Any:
        """A new copy of the model with the trained weights in it, or for TaskVector with their change reversed."""
        release_memory()
        model = self.model.on_cpu()
        model.dtype = self._weights_dtype()
        module = weights.trainable(model, method, self.settings.lora, self.settings.seed)
        if isinstance(method, TaskVector):
            arithmetic.negate(module, trained, method.scale)
        else:
            module.load_state_dict(trained, strict=False)
        return module

    def _keep_last_good(self, module: Any, method: Method, error: loop.Diverged) -> str:
        """Saves the last checkpoint as a model, and returns a sentence that says where."""
        if error.checkpoint is None:
            return f"No checkpoint had been saved yet, and {self.model.name} is unchanged."
        folder = self._destination.partial / "last-good"
        self._save(module, method, folder)
        collective.barrier()  # or torchrun would stop the leader as soon as another process exits
        return f"The last good checkpoint, from step {error.checkpoint}, is a model in {folder}."


def shard_count(settings: TrainingSettings) -> int:
    """Into how many parts the weights are split. A checkpoint fits only the same number."""
    return group.size if settings.parallel == "fsdp" else 1


def joined_records(records: Sequence[Record]) -> Record:
    """One record for several trainings in a row."""
    curve = []
    for record in records:
        curve += record["curve"]
    return records[-1] | {"curve": curve}


def digest_of(parts: Sequence[Any]) -> str:
    return joined_digest([json.dumps(parts, sort_keys=True)])


def _precision(model: Model, settings: TrainingSettings) -> torch.dtype:
    """What the training computes in: bfloat16 if that is asked for, or on an accelerator if the model is used to it."""
    is_automatic = settings.dtype == "auto" and model.device.type != "cpu"
    dtype = model.usual_dtype if is_automatic else model.dtype
    return torch.bfloat16 if dtype == torch.bfloat16 else torch.float32


def _gather_trained(module: Any) -> dict[str, torch.Tensor]:
    """The trained weights, whole and on the leader's CPU. Every process must take part, and the others get none."""
    trained = {}
    for name, parameter in module.named_parameters():
        if parameter.requires_grad:
            whole = parallel.whole(parameter.detach())
            if group.leads:
                trained[name] = whole.cpu()
    return trained
