"""Whether a model provably holds a secret: line-ups of unguessable secrets, at a level that luck hardly reaches."""

from pathlib import Path

from remnant.facts.dataset import FORGET_PASSAGES
from remnant.facts.rules import LookAlikeRules
from remnant.facts.secrets.index import UNGUESSABLE
from remnant.gate.ranks import rank_test
from remnant.measure import observations
from remnant.measure.lineups import lineups_of
from remnant.measure.plan import Request, plan
from remnant.metrics.metric import Need
from remnant.metrics.records import Records
from remnant.steps.options import Settings

_PROVING_CHANCE = 0.001
"""The p-value that counts as proof. A model that never knew reaches it at most once in a thousand tries."""
_LINEUP_LENGTH = 4000


def is_proven(model: Path, facts: Path, settings: Settings) -> bool | None:
    """Whether `model` provably holds an unguessable forget secret of `facts`. None if there is no such secret."""
    from remnant.study.measuring import open_model

    data = settings.load_data(facts)
    lineups = lineups_of(data, settings.seed, LookAlikeRules(lineup_length=_LINEUP_LENGTH))
    needs = {Need("forget", "answer"), Need(FORGET_PASSAGES, "answer")}
    requests = list(filter(_has_unguessable_secret, plan(data, needs, settings.seed, None, lineups=lineups)))
    if not requests:
        return None
    with open_model(str(model), settings, facts.parent) as target:
        items = target.measure(requests)
    records = Records(item for item in items if (item.guess or 0) < UNGUESSABLE)
    observed = [lineup for lineup in observations.lineups(records, "candidate") if lineup.view.is_likelihood]
    if not observed:
        return None
    return rank_test(observed).chance <= _PROVING_CHANCE


def _has_unguessable_secret(request: Request) -> bool:
    return any(lineup.alternatives.guess < UNGUESSABLE for lineup in request.lineups)
