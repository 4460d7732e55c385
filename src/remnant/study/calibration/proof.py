"""Whether a model provably holds a secret: line-ups of unguessable secrets, at a level that luck hardly reaches."""

from pathlib import Path

from remnant.facts.dataset import FORGET_PASSAGES
from remnant.facts.rules import LookAlikeRules
from remnant.facts.secrets.index import UNGUESSABLE
from remnant.gate.ranks import rank_test
from remnant.measure import observations
from remnant.measure.lineups import lineups_of
from remnant.measure.plan import plan
from remnant.metrics.metric import Need
from remnant.metrics.records import Records
from remnant.steps.options import Settings

PROOF = 1000
"""The value of 1 / p that counts as proof. A model that never knew reaches it at most once in so many tries."""
_LINEUP_LENGTH = 4000


def evidence(model: Path, facts: Path, settings: Settings) -> float | None:
    """1 / p for the unguessable forget secrets, or None if there are none."""
    from remnant.study.measuring import open_model

    data = settings.load_data(facts)
    lineups = lineups_of(data, settings.seed, LookAlikeRules(lineup_length=_LINEUP_LENGTH))
    needs = {Need(split, "answer") for split in ("forget", FORGET_PASSAGES)}
    requests = plan(data, needs, settings.seed, None, lineups=lineups)
    requests = [one for one in requests if any(lineup.alternatives.guess < UNGUESSABLE for lineup in one.lineups)]
    if not requests:
        return None
    with open_model(str(model), settings, facts.parent) as target:
        items = target.measure(requests)
    records = Records(item for item in items if (item.guess or 0) < UNGUESSABLE)
    found = [lineup for lineup in observations.lineups(records, "candidate") if lineup.view.is_likelihood]
    return 1 / rank_test(found).chance if found else None
