"""Whether a model provably holds a secret: line-ups of unguessable secrets, at a level that luck hardly reaches."""

from pathlib import Path

from remnant.data.facts import FORGET_PASSAGES
from remnant.data.secrets import UNGUESSABLE, Secrets
from remnant.gate.bets import SecretBets
from remnant.jobs.options import Settings
from remnant.measure.lineups import LineUps
from remnant.measure.plan import plan
from remnant.metrics.metric import Need

PROOF = 1000
"""The e-value that counts as proof. A model that never knew reaches it at most once in so many tries."""
_LINEUP_LENGTH = 4000


def evidence(model: Path, facts: Path, settings: Settings) -> float | None:
    """The e-value of the unguessable forget secrets, or None if there are none."""
    from remnant.study.measuring import open_model

    data = settings.load_data(facts)
    lineups = LineUps(data, Secrets(data), settings.seed, _LINEUP_LENGTH)
    needs = {Need(split, "answer") for split in ("forget", FORGET_PASSAGES)}
    requests = plan(data, needs, settings.seed, None, lineups=lineups)
    requests = [one for one in requests if any(lineup.alternatives.guess < UNGUESSABLE for lineup in one.lineups)]
    if not requests:
        return None
    with open_model(str(model), settings, facts.parent) as target:
        items = target.measure(requests)
    return SecretBets([item for item in items if item.chance and (item.guess or 1) < UNGUESSABLE]).e_value()
