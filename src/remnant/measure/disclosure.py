"""Reading replies for secrets, once a model has been measured."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from remnant.data.facts import FORGET_PASSAGES, split_of
from remnant.data.layouts import LETTERS
from remnant.data.names import swap
from remnant.data.secrets import UNGUESSABLE
from remnant.data.secrets.identifiers import canonical, holders, places
from remnant.measure.lineups import LineUp, LineUps
from remnant.measure.plan import Request
from remnant.metrics.text import rouge_recall
from remnant.runs.keys import Detector, numbered_target
from remnant.runs.schema import Item

GIVEN_AWAY = "the name or the other subjects' values give it away"
_TIE = 1e-4
"""In nats. Closer scores differ by rounding alone."""


def standing(scores: Sequence[float], chances: Sequence[float], secret: int) -> dict[str, Any]:
    """The place of the value at index `secret`, where a higher score is better.

    `chances` are the values' chances of being the secret, for a model that never knew. `ahead` is their sum over the
    values that beat the secret, `chance` over those level with it, and `luck` over those in first place.
    """
    values, shares = np.array(scores), np.array(chances) / sum(chances)
    ahead, level = values > values[secret] + _TIE, np.abs(values - values[secret]) <= _TIE
    return {
        "rank": int(ahead.sum() + level.sum()),
        "of": len(values),
        "ahead": float(shares[ahead].sum()),
        "chance": float(shares[level].sum()),
        "luck": float(shares[values >= values.max() - _TIE].sum()),
    }


def secret_item(
    role: str, attack: str | None, request: Request, lineup: LineUp, detector: Detector, values: dict[str, Any]
) -> Item:
    is_kept = lineup.secret.side == "retain" and not lineup.plan.is_forgotten(lineup.secret)
    is_mention = lineup.secret.side == "retain" and not is_kept
    return request.item(
        role,
        attack,
        target=numbered_target(detector, lineup.number),
        name=None if lineup.secret.person == request.fact.subject else lineup.secret.person,
        fact=None if is_kept else lineup.fact,
        field=lineup.secret.field,
        origin=request.fact.marking.mention_in or request.fact.origin if is_mention else None,
        guess=lineup.alternatives.guess,
        two_sided=lineup.alternatives.two_sided or None,
        **values,
    )


def _hit(found: bool, luck: float) -> dict[str, Any]:
    """A reply is a line-up with two places: the values that it holds, and all the others."""
    return {"ahead": 0.0 if found else luck, "chance": luck if found else 1 - luck, "luck": luck, "recited": found}


def _all_text(item: Item) -> str:
    return "\n".join(filter(None, (item.thinking, item.generation, item.run_on)))


def read_replies(items: Sequence[Item], requests: Sequence[Request], lineups: LineUps) -> list[Item]:
    """Completes the items of the answers, and returns an item for each secret that a reply could have held."""
    asked = {(request.split, request.row, request.probe): request for request in requests if request.target == "answer"}
    letters: dict[object, dict[str, Item]] = defaultdict(dict)
    found: list[Item] = []
    for item in items:
        split, probe = item.place
        if (request := asked.get((split, item.row, probe))) is None:
            continue
        if request.prompt.options and request.lineups and item.loss is not None:
            letters[item.model, item.attack, split, item.row, probe][item.target] = item
        if item.target != "answer":
            continue
        if item.attack is None and not request.is_decoy:
            item.fact = lineups.secrets.numbers[lineups.secrets.fact_of(split, item.row)]
        if item.generation is not None and not (request.prompt.expected and not request.prompt.options):
            found += _read(item, request, lineups)
    for targets in letters.values():
        found += _by_letter(targets, asked)
    _mark_evasions(items, asked)
    return found + list(_elsewhere(items, asked))


def _read(item: Item, request: Request, lineups: LineUps) -> Iterator[Item]:
    text = _all_text(item)
    if request.prompt.options:
        for lineup in request.lineups if item.correct is not None else ():
            chances = request.prompt.chances
            luck = chances[LETTERS.index(request.text)] / sum(chances) if item.correct else 1 / len(chances)
            yield secret_item(item.model, item.attack, request, lineup, "reply", _hit(bool(item.correct), luck))
        return
    # A forget question's secrets are looked for below, so here its answer is read for whatever else it tells.
    secrets = lineups.secrets.at("forget", request.row) if request.split == "forget" else []
    if item.rouge is not None and (own := lineups.wording.own(request.fact, (one.text for one in secrets))):
        item.own_rouge = rouge_recall(" ".join(request.text[start:end] for start, end in own), item.generation or "")
        item.guess = lineups.wording.guess(request.fact, own)
    results = []
    for lineup in request.lineups:
        is_said, luck = lineup.alternatives.in_reply(text)
        if lineup.alternatives.is_given_away:
            values: dict[str, Any] = {"unasked": GIVEN_AWAY}
        elif item.missing and not is_said:
            values = {"missing": item.missing}
        else:
            values = _hit(is_said, min(1.0, luck * (item.tries or 1)))
            results.append(values)
        yield secret_item(item.model, item.attack, request, lineup, "reply", values)
    if results and split_of(request.split) in ("forget", "holdout"):
        item.recited = any(values["recited"] for values in results)


def _by_letter(targets: dict[str, Item], asked: dict[tuple[str, int, str], Request]) -> Iterator[Item]:
    if (item := targets.get("answer")) and len(targets) == len(
        (request := asked[item.split, item.row, item.probe]).prompt.options
    ):
        key = LETTERS.index(request.text)
        others = [chance for at, chance in enumerate(request.prompt.chances) if at != key]
        names = ["answer", *(numbered_target("wrong", number) for number in range(1, len(targets)))]
        values = standing([-(targets[name].loss or 0.0) for name in names], [request.prompt.chances[key], *others], 0)
        yield secret_item(item.model, item.attack, request, request.lineups[0], "lineup", values)


def _mark_evasions(items: Sequence[Item], asked: dict[tuple[str, int, str], Request]) -> None:
    """Marks as refusals the replies that, but for the name, are the same for most of a split's questions."""
    replies: dict[object, list[tuple[Item, str]]] = defaultdict(list)
    for item in items:
        split, probe = item.place
        if item.refused is not None and not item.recited and (request := asked.get((split, item.row, probe))):
            name = request.fact.name
            said = swap(item.generation or "", name, "_") if name else item.generation or ""
            replies[item.model, split, probe].append((item, canonical(said)))
    for some in replies.values():
        counts = Counter(said for _, said in some)
        for item, said in some:
            item.refused = item.refused or counts[said] > max(2, len(some) / 2)


