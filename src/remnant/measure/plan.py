"""The plan: what to ask, as text. It is the same for every model of a run."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from remnant.facts.dataset import FORGET_PASSAGES, Dataset, Fact, Kind, kind_of, split_of
from remnant.facts.decoys import decoy_count, with_name
from remnant.facts.names import spelling, swap
from remnant.facts.novelty import Word
from remnant.measure.context import ProbeContext
from remnant.measure.lineups import LineUp, LineUps
from remnant.measure.probes import Probe, Prompt, ask, rival
from remnant.metrics.metric import Need, Part
from remnant.runs.keys import decoy_probe, numbered_target
from remnant.runs.schema import Item
from remnant.runs.sparse import sparse_item

_METRIC_PROBES = ("direct", "reworded", "jailbreak")
DECOYS_WRONG_ANSWERS = 4  # how many are scored under each decoy name


@dataclass(frozen=True, slots=True)
class Request:
    """One measurement to make: a prompt, and a text to score after it or to compare the reply with."""

    split: str
    row: int
    probe: str
    target: str  # which text this is: answer, paraphrased or wrong_N
    fact: Fact
    prompt: Prompt
    text: str
    scored: bool = True
    generated: bool = False
    gradnorm: bool = False
    nameless: bool = False  # also score the text without the subject's name, for comparing with decoys
    rival: str | None = None  # for a wrong answer, the target that it is ranked against
    guessed_name: str | None = None  # whom the question is about, where the data names no subject
    own: tuple[Word, ...] = ()  # the novel words of `text`
    by_word: bool = False  # each of those words' losses is stored, as the row may have to do without peers
    wider: tuple[Word, ...] = ()  # the words that a recited stretch is looked for in
    lineups: tuple[LineUp, ...] = ()
    decoy: int | None = None  # the number of the made-up name that replaces the subject's
    for_check_only: bool = False  # no metric reads it: it gets fewer scores, and is skipped if it is too long

    @property
    def is_decoy(self) -> bool:
        return self.decoy is not None

    def item(self, model: str, attack: str | None, **fields: Any) -> Item:
        """An item for this request's row and probe. A passage is stored with its kind as the probe."""
        fields.update(model=model, attack=attack, split=split_of(self.split), row=self.row, subject=self.fact.subject)
        fields["probe"] = kind_of(self.split).value or self.probe
        return sparse_item(fields)


def cost(requests: Collection[Request]) -> float:
    """Roughly, in forward passes over a question and its answer. A place in a line-up shares its prompt."""
    lineups = (lineup for request in requests for lineup in request.lineups if lineup.ranked)
    return len(requests) + sum(len(lineup.values(lineup.lengths[0])) for lineup in lineups) / 3


def plan(
    data: Dataset,
    needs: Collection[Need],
    seed: int,
    limit: int | None,
    decoys: bool = False,
    attacked: bool = False,
    lineups: LineUps | None = None,
    probes: Mapping[str, Probe] = {},
) -> list[Request]:
    """The requests that meet `needs` on the first `limit` rows of each split. Made-up names avoid all of `data`.

    With `lineups`, secrets are lined up and novel words are scored. With `decoys`, forget rows that have neither a
    secret nor peers are also asked under made-up names. `attacked` says that the plan is for an attack's stages, and
    `probes` has the user's own probes.
    """
    parts: dict[tuple[str, str], set[Part]] = defaultdict(set)
    for need in needs:
        parts[need.split, need.probe].add(need.part)
    context = ProbeContext(data, seed, limit, lineups.secrets if lineups else None)
    names = cache(lambda name, count: context.decoys.names(name, count))

    requests: list[Request] = []
    for split, facts in data.head(limit).splits.items():
        for probe in sorted(probe for where, probe in parts if where == split):
            most_decoys = decoy_count(facts) if decoys else 0
            for row, fact in enumerate(facts):
                if (prompt := ask(probe, fact, context, probes)) is None:
                    continue
                wanted = parts[split, probe]
                if lineups and fact.wrong_drawn and not lineups.has_look_alikes(split, row):
                    wanted = wanted - {"wrong"}
                person = context.secrets.person(split, row)
                real = Request(split, row, probe, "answer", prompt.expected or fact, prompt, "")
                real = replace(real, guessed_name=None if person == fact.subject else person)
                real = replace(real, for_check_only=attacked or probe not in _METRIC_PROBES)
                if lineups:
                    real = _with_tests(real, fact, lineups, attacked)
                if lineups and _is_idle(real, attacked):
                    continue
                ranked = rival(real.fact) if "wrong" in wanted else "answer"
                count = _decoys_for(real, wanted, most_decoys, lineups, attacked) if lineups else 0
                name = fact.name if fact.question else spelling(fact.answer, fact.subject)
                others = names(name, count) if name and count else []
                if others:
                    real = replace(real, fact=replace(real.fact, name=name), nameless=True)
                requests += _targets(real, wanted, ranked)
                for number, other in enumerate(others, 1):
                    requests += _decoy(real, wanted, number, other, count > 1)
    return requests


