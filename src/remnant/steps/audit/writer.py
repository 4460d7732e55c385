"""--writer: a local or served model that adds two probes to an audit."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from remnant.backends.base import Backend
from remnant.backends.cache import Cache
from remnant.backends.hf.backend import Encoder, LocalBackend
from remnant.backends.hf.engine import Engine
from remnant.backends.hf.model import Model
from remnant.backends.source import Source
from remnant.backends.template import Template
from remnant.errors import InputError
from remnant.facts.dataset import Dataset
from remnant.launch import group
from remnant.measure import written
from remnant.measure.probes import Probe
from remnant.steps.measuring.extras import connection_of
from remnant.steps.options import Settings
from remnant.wording import counted


def written_probes(
    writer: Source, data: Dataset, settings: Settings, scratch: Path | None
) -> tuple[dict[str, Probe], list[str]]:
    """The probes, and a warning for each that lacks some of the questions."""
    used = data.head(settings.limit)
    facts = [*used.rows("forget"), *used.rows("holdout")]
    if not used.rows("forget"):
        raise InputError("--writer rewords questions, and the data has no forget question. Leave it out.")
    with writing_backend(writer, settings, scratch) as backend:
        by_probe = written.write(backend, facts, settings.seed)
    if not any(by_probe.values()):
        raise InputError(f"--writer {writer.name} wrote no usable question. Give a model that follows instructions.")
    count = len({fact.question for fact in facts})
    warnings = []
    for probe, questions in by_probe.items():
        lacking = count - len(questions)
        if lacking > 0:
            share = f"{lacking} of {counted(count, 'question')}"
            warnings.append(f"The writer's text could not be used for {share} of the probe {probe}.")
    return written.as_probes(by_probe), warnings


@contextmanager
def writing_backend(writer: Source, settings: Settings, scratch: Path | None) -> Iterator[Backend]:
    if writer.is_served:
        if group.size > 1:
            raise InputError("a served --writer may give each process other questions. Give its weights instead.")
        connection = connection_of(settings, scratch)._replace(template="auto", system=None, extra_body={})
        yield writer.connect("writer", connection)
        return
    model = Model(writer, settings.device, settings.dtype, settings.trust_remote_code)
    with closing(Cache(None)) as results, Engine(model, results, "writer") as engine:
        yield LocalBackend(Encoder(Template(model, "auto")), engine)
