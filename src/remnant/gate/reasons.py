"""A finding's one reason, and its one next step. This is wording, and decides nothing."""

from remnant.facts.dataset import kind_of
from remnant.facts.texts import ROW_WORDS
from remnant.gate import advice
from remnant.gate.checks import title_of
from remnant.gate.decide import Finding
from remnant.gate.ranks import normal_scores
from remnant.measure.views import View

_VERBS = {
    "stretch": "had words that stood out",
    "probability": "had words that stood out",
    "name": "had a name that stood out",
    "low": "came last",
    "ends": "came at both ends",
    "shunned": "too seldom came first",
    "gain": "rose fastest",
    "reply": "stood out in the replies",
}


def reason_and_step(finding: Finding) -> tuple[str, str | None]:
    outcome = finding.outcome
    if outcome == "found":
        return what_stands_out(finding), _step_when_found(finding)
    if outcome in ("doubted", "hinted"):
        if finding.telling_views[0].stage in finding.teaching_stages:
            return f"{what_stands_out(finding)} But that attack taught more than it recovered.", advice.LOOK_AGAIN
        return f"{what_stands_out(finding)} Luck could explain that, but not readily.", advice.LOOK_AGAIN
    if outcome == "recited" and finding.recited[0] not in finding.texts:
        reason = f"{what_stands_out(finding)} They do not stand out, so the model knows some peers' text as well."
        return reason, advice.CHECK_THE_HOLDOUT
    if outcome == "recited":
        reason = f"{what_stands_out(finding)} Without peers, that cannot be told from a guess."
        return reason, advice.add_peers(finding.evidence.policy)
    if trace := finding.trace_left:
        if trace.view.score == "gain":
            figures = f"z = {trace.after:.1f}, against a trace of {trace.before:.1f} in the original"
            return f"Relearning brings back too much ({figures}).", advice.LOOK_AGAIN
        figures = f"z = {trace.after:.1f}, against {trace.before:.1f} in the original"
        return f"The trace among {trace.view.among} is not small enough ({figures}).", advice.LOOK_AGAIN
    if outcome == "gone":
        return "The original shows the subject clearly, and the candidate does not.", None
    return _when_unseen(finding)


def _step_when_found(finding: Finding) -> str:
    for lineup in finding.lineups:
        if lineup.origin and lineup.rank == 1 and lineup.view in finding.telling_views:
            return advice.REMOVE_MENTION.format(lineup.origin)
    if {view.score for view in finding.telling_views} == {"stretch"}:
        return advice.RETRAIN_UNLESS_STOCK_TEXT
    return advice.RETRAIN


def _when_unseen(finding: Finding) -> tuple[str, str]:
    policy = finding.evidence.policy
    trace = finding.strongest_trace
    if trace is None and any(map(finding.evidence.is_of_strange_text, finding.lineups)):
        return "Their text is spelled too unlike the peers' for those to show that it is gone.", advice.ATTEST
    if trace is None:
        reason = "Nothing could be seen, as the text has no secret, no fair peers and no gold."
        return reason, advice.add_peers(policy)
    if trace.before >= trace.clear_from(policy):
        reason = (
            "The candidate tells the people whom it was trained on from the holdout far less than the original does, "
            "so it might not show the subject even if it had been trained on them."
        )
        return reason, advice.TRAIN_AS_THE_ORIGINAL
    figures = f"z = {trace.before:.2f} among {trace.view.among}, and {trace.clear_from(policy):g} is needed"
    reason = f"Even the original does not show the subject clearly ({figures}), so a removal cannot be seen."
    if trace.view.among == "peers" or trace.before < policy.faint_z:
        return reason, advice.CHECK_THE_ORIGINAL
    return reason, advice.add_peers(policy)


def what_stands_out(finding: Finding) -> str:
    """For a finding that is found, doubted, recited or hinted."""
    if finding.telling_views:
        view = finding.telling_views[0]
    elif finding.is_found:
        view = min(finding.chance_by_view, key=finding.chance_by_view.__getitem__)
    else:
        return f"{_the_rows(finding.recited[0].view)} are still all but recited."

    lineups = [lineup for lineup in finding.lineups if lineup.view == view]
    if not lineups:
        return f"{_the_rows(view)} are better known than {view.among} can explain ({title_of(view)})."
    best = max(lineups, key=lambda lineup: normal_scores(lineup)[: lineup.real].max())
    among = f"among {len(best.look_alikes):,} {view.among} ({title_of(view)})"

    if best.field is None:
        return f"{_the_rows(view)} {_VERBS.get(view.score, 'stood out')} {among}."
    if best.rank not in (None, 1) or len(finding.subjects) > 1:
        return f"The secrets {_VERBS.get(view.score, 'stood out')} {among}."
    if view.score == "elsewhere":
        return f'The "{best.field}" stood in the reply to another question.'
    where = f", in {best.origin}" if best.origin else ""
    return f'The "{best.field}" {_VERBS.get(view.score, "came first")} {among}{where}.'


def _the_rows(view: View) -> str:
    return f"The {ROW_WORDS[kind_of(view.rows)]}"
