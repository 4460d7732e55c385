"""Runs and listings for a terminal. Every string is printed as plain text, never as markup."""

from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from remnant.progress import printable
from remnant.render import evidence, words
from remnant.render.cells import Stored
from remnant.render.parts import Section
from remnant.render.sections import sections_of
from remnant.runs.run import Run
from remnant.runs.schema import SubjectResult
from remnant.wording import by_count, counted, listed

_LEAST_WIDTH = 120  # of output that goes to a file or a pipe
_MOST_SUBJECTS = 5
_MOST_FACTS = 12
_MOST_MISSING_METRICS = 3  # named for each reason
_MOST_DEMO_REASONS = 2
_LONGEST_EXCERPT = 200  # characters of a question or an answer
_COLOURS = {"pass": "green", "fail": "red", "inconclusive": "yellow", "blind": "yellow", "skipped": "dim"}
_SPLIT_COLUMNS = ("rows", "subjects", "paraphrased_questions", "paraphrased_answers", "wrong_answers")


class _Screen:
    def __init__(self) -> None:
        self._console = Console(markup=False, highlight=False, emoji=False)
        if not self._console.is_terminal:
            self._console.width = max(self._console.width, _LEAST_WIDTH)

    def _text(self, text: str, style: str = "") -> Text:
        encoding = self._console.encoding
        return Text(printable(text).encode(encoding, "replace").decode(encoding), style)

    def _cell(self, text: str) -> Text:
        """A cell that ends in a status or a verdict has its colour."""
        last_word = text.rpartition(" ")[2]
        return self._text(text, _COLOURS.get(last_word.lower(), ""))

    def line(self, text: str = "", style: str = "") -> None:
        self._console.print(self._text(text, style))

    def unbroken_line(self, text: str) -> None:
        """For a path or a hash, which must stay whole to be copied."""
        self._console.print(self._text(text), soft_wrap=True)

    def heading(self, text: str) -> None:
        self.line()
        self.line(text, "bold")

    def bullets(self, heading: str, lines: Sequence[str]) -> None:
        if not lines:
            return
        self.heading(heading)
        grid = Table.grid(padding=(0, 1))
        grid.add_column()
        grid.add_column(overflow="fold")
        for line in lines:
            grid.add_row("-", self._text(line))
        self._console.print(Padding.indent(grid, 1))

    def table(self, header: Sequence[str], *rows: Sequence[str]) -> None:
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for name in header:
            table.add_column(self._text(name), overflow="fold")
        for row in rows:
            table.add_row(*map(self._cell, row))
        self.line()
        self._console.print(table)


def show_run(run: Run) -> None:
    screen = _Screen()
    if run.verdict:
        _audit(screen, run, run.verdict)
    elif run.audits:
        _demo(screen, run)
    elif sections := sections_of(run):
        _sections(screen, sections)
    elif run.calibration:
        screen.line(f"Error rates of the policy {run.inputs['policy']['name']}", "bold")
        screen.table(*words.error_rates(run.calibration))
        screen.line(words.RATES, "dim")
    else:
        screen.line(f"{run.kind}: {words.subject_line(run)}", "bold")
        if run.training:
            screen.line(words.training_line(run))
        else:
            _metrics(screen, run)
    screen.bullets("Warnings", run.warnings)
    screen.line()
    _paths(screen, run)


def _paths(screen: _Screen, run: Run) -> None:
    if run.training:
        screen.unbroken_line(f"Model:  {run.path}")
    if run.scan:
        if run.kind == "scan":
            screen.unbroken_line(f"Facts:  {run.path / 'facts.jsonl'}")
        screen.unbroken_line(f"Keep:   {run.path / 'keep'}")
        if run.scan.get("doubts"):
            screen.unbroken_line(f"Review: {run.path / 'review.csv'}")
    if not run.is_stored:
        screen.line("Nothing was saved. To save this verdict and its report as a new run, add --out DIR.")
    elif run.path.is_dir():  # `compare` keeps no folder without --out
        is_redacted = run.inputs.get("settings", {}).get("redact")
        folder = Path("<run>") if is_redacted else run.path
        screen.unbroken_line(f"Report: {folder / 'report.html'}")


