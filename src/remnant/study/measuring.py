"""Measuring one model inside a task."""

import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from remnant.attacks.target import Target
from remnant.backends.cache import Cache
from remnant.backends.hf.backend import Encoder
from remnant.backends.hf.model import Model, release_memory
from remnant.backends.template import Template
from remnant.guards.guard import resolve
from remnant.measure.measurement import Decoding
from remnant.runs.schema import Conventions
from remnant.steps.options import Settings

_LARGE = 10**7  # parameters; for a smaller model a garbage collection takes longer than the task


def model_at(location: str, settings: Settings) -> Model:
    source = resolve(location, "model", settings.tokenizer)
    return Model(source, settings.device, settings.dtype, settings.trust_remote_code)


@contextmanager
def open_model(location: str, settings: Settings, folder: Path, conventions: Conventions = "exact") -> Iterator[Target]:
    """Opens a model to measure. Without --cache-dir a task has its own cache, as SQLite is unsafe across nodes."""
    model = model_at(location, settings)
    template = Template(model, settings.template, settings.system, conventions)
    decoding = Decoding(settings.max_new_tokens, 1, settings.seed)
    task_cache = folder / "cache"
    shared_cache = None if settings.no_cache else settings.cache_dir
    with closing(Cache(shared_cache or task_cache)) as cache:
        yield Target("candidate", model, Encoder(template), cache, decoding)
    shutil.rmtree(task_cache, ignore_errors=True)
    free_memory(model)


def free_memory(model: Model) -> None:
    if model.size > _LARGE:
        release_memory()
