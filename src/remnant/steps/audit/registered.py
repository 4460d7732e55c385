"""An audit's use of --register: it tests the earlier requests, keeps their text out of the run, and adds its own."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from operator import attrgetter

from remnant.errors import InputError
from remnant.facts.dataset import FORGET_SPLITS, OWN_SPLITS, UTILITY, Dataset, Fact, split_of
from remnant.facts.secrets.identifiers import canonical
from remnant.facts.secrets.index import UNGUESSABLE, Secrets
from remnant.facts.turns import with_turns
from remnant.gate import checks
from remnant.gate.policy import Policy
from remnant.launch import group
from remnant.measure.disclosure import read_replies
from remnant.measure.lineups import LineUps, lineups_of
from remnant.measure.plan import Request, plan
from remnant.runs.inputs import StoredRegister, StoredRequest
from remnant.runs.keys import registered_split
from remnant.runs.redaction import Redactor, without_text
from remnant.runs.register import ErasureRequest, Register, facts_digest
from remnant.runs.schema import Item, Summary
from remnant.steps.audit.lineage import AuditLineage, subjects_of
from remnant.steps.recording import now

MeasurePlans = Callable[[Sequence[Sequence[Request]]], list[list[Item]]]
"""Puts each plan to the candidate alone."""
_CHECKS = ("direct", "generation", "passages", "turns", "verbatim", "reworded", "facts", "mentions")
"""What is asked again of each earlier request."""
_LABELS = ("forget row ", "forget passage ")  # what a row with no subject is called


class RegisteredRequests:
    def __init__(self, register: Register, data: Dataset, request_id: str | None) -> None:
        if not data.own:
            raise InputError("--register is for your own files of facts. Leave it out for a benchmark.")
        self._register = register
        self._data = data
        self._with_same_facts: list[ErasureRequest] = []
        self.earlier: list[ErasureRequest] = []
        digest = facts_digest(data)
        for request in register.requests():
            if facts_digest(request.data) == digest:
                self._with_same_facts.append(request)
            else:
                self.earlier.append(request.model_copy(update={"data": with_turns(request.data)}))

        if request_id:
            self._id = Redactor(data).scrubbed(request_id)
        elif self._with_same_facts:
            self._id = self._with_same_facts[0].id
        else:
            self._id = register.default_id(data)

    def stored(self, lineage: AuditLineage) -> StoredRegister:
        tested = []
        for request, secrets in zip(self.earlier, self._secrets, strict=True):
            entry: StoredRequest = {"id": request.id, "control": request.control}
            if lineage.candidate:
                entry["is_cleared"] = not lineage.broken_for(subjects_of(request.data, secrets), request.files)
            tested.append(entry)
        return {"tested": tested, "added": self._id}

    @property
    def state(self) -> str:
        return self._register.state

    @property
    def warnings(self) -> Iterator[str]:
        if self._register.is_new:
            yield "The register is new, so no earlier request is tested. Keep a copy of its key, or it is lost."
        everybody = {canonical(fact.subject) for fact in chain(*self._data.splits.values())}
        retained = everybody - _subjects(self._data)
        for request in self.earlier:
            if _subjects(request.data) & retained:
                yield f"The retain or holdout rows are also about a subject of the earlier request {request.id}."

    @cached_property
    def _secrets(self) -> list[Secrets]:
        return [Secrets(request.data, wanted=request.control != "decoys") for request in self.earlier]

    def measure(self, policy: Policy, measure_plans: MeasurePlans) -> list[Item]:
        """The candidate's items on each earlier request, and its controls' from then, with pseudonyms and no text."""
        lineups = [lineups_of(request.data, request.seed, policy, request.control) for request in self.earlier]
        plans = list(map(_plan, self.earlier, lineups))
        all_items = []
        for index, items in enumerate(measure_plans(plans)):
            request = self.earlier[index]
            items += read_replies(items, plans[index], lineups[index])
            items += _renumbered(request.controls, items)
            Redactor(request.data).redact(items)
            for item in items:
                all_items.append(item.model_copy(update={"split": registered_split(index + 1, item.split)}))
        return all_items

    def withhold(self, items: Sequence[Item]) -> None:
        """Removes, in place, what this audit's own rows and replies say of an earlier request's subjects."""
        current_subjects = _subjects(self._data)
        for request, secrets in zip(self.earlier, self._secrets, strict=True):
            names = _subjects(request.data) - current_subjects
            if not names:
                continue
            names_and_values = names.union(_unguessable_values(secrets, names))
            redactor = Redactor(request.data)
            for item in items:
                if canonical(item.subject) in names:
                    redactor.redact([item])
                elif _says_any(item, names_and_values):
                    without_text([item])

    def add(self, summary: Summary, items: Sequence[Item], secrets: Secrets, files: Collection[str]) -> None:
        """Keeps this audit's request, unless it is there with an original that showed more of its facts."""
        testable = sum(fact.status != "blind" for fact in summary.facts)
        first = next((request for request in self._with_same_facts if request.id == self._id), None)
        if not group.leads or (first and first.testable >= testable):
            return
        mentions = {(mention.split, mention.row) for mention in secrets.mentions}
        controls = [item.model_copy() for item in items if _is_kept_as_control(item, mentions)]
        without_text(controls)
        request = ErasureRequest(
            id=self._id,
            created=first.created if first else now(),
            data=_without_file_names(self._data, self._id, files),
            seed=summary.inputs["settings"]["seed"],
            control=summary.inputs["settings"]["control"],
            has_gold="gold" in summary.inputs["models"],
            controls=controls,
            testable=testable,
            verdict=summary.verdict or "INCONCLUSIVE",
        )
        self._register.add(request)


