"""The part of `scan` that needs MODEL: what it knows of each fact that was found."""

from pathlib import Path

from remnant import progress
from remnant.backends.source import Source
from remnant.explain.fact_results import known_facts
from remnant.explain.outlook import outlook
from remnant.facts import loading
from remnant.facts.dataset import FORGET_PASSAGES, split_of
from remnant.gate.policy import DEFAULT, load_policy
from remnant.measure.disclosure import read_replies
from remnant.measure.lineups import lineups_of
from remnant.measure.plan import plan
from remnant.metrics.metric import Need
from remnant.metrics.records import Records
from remnant.runs.schema import Item, Summary
from remnant.steps.measuring.extras import Extras
from remnant.steps.measuring.models import Models
from remnant.steps.options import Settings

_NEEDS = [
    Need("forget", "answer"),
    Need("forget", "generation"),
    Need("retain", "answer"),
    Need("retain", "generation"),
    Need(FORGET_PASSAGES, "answer"),
]


def ask_the_model(summary: Summary, facts: Path, source: Source, settings: Settings, scratch: Path) -> list[Item]:
    """Adds what the model knows of each fact to the summary."""
    data = loading.load(facts)
    policy = load_policy(DEFAULT)
    lineups = lineups_of(data, settings.seed, policy)
    summary.warnings += outlook(data, lineups, None, policy, has_gold=False)
    requests = []
    for request in plan(data, _NEEDS, settings.seed, None, lineups=lineups):
        if split_of(request.split) == "forget" or lineups.secrets.is_mention(request.fact):
            requests.append(request)
    progress.notice(f"Found {len(summary.scan['records']):,} records. Asking the model {len(requests):,} questions.")
    measured = Models({"candidate": source}, requests, settings, scratch).measure(Extras(data, settings, scratch))
    items = measured.items + read_replies(measured.items, requests, lineups)
    summary.inputs["models"] = measured.models
    summary.engine = measured.engine
    summary.facts = known_facts(Records(items), policy)
    summary.warnings += measured.warnings
    return items