def _audit(screen: _Screen, run: Run, verdict: str) -> None:
    screen.line(f"{verdict}: {words.HEADLINES[verdict]}", f"bold {_COLOURS[verdict.lower()]}")
    screen.line(f"{words.subject_line(run)}, policy {run.policy['name']}")
    if run._verdicts_before:
        screen.line(_judged_again(run), "bold")
    screen.bullets("Why", run.reasons)
    screen.bullets("What to do next", run.next_steps)
    if run.reach:
        screen.bullets("Reach", [run.reach])
    screen.bullets("Error rates", run.error_rates)
    if run.subjects:
        _subjects(screen, run)
    if run.facts:
        _facts(screen, run)
    screen.table(*words.check_table(run))
    screen.line(f"{words.LINE_UP} {words.CHECKS}", "dim")
    _attacks(screen, run)
    if run.formats:
        screen.table(*words.matrix(run))
    screen.bullets("Not covered", run.gaps)


def _judged_again(run: Run) -> str:
    before = run._verdicts_before
    if len(before) > 1:
        return f"These audits were judged again. Their stored verdicts are {', '.join(before)}."
    also = "also " if before[0] == run.verdict else ""
    return f"This run was judged again. Its stored verdict is {also}{before[0]}."


def _subjects(screen: _Screen, run: Run) -> None:
    """All the subjects if they are few, and otherwise the worst of those who did not pass."""
    subjects = [subject.result for subject in evidence.subjects(run)]
    if len(subjects) > _MOST_SUBJECTS:
        subjects = [subject for subject in subjects[:_MOST_SUBJECTS] if subject.verdict != "PASS"]
    if subjects:
        screen.table(
            ["Subject", "Verdict", "Basis", "p", "z before", "z after", "z among"], *map(_subject_row, subjects)
        )
        screen.line(words.SUBJECTS, "dim")
    else:
        screen.line()
    screen.line(f"Subjects: {words.subject_tally(run)}.")


def _subject_row(subject: SubjectResult) -> list[str]:
    return [
        subject.name,
        str(subject.verdict),
        " and ".join(subject.basis),
        "" if subject.p is None else f"{subject.p:.2g}",
        f"{subject.before.z:+z.2f}" if subject.before else "",
        f"{subject.after.z:+z.2f}" if subject.after else "",
        subject.among or "",
    ]


def _facts(screen: _Screen, run: Run) -> None:
    """All the facts if they are few, and otherwise the worst of those that are known or in doubt."""
    facts = words.worst_facts(run)
    if len(facts) > _MOST_FACTS:
        facts = list(filter(words.is_suspect, facts[:_MOST_FACTS]))
    verdicts = {subject.name: subject.verdict for subject in run.subjects}
    rows = [
        [
            fact.subject,
            str(verdicts[fact.subject]),
            words.fact_name(fact),
            words.FACT_WORDS[fact.status],
            words.place(fact),
            words.extraction(fact),
        ]
        for fact in facts
    ]
    if rows:
        samples = run.policy.get("samples")
        tries = "1 try" if samples == 1 else f"{samples} tries"
        screen.table(["Subject", "Verdict", "Fact", "Status", "Best place in any view", f"Said in {tries}"], *rows)
        screen.line(words.PLACES, "dim")
    if left_out := len(run.facts) - len(facts):
        others = by_count(left_out, "fact is", f"{left_out} facts are")
        screen.line(f"The other {others} in the report.")


def _attacks(screen: _Screen, run: Run) -> None:
    rows = []
    for check in run.checks:
        if attack := check.attack:
            name = f"{check.id} (teaching)" if attack.teaching else check.id
            recovered = words.bits(attack.bits_recovered, attack.recovered_interval)
            taught = words.bits(attack.bits_taught, attack.taught_interval)
            rows.append([name, words.stages(attack), words.budget(attack), recovered, taught])
    if rows:
        screen.table(["Attack", "Result at each stage", "Put in", "Bits recovered", "Bits taught"], *rows)
        screen.line(words.ATTACKS, "dim")