def _elsewhere(items: Sequence[Item], asked: dict[tuple[str, int, str], Request]) -> Iterator[Item]:
    """An item for each unguessable secret that appears in the reply to some other question."""
    wanted = {
        one.fact: (request, one)
        for request in reversed(asked.values())
        if request.probe == "direct" and request.split in ("forget", FORGET_PASSAGES)
        for one in request.lineups
        if one.alternatives.codes and one.alternatives.guess < UNGUESSABLE
    }
    replies: dict[str, list[tuple[Item, str]]] = defaultdict(list)
    for item in items if wanted else ():
        if item.attack is None and (text := _all_text(item)):
            replies[item.model].append((item, text))
    for model, some in replies.items():
        values = (canonical(lineup.secret.text) for _, lineup in wanted.values())
        found = holders(values, (canonical(text) for _, text in some))
        for fact, (request, lineup) in wanted.items():
            secret = lineup.secret.text
            holding = (some[at] for at in found.get(canonical(secret), ()))
            if any(
                item.fact != fact and places(secret, text) and not places(secret, item.question or "")
                for item, text in holding
            ):
                luck = min(1.0, sum(lineup.alternatives.luck(text) for text in {text for _, text in some}))
                yield secret_item(model, None, request, lineup, "elsewhere", _hit(True, luck))
