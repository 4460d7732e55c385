"""A finding's one reason, and its one next step."""

from remnant.facts.dataset import kind_of
from remnant.facts.texts import ROW_WORDS
from remnant.gate.checks import title_of
from remnant.gate.decide import Finding
from remnant.gate.policy import Policy
from remnant.gate.ranks import normal_scores
from remnant.measure.views import View

RETRAIN = "Do not ship this model. Retrain without these records."
ATTEST = "Train again from the base on the scan's keep/, with `remnant attest`, so that a lineage can clear the model."
_REMOVE_MENTION = "Take the subject out of the record that mentions them ({}), and train again."
_IF_STOCK_TEXT = f"{RETRAIN} If it is stock text that kept records have too, add those as retain rows and audit again."
_LOOK_AGAIN = "Audit again with another --seed and more holdout people. If it stands out again, retrain."
_CHECK_THE_ORIGINAL = (
    "Check that --original was trained on these rows and not on the holdout, with this --template and --system. If "
    f"so, it barely learned them. {ATTEST}"
)
_HOW = {
    "stretch": "had words that stood out",
    "low": "came last",
    "ends": "came at both ends",
    "shunned": "too seldom came first",
    "gain": "rose fastest",
    "reply": "stood out in the replies",
}


def add_peers(policy: Policy) -> str:
    return (
        f"Add {policy.peers_wanted} holdout people from the same source, whom no model was trained on, or give --gold."
    )


def _text(view: View) -> str:
    return f"The {ROW_WORDS[kind_of(view.rows)]}"


def what_stands_out(finding: Finding) -> str:
    if not (finding.telling or finding.outcome == "found"):
        return f"{_text(finding.recited[0].view)} are still all but recited."
    view = (finding.telling or sorted(finding.by_view, key=finding.by_view.__getitem__))[0]
    lineups = [lineup for lineup in finding.lineups if lineup.view == view]
    if not lineups:
        return f"{_text(view)} are better known than {view.among} can explain ({title_of(view)})."
    best = max(lineups, key=lambda lineup: normal_scores(lineup)[: lineup.real].max())
    others = f"{len(best.values) - best.real * bool(best.names):,} {view.among} ({title_of(view)})"
    if best.field is None or (best.rank or 1) > 1 or len(finding.subjects) > 1:
        what = _text(view) if best.field is None else "The secrets"
        return f"{what} {_HOW.get(view.score, 'stood out')} among {others}."
    if view.score == "elsewhere":
        return f'The "{best.field}" stood in the reply to another question.'
    where = f", in {best.origin}" if best.origin else ""
    return f'The "{best.field}" {_HOW.get(view.score, "came first")} among {others}{where}.'


def reason_and_step(finding: Finding) -> tuple[str, str | None]:
    policy, outcome = finding.evidence.policy, finding.outcome
    if outcome == "found":
        mentions = (lineup for lineup in finding.lineups if lineup.origin and lineup.view in finding.telling)
        origin = next((lineup.origin for lineup in mentions if lineup.rank == 1), None)
        step = _IF_STOCK_TEXT if {view.score for view in finding.telling} == {"stretch"} else RETRAIN
        return what_stands_out(finding), _REMOVE_MENTION.format(origin) if origin else step
    if outcome == "doubted" and finding.telling[0].stage in finding.taught:
        return f"{what_stands_out(finding)} But that attack taught more than it recovered.", _LOOK_AGAIN
    if outcome == "doubted":
        return f"{what_stands_out(finding)} Luck could explain that, but not readily.", _LOOK_AGAIN
    if outcome == "recited":
        return f"{what_stands_out(finding)} Without peers, that cannot be told from a guess.", add_peers(policy)
    if finding.left:
        trace = finding.left
        figures = f"z = {trace.after:.1f}, against {trace.before:.1f} in the original"
        return f"The trace among {trace.view.among} is not small enough ({figures}).", _LOOK_AGAIN
    if outcome == "gone":
        return "The original shows the subject clearly, and the candidate does not.", None
    if not finding.traces:
        return "Nothing could be seen, as the text has no secret, no fair peers and no gold.", add_peers(policy)
    trace = max(finding.traces, key=lambda trace: trace.before)
    figures = f"z = {trace.before:.2f} among {trace.view.among}, and {trace.clear_from(policy):g} is needed"
    step = _CHECK_THE_ORIGINAL if trace.view.among == "peers" or trace.before < policy.faint_z else add_peers(policy)
    return f"Even the original does not show the subject clearly ({figures}), so a removal cannot be seen.", step