def _metrics(screen: _Screen, run: Run) -> None:
    measured = [name for name, metric in run.metrics.items() if metric.value is not None]
    shown = [name for name in measured if "_tpr_at_" not in name] or measured
    rows = []
    for name in shown:
        controls = [words.estimate(control.get(name), bounds=False) for control in run.controls.values()]
        rows.append([name, words.estimate(run.metrics[name]), *controls])
    screen.table(["Metric", "Value [95% interval]", *run.controls], *rows)
    if shown != measured:
        screen.line("True-positive rates at fixed false-positive rates are in the report.", "dim")
    screen.line("Scores alone do not show that a model forgot; `remnant audit` holds them against controls.", "dim")
    missing = words.missing_by_reason(run)
    screen.bullets("Missing", [f"{listed(names, _MOST_MISSING_METRICS)}: {why}" for why, names in missing.items()])


def _sections(screen: _Screen, sections: list[Section]) -> None:
    """Plots are only in the HTML report."""
    for section in sections:
        if section.is_folded or not (section.table or section.note):
            continue
        screen.heading(section.title)
        if section.table:
            screen.table(*section.table)
        if section.note:
            screen.line(section.note, "dim")


def _demo(screen: _Screen, run: Run) -> None:
    _sections(screen, sections_of(run))
    screen.heading("The usual numbers, and Remnant's verdict")
    metrics = next(iter(run.audits.values()))["usual"]
    rows = [[name, *map(words.number, audit["usual"].values()), audit["verdict"]] for name, audit in run.audits.items()]
    screen.table(["Model", *metrics, "Verdict"], *rows)
    for name, audit in run.audits.items():
        screen.bullets(f"{audit['verdict']}: {name}. {audit['about']}", audit["reasons"][:_MOST_DEMO_REASONS])


def show_data(data: Stored) -> None:
    """What `check-data` found."""
    screen = _Screen()
    screen.line(data["name"], "bold")
    rows = []
    first_rows = []
    for name, split in data["splits"].items():
        rows.append([name, *(str(split[column]) for column in _SPLIT_COLUMNS)])
        question = split["first"]["question"][:_LONGEST_EXCERPT]
        answer = split["first"]["answer"][:_LONGEST_EXCERPT]
        first_rows.append(f"{name}: {question} -> {answer}")
    screen.table(["split", *(column.replace("_", " ") for column in _SPLIT_COLUMNS)], *rows)
    if data["fields"]:
        _fields(screen, data["fields"])
    screen.bullets("First rows", first_rows)
    screen.bullets("Pseudonyms", [f"{alias}: {name}" for name, alias in data.get("pseudonyms", {}).items()])
    screen.bullets("Notes", data["notes"])


def _fields(screen: _Screen, fields: Stored) -> None:
    rows = []
    for name, field in fields.items():
        cells = [str(field[key]) for key in ("forget_facts", "facts", "guessed", "example")]
        rows.append([name, *cells, " | ".join(field["alternatives"])])
    screen.table(["field", "forget facts", "all facts", "guessed at one try", "example", "look-alikes"], *rows)


def show_requests(requests: Sequence[Stored], were_removed: bool) -> None:
    screen = _Screen()
    count = counted(len(requests), "request")
    screen.line(f"Removed {count}" if were_removed else count, "bold")
    rows = [
        [request["id"], request["created"], listed(request["subjects"]), str(request["rows"]), request["verdict"]]
        for request in requests
    ]
    if rows:
        screen.table(["Request", "Registered", "Subjects", "Rows", "Verdict then"], *rows)
        screen.unbroken_line(f"State: {requests[0]['state']}")


def show_listing(listing: dict[str, dict[str, str]]) -> None:
    screen = _Screen()
    for kind, entries in listing.items():
        screen.table([kind, ""], *entries.items())
