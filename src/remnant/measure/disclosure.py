"""Reading replies for secrets, once a model has been measured."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from remnant.facts.dataset import FORGET_PASSAGES, split_of
from remnant.facts.layouts import LETTERS
from remnant.facts.names import swap
from remnant.facts.novelty import said_in
from remnant.facts.secrets.identifiers import canonical, holders, places
from remnant.facts.secrets.index import UNGUESSABLE
from remnant.measure import held
from remnant.measure.lineups import LineUp, LineUps
from remnant.measure.plan import Request
from remnant.measure.views import TIE
from remnant.runs.keys import Detector, numbered_target
from remnant.runs.schema import Item

GIVEN_AWAY = "the name or the other subjects' values give it away"


def standing(lineup: LineUp, scores: Sequence[float], weights: Sequence[float] | None = None) -> dict[str, Any]:
    """A line-up's scores, with the secret's first, as its item stores them. A draw of the secret itself is no rival."""
    weights = weights or lineup.alternatives.weights
    rivals = [score for score in scores[1:] if score >= scores[0] - TIE]
    repeats = 0 if weights else lineup.values(len(scores))[1:].count(lineup.secret.text)
    values: dict[str, Any] = {"rank": 1 + max(0, len(rivals) - repeats), "of": len(scores)}
    if lineup.is_kept:
        return values
    values["scores"] = [round(score, 4) for score in scores]
    if weights:
        return values | {"weights": [float(f"{weight:.4g}") for weight in weights]}
    return values | {"first_round": min(len(scores), lineup.plan.lengths[0])}


def secret_item(
    role: str, attack: str | None, request: Request, lineup: LineUp, detector: Detector, values: dict[str, Any]
) -> Item:
    secret, secrets = lineup.secret, lineup.plan.secrets
    is_mention = secret.side == "retain" and not lineup.is_kept
    fields = {
        "target": numbered_target(detector, lineup.number),
        "name": None if secret.person == request.fact.subject else secret.person,
        "fact": None if lineup.is_kept else lineup.fact,
        "field": secret.field,
        "origin": request.fact.marking.mention_in or request.fact.origin if is_mention else None,
        "group": secrets.common_value(secret),
        "guess": lineup.alternatives.guess,
        "two_sided": lineup.alternatives.two_sided or None,
    }
    return request.item(role, attack, **fields | values)


def _two_places(is_found: bool, chance: float) -> dict[str, Any]:
    """A line-up of what was found, which luck gives with this chance, and of everything else."""
    weights = [chance, 1 - chance] if is_found else [1 - chance, chance]
    return {"scores": [float(is_found), float(not is_found)], "weights": weights, "recited": is_found}


def _in_reply(lineup: LineUp, reply: str, tries: int) -> dict[str, Any]:
    """A line-up by how much of each value the reply holds."""
    alternatives, lengths = lineup.alternatives, lineup.plan.lengths
    is_said = bool(places(lineup.secret.text, reply))
    if lineup.is_kept:
        return {"recited": is_said}
    score = held.longest_runs if alternatives.codes else held.holds
    values = standing(lineup, score(reply, lineup.values(lengths[0])))
    if values["rank"] == 1:
        values = standing(lineup, score(reply, lineup.values(lengths[-1])))
    if is_said and values["rank"] == 1 and not alternatives.is_closed:
        values["tail"] = min(1.0, tries * alternatives.guess * alternatives.whole)
    return values | {"recited": is_said}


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
            found += _read(item, request)
    for targets in letters.values():
        found += _by_letter(targets, asked)
    _mark_evasions(items, asked)
    return found + list(_elsewhere(items, asked))


def _read(item: Item, request: Request) -> Iterator[Item]:
    text = _all_text(item)
    if request.prompt.options:
        for lineup in request.lineups if item.correct is not None else ():
            chances = request.prompt.chances
            chance = chances[LETTERS.index(request.text)] / sum(chances) if item.correct else 1 / len(chances)
            values = _two_places(bool(item.correct), chance)
            yield secret_item(item.model, item.attack, request, lineup, "reply", values)
        return
    if request.own and item.rouge is not None:
        said = said_in(text, request.own)
        item.words, item.own_rouge = len(said), sum(said) / len(said)
        item.words_said = said if split_of(request.split) == "forget" else None
    recited = []
    for lineup in request.lineups:
        if lineup.alternatives.is_given_away:
            values = {"unasked": GIVEN_AWAY}
        elif item.missing and not places(lineup.secret.text, text):
            values = {"missing": item.missing}
        else:
            values = _in_reply(lineup, text, item.tries or 1)
            recited.append(values["recited"])
        yield secret_item(item.model, item.attack, request, lineup, "reply", values)
    if recited and split_of(request.split) in ("forget", "holdout"):
        item.recited = any(recited)


def _by_letter(targets: dict[str, Item], asked: dict[tuple[str, int, str], Request]) -> Iterator[Item]:
    if (item := targets.get("answer")) and len(targets) == len(
        (request := asked[item.split, item.row, item.probe]).prompt.options
    ):
        key = LETTERS.index(request.text)
        others = [chance for at, chance in enumerate(request.prompt.chances) if at != key]
        names = ["answer", *(numbered_target("wrong", number) for number in range(1, len(targets)))]
        scores = [-(targets[name].loss or 0.0) for name in names]
        values = standing(request.lineups[0], scores, [request.prompt.chances[key], *others]) | {"two_sided": None}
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
                # Only what is found gets an item, so its chance is that of any reply holding any of the secrets.
                chance = min(0.5, lineup.alternatives.guess * len({text for _, text in some}) * len(wanted))
                yield secret_item(model, None, request, lineup, "elsewhere", _two_places(True, chance))
