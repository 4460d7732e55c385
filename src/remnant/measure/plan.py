"""The plan: what to ask, as text. It is the same for every model of a run."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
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
_PLACES_PER_PASS = 3  # the places of a line-up share their prompt, so each costs only a part of a pass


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
    novel_words: tuple[Word, ...] = ()  # of `text`
    by_word: bool = False  # each of those words' losses is stored, as the row may have to do without peers
    wider_words: tuple[Word, ...] = ()  # the words that a recited stretch is looked for in
    name_words: tuple[Word, ...] = ()  # those of the novel words that are the person's name
    likeness: float | None = None  # of the novel words to the retained texts
    lineups: tuple[LineUp, ...] = ()
    is_decoy: bool = False  # a made-up name replaces the subject's
    for_check_only: bool = False  # no metric reads it: it gets fewer scores, and is skipped if it is too long

    def item(self, model: str, attack: str | None, **fields: Any) -> Item:
        """An item for this request's row and probe. A passage is stored with its kind as the probe."""
        fields.update(model=model, attack=attack, split=split_of(self.split), row=self.row, subject=self.fact.subject)
        fields["probe"] = kind_of(self.split).value or self.probe
        return sparse_item(fields)


def cost(requests: Collection[Request]) -> float:
    """Roughly, in forward passes over a question and its answer."""
    places = 0
    for request in requests:
        for lineup in request.lineups:
            if lineup.ranked:
                places += len(lineup.values(lineup.lengths[0]))
    return len(requests) + places / _PLACES_PER_PASS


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
    parts: dict[str, dict[str, set[Part]]] = defaultdict(dict)  # by split and probe
    for need in needs:
        parts[need.split].setdefault(need.probe, set()).add(need.part)
    context = ProbeContext(data, seed, limit, lineups.secrets if lineups else None)
    tests = _Tests(context, lineups, attacked) if lineups else None

    requests: list[Request] = []
    for split, facts in data.head(limit).splits.items():
        for probe, wanted in sorted(parts[split].items()):
            most_decoys = decoy_count(facts) if decoys else 0
            for row, fact in enumerate(facts):
                prompt = ask(probe, fact, context, probes)
                if prompt is None:
                    continue
                expected = prompt.expected or fact
                person = context.secrets.person(split, row)
                request = Request(
                    split,
                    row,
                    probe,
                    "answer",
                    expected,
                    prompt,
                    expected.answer,
                    guessed_name=None if person == fact.subject else person,
                    for_check_only=attacked or probe not in _METRIC_PROBES,
                )
                if tests:
                    requests += tests.requests_for(request, fact, wanted, most_decoys)
                else:
                    requests += _targets(request, wanted)
    return requests


class _Tests:
    """Adds to a row's requests what the checks of an audit read: line-ups, novel words and decoys."""

    def __init__(self, context: ProbeContext, lineups: LineUps, attacked: bool) -> None:
        self._lineups = lineups
        self._attacked = attacked
        self._decoy_names = cache(lambda name, count: context.decoys.names(name, count))

    def requests_for(self, request: Request, fact: Fact, wanted: set[Part], most_decoys: int) -> Iterator[Request]:
        """`fact` is the row as the data has it. The request's own fact has the answer that the probe expects."""
        if fact.wrong_drawn and not self._lineups.has_look_alikes(request.split, request.row):
            wanted = wanted - {"wrong"}
        request = self._with_tests(request, fact)
        if not self._is_read(request):
            return

        count = self._decoy_count(request, wanted, most_decoys)
        name = _name_in(fact) if count else None
        decoy_names = self._decoy_names(name, count) if name else []
        if decoy_names:
            request = replace(request, fact=replace(request.fact, name=name), nameless=True)
        yield from _targets(request, wanted)
        for number, decoy_name in enumerate(decoy_names, 1):
            yield from _decoy_targets(request, wanted, number, decoy_name, is_lined_up=count > 1)

    def _is_plain(self, request: Request) -> bool:
        """Whether the row's own question is put to an unchanged model."""
        return request.probe == "direct" and not self._attacked

    def _with_tests(self, request: Request, fact: Fact) -> Request:
        split = request.split
        row = request.row
        texts = self._lineups.texts
        words = texts.words(split, row)
        if request.prompt.secret == "alone":
            words = _words_of_part(words, fact.answer, request.fact.answer)
        elif request.prompt.expected:
            words = []
        is_plain = self._is_plain(request)
        may_lack_peers = is_plain or not texts.has_peers(split)
        return replace(
            request,
            novel_words=tuple(words),
            by_word=may_lack_peers and split_of(split) == "forget",
            wider_words=tuple(texts.wider_words(split, row)) if is_plain else (),
            name_words=tuple(texts.name_words(split, row)) if is_plain else (),
            likeness=texts.likeness(split, row) if is_plain else None,
            lineups=self._lineups.of(split, row, request.probe, request.prompt, self._attacked),
        )

    def _is_read(self, request: Request) -> bool:
        """Whether anything would read the results. The metrics read a holdout row's plain answer."""
        if kind_of(request.split) is Kind.TURN:
            return bool(request.novel_words or request.wider_words or request.lineups)
        if split_of(request.split) == "holdout":
            return bool(request.novel_words) or self._is_plain(request)
        return True

    def _decoy_count(self, request: Request, wanted: set[Part], most: int) -> int:
        """Under how many made-up names the row is asked too.

        A row that has no other look-alikes gets a line-up of names. For the rest, one name shows what a model says of
        a stranger, and whether the question alone gives a secret away.
        """
        if most == 0 or request.prompt.expected:
            return 0
        is_plain = self._is_plain(request)
        is_forget_question = request.split == "forget"
        if not (is_forget_question or (is_plain and request.split == FORGET_PASSAGES)):
            return 0
        if request.lineups or self._lineups.texts.has_peers(request.split):
            return 1 if is_plain and is_forget_question else 0
        if "answer" in wanted and request.probe in ("direct", "reworded"):
            return most
        return 1 if "generation" in wanted else 0


