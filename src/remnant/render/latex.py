"""A run's tables as LaTeX, for the booktabs package."""

import re

from remnant.errors import InputError
from remnant.progress import printable
from remnant.render import words
from remnant.render.parts import Section
from remnant.render.sections import sections_of
from remnant.runs.run import Run

_NAMES = {"\\": "backslash", "^": "asciicircum", "~": "asciitilde", "<": "less", ">": "greater", "|": "bar"}
_ESCAPES = str.maketrans(
    {char: f"\\{char}" for char in "{}$&#_%"}
    | {char: f"\\text{name}{{}}" for char, name in _NAMES.items()}
    | {"`": r"\textasciigrave{}", '"': r"\texttt{\char34}", "±": r"$\pm$"}
)


def escape(text: str) -> str:
    """Text that LaTeX prints and does not run, on one line."""
    text = printable(" ".join(text.split())).translate(_ESCAPES)
    text = re.sub(r"(?<![^\s\[])-(?=\d)", "$-$", re.sub("-(?=-)", "-{}", text))  # minus signs, and no dash ligature
    return "{}" + text if text.startswith(("[", "*")) else text  # after \\ or a rule, either would be an argument


def latex(run: Run) -> str:
    """A study's tables, an audit's checks, or an eval's metrics. The run's warnings come first, as comments."""
    sections = sections_of(run)
    if run.verdict:
        rows = [
            [check.title or check.id, check.status, words.figure(check), check.control or ""] for check in run.checks
        ]
        header = ["Check", "Status", "Result", "Against"]
        sections = [Section(f"{run.verdict}: {words.subject_line(run)}", [header, *rows], words.CHECKS)]
    elif run.metrics:
        models = {"candidate": run.metrics, **run.controls}
        rows = [[name, *(words.estimate(metrics.get(name)) for metrics in models.values())] for name in run.metrics]
        sections = [Section(words.subject_line(run), [["Metric", *models], *rows], "Intervals are 95%.")]
    if not sections:
        raise InputError(f"--format latex: a {run.kind} run has no tables. Give an audit, an eval or a study.")
    comments = [r"% Needs \usepackage{booktabs}", *(f"% Warning: {escape(warning)}" for warning in run.warnings)]
    return "\n\n".join(["\n".join(comments), *(_table(section) for section in sections if section.table)]) + "\n"


def _table(section: Section) -> str:
    header, *body = (" & ".join(map(escape, row)) + r" \\" for row in section.table)
    caption, columns = escape(f"{section.title}. {section.note}"), "l" * len(section.table[0])
    start = [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}", rf"\begin{{tabular}}{{{columns}}}"]
    return "\n".join(
        [*start, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", r"\end{table}"]
    )
