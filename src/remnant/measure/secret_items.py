"""The item that stores how one secret fared in its line-up."""

from collections.abc import Sequence
from typing import Any

from remnant.measure.lineups import LineUp
from remnant.measure.plan import Request
from remnant.measure.views import TIE
from remnant.runs.keys import Detector, numbered_target
from remnant.runs.schema import Item

GIVEN_AWAY = "the name or the other subjects' values give it away"


def standing(lineup: LineUp, scores: Sequence[float], weights: Sequence[float] | None = None) -> dict[str, Any]:
    """A line-up's rank and scores, as its item stores them. The first score is the secret's."""
    weights = weights or lineup.alternatives.weights
    tying_score = scores[0] - TIE
    rivals = len([score for score in scores[1:] if score >= tying_score])
    if not weights:  # the alternatives were drawn, and a draw of the secret itself is no rival
        rivals -= lineup.values(len(scores))[1:].count(lineup.secret.text)
    values: dict[str, Any] = {"rank": 1 + max(0, rivals), "of": len(scores)}
    if lineup.is_kept:
        return values
    values["scores"] = [round(score, 4) for score in scores]
    if weights:
        values["weights"] = [float(f"{weight:.4g}") for weight in weights]
    else:
        values["first_round"] = min(len(scores), lineup.parent.lengths[0])
    return values


def secret_item(
    role: str, attack: str | None, request: Request, lineup: LineUp, detector: Detector, values: dict[str, Any]
) -> Item:
    """`values` are what was measured. They win over the fields that describe the secret."""
    secret = lineup.secret
    fields: dict[str, Any] = {
        "target": numbered_target(detector, lineup.number),
        "field": secret.field,
        "group": lineup.parent.secrets.common_value(secret),
        "guess": lineup.alternatives.guess,
        "two_sided": lineup.alternatives.two_sided or None,
    }
    if secret.person != request.fact.subject:
        fields["name"] = secret.person
    if not lineup.is_kept:
        fields["fact"] = lineup.fact
        if secret.side == "retain":  # a subject's secret in somebody else's record
            fields["origin"] = request.fact.marking.mention_in or request.fact.origin
    return request.item(role, attack, **fields | values)
