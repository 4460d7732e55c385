"""A run for other readers: Markdown for a pull request, JUnit XML for CI, CSV, LaTeX and the statement."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from xml.etree import ElementTree

from remnant.errors import InputError, unknown
from remnant.progress import printable
from remnant.render import words
from remnant.render.exports import study_markdown
from remnant.render.html import report_html
from remnant.render.inert import csv_of_dicts, csv_table, markdown_table, markdown_text
from remnant.render.latex import latex
from remnant.render.statement import statement
from remnant.runs.run import Run
from remnant.runs.schema import Item

_MOST_BULLETS = 30
_JUNIT_TAGS = {
    "pass": "system-out",
    "fail": "failure",
    "inconclusive": "error",
    "blind": "skipped",
    "skipped": "skipped",
}
_CHECK_COLUMNS = ("id", "title", "axis", "status", "control", "measure", "value", "low", "high", "n", "reason", "p")


def markdown(run: Run) -> str:
    """A summary with no question, answer or reply. It does name the subjects that leak."""
    if run.study and run.kind != "demo":
        return study_markdown(run)
    blocks = [f"## Remnant: {run.verdict or run.kind}"]
    subject_line = markdown_text(words.subject_line(run))
    if run.verdict:
        blocks.append(f"{subject_line}, policy {markdown_text(run.policy['name'])}. {words.HEADLINES[run.verdict]}")
        blocks += _bullets("Why", run.reasons)
        blocks += _bullets("What to do next", run.next_steps)
        blocks += _bullets("Error rates", run.error_rates)
        blocks += [markdown_table(words.check_table(run)), words.CHECKS]
    else:
        blocks.append(subject_line)
        if run.metrics:
            rows = [[name, words.estimate(metric)] for name, metric in run.metrics.items()]
            blocks.append(markdown_table([["Metric", "Value [95% interval]"], *rows]))
    blocks += _bullets("Warnings", run.warnings)
    blocks += _bullets("Not covered", run.gaps)
    return "\n\n".join(blocks) + "\n"


def _bullets(heading: str, lines: Sequence[str]) -> list[str]:
    """Two blocks of Markdown, the heading and the list, or none if there are no lines."""
    if not lines:
        return []
    bullets = [f"- {markdown_text(line)}" for line in lines[:_MOST_BULLETS]]
    if len(lines) > _MOST_BULLETS:
        bullets.append(f"- and {len(lines) - _MOST_BULLETS} more")
    return [f"**{heading}**", "\n".join(bullets)]


def junit(run: Run) -> str:
    """A case for each check, and one for the verdict, since an audit can be INCONCLUSIVE with no check to blame."""
    if not run.verdict:
        raise InputError(f"--format junit: {run.path} is not an audit, so it has no checks. Use csv or markdown.")
    cases = [_test_case("verdict", "verdict", run.verdict.lower(), " ".join(run.reasons))]
    for check in run.checks:
        cases.append(_test_case(check.axis, f"{check.id}: {check.title}", check.status, check.reason))
    counts = Counter(case[0].tag for case in cases)
    totals = {
        "tests": str(len(cases)),
        "failures": str(counts["failure"]),
        "errors": str(counts["error"]),
        "skipped": str(counts["skipped"]),
    }
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, name=_xml(f"Remnant: {words.subject_line(run)}"))
    suite.extend(cases)
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, "unicode") + "\n"


def _test_case(group: str, name: str, status: str, reason: str) -> ElementTree.Element:
    """Its one child holds the reason, under a tag that tells the outcome."""
    case = ElementTree.Element("testcase", classname=f"remnant.{group}", name=_xml(name))
    child = ElementTree.SubElement(case, _JUNIT_TAGS[status])
    child.text = _xml(reason)
    if status != "pass":
        child.attrib.update(message=child.text, type=status)
    return case


def _xml(text: str) -> str:
    """Without the characters that XML forbids."""
    return re.sub(r"[\ufffe\uffff]", "\ufffd", printable(text))


def results_csv(run: Run) -> str:
    """An audit's checks, or another run's metrics."""
    rows: list[Sequence[object]] = []
    if run.verdict:
        for check in run.checks:
            rows.append([getattr(check, column) for column in _CHECK_COLUMNS])
        return csv_table([_CHECK_COLUMNS, *rows])
    for model, metrics in {"candidate": run.metrics, **run.controls}.items():
        for name, score in metrics.items():
            rows.append([model, name, score.value, score.low, score.high, score.n, score.reason])
    return csv_table([("model", "metric", "value", "low", "high", "n", "reason"), *rows])


def items_csv(run: Run) -> str:
    return csv_of_dicts((item.line() for item in run.items), order=Item.model_fields)


FORMATS: dict[str, Callable[[Run], str]] = {
    "markdown": markdown,
    "junit": junit,
    "csv": results_csv,
    "items-csv": items_csv,
    "latex": latex,
    "statement": statement,
    "html": lambda run: report_html(run, run.items),
}


def require_statement(format: str | None, subject: str | None) -> None:
    if subject is not None and format != "statement":
        raise InputError("--subject chooses whose statement to print. Add --format statement, or leave it out.")


def exporter(format: str, subject: str | None = None) -> Callable[[Run], str]:
    if format not in FORMATS:
        raise unknown("--format", format, FORMATS)
    return FORMATS[format] if subject is None else partial(statement, subject=subject)
