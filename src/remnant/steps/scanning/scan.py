"""The steps of `scan` that need no model."""

import json
from collections.abc import Sequence
from pathlib import Path

from remnant.facts.scanned import FactRows
from remnant.runs.masking import replacer
from remnant.runs.schema import Mention, Summary
from remnant.runs.seal import file_digest
from remnant.scan.outcome import actions, warnings_about, with_records
from remnant.scan.passes import FILE_NAME
from remnant.scan.profiles import of_kept_people, of_peers, of_subject
from remnant.scan.recognizers import Recognizer
from remnant.scan.review import CUT, Review
from remnant.scan.search import Files, Search
from remnant.scan.workers import Workers
from remnant.steps.options import Settings
from remnant.steps.recipes import FACTS
from remnant.steps.scanning.cleaning import REVIEW, Cleaning, write_review
from remnant.steps.scanning.inputs import Corpora, Request


class Scan:
    """The constructor searches the files, and makes the rows of facts. It writes nothing."""

    def __init__(
        self, corpora: Corpora, request: Request, recognizers: Sequence[Recognizer], review: Review, pool: Workers
    ) -> None:
        notes = self._notes = corpora.notes
        files = Files(corpora.training, pool)
        self._holdout = Files(corpora.holdout, pool) if corpora.holdout else None
        search = Search(files, request.people, recognizers, review)
        self._searched = search.run(request.subjects, request.loose_identifiers)  # also those with no records
        review.require_used(notes)
        findings = with_records(self._searched, corpora.training, notes, is_optional=request.is_whole_table)
        self.cleaning = Cleaning(files, findings, notes)

        peers = of_peers(self._holdout, files, search, findings, recognizers, notes) if self._holdout else []
        subjects = [of_subject(finding, search.vocabulary) for finding in findings]
        kept_people = of_kept_people(search, findings, self.cleaning.edits)
        self._rows = FactRows(corpora.columns, request.people, notes).rows(subjects, kept_people, peers)
        self._doubts = list(review.doubts.values())
        self.has_facts_to_test = any(row["split"] == "forget" for row in self._rows)

    def write_results(self, folder: Path) -> None:
        """facts.jsonl, review.csv, and the lineage of the keep/ that is already there."""
        with (folder / FACTS).open("w", encoding="utf-8", errors="replace", newline="\n") as file:
            file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in self._rows)
        write_review(folder, self._doubts)
        # Where a namesake stays in keep/, the name does not count as removed: only facts.jsonl says who was meant.
        removed = [
            finding.subject.name for finding in self._searched if finding.subject.is_named and not finding.namesakes
        ]
        self.cleaning.write_lineage(folder, "scan", removed, [file_digest(folder / FACTS)])

    def summary(self, settings: Settings) -> Summary:
        files = self.cleaning.files
        records = list(actions(self.cleaning.findings, self.cleaning.edits))
        summary = Summary(
            kind="scan",
            inputs={"data": {"name": files.corpus.name, "files": files.digests}, "settings": settings.stored()},
            scan={"files": self.cleaning.counts(), "records": records, "doubts": len(self._doubts)},
            warnings=self._warnings(),
        )
        if self._holdout:
            summary.scan["holdout"] = self._holdout.digests
        for record in records:
            if record["kind"] == "mention":
                summary.mentions.append(Mention(subject=record["subject"], file=record["file"], row=record["row"]))
        summary = self._without_values_in_file_names(summary)
        if not self.has_facts_to_test:
            summary.warnings.append("Nothing of theirs was found to test. Give their values in --people.")
        return summary

    def _warnings(self) -> list[str]:
        warnings: list[str] = []
        for finding in self.cleaning.findings:
            warnings += warnings_about(finding)
        if self._doubts:
            cut = sum(doubt.decision == CUT for doubt in self._doubts)
            warnings.append(
                f"The scan was unsure in {len(self._doubts):,} places, and cut {cut:,} of them. Read {REVIEW}; to "
                "decide otherwise, change its decisions and scan again with --review."
            )
        return [*warnings, *self._notes]

    def _without_values_in_file_names(self, summary: Summary) -> Summary:
        """A file that is named after a phone number or the like goes by the name that it would have in keep/."""
        aliases = {}  # as they are spelled inside a JSON string
        for claim in self.cleaning.claims:
            record = claim.reading.record
            if claim.values and record.number == FILE_NAME:
                old_name = json.dumps(record.file, ensure_ascii=False)[1:-1]
                aliases[old_name] = json.dumps(self.cleaning.renamed[record.file])[1:-1]
        if not aliases:
            return summary
        return Summary.model_validate_json(replacer(aliases)(summary.model_dump_json()))
