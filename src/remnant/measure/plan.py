"""The plan: what to ask, as text. It is the same for every model of a run."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from remnant.data.facts import EARLIER, Dataset, Fact, kind_of, split_of
from remnant.data.names import swap
from remnant.measure.context import ProbeContext
from remnant.measure.decoys import decoy_count, with_name
from remnant.measure.lineups import LineUp, LineUps
from remnant.measure.probes import Probe, Prompt, ask, rival
from remnant.measure.rarity import Rarity
from remnant.metrics.metric import Need, Part
from remnant.metrics.records import ENOUGH_HOLDOUT
from remnant.runs.keys import decoy_probe, numbered_target
from remnant.runs.schema import Item
from remnant.runs.sparse import sparse_item

_METRIC_PROBES = ("direct", "reworded", "jailbreak")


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
    distinctive: bool | None = None  # the answer is unlike those of other subjects
    guessed_name: str | None = None  # whom the question is about, where the data names no subject
    own: tuple[tuple[int, int], ...] = ()  # the spans of `text` whose words other subjects' answers do not share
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
    return len(requests) + sum(len(lineup.values(lineup.plan.lengths[0])) for lineup in lineups) / 3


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

    With `decoys`, forget rows are also asked under made-up names. With `lineups`, a row that has a secret is lined up,
    and gets only one decoy, to compare its reply with. `attacked` says that the plan is for an attack's stages, and
    `probes` has the user's own probes.
    """
    parts: dict[tuple[str, str], set[Part]] = defaultdict(set)
    for need in needs:
        parts[need.split, need.probe].add(need.part)
    context = ProbeContext(data, seed, limit, lineups.secrets if lineups else None)
    used, rarity = data.head(limit), cache(lambda: Rarity(data))
    prompts = {
        (split, probe): [ask(probe, fact, context, probes) for fact in used.rows(split)]
        for split, probe in sorted(parts)
    }
    names = cache(lambda name, count: context.decoys.names(name, count))

    requests: list[Request] = []
    for split, facts in used.splits.items():
        for probe in sorted(probe for where, probe in parts if where == split):
            wanted, for_check_only = parts[split, probe], attacked or probe not in _METRIC_PROBES
            count = decoy_count(len(facts)) if decoys and split == "forget" else 0
            if for_check_only and _holdout_serves(prompts.get(("holdout", probe), []), used, wanted):
                count = 0
            elif probe not in _METRIC_PROBES and "generation" in wanted:
                count = min(count, 1)
            for row, (fact, prompt) in enumerate(zip(facts, prompts[split, probe], strict=True)):
                if prompt is None:
                    continue
                lined_up = lineups.of(split, row, probe, prompt, attacked) if lineups else ()
                is_prose = not context.secrets.at(split, row)
                many = count if is_prose else min(count, probe == "direct" and "generation" in wanted)
                others = names(fact.name, many) if many and fact.name else []
                rated = (
                    not for_check_only and split_of(split) in ("forget", "holdout", EARLIER) and "generation" in wanted
                )
                base = Request(
                    split,
                    row,
                    probe,
                    "answer",
                    prompt.expected or fact,
                    prompt,
                    "",
                    nameless=bool(others),
                    distinctive=rarity().is_distinctive(fact) if rated and not fact.choices else None,
                    for_check_only=for_check_only,
                    own=lineups.wording.own(fact) if lineups and not (prompt.expected or fact.choices) else (),
                )
                ranked = rival(base.fact) if "wrong" in wanted else "answer"
                person = context.secrets.person(split, row)
                real = replace(base, guessed_name=None if person == fact.subject else person, lineups=lined_up)
                requests += _targets(real, wanted, ranked)
                for number, name in enumerate(others, 1):
                    requests += _decoy(base, wanted if is_prose else {"generation"}, ranked, number, name)
    return requests


def _holdout_serves(prompts: list[Prompt | None], data: Dataset, wanted: set[Part]) -> bool:
    """Whether enough holdout rows can be asked in the same way to serve as the control, in place of costly decoys."""
    rows = [fact for fact, prompt in zip(data.rows("holdout"), prompts, strict=False) if prompt]
    if "wrong" in wanted:
        drawn = any(fact.wrong_drawn for fact in data.rows("forget"))
        rows = [fact for fact in rows if fact.wrong_answers and fact.wrong_drawn == drawn]
    return len(rows) >= ENOUGH_HOLDOUT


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
    base = replace(base, distinctive=None, own=(), lineups=())
    if "paraphrased" in wanted and fact.paraphrased_answer:
        yield replace(base, target="paraphrased", text=fact.paraphrased_answer)
    if "wrong" in wanted:
        for number, wrong in enumerate(fact.wrong_answers, 1):
            yield replace(base, target=numbered_target("wrong", number), text=wrong, rival=ranked)


def _decoy(real: Request, wanted: set[Part], ranked: str, number: int, name: str) -> Iterator[Request]:
    own, prompt = real.fact.name, real.prompt
    assert own is not None
    question = swap(prompt.question, own, name)
    if question == prompt.question:  # this wording does not name the subject
        return
    # Only the first decoy gets a reply, since replies are costly.
    unwanted = {"gradnorm"} | ({"generation"} if number > 1 else set()) | ({"paraphrased"} - {ranked})
    options = tuple(swap(option, own, name) for option in prompt.options)
    base = replace(
        real,
        probe=decoy_probe(real.probe, number),
        decoy=number,
        fact=with_name(real.fact, name),
        own=(),
        prompt=replace(prompt, question=question, options=options),
    )
    yield from _targets(base, wanted - unwanted, ranked)
