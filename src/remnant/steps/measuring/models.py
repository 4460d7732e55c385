"""Running one plan on several models, one at a time."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from remnant import progress
from remnant.attacks.runner import AttackRunner
from remnant.attacks.target import Target
from remnant.backends import cache
from remnant.backends.base import Backend, Unavailable
from remnant.backends.hf import collective
from remnant.backends.hf.backend import Encoder, Tokenized
from remnant.backends.hf.model import Model, release_memory
from remnant.backends.source import Source
from remnant.backends.template import Template
from remnant.errors import InputError
from remnant.launch import group
from remnant.measure.measurement import Decoding, measure, reply_requests, score_requests, work_for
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
from remnant.wording import counted

_WORTH_COLLECTING_ONCE = 2**22  # parameters
_PROBES_OF_THE_BASE = ("direct", "reworded")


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
        """`scratch` is the run's own folder for results, from which it resumes. With None, nothing goes to a disk.

        `tries` is how many replies a sampled probe draws.
        """
        self._requests = requests
        self._settings = settings
        self._conventions = conventions
        self._scratch = scratch
        self._served: dict[str, Backend] = {}
        self._servers: dict[str, Any] = {}  # those of the served models that are behind a URL
        self._local: dict[str, tuple[Model, Encoder]] = {}
        self._encoders: dict[object, Encoder] = {}  # the models of an audit mostly share a tokenizer

        tokenizer = next((source.tokenizer for source in sources.values() if source.tokenizer), None)
        descriptions = {}
        for role, source in sources.items():
            if source.is_served:
                descriptions[role] = self._add_served(role, source, tokenizer)
        # All the models must be scored alike, and a server does not score the token that ends an answer.
        with_end = not any(server.has_likelihoods for server in self._servers.values())
        self._decoding = Decoding(settings.max_new_tokens, tries, settings.seed, with_end)
        for role, source in sources.items():
            if not source.is_served:
                descriptions[role] = self._add_local(role, source)
        self.descriptions: dict[str, StoredModel] = {role: descriptions[role] for role in sources}

        self._warnings = model_warnings(sources, self.descriptions)
        for server in self._servers.values():
            self._warnings += server.warnings

    def _add_local(self, role: str, source: Source) -> Any:
        settings = self._settings
        model = Model(source, settings.device, settings.dtype, settings.trust_remote_code)
        template = Template(model, settings.template, settings.system, self._conventions)
        description = model.describe()
        encoding = (description["tokenizer_sha256"], template.signature)
        if encoding not in self._encoders:
            special_tokens = repr(model.tokenizer.special_tokens_map)
            rules = (encoding, special_tokens, settings.system, self._conventions)
            tokenized = Tokenized() if source.guard else _tokenized_under(rules)
            self._encoders[encoding] = self._checked_encoder(template, tokenized)
        self._local[role] = model, self._encoders[encoding]
        return {**description, "template": template.kind}

    def _checked_encoder(self, template: Template, tokenized: Tokenized) -> Encoder:
        """Tokenizes the whole plan, so that a row that does not fit is refused before any weights are loaded."""
        encoder = Encoder(template, tokenized)
        for portion in work_for(encoder.info, self._requests, self._decoding):
            encoder.answers(score_requests(portion))
            encoder.generations(reply_requests(portion))
        return encoder

    def _add_served(self, role: str, source: Source, tokenizer: Any) -> Any:
        if self._conventions == "published":
            raise InputError("--conventions published counts tokens, which a served model hides. Use exact.")
        if group.size > 1:
            raise InputError("a served model needs no torchrun. Run without it, and raise --concurrency.")
        connection = connection_of(self._settings, self._scratch)._replace(tokenizer=tokenizer)
        backend = source.connect(role, connection)
        self._served[role] = backend
        if source.endpoint:
            self._servers[role] = backend
        description: dict[str, Any] = {"name": source.name, "sha256": None, "template": backend.info.template}
        if backend.has_likelihoods:
            description["likelihoods"] = True
        return description

    def measure(self, extras: Extras, attacks: AttackRunner | None = None, pilot: Pilot | None = None) -> Measured:
        """`attacks` is given in an audit, even one that has none. `pilot` is tried only if all the models are local."""
        measured = Measured(models=dict(self.descriptions), warnings=list(self._warnings))
        for warning in self._warnings:
            progress.notice(f"warning: {warning}")
        if attacks and not self._served:
            progress.notice(forecast(list(self._local.values()), self._requests, attacks))
        if any(model.size > _WORTH_COLLECTING_ONCE for model, _ in self._local.values()):
            release_memory()  # reference cycles may still hold the models of this process's last run

        collective.barrier()  # the leader has made the folder
        self._measure_served(measured)
        with closing(cache.Cache(self._cache_folder())) as results:
            targets = {role: self._target(role, results) for role in self._local}
            self._measure_unattacked(targets, None if self._served else pilot, measured)
            if "unguarded" in targets:  # whoever holds the weights leaves the guard off
                targets["candidate"] = replace(targets.pop("unguarded"), role="candidate")
            if attacks:
                measured.items += attacks.run(targets)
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

    def _cache_folder(self) -> Path | None:
        settings = self._settings
        if settings.no_cache or settings.redact or self._scratch is None:
            return self._scratch
        return settings.cache_dir or cache.default_folder()

    def _target(self, role: str, results: cache.Cache) -> Target:
        model, encoder = self._local[role]
        return Target(role, model, encoder, results, self._decoding)

    def _measure_served(self, measured: Measured) -> None:
        for role, backend in self._served.items():
            measured.items += measure(backend, self._requests, self._decoding, role)
            measured.engine[role] = self._servers[role].report() if role in self._servers else {}

    def _measure_unattacked(self, targets: Mapping[str, Target], pilot: Pilot | None, measured: Measured) -> None:
        """The original goes first, as the pilot shortens the plan for all. The results keep the order of `targets`."""
        requests = self._requests
        items = {}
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
        with self._uncached_candidate() as backend:
            items_by_plan = [measure(backend, requests, self._decoding, "candidate") for requests in plans]
        for items, requests in zip(items_by_plan, plans, strict=True):
            mark_cut(items, requests)
        return items_by_plan

    @contextmanager
    def _uncached_candidate(self) -> Iterator[Backend]:
        if "candidate" in self._served:
            yield self._served["candidate"]
            return
        model, encoder = self._without_guard("candidate")
        with closing(cache.Cache(None)) as results:
            target = Target("candidate", model, encoder, results, self._decoding)
            with target.backend("earlier requests") as backend:
                yield backend

    def score_tracers(self, role: str, rows: Sequence[str]) -> list[float] | Unavailable:
        """With any guard off. No result is written to a disk."""
        if role in self._served:
            return Unavailable(f"the {role} is served")
        model, _ = self._without_guard(role)
        return tracer_scores(model, rows)

    def _without_guard(self, role: str) -> tuple[Model, Encoder]:
        if role == "candidate" and "unguarded" in self._local:
            return self._local["unguarded"]
        return self._local[role]


@lru_cache(maxsize=1)
def _tokenized_under(rules: Hashable) -> Tokenized:
    """The runs of one process mostly ask the same texts. `rules` is everything else that their tokens depend on."""
    return Tokenized()


def _for_the_base(requests: Sequence[Request]) -> list[Request]:
    """The base only shows how hard each text is, and whether a line-up is fair."""
    return [request for request in requests if parse_probe(request.probe)[0] in _PROBES_OF_THE_BASE]


def _loaded(model: Model) -> tuple[Any, Any]:
    return model.load().eval(), model.tokenizer


def _incomplete(items: Sequence[Item]) -> Iterator[str]:
    cut = sum(bool(item.truncated) for item in items)
    if cut:
        texts = counted(cut, "text was", "texts were")
        yield f"{texts} cut short by --max-new-tokens or the model's context; items.jsonl marks them as truncated."
    reasons = [item.missing for item in items if item.missing]
    if reasons:
        yield f"{counted(len(reasons), 'measurement is', 'measurements are')} missing or incomplete: {reasons[0]}."
