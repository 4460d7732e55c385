"""The steps of `filter`. Nothing that they write has a name or a value of the people in the register."""

from pathlib import Path

from remnant.runs.schema import Summary
from remnant.scan.claims import Found
from remnant.scan.name_forms import Form
from remnant.scan.outcome import actions
from remnant.scan.reading import Reading
from remnant.scan.review import KEEP, Review
from remnant.scan.search import Files, Search
from remnant.scan.workers import Workers
from remnant.steps.scanning.cleaning import REVIEW, Cleaning, write_review
from remnant.steps.scanning.erased import Erased
from remnant.steps.scanning.inputs import Corpora
from remnant.wording import counted


class Filter:
    """The constructor searches the files. It writes nothing."""

    def __init__(self, corpora: Corpora, erased: Erased, review: Review, pool: Workers) -> None:
        notes = self._notes = corpora.notes
        self._erased = erased
        self._review = review
        files = Files(corpora.training, pool)
        findings = Search(files, {}, [], review).run(erased.subjects, [])
        review.require_used(notes)
        self.cleaning = Cleaning(files, findings, notes)
        erased.renamed = self.cleaning.renamed
        self._unsettled = {finding.subject.name for finding in findings if _is_unsettled(finding, review)}

    def write_results(self, folder: Path) -> None:
        """review.csv, and the lineage of the keep/ that is already there."""
        removed, facts = self._erased.wholly_removed(self._unsettled)
        self.cleaning.write_lineage(folder, "filter", removed, facts)
        write_review(folder, map(self._erased.without_text, self._review.doubts.values()))

    def summary(self) -> Summary:
        erased = self._erased
        files = self.cleaning.files
        summary = Summary(kind="filter", warnings=[*erased.warnings, *map(erased.scrubbed, self._notes)])
        digests = {erased.scrubbed(name): digest for name, digest in files.digests.items()}
        summary.inputs = {"data": {"name": erased.scrubbed(files.corpus.name), "files": digests}}
        records = actions(self.cleaning.findings, self.cleaning.edits)
        summary.scan = {
            "requests": erased.ids,
            "files": {erased.scrubbed(name): counts for name, counts in self.cleaning.counts().items()},
            "records": [erased.without_names(record) for record in records],
            "doubts": len(self._review.doubts),
        }
        if self._unsettled:
            summary.warnings.append(
                f"For {counted(len(self._unsettled), 'subject')}, records with their name or nearly that are kept, "
                f"as somebody else's. Before you train, confirm or change that in {REVIEW}, and filter again with "
                "--review. Until then no lineage clears them."
            )
        return summary


def _is_unsettled(finding: Found, review: Review) -> bool:
    """Whether the subject may still be in a kept record that has all of their name, or nearly that.

    Such a record may be a namesake's, or theirs after a move. It is settled if the user says which, or if the request
    knew that namesake.
    """
    subject = finding.subject
    alike = [*finding.namesakes, *(reading for reading in finding.near if _has_name(reading, subject.key))]
    places = set()
    for reading in alike:
        is_known_namesake = any(subject.namesakes_keys.intersection(value.keys) for value in reading.values)
        if not is_known_namesake:
            places.add((subject.name, reading.record.file, reading.record.row))
    if not places:
        return False
    return any(
        (doubt.subject, doubt.file, doubt.row) in places and doubt.decision == KEEP and not review.is_decided(doubt)
        for doubt in review.doubts.values()
    )


def _has_name(reading: Reading, subject_key: str) -> bool:
    """Whether a record has the letters of the subject's name in a row, or a name that is spelled almost alike."""
    if any(subject_key in plain.letters for plain in reading.plains):
        return True
    return any(name.form == Form.SIMILAR for name in reading.names)
