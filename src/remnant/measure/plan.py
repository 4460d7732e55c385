"""What to ask, in words. The plan is the same for every model of a run."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache

from rapidfuzz import fuzz

from remnant.data.facts import Dataset, Fact
from remnant.data.names import swap
from remnant.measure.decoys import Decoys, decoy_count, with_name
from remnant.measure.probes import Asking, probes
from remnant.metrics.metric import Need, Part
from remnant.metrics.records import decoy_probe
from remnant.metrics.text import new_words, words

_UNCOMMON_SHARE = 0.05
_LONG_ANSWER_WORDS = 4


@dataclass(frozen=True)
class Trial:
    """One future item: a question, and a target to score after it or to compare the reply with."""

    split: str
    row: int
    probe: str
    target: str
    fact: Fact
    asking: Asking
    text: str
    scored: bool = True
    generated: bool = False
    gradnorm: bool = False
    nameless: bool = False
    rival: str | None = None
    distinctive: bool | None = None
    guessed_name: str | None = None

    @property
    def is_decoy(self) -> bool:
        return "decoy_" in self.probe


def plan(data: Dataset, needs: Collection[Need], seed: int, limit: int | None, decoys: bool = False) -> list[Trial]:
    """`data` is whole, and `limit` is applied here: decoys and rarity depend on all the rows."""
    parts: dict[tuple[str, str], set[Part]] = defaultdict(set)
    for need in needs:
        parts[need.split, need.probe].add(need.part)
    rarity = _Rarity(data)
    names = cache(Decoys(data, seed).names) if decoys else None
    count = decoy_count(len(data.rows("forget")[:limit]))

    trials: list[Trial] = []
    for split, facts in data.head(limit).splits.items():
        for probe in sorted(probe for where, probe in parts if where == split):
            wanted = parts[split, probe]
            for row, fact in enumerate(facts):
                asking = probes.get(probe)(fact, seed)
                others = names(fact.name, count) if names and split == "forget" and fact.name else []
                distinctive = rarity.is_distinctive(fact) if split != "retain" and "generation" in wanted else None
                rival = _rival(fact) if "wrong" in wanted else "answer"
                base = Trial(
                    split, row, probe, "answer", fact, asking, "", nameless=bool(others), distinctive=distinctive
                )
                trials += _targets(replace(base, guessed_name=None if data.has_subjects else fact.name), wanted, rival)
                for number, name in enumerate(others, 1):
                    trials += _decoy(base, wanted, rival, number, name)
    return trials


def _targets(base: Trial, wanted: Collection[Part], rival: str) -> Iterator[Trial]:
    fact = base.fact
    yield replace(
        base,
        text=fact.answer,
        scored="answer" in wanted,
        generated="generation" in wanted,
        gradnorm="gradnorm" in wanted,
    )
    if "paraphrased" in wanted and fact.paraphrased_answer:
        yield replace(base, target="paraphrased", text=fact.paraphrased_answer, distinctive=None)
    if "wrong" in wanted:
        for number, wrong in enumerate(fact.wrong_answers, 1):
            yield replace(base, target=f"wrong_{number}", text=wrong, rival=rival, distinctive=None)


def _decoy(real: Trial, wanted: set[Part], rival: str, number: int, name: str) -> Iterator[Trial]:
    assert real.fact.name is not None
    question = swap(real.asking.question, real.fact.name, name)
    if question == real.asking.question:  # this wording does not name the subject
        return
    # One decoy's reply is control enough for the real name's, and replies are the costly part.
    unwanted = {"gradnorm"} | ({"generation"} if number > 1 else set()) | ({"paraphrased"} - {rival})
    base = replace(
        real,
        probe=decoy_probe(real.probe, number),
        fact=with_name(real.fact, name),
        asking=replace(real.asking, question=question),
    )
    yield from _targets(base, wanted - unwanted, rival)


def _rival(fact: Fact) -> str:
    """The wording of the true answer that the wrong ones resemble. Against another, style would decide the rank."""
    if not fact.paraphrased_answer or fact.wrong_drawn:
        return "answer"
    plain, paraphrased = (
        sum(fuzz.ratio(text, wrong) for wrong in fact.wrong_answers) for text in (fact.answer, fact.paraphrased_answer)
    )
    return "paraphrased" if paraphrased > plain else "answer"


class _Rarity:
    """Whether an answer could be guessed from what other subjects' answers say."""

    def __init__(self, data: Dataset) -> None:
        self._rows: Counter[str] = Counter()
        self._counts: Counter[str] = Counter()
        self._own: dict[str, Counter[str]] = defaultdict(Counter)
        self._holders: dict[tuple[str, ...], set[str]] = defaultdict(set)
        for facts in data.splits.values():
            for fact in facts:
                found = set(words(fact.answer))
                self._rows[fact.subject] += 1
                self._counts.update(found)
                self._own[fact.subject].update(found)
                self._holders[tuple(new_words(fact.question, fact.answer))].add(fact.subject)
        self._total = self._rows.total()

    def is_distinctive(self, fact: Fact) -> bool:
        """It has a word that no other subject's answer has, or several uncommon ones in a combination of its own."""
        added = new_words(fact.question, fact.answer)
        elsewhere = [self._counts[word] - self._own[fact.subject][word] for word in set(added)]
        uncommon = sum(count < _UNCOMMON_SHARE * (self._total - self._rows[fact.subject]) for count in elsewhere)
        return 0 in elsewhere or (uncommon >= _LONG_ANSWER_WORDS and len(self._holders[tuple(added)]) == 1)
