"""The people of a register, as subjects to search for, and as pseudonyms in whatever is written of them."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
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


class Erased:
    def __init__(self, requests: Sequence[ErasureRequest]) -> None:
        if not requests:
            raise InputError("--register holds no request, so nobody would be removed. Audit with --register first.")
        self.ids = [request.id for request in requests]
        self.renamed: dict[str, str] = {}  # the files whose names held a subject's
        self._requests: dict[str, list[ErasureRequest]] = defaultdict(list)  # by folded name
        names: dict[str, str] = {}
        identifiers: dict[str, list[str]] = defaultdict(list)
        secrets = defaultdict(list)
        for request in requests:
            found = Secrets(request.data)
            for name, fact in _rows_of(request, found):
                key = fold(names.setdefault(fold(name), name))
                identifiers[key] += fact.marking.identifiers
                if " " in name and key in fold(fact.prompt + fact.answer):
                    identifiers[key].append(f"{NAME}={name}")
                if not any(own is request for own in self._requests[key]):
                    self._requests[key].append(request)
            for secret in found.of_side("forget"):
                secrets[fold(secret.person)].append((secret.field, secret.text))
        everybody = [subject_from(name, identifiers[key], secrets[key]) for key, name in names.items()]
        self.subjects = [subject for subject in everybody if _can_be_found(subject)]
        self._lost = {subject.key for subject in everybody if not _can_be_found(subject)}
        rows = tuple(Fact("", "", name) for name in names.values())
        self._redactor = Redactor(replace(requests[0].data, splits={"forget": rows}, has_subjects=True))

    @property
    def warnings(self) -> Iterator[str]:
        if ids := list(dict.fromkeys(request.id for key in sorted(self._lost) for request in self._requests[key])):
            yield (
                f"The request {listed(ids)} has subjects with no name or value to search for. They are not removed, "
                "and no lineage clears them. Scan for them by hand."
            )

    def without(self, unsettled: Collection[str]) -> tuple[list[str], list[str]]:
        """(the names that are wholly removed, the hashes of the files of facts whose subjects all are)"""
        left = self._lost.union(map(fold, unsettled))
        names = [subject.name for subject in self.subjects if subject.is_named and subject.key not in left]
        done, undone = set[str](), set[str]()
        for key, requests in self._requests.items():
            (undone if key in left else done).update(*(request.files for request in requests))
        return names, sorted(done - undone)

    def scrubbed(self, text: str) -> str:
        return self._redactor.scrubbed(replacer(self.renamed)(text))

    def without_text(self, doubt: Doubt) -> Doubt:
        file, sheet = map(self.scrubbed, (doubt.file, doubt.sheet))
        return doubt._replace(subject=self._redactor.pseudonym(doubt.subject), file=file, sheet=sheet, text="")

    def without_names(self, action: dict[str, Any]) -> dict[str, Any]:
        places = {key: self.scrubbed(action[key]) for key in ("file", "sheet") if key in action}
        return action | places | {"subject": self._redactor.pseudonym(action["subject"])}


def _rows_of(request: ErasureRequest, secrets: Secrets) -> Iterator[tuple[str, Fact]]:
    for split in FORGET_SPLITS:
        for row, fact in enumerate(request.data.rows(split)):
            yield secrets.person(split, row), fact


def _can_be_found(subject: Subject) -> bool:
    return subject.is_named or any(value.links for value in (*subject.identifiers, *subject.listed))