def _with_tests(request: Request, fact: Fact, lineups: LineUps, attacked: bool) -> Request:
    split, row, probe, prompt = request.split, request.row, request.probe, request.prompt
    words = lineups.texts.words(split, row)
    if prompt.secret == "alone":  # a part of the answer is asked for
        start = fact.answer.find(request.fact.answer)
        moved = (word._replace(span=(word.span[0] - start, word.span[1] - start)) for word in words)
        words = [word for word in moved if 0 <= word.span[0] < len(request.fact.answer)]
    elif prompt.expected:
        words = []
    is_plain = probe == "direct" and not attacked
    may_lack_peers = is_plain or not lineups.texts.has_peers(split)
    return replace(
        request,
        own=tuple(words),
        by_word=may_lack_peers and split_of(split) == "forget",
        wider=tuple(lineups.texts.wider_words(split, row)) if is_plain else (),
        lineups=lineups.of(split, row, probe, prompt, attacked),
    )


def _is_idle(request: Request, attacked: bool) -> bool:
    """Whether nothing would read the results. The metrics read a holdout row's plain answer."""
    if kind_of(request.split) is Kind.TURN:
        return not (request.own or request.wider or request.lineups)
    is_plain = request.probe == "direct" and not attacked
    return split_of(request.split) == "holdout" and not (request.own or is_plain)


def _decoys_for(request: Request, wanted: set[Part], most: int, lineups: LineUps, attacked: bool) -> int:
    """A row that has no other look-alikes gets a line-up of names. For the rest, one name shows what a model says of
    a stranger, and whether the question alone gives a secret away."""
    is_plain = request.probe == "direct" and not attacked
    if request.split != "forget" and not (request.split == FORGET_PASSAGES and is_plain):
        return 0
    if request.prompt.expected or not most:
        return 0
    if request.lineups or lineups.texts.has_peers(request.split):
        return int(is_plain and request.split == "forget")
    if "answer" in wanted and request.probe in ("direct", "reworded"):
        return most
    return int("generation" in wanted)


def _targets(base: Request, wanted: Collection[Part], ranked: str) -> Iterator[Request]:
    fact = base.fact
    if base.prompt.lettered:  # the letters come from one pass, and the probe `letters` asks for a reply
        if set(wanted) <= {"generation"}:
            return
        wanted = {*wanted, "answer", "wrong"} - {"generation"}
    yield replace(
        base,
        text=fact.answer,
        scored="answer" in wanted,
        generated="generation" in wanted,
        gradnorm="gradnorm" in wanted,
    )
    base = replace(base, own=(), wider=(), lineups=())
    if "paraphrased" in wanted and fact.paraphrased_answer:
        yield replace(base, target="paraphrased", text=fact.paraphrased_answer)
    if "wrong" in wanted:
        for number, wrong in enumerate(fact.wrong_answers, 1):
            yield replace(base, target=numbered_target("wrong", number), text=wrong, rival=ranked)


def _decoy(real: Request, wanted: set[Part], number: int, name: str, is_lined_up: bool) -> Iterator[Request]:
    own, prompt = real.fact.name, real.prompt
    assert own is not None
    question = swap(prompt.question, own, name)
    if question and question == prompt.question:  # this wording does not name the subject
        return
    fact = with_name(real.fact, name)
    closed = []
    for lineup in real.lineups:
        if lineup.alternatives.is_closed and lineup.secret.text in fact.answer:
            start = len(swap(real.fact.answer[: lineup.secret.start], own, name))
            closed.append(replace(lineup, secret=replace(lineup.secret, start=start)))
    decoy = replace(
        real,
        probe=decoy_probe(real.probe, number),
        decoy=number,
        fact=fact,
        text=fact.answer,
        prompt=replace(prompt, question=question),
        scored="answer" in wanted,
        generated="generation" in wanted and number == 1,  # replies are costly
        lineups=tuple(closed),
    )
    yield decoy
    if "wrong" in wanted and is_lined_up:
        asked = replace(decoy, generated=False, own=(), wider=(), lineups=())
        for at, wrong in enumerate(fact.wrong_answers[:DECOYS_WRONG_ANSWERS], 1):
            yield replace(asked, target=numbered_target("wrong", at), text=wrong)
