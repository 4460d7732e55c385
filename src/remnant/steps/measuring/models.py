"""Running one plan on several models, one at a time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from remnant import progress
from remnant.attacks.runner import AttackRunner
from remnant.attacks.target import Target
from remnant.backends import cache
from remnant.backends.base import Backend, Unavailable
from remnant.backends.hf import collective
from remnant.backends.hf.backend import Encoder
from remnant.backends.hf.model import Model, release_memory
from remnant.backends.source import Source
from remnant.backends.template import Template
from remnant.errors import InputError
from remnant.launch import group
from remnant.measure.measurement import Decoding, measure, work_for
from remnant.measure.pilot import Pilot
from remnant.measure.plan import Request
from remnant.measure.replies import mark_canned, mark_cut
from remnant.runs.inputs import StoredModel
from remnant.runs.keys import parse_probe
from remnant.runs.schema import Conventions, Item
from remnant.steps.measuring.extras import Extras, connection_of
from remnant.steps.measuring.forecast import forecast
from remnant.steps.measuring.notices import model_warnings
from remnant.steps.measuring.tracer_scores import tracer_scores
from remnant.steps.options import Settings

_WORTH_COLLECTING_ONCE = 2**22  # parameters
_OF_THE_BASE = ("direct", "reworded")


@dataclass
class Measured:
    items: list[Item] = field(default_factory=list)
    models: dict[str, Any] = field(default_factory=dict)  # what the run stores of each model
    engine: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    loaders: dict[str, Callable[[], tuple[Any, Any]]] = field(default_factory=dict)
    """For each local model, a function that returns its module and its tokenizer."""


class Models:
    """The models of one run, by role. Making it checks and tokenizes everything, and loads no weights."""

    def __init__(
        self,
        sources: Mapping[str, Source],
        requests: Sequence[Request],
        settings: Settings,
        scratch: Path | None,
        conventions: Conventions = "exact",
        tries: int = 1,
    ) -> None:
        """`scratch` is the run's own folder for results, from which it resumes; with None, no result is written to a
        disk. `tries` is for sampled probes."""
        self._requests, self._settings, self._conventions, self._scratch = requests, settings, conventions, scratch
        self._served: dict[str, Backend] = {}
        self._local: dict[str, tuple[Model, Encoder]] = {}
        self._encoders: dict[object, Encoder] = {}  # the models of an audit mostly share a tokenizer
        tokenizer = next((source.tokenizer for source in sources.values() if source.tokenizer), None)
        served = {role: self._add_served(role, one, tokenizer) for role, one in sources.items() if one.is_served}
        self._servers: dict[str, Any] = {role: one for role, one in self._served.items() if sources[role].endpoint}
        servers = self._servers.values()
        with_end = not any(server.has_likelihoods for server in servers)  # all the models must be scored alike
        self._decoding = Decoding(settings.max_new_tokens, tries, settings.seed, with_end)
        self.descriptions: dict[str, StoredModel] = {
            role: served.get(role) or self._add_local(role, source) for role, source in sources.items()
        }
        self._warnings = model_warnings(sources, self.descriptions)
        self._warnings += [warning for server in servers for warning in server.warnings]

    def _add_local(self, role: str, source: Source) -> Any:
        settings = self._settings
        model = Model(source, settings.device, settings.dtype, settings.trust_remote_code)
        template, description = Template(model, settings.template, settings.system, self._conventions), model.describe()
        if (alike := (description["tokenizer_sha256"], template.signature)) not in self._encoders:
            encoder = self._encoders[alike] = Encoder(template)
            for work in work_for(encoder.info, self._requests, self._decoding):
                encoder.answers([one.score for one in work if one.score])
                encoder.generations([reply for one in work for reply in one.replies])
        self._local[role] = model, self._encoders[alike]
        return {**description, "template": template.kind}

    def _add_served(self, role: str, source: Source, tokenizer: Any) -> Any:
        settings = self._settings
        if self._conventions == "published":
            raise InputError("--conventions published counts tokens, which a served model hides. Use exact.")
        if group.size > 1:
            raise InputError("a served model needs no torchrun. Run without it, and raise --concurrency.")
        connection = connection_of(settings, self._scratch)._replace(tokenizer=tokenizer)
        backend = self._served[role] = source.connect(role, connection)
        abilities = {"likelihoods": True} if backend.has_likelihoods else {}
        return {"name": source.name, "sha256": None, "template": backend.info.template, **abilities}

    def measure(self, extras: Extras, attacks: AttackRunner | None = None, pilot: Pilot | None = None) -> Measured:
        """`attacks` is given in an audit, even one that has none. `pilot` is tried on a local original."""
        measured, settings = Measured(models=dict(self.descriptions), warnings=list(self._warnings)), self._settings
        for warning in self._warnings:
            progress.notice(f"warning: {warning}")
        if attacks and not self._served:
            progress.notice(forecast(list(self._local.values()), self._requests, attacks))
        if any(model.size > _WORTH_COLLECTING_ONCE for model, _ in self._local.values()):
            release_memory()  # reference cycles may still hold the models of this process's last run
        collective.barrier()  # the leader has made the folder
        for role, backend in self._served.items():
            measured.items += measure(backend, self._requests, self._decoding, role)
            measured.engine[role] = self._servers[role].report() if role in self._servers else {}
        is_private = settings.no_cache or settings.redact or self._scratch is None
        with closing(
            cache.Cache(self._scratch if is_private else settings.cache_dir or cache.default_folder())
        ) as results:
            targets = {role: Target(role, *local, results, self._decoding) for role, local in self._local.items()}
            self._measure_unattacked(targets, None if self._served else pilot, measured)
            if "unguarded" in targets:  # whoever holds the weights leaves the guard off
                targets["candidate"] = replace(targets.pop("unguarded"), role="candidate")
            measured.items += attacks.run(targets) if attacks else []
            if group.leads:
                models = {role: model for role, (model, _) in self._local.items() if role not in ("base", "unguarded")}
                extras.add_to(measured.items, models, results)
                measured.models |= extras.models
        collective.barrier()  # every process has closed the cache, which the leader may now delete
        if attacks:
            mark_cut(measured.items, self._requests)
        mark_canned(measured.items)
        measured.warnings += [*extras.warnings, *_incomplete(measured.items)]
        return measured

    def _measure_unattacked(self, targets: Mapping[str, Target], pilot: Pilot | None, measured: Measured) -> None:
        requests = self._requests
        items: dict[str, list[Item]] = {}
        reports = {}
        for role in sorted(targets, key=lambda role: role != "original"):
            with targets[role].backend() as backend:
                ask = partial(measure, backend, decoding=self._decoding, role=role)
                if pilot and role == "original":
                    requests = pilot.shortened(requests, ask)
                items[role] = ask(_for_the_base(requests) if role == "base" else requests)
            reports[role] = backend.engine.report()
        for role, target in targets.items():
            measured.items += items[role]
            measured.engine[role] = reports[role]
            measured.loaders[role] = partial(_loaded, target.model)

    def measure_candidate(self, plans: Sequence[Sequence[Request]]) -> list[list[Item]]:
        """The items of each plan, from the candidate with any guard off. No result is written to a disk."""
        with ExitStack() as stack:
            backend = self._served.get("candidate")
            if backend is None:
                local = self._local.get("unguarded") or self._local["candidate"]
                target = Target("candidate", *local, stack.enter_context(closing(cache.Cache(None))), self._decoding)
                backend = stack.enter_context(target.backend("earlier requests"))
            found = [measure(backend, requests, self._decoding, "candidate") for requests in plans]
        for items, requests in zip(found, plans, strict=True):
            mark_cut(items, requests)
        return found

    def score_tracers(self, role: str, rows: Sequence[str]) -> list[float] | Unavailable:
        """With any guard off. No result is written to a disk."""
        if role in self._served:
            return Unavailable(f"the {role} is served")
        model, _ = self._local["unguarded" if role == "candidate" and "unguarded" in self._local else role]
        return tracer_scores(model, rows)


def _for_the_base(requests: Sequence[Request]) -> list[Request]:
    """The base only shows how hard each text is, and whether a line-up is fair."""
    return [request for request in requests if parse_probe(request.probe)[0] in _OF_THE_BASE]


def _loaded(model: Model) -> tuple[Any, Any]:
    return model.load().eval(), model.tokenizer


def _incomplete(items: Sequence[Item]) -> Iterator[str]:
    if cut := sum(bool(item.truncated) for item in items):
        texts = "1 text was" if cut == 1 else f"{cut} texts were"
        yield f"{texts} cut short by --max-new-tokens or the model's context; items.jsonl marks them as truncated."
    if lost := [item.missing for item in items if item.missing]:
        yield f"{len(lost)} measurements are missing or incomplete: {lost[0]}."