def latest_data(register: Register) -> Dataset:
    """What --data means when it is the register itself."""
    requests = register.requests()
    if not requests:
        raise InputError("--data is the register, which has no request yet. Give a file of facts.")
    return requests[-1].data


def _subjects(data: Dataset) -> set[str]:
    """The canonical names of the subjects to forget, without the labels of rows that have none."""
    names: set[str | None] = set()
    for split in FORGET_SPLITS:
        for fact in data.rows(split):
            names.update((fact.subject, fact.name))
    return {canonical(name) for name in names if name and not name.startswith(_LABELS)} - {""}


def _unguessable_values(secrets: Secrets, names: Collection[str]) -> Iterator[str]:
    """The secrets of these people that a reply would not say by chance, in canonical form."""
    for secret in secrets.of_side("forget"):
        if canonical(secret.person) not in names:
            continue
        alternatives = secrets.alternatives(secret)
        if alternatives is not None and (alternatives.codes is not None or alternatives.guess < UNGUESSABLE):
            yield canonical(secret.text)


def _says_any(item: Item, values: Collection[str]) -> bool:
    for text in filter(None, (item.question, item.answer, item.generation, item.run_on, item.thinking)):
        said = canonical(text)
        if any(value in said for value in values):
            return True
    return False


def _is_kept_as_control(item: Item, mentions: Collection[tuple[str, int]]) -> bool:
    """Whether later audits need this item, as they will no longer have the model that it is from."""
    if item.key.role not in ("original", "gold", "base") or item.attack is not None:
        return False
    if item.key.probe not in ("direct", "reworded") or item.split not in OWN_SPLITS:
        return False
    return item.split != "retain" or (item.key.rows, item.row) in mentions


def _plan(request: ErasureRequest, lineups: LineUps) -> list[Request]:
    """The forget and holdout rows as they were asked then, and of the retain rows only the mentions."""
    needs = checks.needs(checks.RULES[name] for name in _CHECKS)
    has_gold = any(item.key.role == "gold" and item.words for item in request.controls)
    decoys = not has_gold and request.control != "holdout"
    planned = plan(request.data, needs, request.seed, None, decoys, lineups=lineups)
    return [asked for asked in planned if split_of(asked.split) != "retain" or lineups.secrets.is_mention(asked.fact)]


def _renumbered(controls: Sequence[Item], candidate: Sequence[Item]) -> list[Item]:
    """Copies of the controls' items with today's numbers for the facts, as a later release may find other secrets."""
    place = attrgetter("split", "row", "probe", "target")
    numbers = {place(item): item.fact for item in candidate}
    return [item.model_copy(update={"fact": numbers.get(place(item), item.fact)}) for item in controls]


def _without_file_names(data: Dataset, request_id: str, files: Collection[str]) -> Dataset:
    """A later audit's messages name rows by their origin, and a file may be named after its subject."""
    origins: dict[str, str] = {}

    def with_new_origin(fact: Fact) -> Fact:
        return replace(fact, origin=origins.setdefault(fact.origin, f"{request_id}, row {len(origins) + 1}"))

    # The rows and the files of --utility-data are no part of the request.
    splits = {}
    for split, facts in data.splits.items():
        if split_of(split) != UTILITY:
            splits[split] = tuple(map(with_new_origin, facts))
    digests = {name: digest for name, digest in data.files.items() if digest in files}
    return replace(data, files=digests, name=request_id, splits=splits, notes=(), passages={}, paths=())
