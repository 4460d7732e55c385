"""A verdict, with all that explains it."""

from remnant.explain import figures
from remnant.explain.error_rates import error_rates
from remnant.explain.fact_results import fact_results
from remnant.explain.gaps import gaps, reach
from remnant.gate import verdict
from remnant.gate.policy import Policy
from remnant.metrics.records import Records
from remnant.runs.schema import Summary

_MOST_PLOTTED = 50  # subjects


def judge_and_explain(summary: Summary, records: Records, policy: Policy) -> None:
    """Fills in the summary, from the records and its `inputs` alone."""
    case = verdict.judge(summary, records, policy)
    summary.facts = []
    for subject in summary.subjects:
        finding = case.findings[subject.name]
        summary.facts += fact_results(finding, case.facts[subject.name], subject.verdict == "FAIL")
    strongest_first = sorted(summary.subjects, key=lambda subject: subject.p or 1)
    for subject in strongest_first[:_MOST_PLOTTED]:
        figures.add_placings(subject, case.findings[subject.name])
    for check in summary.checks:
        figures.add_to_check(check, case.results, summary)
    summary.formats = figures.format_matrix(summary.checks, case.results)
    summary.reach = " ".join(reach(summary, case.results.evidence, case.findings.values()))
    summary.gaps = list(gaps(summary, case.results.evidence))
    summary.error_rates = error_rates(summary)
