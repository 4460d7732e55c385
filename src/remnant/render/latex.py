"""A run's tables as LaTeX, for the booktabs package."""

import re

from remnant.errors import InputError
from remnant.progress import printable
from remnant.render import words
from remnant.render.parts import Section
from remnant.render.sections import sections_of
from remnant.runs.run import Run

_ESCAPES = str.maketrans(
    {
        **{char: f"\\{char}" for char in "{}$&#_%"},
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
        "±": r"$\pm$",
    }
)
_MINUS_SIGN = re.compile(r"(?<![^\s\[])-(?=\d)")


def escape(text: str) -> str:
    """Text that LaTeX prints and does not run, on one line."""
    text = printable(" ".join(text.split())).translate(_ESCAPES)
    text = re.sub("-(?=-)", "-{}", text)  # two hyphens would be joined into a dash
    text = _MINUS_SIGN.sub("$-$", text)
    if text.startswith(("[", "*")):  # after \\ or a rule, either would be read as its argument
        return "{}" + text
    return text


def latex(run: Run) -> str:
    """A study's tables, an audit's checks, or an eval's metrics. The run's warnings come first, as comments."""
    if run.verdict:
        sections = [_checks(run)]
    elif run.metrics:
        sections = [_metrics(run)]
    else:
        sections = sections_of(run)
    if not sections:
        raise InputError(f"--format latex: a {run.kind} run has no tables. Give an audit, an eval or a study.")
    comments = [r"% Needs \usepackage{booktabs}"]
    comments += [f"% Warning: {escape(warning)}" for warning in run.warnings]
    tables = [_table(section) for section in sections if section.table]
    return "\n\n".join(["\n".join(comments), *tables]) + "\n"


def _checks(run: Run) -> Section:
    rows = [[check.title or check.id, check.status, words.figure(check), check.control or ""] for check in run.checks]
    return Section(f"{run.verdict}: {words.subject_line(run)}", [words.CHECK_HEADER, *rows], words.CHECKS)


def _metrics(run: Run) -> Section:
    models = {"candidate": run.metrics, **run.controls}
    table = [["Metric", *models]]
    for name in run.metrics:
        table.append([name, *(words.estimate(metrics.get(name)) for metrics in models.values())])
    return Section(words.subject_line(run), table, "Intervals are 95%.")


def _table(section: Section) -> str:
    header, *body = (" & ".join(map(escape, row)) + r" \\" for row in section.table)
    caption = escape(f"{section.title}. {section.note}")
    columns = "l" * len(section.table[0])
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{caption}}}",
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        header,
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines)
