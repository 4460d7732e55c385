"""The audit's own test of each person, by likelihood alone, for one batch of people at a time."""

import json
import math
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from remnant import progress
from remnant.backends.files import joined_digest
from remnant.backends.source import Source
from remnant.errors import InputError
from remnant.explain.exposure import Tested
from remnant.facts import loading
from remnant.facts.dataset import Kind
from remnant.facts.files.own import read_generated
from remnant.facts.scanned import FactRows
from remnant.facts.turns import with_turns
from remnant.gate.decide import Finding
from remnant.gate.evidence import Evidence
from remnant.gate.policy import DEFAULT, load_policy
from remnant.gate.ranks import normal_scores, rank_test
from remnant.measure.lineups import lineups_of
from remnant.measure.plan import plan
from remnant.measure.views import Scores, View
from remnant.metrics.metric import Need
from remnant.metrics.records import Records
from remnant.records.notes import Notes
from remnant.scan.census import Census, Person
from remnant.scan.profiles import Profile
from remnant.steps.measuring.extras import Extras
from remnant.steps.measuring.models import Models
from remnant.steps.options import Settings

_KINDS = (Kind.QUESTION, Kind.PASSAGE, Kind.TURN)
_NEEDS = [Need(kind.key(side), "answer") for side, kind in product(("forget", "holdout"), _KINDS)]
_RECORDS_AT_ONCE = 500
_MOST_RECORDS_OF_ONE = 100
_OTHERS = 300  # people whose text shows which words are common
_GUESSED_SHARE = 0.3  # of a secret's z, so that a p of 1 in 10,000 counts as about 1 in 200


class Batches:
    def __init__(
        self,
        census: Census,
        peers: Sequence[Profile],
        rows: FactRows,
        sources: Mapping[str, Source],
        settings: Settings,
        scratch: Path,
    ) -> None:
        self._census = census
        self._peers = peers
        self._rows = rows
        self._sources = sources
        self._settings = settings
        self._scratch = scratch
        self.models = Models(sources, [], settings, scratch).descriptions
        if sources["candidate"].is_served and not self.models["candidate"].get("likelihoods"):
            raise InputError("MODEL gives no likelihoods, and exposure needs them. Give its weights.")
        others = random.Random(0).sample(census.people, min(len(census.people), _OTHERS))
        self._others = list(self._profiles(others, with_words=False))

    def _profiles(self, people: Sequence[Person], with_words: bool) -> Iterator[Profile]:
        shortened = [person._replace(records=person.records[:_MOST_RECORDS_OF_ONE]) for person in people]
        return self._census.profiles(shortened, with_words)

    def tested(self, inputs: str, notes: Notes) -> Iterator[Tested]:
        """A finished batch's names and scores are kept under the hash of `inputs`, for a stopped command."""
        everybody = self._census.people
        records = sum(min(len(person.records), _MOST_RECORDS_OF_ONE) for person in everybody)
        count = max(2, math.ceil(records / _RECORDS_AT_ONCE))  # at least 2: a batch needs others to show what is common
        identity = joined_digest([inputs, repr(self._settings.columns), repr(self._settings.encoding)])
        for number in range(min(count, len(everybody))):
            file = self._scratch / f"batch-{identity[:12]}-{number}.json"
            if not file.is_file():
                progress.notice(f"Testing {len(everybody):,} people: batch {number + 1} of {count}.")
                unfinished = file.with_suffix(".new")
                unfinished.write_text(json.dumps(self._batch(everybody[number::count])))
                unfinished.replace(file)
            people, warnings = json.loads(file.read_bytes())
            for warning in warnings:
                notes.add(warning)
            yield from (Tested(*person) for person in people)

    def _batch(self, people: Sequence[Person]) -> tuple[list[Tested], list[str]]:
        profiles = list(self._profiles(people, with_words=True))
        names = {profile.name for profile in profiles}
        others = [profile for profile in self._others if profile.name not in names]
        evidence, warnings = self._evidence(self._rows.as_trained(profiles, others, self._peers))
        tested = []
        for person, profile in zip(people, profiles, strict=True):
            finding = Finding(evidence, [" ".join(profile.name.split())])
            untested = Tested(profile.name, is_named=person.name is not None, copies=len(person.records))
            tested.append(_with_results(untested, finding))
        return tested, warnings

    def _evidence(self, rows: Sequence[dict[str, Any]]) -> tuple[Evidence, list[str]]:
        policy = load_policy(DEFAULT)
        if not any(row["split"] == "forget" for row in rows):
            return Evidence(Records([]), policy), []
        lines = "".join(json.dumps(row) + "\n" for row in rows).encode()
        data = with_turns(loading.to_measure(read_generated("the records", lines, None, redact=True)))
        settings = self._settings
        lineups = lineups_of(data, settings.seed, policy)
        requests = plan(data, _NEEDS, settings.seed, None, decoys=True, lineups=lineups)
        models = Models(self._sources, requests, settings, self._scratch)
        measured = models.measure(Extras(data, settings, self._scratch))
        # The model is its own original, and so shows any peers that it was trained on.
        as_original = [
            item.model_copy(update={"model": "original"}) for item in measured.items if item.model == "candidate"
        ]
        evidence = Evidence(Records([*measured.items, *as_original]), policy, _shows_knowledge)
        return evidence, [*lineups.texts.notes, *evidence.notes, *measured.warnings]


def _shows_knowledge(view: View) -> bool:
    """A score that is too low gives away a removal, and nobody has been removed here."""
    return view.score in ("likelihood", "stretch")


def _less_guessing(lineup: Scores) -> Scores:
    """Among many people, some have a value that any model can guess, as 1234 or the postcode of their town.

    No control shows all of those. Peers and decoys are real text, and need no such allowance.
    """
    if lineup.view.among != "alternatives":
        return lineup
    lead = normal_scores(lineup)[0] - lineup.level
    return replace(lineup, allowance=max(lineup.allowance, _GUESSED_SHARE * lead))


def _with_results(person: Tested, finding: Finding) -> Tested:
    if not finding.lineups:
        return person
    lineups = [_less_guessing(lineup) for lineup in finding.lineups]
    by_secret = defaultdict(list)
    for lineup in lineups:
        if lineup.field:
            by_secret[lineup.field, lineup.fact].append(lineup)
    secrets = [(field, rank_test(of_secret).chance) for (field, _), of_secret in by_secret.items()]
    z = max((round(trace.after, 2) for trace in finding.traces), default=None)
    return person._replace(p=rank_test(lineups).chance, z=z, secrets=secrets)
