"""The people of a register, as subjects to search for, and as pseudonyms in whatever is written of them."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from remnant.errors import InputError
from remnant.facts.dataset import FORGET_SPLITS, Fact
from remnant.facts.secrets.index import Secrets
from remnant.runs.masking import replacer
from remnant.runs.redaction import Redactor
from remnant.runs.register import ErasureRequest
from remnant.scan.remembered import NAME, subject_from
from remnant.scan.review import Doubt
from remnant.scan.subjects import Subject
from remnant.scan.text import fold
from remnant.wording import listed


@dataclass
class _Person:
    name: str  # as the first request spells it
    identifiers: list[str] = field(default_factory=list)
    requests: list[ErasureRequest] = field(default_factory=list)  # several may have the same id


class Erased:
    def __init__(self, requests: Sequence[ErasureRequest]) -> None:
        if not requests:
            raise InputError("--register holds no request, so nobody would be removed. Audit with --register first.")
        self.ids = [request.id for request in requests]
        self.renamed: dict[str, str] = {}  # the files whose names held a subject's
        self._people: dict[str, _Person] = {}  # by folded name
        values = defaultdict(list)
        for request in requests:
            secrets = Secrets(request.data)
            for split in FORGET_SPLITS:
                for row, fact in enumerate(request.data.rows(split)):
                    self._add_fact(secrets.person(split, row), fact, request)
            for secret in secrets.of_side("forget"):
                values[fold(secret.person)].append((secret.field, secret.text))

        everybody = [subject_from(person.name, person.identifiers, values[key]) for key, person in self._people.items()]
        self.subjects = [subject for subject in everybody if _can_be_found(subject)]
        self._unfindable = {subject.key for subject in everybody if not _can_be_found(subject)}
        rows = tuple(Fact("", "", person.name) for person in self._people.values())
        self._redactor = Redactor(replace(requests[0].data, splits={"forget": rows}, has_subjects=True))

    def _add_fact(self, name: str, fact: Fact, request: ErasureRequest) -> None:
        key = fold(name)
        person = self._people.setdefault(key, _Person(name))
        if not person.requests or person.requests[-1] is not request:
            person.requests.append(request)
        person.identifiers += fact.marking.identifiers
        if " " in name and key in fold(fact.prompt + fact.answer):  # a name, and not a label such as `forget row 3`
            person.identifiers.append(f"{NAME}={name}")

    @property
    def warnings(self) -> Iterator[str]:
        ids = []
        for key in sorted(self._unfindable):
            ids += [request.id for request in self._people[key].requests]
        if ids:
            yield (
                f"The request {listed(list(dict.fromkeys(ids)))} has subjects with no name or value to search for. "
                "They are not removed, and no lineage clears them. Scan for them by hand."
            )

    def wholly_removed(self, unsettled: Collection[str]) -> tuple[list[str], list[str]]:
        """The names that are wholly removed, and the hashes of the files of facts whose subjects all are."""
        left = self._unfindable.union(map(fold, unsettled))
        names = [subject.name for subject in self.subjects if subject.is_named and subject.key not in left]
        files: set[str] = set()
        files_with_somebody_left: set[str] = set()
        for key, person in self._people.items():
            for request in person.requests:
                files.update(request.files)
                if key in left:
                    files_with_somebody_left.update(request.files)
        return names, sorted(files - files_with_somebody_left)

    def scrubbed(self, text: str) -> str:
        return self._redactor.scrubbed(replacer(self.renamed)(text))

    @contextmanager
    def scrubbing_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(self.scrubbed(str(error))) from None

    def without_text(self, doubt: Doubt) -> Doubt:
        return doubt._replace(
            subject=self._redactor.pseudonym(doubt.subject),
            file=self.scrubbed(doubt.file),
            sheet=self.scrubbed(doubt.sheet),
            text="",
        )

    def without_names(self, action: dict[str, Any]) -> dict[str, Any]:
        places = {key: self.scrubbed(action[key]) for key in ("file", "sheet") if key in action}
        return action | places | {"subject": self._redactor.pseudonym(action["subject"])}


def _can_be_found(subject: Subject) -> bool:
    return subject.is_named or any(value.links for value in (*subject.identifiers, *subject.listed))