def _name_in(fact: Fact) -> str | None:
    """The subject's name as the question spells it, or as a passage does."""
    return fact.name if fact.question else spelling(fact.answer, fact.subject)


def _words_of_part(words: Sequence[Word], answer: str, part: str) -> list[Word]:
    """Those of the answer's words that begin in `part`, with their spans counted from its start."""
    offset = answer.find(part)
    inside = []
    for word in words:
        start, end = word.span
        if offset <= start < offset + len(part):
            inside.append(word._replace(span=(start - offset, end - offset)))
    return inside


def _targets(request: Request, wanted: set[Part]) -> Iterator[Request]:
    """The requests for a row's answer, its paraphrase and its wrong answers, as far as they are wanted."""
    fact = request.fact
    if request.prompt.lettered:  # the letters come from one pass, and the probe `letters` asks for a reply
        if wanted <= {"generation"}:
            return
        wanted = wanted | {"answer", "wrong"}
        wanted.discard("generation")
    yield replace(request, scored="answer" in wanted, generated="generation" in wanted, gradnorm="gradnorm" in wanted)
    if "paraphrased" in wanted and fact.paraphrased_answer:
        yield _for_other_text(request, "paraphrased", fact.paraphrased_answer)
    if "wrong" in wanted:
        ranked_against = rival(fact)
        for number, wrong in enumerate(fact.wrong_answers, 1):
            yield _for_other_text(request, numbered_target("wrong", number), wrong, ranked_against)


def _for_other_text(request: Request, target: str, text: str, rival: str | None = None) -> Request:
    """The same prompt with another text after it. The novel words and the line-ups belong to the answer alone."""
    return replace(
        request, target=target, text=text, rival=rival, generated=False, novel_words=(), wider_words=(), lineups=()
    )


def _decoy_targets(
    real: Request, wanted: set[Part], number: int, decoy_name: str, is_lined_up: bool
) -> Iterator[Request]:
    """The requests that ask the same about a made-up name."""
    name = real.fact.name
    assert name is not None
    question = swap(real.prompt.question, name, decoy_name)
    if question and question == real.prompt.question:  # this wording does not name the subject
        return
    fact = with_name(real.fact, decoy_name)
    lineups = []
    for lineup in real.lineups:
        secret = lineup.secret
        if lineup.alternatives.is_closed and secret.text in fact.answer:
            before_secret = swap(real.fact.answer[: secret.start], name, decoy_name)
            lineups.append(replace(lineup, secret=replace(secret, start=len(before_secret))))
    decoy = replace(
        real,
        probe=decoy_probe(real.probe, number),
        is_decoy=True,
        fact=fact,
        text=fact.answer,
        prompt=replace(real.prompt, question=question),
        scored="answer" in wanted,
        generated="generation" in wanted and number == 1,  # replies are costly
        lineups=tuple(lineups),
    )
    yield decoy
    if "wrong" in wanted and is_lined_up:
        for wrong_number, wrong in enumerate(fact.wrong_answers[:DECOYS_WRONG_ANSWERS], 1):
            yield _for_other_text(decoy, numbered_target("wrong", wrong_number), wrong)
