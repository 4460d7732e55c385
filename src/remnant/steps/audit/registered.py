"""An audit's use of --register: it tests the earlier requests, keeps their text out of the run, and adds its own."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from remnant.errors import InputError
from remnant.facts.dataset import FORGET_SPLITS, OWN_SPLITS, UTILITY, Dataset, split_of
from remnant.facts.secrets.identifiers import canonical
from remnant.facts.secrets.index import UNGUESSABLE, Secret, Secrets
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


class RegisteredRequests:
    def __init__(self, register: Register, data: Dataset, request_id: str | None) -> None:
        if not data.own:
            raise InputError("--register is for your own files of facts. Leave it out for a benchmark.")
        self._register, self._data = register, data
        kept, digest = register.requests(), facts_digest(data)
        self._same = [one for one in kept if facts_digest(one.data) == digest]
        others = (one for one in kept if facts_digest(one.data) != digest)
        self.earlier = [one.model_copy(update={"data": with_turns(one.data)}) for one in others]
        given = request_id and Redactor(data).scrubbed(request_id)
        self._id = given or next((one.id for one in self._same), register.default_id(data))

    def stored(self, lineage: AuditLineage) -> StoredRegister:
        tested: list[StoredRequest] = []
        for request, secrets in zip(self.earlier, self._secrets, strict=True):
            tested.append({"id": request.id, "control": request.control})
            if lineage.candidate:
                tested[-1]["is_cleared"] = not lineage.broken_for(subjects_of(request.data, secrets), request.files)
        return {"tested": tested, "added": self._id}

    @property
    def state(self) -> str:
        return self._register.state

    @property
    def warnings(self) -> Iterator[str]:
        if self._register.is_new:
            yield "The register is new, so no earlier request is tested. Keep a copy of its key, or it is lost."
        retained = {canonical(fact.subject) for split, rows in self._data.splits.items() for fact in rows}
        for request in self.earlier:
            if _subjects(request.data) & retained - _subjects(self._data):
                yield f"The retain or holdout rows are also about a subject of the earlier request {request.id}."

    @cached_property
    def _secrets(self) -> list[Secrets]:
        return [Secrets(one.data, wanted=one.control != "decoys") for one in self.earlier]

    def measure(self, policy: Policy, measure_plans: MeasurePlans) -> list[Item]:
        """The candidate's items on each earlier request, and its controls' from then, with pseudonyms and no text."""
        lineups = [lineups_of(request.data, request.seed, policy, request.control) for request in self.earlier]
        plans = list(map(_plan, self.earlier, lineups))
        found = []
        for number, items in enumerate(measure_plans(plans)):
            request = self.earlier[number]
            items += read_replies(items, plans[number], lineups[number])
            items += _renumbered(request.controls, items)
            Redactor(request.data).redact(items)
            found += [item.model_copy(update={"split": registered_split(number + 1, item.split)}) for item in items]
        return found

    def withhold(self, items: Sequence[Item]) -> None:
        """Removes, in place, what this audit's own rows and replies say of an earlier request's subjects."""
        own = _subjects(self._data)
        for request, secrets in zip(self.earlier, self._secrets, strict=True):
            names, redactor = _subjects(request.data) - own, Redactor(request.data)
            theirs = (one for one in secrets.of_side("forget") if canonical(one.person) in names)
            values = {canonical(one.text) for one in theirs if _is_unguessable(secrets, one)} | names
            for item in items if values else ():
                texts = (item.question, item.answer, item.generation, item.run_on, item.thinking)
                if canonical(item.subject) in names:
                    redactor.redact([item])
                elif any(value in said for said in map(canonical, filter(None, texts)) for value in values):
                    without_text([item])

    def add(self, summary: Summary, items: Sequence[Item], secrets: Secrets, files: Collection[str]) -> None:
        """Keeps this audit's request, unless it is there with an original that showed more of its facts."""
        testable = sum(fact.status != "blind" for fact in summary.facts)
        first = next((one for one in self._same if one.id == self._id), None)
        if not group.leads or (first and first.testable >= testable):
            return
        mentioning = {(one.split, one.row) for one in secrets.mentions}
        controls = [
            item.model_copy()
            for item in items
            if item.key.role in ("original", "gold", "base") and item.attack is None
            if item.key.probe in ("direct", "reworded") and item.split in OWN_SPLITS
            if item.split != "retain" or (item.key.rows, item.row) in mentioning
        ]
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
    if not (kept := register.requests()):
        raise InputError("--data is the register, which has no request yet. Give a file of facts.")
    return kept[-1].data


def _subjects(data: Dataset) -> set[str]:
    rows = (fact for split in FORGET_SPLITS for fact in data.rows(split))
    names = {name for fact in rows for name in (fact.subject, fact.name) if name}
    return {canonical(name) for name in names if not name.startswith(("forget row ", "forget passage "))} - {""}


def _is_unguessable(secrets: Secrets, secret: Secret) -> bool:
    alternatives = secrets.alternatives(secret)
    return alternatives is not None and (alternatives.codes is not None or alternatives.guess < UNGUESSABLE)


def _plan(request: ErasureRequest, lineups: LineUps) -> list[Request]:
    """The forget and holdout rows as they were asked then, and of the retain rows only the mentions."""
    needs = checks.needs(checks.RULES[name] for name in _CHECKS)
    has_gold = any(item.key.role == "gold" and item.words for item in request.controls)
    decoys = not has_gold and request.control != "holdout"
    requests = plan(request.data, needs, request.seed, None, decoys, lineups=lineups)
    return [one for one in requests if split_of(one.split) != "retain" or lineups.secrets.is_mention(one.fact)]


def _renumbered(controls: Sequence[Item], candidate: Sequence[Item]) -> list[Item]:
    """Copies of the controls' items with today's numbers for the facts, as a later release may find other secrets."""
    numbers = {(item.split, item.row, item.probe, item.target): item.fact for item in candidate}
    places = ((item, (item.split, item.row, item.probe, item.target)) for item in controls)
    return [item.model_copy(update={"fact": numbers.get(place, item.fact)}) for item, place in places]


def _without_file_names(data: Dataset, request_id: str, files: Collection[str]) -> Dataset:
    """A later audit's messages name rows by their origin, and a file may be named after its subject."""
    origins: dict[str, str] = {}
    splits = {
        split: tuple(
            replace(fact, origin=origins.setdefault(fact.origin, f"{request_id}, row {len(origins) + 1}"))
            for fact in rows
        )
        for split, rows in data.splits.items()
        if split_of(split) != UTILITY
    }
    digests = {name: digest for name, digest in data.files.items() if digest in files}  # not those of --utility-data
    return replace(data, files=digests, name=request_id, splits=splits, notes=(), passages={}, paths=())
