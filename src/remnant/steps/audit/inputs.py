"""Reading and checking everything that an audit is given, before torch is imported."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints

from remnant.backends.source import ModelArgument, Source
from remnant.errors import InputError
from remnant.explain.outlook import outlook
from remnant.facts import loading
from remnant.facts.completions import with_completions
from remnant.facts.dataset import Dataset, Kind
from remnant.facts.files.sources import DataArgument, paths_of
from remnant.facts.recognized import with_recognized
from remnant.facts.turns import with_turns
from remnant.gate.checks import rules_of
from remnant.gate.policy import Policy, load_policy
from remnant.guards.guard import resolve
from remnant.measure.lineups import lineups_of
from remnant.measure.written import WRITTEN_PROBES
from remnant.runs.folder import Destination
from remnant.runs.keys import model_name
from remnant.runs.register import Register
from remnant.runs.run import Run
from remnant.runs.signature import public_key
from remnant.scan.recognizers import Plugin
from remnant.steps.audit.baseline import Baseline
from remnant.steps.audit.lineage import AuditLineage, subjects_of
from remnant.steps.audit.next_command import removal_command
from remnant.steps.audit.registered import RegisteredRequests, latest_data
from remnant.steps.audit.utility_data import with_utility_rows
from remnant.steps.extensions import load_extensions
from remnant.steps.options import PathLike, Settings
from remnant.steps.redaction import Redaction, without_own_words

Label = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]


class AuditSettings(Settings):
    control: Literal["auto", "holdout", "decoys"]
    judge: str | None
    lm_eval: list[str]
    forget_task: list[str] = Field(default_factory=list)
    writer: Any = Field(default=None, exclude=True)
    utility_data: Any = Field(default=None, exclude=True)
    recognizer: list[str] = Field(default=[], exclude=True)
    request: Label | None = Field(exclude=True)
    operator: Label | None = Field(exclude=True)
    register_folder: Path | None = Field(exclude=True)
    sign: Path | None = Field(exclude=True)
    signer: Path | None = Field(default=None, exclude=True)
    subject: list[str] = Field(default=[], exclude=True)


class AuditInputs:
    def __init__(
        self,
        models: Mapping[str, ModelArgument],
        data: DataArgument,
        out: PathLike,
        baseline: PathLike | None,
        policy: PathLike,
        settings: AuditSettings,
        reworded: Callable[[Dataset], Dataset] = lambda data: data,
    ) -> None:
        control, has_gold, folder = settings.control, "gold" in models, settings.register_folder
        is_repeated = folder is not None and [_absolute(one) for one in paths_of(data)] == [_absolute(folder)]
        self.settings = settings = settings.model_copy(update={"redact": settings.redact or is_repeated})
        self.extensions = load_extensions(load_policy(policy))
        self.policy = without_own_words(self.extensions.policy) if settings.redact else self.extensions.policy
        rules_of(self.policy)
        kept = [*paths_of(data), baseline, folder, *models.values(), settings.writer]
        kept += paths_of(settings.utility_data or [])
        self.destination = Destination(out, settings.overwrite, kept, settings.sign)
        last = None if baseline is None else Run.load(baseline)
        loaded = latest_data(Register(folder)) if folder and is_repeated else settings.load_data(data)
        self.facts_files = frozenset(loaded.files.values())
        loaded = loading.of_subjects(loaded, settings.subject) if settings.subject else loaded
        loaded = with_recognized(loaded, [Plugin(name) for name in settings.recognizer])
        if last is None or "forget" in last.inputs.get("data", {}).get("splits", {}):  # both must be asked alike
            loaded = with_completions(loaded)
        loaded = with_turns(reworded(loaded))
        if settings.utility_data:
            loaded = with_utility_rows(loaded, settings.utility_data, settings.encoding)
        self.redaction = Redaction(loaded, settings.redact)
        self.data = self.redaction.dataset()
        loading.require_something_to_forget(self.data)
        _require_control(self.data, control, has_gold)
        self.sources = _resolved(models, settings)
        self.writer = _writer(settings.writer, self.policy)
        self.removal_command = removal_command(self.sources, data, settings)
        self.served = [role for role, source in self.sources.items() if source.is_served]
        if self.served and (settings.lm_eval or settings.forget_task):
            option = "--forget-task" if settings.forget_task else "--lm-eval"
            raise InputError(f"{option} needs the {self.served[0]} model's weights. Give those, or leave it out.")
        self.baseline = None if last is None else Baseline(last, self.data, settings)
        if last and last.inputs.get("register", {}).get("tested") and not folder:
            raise InputError("--baseline tested the requests of a register, and this audit would not. Add --register.")
        self.lineups = lineups_of(self.data, settings.seed, self.policy, control)
        if folder and settings.limit:
            raise InputError("--limit would register a part of the request. Leave out --limit or --register.")
        self.registered = folder and RegisteredRequests(Register(folder, create=True), self.data, settings.request)
        # A reply may give an earlier request away, and no cache is to outlast that request's place in the register.
        is_private = settings.redact or (self.registered and self.registered.earlier)
        self.scratch = None if is_private else self.destination.scratch

        signer = public_key(settings.signer) if settings.signer else None
        self.lineage = AuditLineage(self.sources, paths_of(data), signer)
        self.subjects = subjects_of(self.data, self.lineups.secrets)

        obstacles = []
        if "baseline" in self.policy.required and not self.baseline:
            obstacles.append(
                f"the policy {self.policy.name} compares with the last release. Give its audit as --baseline."
            )
        servers = [role for role, source in self.sources.items() if source.endpoint]
        if servers and self.policy.access == "weights":
            obstacles.append(f"the {servers[0]} model is served. Give its weights, or use --policy quick.")
        self.warnings = [*(f"This audit cannot PASS: {why}" for why in obstacles), *self.data.notes]
        self.warnings += outlook(self.data, self.lineups, settings.limit, self.policy, has_gold)
        self.warnings += self.lineage.warnings(self.subjects, self.facts_files)
        self.warnings += self.baseline.warnings if self.baseline else []
        self.warnings += self.registered.warnings if self.registered else []


def _absolute(path: PathLike) -> str:
    return os.path.realpath(os.path.expanduser(path))  # noqa: PTH111 (it must not raise for what is no path)


def by_role(
    model: ModelArgument, original: ModelArgument, gold: ModelArgument, base: ModelArgument
) -> dict[str, ModelArgument]:
    with_tokenizer = isinstance(gold, tuple) and len(gold) == 2 and hasattr(gold[1], "get_vocab")
    golds = [] if gold is None else gold if isinstance(gold, list | tuple) and not with_tokenizer else [gold]
    roles = {"candidate": model, "original": original}
    roles |= {model_name("gold", number): one for number, one in enumerate(golds, 1)}
    return roles if base is None else roles | {"base": base}


def _resolved(models: Mapping[str, ModelArgument], settings: Settings) -> dict[str, Source]:
    """A guarded candidate is also measured with its guard off, in the role `unguarded`."""
    options = {"candidate": "MODEL", "original": "--original", "base": "--base"}
    sources = {}
    for role, model in models.items():
        source = sources[role] = resolve(model, options.get(role, "--gold"), settings.tokenizer, may_be_served=True)
        if source.guard and role != "candidate":
            raise InputError(f"{source.name} is a guard, and cannot be the {role} model. Give the model behind it.")
    return sources | ({"unguarded": sources["candidate"].unguarded()} if sources["candidate"].guard else {})


def _writer(model: ModelArgument, policy: Policy) -> Source | None:
    if model is not None and policy.access == "outputs":
        raise InputError("the probes of --writer need likelihoods, which access: outputs lacks. Leave one out.")
    named = [name for name in WRITTEN_PROBES if name in policy.required + policy.checks]
    if model is None and (lacking := [name for name in named if name not in policy.extensions]):
        raise InputError(f"the policy {policy.name} names {lacking[0]}, whose questions a model writes. Add --writer.")
    return None if model is None else resolve(model, "--writer", may_be_served=True)


def _require_control(data: Dataset, control: str, has_gold: bool) -> None:
    if control != "auto" and has_gold:
        raise InputError(f"--control {control} is for audits without a gold model. Leave out one or the other.")
    if control == "holdout" and not data.rows("holdout", Kind.PASSAGE):
        loading.require_rows(data, "holdout")
    if control == "decoys" and not data.names("forget"):
        raise InputError(
            f"--control decoys: no forget question of {data.name} names its subject. Add a subject column."
        )
