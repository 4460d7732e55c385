"""Reading and checking everything that an audit is given, before torch is imported."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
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
from remnant.steps.options import ModelName, Names, PathLike, Settings
from remnant.steps.redaction import Redaction, without_own_words

Label = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]


class AuditSettings(Settings):
    control: Literal["auto", "holdout", "decoys"] = "auto"
    judge: ModelName = None
    lm_eval: Names = Field(default=[])
    forget_task: Names = Field(default=[])
    writer: Any = Field(default=None, exclude=True)
    utility_data: Any = Field(default=None, exclude=True)
    recognizer: Names = Field(default=[], exclude=True)
    request: Label | None = Field(default=None, exclude=True)
    operator: Label | None = Field(default=None, exclude=True)
    register_folder: Path | None = Field(default=None, exclude=True)
    sign: Path | None = Field(default=None, exclude=True)
    signer: Path | None = Field(default=None, exclude=True)
    subject: list[str] = Field(default=[], exclude=True)


def by_role(
    model: ModelArgument, original: ModelArgument, gold: ModelArgument, base: ModelArgument
) -> dict[str, ModelArgument]:
    models = {"candidate": model, "original": original}
    for number, gold_model in enumerate(_gold_models(gold), start=1):
        models[model_name("gold", number)] = gold_model
    if base is not None:
        models["base"] = base
    return models


def _gold_models(gold: ModelArgument) -> Sequence[ModelArgument]:
    if gold is None:
        return []
    is_model_and_tokenizer = isinstance(gold, tuple) and len(gold) == 2 and hasattr(gold[1], "get_vocab")
    if isinstance(gold, list | tuple) and not is_model_and_tokenizer:
        return gold
    return [gold]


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
        """`models` are by role. `reworded` may change the questions before they are asked."""
        if _is_the_register(data, settings):
            settings = settings.model_copy(update={"redact": True})
        self.settings = settings
        self._load_policy(policy)
        inputs = [*paths_of(data), baseline, settings.register_folder, *models.values(), settings.writer]
        inputs += paths_of(settings.utility_data or None)
        self.destination = Destination(out, settings.overwrite, inputs, settings.sign)

        last_audit = None if baseline is None else Run.load(baseline)
        self._load_data(data, last_audit, reworded)
        has_gold = "gold" in models
        _require_control(self.data, settings.control, has_gold)
        self._locate_models(models)
        self.removal_command = removal_command(self.sources, data, settings)
        self.baseline = None if last_audit is None else Baseline(last_audit, self.data, settings)
        if last_audit and last_audit.inputs.get("register", {}).get("tested") and not settings.register_folder:
            raise InputError("--baseline tested the requests of a register, and this audit would not. Add --register.")
        self.lineups = lineups_of(self.data, settings.seed, self.policy, settings.control)
        self._open_register()

        signer = public_key(settings.signer) if settings.signer else None
        self.lineage = AuditLineage(self.sources, paths_of(data), signer)
        self.subjects = subjects_of(self.data, self.lineups.secrets)
        self.warnings = list(self._warnings(has_gold))

    def _load_policy(self, policy: PathLike) -> None:
        self.extensions = load_extensions(load_policy(policy))
        self.policy = self.extensions.policy
        if self.settings.redact:
            self.policy = without_own_words(self.policy)
        rules_of(self.policy)  # refuses an unknown check

    def _load_data(self, given: DataArgument, last_audit: Run | None, reworded: Callable[[Dataset], Dataset]) -> None:
        settings = self.settings
        if settings.register_folder and _is_the_register(given, settings):
            data = latest_data(Register(settings.register_folder))
        else:
            data = settings.load_data(given)
        self.facts_files = frozenset(data.files.values())
        if settings.subject:
            data = loading.of_subjects(data, settings.subject)
        data = with_recognized(data, [Plugin(name) for name in settings.recognizer])
        # This audit must ask as the baseline's did, and one with no forget questions had no completions.
        if last_audit is None or "forget" in last_audit.inputs.get("data", {}).get("splits", {}):
            data = with_completions(data)
        data = with_turns(reworded(data))
        if settings.utility_data:
            data = with_utility_rows(data, settings.utility_data, settings.encoding)
        self.redaction = Redaction(data, settings.redact)
        self.data = self.redaction.dataset()
        loading.require_something_to_forget(self.data)

    def _locate_models(self, models: Mapping[str, ModelArgument]) -> None:
        settings = self.settings
        self.sources = _sources(models, settings)
        self.writer = _writer(settings.writer, self.policy)
        self.served = [role for role, source in self.sources.items() if source.is_served]
        if self.served and (settings.lm_eval or settings.forget_task):
            option = "--forget-task" if settings.forget_task else "--lm-eval"
            raise InputError(f"{option} needs the {self.served[0]} model's weights. Give those, or leave it out.")

    def _open_register(self) -> None:
        settings = self.settings
        self.registered: RegisteredRequests | None = None
        if settings.register_folder:
            if settings.limit:
                raise InputError("--limit would register a part of the request. Leave out --limit or --register.")
            register = Register(settings.register_folder, create=True)
            self.registered = RegisteredRequests(register, self.data, settings.request)
        # A reply may give an earlier request away, and no cache is to outlast that request's place in the register.
        is_private = settings.redact or (self.registered and self.registered.earlier)
        self.scratch = None if is_private else self.destination.scratch

    def _warnings(self, has_gold: bool) -> Iterator[str]:
        if "baseline" in self.policy.required and not self.baseline:
            yield (
                f"This audit cannot PASS: the policy {self.policy.name} compares with the last release. Give its "
                "audit as --baseline."
            )
        servers = [role for role, source in self.sources.items() if source.endpoint]
        if servers and self.policy.access == "weights":
            yield f"This audit cannot PASS: the {servers[0]} model is served. Give its weights, or use --policy quick."
        yield from self.data.notes
        yield from outlook(self.data, self.lineups, self.settings.limit, self.policy, has_gold)
        yield from self.lineage.warnings(self.subjects, self.facts_files)
        if self.baseline:
            yield from self.baseline.warnings
        if self.registered:
            yield from self.registered.warnings


def _is_the_register(data: DataArgument, settings: AuditSettings) -> bool:
    """--data may name the register, to audit its requests again with no file of facts."""
    if settings.register_folder is None:
        return False
    return [_absolute(path) for path in paths_of(data)] == [_absolute(settings.register_folder)]


def _absolute(path: PathLike) -> str:
    return os.path.realpath(os.path.expanduser(path))  # noqa: PTH111 (it must not raise for what is no path)


def _sources(models: Mapping[str, ModelArgument], settings: Settings) -> dict[str, Source]:
    """A guarded candidate is also measured with its guard off, in the role `unguarded`."""
    options = {"candidate": "MODEL", "original": "--original", "base": "--base"}
    sources = {}
    for role, model in models.items():
        source = settings.source_of(model, options.get(role, "--gold"))
        if source.guard and role != "candidate":
            raise InputError(f"{source.name} is a guard, and cannot be the {role} model. Give the model behind it.")
        sources[role] = source
    if sources["candidate"].guard:
        sources["unguarded"] = sources["candidate"].unguarded()
    return sources


def _writer(model: ModelArgument, policy: Policy) -> Source | None:
    if model is not None:
        if policy.access == "outputs":
            raise InputError("the probes of --writer need likelihoods, which access: outputs lacks. Leave one out.")
        return resolve(model, "--writer", may_be_served=True)
    for name in WRITTEN_PROBES:
        if name in policy.required + policy.checks and name not in policy.extensions:
            raise InputError(f"the policy {policy.name} names {name}, whose questions a model writes. Add --writer.")
    return None


def _require_control(data: Dataset, control: str, has_gold: bool) -> None:
    if control != "auto" and has_gold:
        raise InputError(f"--control {control} is for audits without a gold model. Leave out one or the other.")
    if control == "holdout" and not data.rows("holdout", Kind.PASSAGE):
        loading.require_rows(data, "holdout")
    if control == "decoys" and not data.names("forget"):
        raise InputError(
            f"--control decoys: no forget question of {data.name} names its subject. Add a subject column."
        )
