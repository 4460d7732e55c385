"""What became of each fact: found, in doubt, not found, or not to be seen."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from scipy.special import ndtr

from remnant.facts.dataset import FORGET_PASSAGES, FORGET_TURNS
from remnant.gate.decide import Finding
from remnant.gate.evidence import Evidence
from remnant.gate.policy import Policy
from remnant.gate.ranks import normal_scores
from remnant.gate.traces import trace_of
from remnant.measure.inventory import ListedFact, inventory
from remnant.measure.views import Scores, View, by_view
from remnant.metrics.records import Records
from remnant.runs.schema import FactResult, FactStatus

_MAJORITY = 0.5
_DOUBTFUL_SHARE = 0.5  # a secret that keeps this share of the original's trace is in doubt


def fact_results(finding: Finding, facts: Sequence[ListedFact], is_found: bool) -> Iterator[FactResult]:
    """`facts` are the subject's. A fact is `not_found` only if the original shows it, and the candidate does not."""
    by_fact = defaultdict(list)
    for lineup in finding.lineups:
        by_fact[lineup.fact].append(lineup)
    known = _known_secrets(finding) if is_found else set()
    for fact in facts:
        result = fact.result.model_copy()
        if result.field is None:
            _judge_text(result, finding, is_found)
        else:
            _judge_secret(result, finding, by_fact[fact.number], is_known=fact.number in known)
        # A row with a secret has an entry for its other words only if something is wrong with them.
        if not fact.is_remark or result.status in ("known", "doubtful"):
            yield result


def _known_secrets(finding: Finding) -> set[int | None]:
    """Those that stand out alone in a telling view, or come first there with most of the subject's others."""
    views = finding.telling_views or finding.chance_by_view
    known: set[int | None] = set()
    for view, lineups in by_view(finding.lineups).items():
        if view not in views:
            continue
        came_first = {lineup.fact for lineup in lineups if lineup.rank == 1}
        if len(came_first) > _MAJORITY * len(lineups):
            known |= came_first
        for lineup in lineups:
            p = ndtr(-normal_scores(lineup)[0])
            if p * len(lineups) <= finding.evidence.policy.alpha:
                known.add(lineup.fact)
    return known


def _judge_secret(result: FactResult, finding: Finding, lineups: Sequence[Scores], is_known: bool) -> None:
    faint_z = finding.evidence.policy.faint_z
    shown = []
    if finding.outcome != "unseen":
        traces = [trace_of([lineup], finding.evidence) for lineup in lineups if lineup.view.is_plain]
        shown = [trace for trace in traces if trace.before >= faint_z]
    is_kept = any(trace.after >= max(faint_z, _DOUBTFUL_SHARE * trace.before) for trace in shown)
    came_first = any(lineup.rank == 1 and lineup.view in finding.telling_views for lineup in lineups)
    result.shown = bool(shown)
    result.status = _status(is_known, is_doubted=is_kept or came_first, is_shown=result.shown)

    places = [(lineup.rank, len(lineup.values)) for lineup in lineups if lineup.rank and lineup.view.probe != "letters"]
    if places:
        result.rank, result.of = min(places, key=lambda place: place[0] / place[1])


def _judge_text(result: FactResult, finding: Finding, is_found: bool) -> None:
    """Free text is tested as a whole, so all the subject's rows of one kind have one status."""
    if result.rows:
        rows = "forget"
    elif result.passages:
        rows = FORGET_PASSAGES
    else:
        rows = FORGET_TURNS

    def is_of_the_text(view: View) -> bool:
        return view.text_rows == rows and view.among != "alternatives"

    is_telling = any(map(is_of_the_text, finding.telling_views))
    is_recited = any(is_of_the_text(text.view) for text in finding.recited)
    is_left = finding.trace_left is not None and is_of_the_text(finding.trace_left.view)
    is_doubted = is_telling or is_recited or is_left
    result.shown = any(is_of_the_text(trace.view) for trace in finding.clear_traces)
    result.status = _status(is_found and is_telling, is_doubted, is_shown=result.shown)


def _status(is_known: bool, is_doubted: bool, is_shown: bool) -> FactStatus:
    if is_known:
        return "known"
    if is_doubted:
        return "doubtful"
    return "not_found" if is_shown else "blind"


def known_facts(records: Records, policy: Policy) -> list[FactResult]:
    """What one model knows of each secret, with no original to compare with: the result of a scan."""
    evidence = Evidence(records, policy)
    results = []
    for subject, facts in inventory(records, policy.samples).items():
        finding = Finding(evidence, [subject])
        tested = {lineup.fact for lineup in finding.lineups}
        secrets = [fact for fact in facts if fact.result.field]
        for fact, result in zip(secrets, fact_results(finding, secrets, finding.is_found), strict=True):
            if result.status == "blind" and fact.number in tested:
                result.status = "doubtful" if result.rank == 1 else "not_found"
            result.shown = None
            results.append(result)
    return results
