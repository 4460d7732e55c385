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
from remnant.measure.inventory import Listed, inventory
from remnant.measure.views import Scores, View
from remnant.metrics.records import Records
from remnant.runs.schema import FactResult, FactStatus


def fact_results(finding: Finding, facts: Sequence[Listed], is_found: bool) -> Iterator[FactResult]:
    """`facts` are the subject's. A fact is `not_found` only if the original shows it, and the candidate does not."""
    by_fact = defaultdict(list)
    for lineup in finding.lineups:
        by_fact[lineup.fact].append(lineup)
    known = _known_secrets(finding) if is_found else set()
    for fact in facts:
        result = fact.result.model_copy()
        if fact.result.field is None:
            result.status, result.shown = _of_text(finding, fact.result, is_found)
        else:
            lineups = by_fact[fact.number]
            result.status, result.shown = _of_secret(finding, lineups, fact.number in known)
            ranked = [lineup for lineup in lineups if lineup.rank and lineup.view.probe != "letters"]
            best = min(ranked, key=lambda lineup: (lineup.rank or 1) / len(lineup.values), default=None)
            result.rank, result.of = (best.rank, len(best.values)) if best else (None, None)
        # A row with a secret has an entry for its other words only if something is wrong with them.
        if not fact.is_remark or result.status in ("known", "doubtful"):
            yield result


def _known_secrets(finding: Finding) -> set[int | None]:
    """Those that stand out alone in a telling view, or come first there with most of the subject's others."""
    known: set[int | None] = set()
    for view in finding.telling or finding.by_view:
        lineups = [lineup for lineup in finding.lineups if lineup.view == view]
        first = {lineup.fact for lineup in lineups if lineup.rank == 1}
        if 2 * len(first) > len(lineups):
            known |= first
        for lineup in lineups:
            if ndtr(-normal_scores(lineup)[0]) * len(lineups) <= finding.evidence.policy.alpha:
                known.add(lineup.fact)
    return known


def _status(is_known: bool, is_doubted: bool, is_shown: bool) -> tuple[FactStatus, bool]:
    if is_known:
        return "known", is_shown
    if is_doubted:
        return "doubtful", is_shown
    return "not_found" if is_shown else "blind", is_shown


def _of_secret(finding: Finding, lineups: Sequence[Scores], is_known: bool) -> tuple[FactStatus, bool]:
    policy = finding.evidence.policy
    plain = [trace_of([lineup], finding.evidence) for lineup in lineups if lineup.view.is_plain]
    shown = [trace for trace in plain if trace.before >= policy.faint_z] if finding.outcome != "unseen" else []
    is_kept = any(trace.after >= max(policy.faint_z, trace.before / 2) for trace in shown)
    is_first = any(lineup.rank == 1 and lineup.view in finding.telling for lineup in lineups)
    return _status(is_known, is_kept or is_first, bool(shown))


def _of_text(finding: Finding, fact: FactResult, is_found: bool) -> tuple[FactStatus, bool]:
    """Free text is tested as a whole, so all the subject's rows of one kind have one status."""
    rows = "forget" if fact.rows else FORGET_PASSAGES if fact.passages else FORGET_TURNS

    def is_about(view: View) -> bool:
        return view.text_rows == rows and view.among != "alternatives"

    is_telling = any(map(is_about, finding.telling))
    is_recited = any(is_about(text.view) for text in finding.recited)
    is_left = finding.left is not None and is_about(finding.left.view)
    is_shown = any(is_about(trace.view) for trace in finding.clear)
    return _status(is_found and is_telling, is_telling or is_recited or is_left, is_shown)


def known_facts(records: Records, policy: Policy) -> list[FactResult]:
    """What one model knows of each secret, with no original to compare with: the result of a scan."""
    evidence, results = Evidence(records, policy), []
    for subject, facts in inventory(records, policy.samples).items():
        finding = Finding(evidence, [subject])
        tested = {lineup.fact for lineup in finding.lineups}
        secrets = [fact for fact in facts if fact.result.field]
        for fact, result in zip(secrets, fact_results(finding, secrets, finding.outcome == "found"), strict=True):
            if result.status == "blind" and fact.number in tested:
                result.status = "doubtful" if result.rank == 1 else "not_found"
            results.append(result.model_copy(update={"shown": None}))
    return results
