"""What `scan` and `filter` both write: keep/, its lineage, and review.csv."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from remnant.backends.files import file_digests
from remnant.lineage import envelope
from remnant.lineage.steps import Byproducts, File, Name, new_step, numbered, tag_of
from remnant.records.notes import Notes
from remnant.render.inert import csv_table
from remnant.scan.claims import Claim, Found
from remnant.scan.editing import edits_for
from remnant.scan.keep import new_names, write_keep
from remnant.scan.review import Doubt
from remnant.scan.search import Files
from remnant.steps.recipes import KEEP

REVIEW = "review.csv"


class Cleaning:
    """How the training files must change, so that they no longer hold what a search has found."""

    def __init__(self, files: Files, findings: Sequence[Found], notes: Notes) -> None:
        self.files = files
        self.findings = findings
        self.claims: list[Claim] = []
        for finding in findings:
            self.claims += finding.claims + finding.either
        self.edits = edits_for(self.claims, notes)
        self.renamed = new_names(files, self.claims)  # the files whose own names held a subject's

    def counts(self) -> dict[str, dict[str, int]]:
        """For each file, how many records it had, and how many of them are removed and edited."""
        counts = {}
        for name, records in self.files.counts.items():
            # A negative number stands for a part of the file that is no record, such as its name.
            new_values = [value for number, value in self.edits.get(name, {}).items() if number >= 0]
            removed = sum(value is None for value in new_values)
            counts[name] = {"records": records, "removed": removed, "edited": len(new_values) - removed}
        return counts

    def write_keep(self, folder: Path) -> None:
        write_keep(self.files, folder / KEEP, self.edits, self.renamed)

    def write_lineage(self, folder: Path, command: Name, removed: Sequence[str], facts: Sequence[str]) -> None:
        """Records which files went in, which came out, and whom it took out of them.

        `removed` are the subjects' names. `facts` are the hashes of the files of facts that were written or applied.
        """
        kept = file_digests(sorted(path for path in (folder / KEEP).rglob("*") if path.is_file()))
        tags = self._subjects_by_file()
        read = []
        for number, (name, digest) in enumerate(self.files.digests.items(), start=1):
            read.append(File.of("data", f"data {number}", digest, () if digest in kept else tags[name]))
        made = numbered("data", kept)
        if command == "scan":
            made += numbered("facts", facts)
        else:
            read += numbered("facts", facts)
        paths = [file.path for file in self.files.corpus.files]
        earlier = envelope.of_data(paths, self.files.digests.values())
        byproducts = Byproducts(removed=sorted(map(tag_of, removed)))
        envelope.write(folder, new_step(command, read, made, earlier, byproducts=byproducts))

    def _subjects_by_file(self) -> dict[str, set[str]]:
        """The tags of the named subjects whom each file held."""
        tags = defaultdict(set)
        for finding in self.findings:
            if finding.subject.is_named:
                tag = tag_of(finding.subject.name)
                for claim in finding.claims:
                    tags[claim.reading.record.file].add(tag)
        return tags


def write_review(folder: Path, doubts: Iterable[Doubt]) -> None:
    rows = sorted(doubts, key=lambda doubt: (doubt.subject, doubt.file, doubt.row))
    # With the byte order mark, a spreadsheet program reads it as UTF-8.
    (folder / REVIEW).write_text(csv_table([Doubt._fields, *rows]), encoding="utf-8-sig", newline="")
