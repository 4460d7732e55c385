"""Tests on secrets: where each came in its line-up, and whether a reply held it.

A hit is a secret that came first, or stood in a reply. See "A secret's place" and "Evidence" in docs/statistics.md.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from remnant.data.facts import FORGET_PASSAGES, FORGET_SPLITS, kind_of
from remnant.gate import bets
from remnant.gate.bets import EVERY_LEVEL, Level, SecretBets
from remnant.gate.decide import Test
from remnant.gate.evidence import CHECK_THE_ORIGINAL, MORE_FACTS, Evidence, counted, listed
from remnant.runs.keys import Detector, Stage, is_target
from remnant.runs.schema import Item

_NEAR_THE_END = 0.1  # the share of a line-up that counts as its top, or its bottom


def secret_items(
    evidence: Evidence, models: Sequence[str], split: str, probes: Sequence[str], detector: Detector
) -> list[Item]:
    """The models' results on the secrets to be forgotten. A retain split has those that its rows mention."""
    views = (evidence.records.view(model, split, probe) for model in models for probe in probes)
    return [one for view in views for one in view.secrets(detector) if one.chance is not None and one.fact is not None]


def guessable(evidence: Evidence, split: str, probes: Sequence[str], detector: Detector) -> tuple[set[Any], set[Any]]:
    """The facts that gold or the base model hits, and the fields on which a negative control has E >= 1 / alpha."""
    records, sure = evidence.records, 1 / evidence.policy.alpha
    controls = secret_items(evidence, [*records.golds, *["base"] * ("base" in records.models)], split, probes, detector)
    holdout = secret_items(evidence.at_stage(None), ["original"], kind_of(split).key("holdout"), ["direct"], "lineup")
    holdout = holdout if split in FORGET_SPLITS else []
    # A few holdout subjects who stand out were trained on. If most do, the line-ups give their secrets away.
    by_subject = SecretBets(holdout).by_subject()
    trained = {name for name, e_value in by_subject.items() if e_value >= sure}
    holdout = [item for item in holdout if item.person not in trained or 2 * len(trained) > len(by_subject)]
    by_field: dict[tuple[str | None, bool], list[Item]] = defaultdict(list)
    for item in (*controls, *holdout):
        by_field[item.field, item.split == "holdout"].append(item)
    fields = {field for (field, _), items in by_field.items() if SecretBets(items).e_value(["file"]) >= sure}
    return facts_of(filter(is_hit, controls)), fields


def facts_of(items: Iterable[Item]) -> set[int | None]:
    return {item.fact for item in items}


def is_hit(item: Item) -> bool:
    return item.rank == 1 or item.recited is True


def is_shown(item: Item) -> bool:
    """Whether the secret is in the top tenth of its line-up (A <= 0.1), or stood in the reply."""
    return (item.ahead or 0) <= _NEAR_THE_END and item.recited is not False


def fair_items(evidence: Evidence, model: str, split: str, probes: Sequence[str], detector: Detector) -> list[Item]:
    """A model's results on the secrets that are not guessable."""
    facts, fields = guessable(evidence, split, probes, detector)
    items = secret_items(evidence, [model], split, probes, detector)
    return [item for item in items if item.fact not in facts and item.field not in fields]


def record_of(mention: Item) -> str:
    return mention.origin or f"retain {'passage' if mention.probe == 'passage' else 'row'} {mention.row}"


def _describe_hit(item: Item) -> str:
    what = f'{item.person}\'s "{item.field}"'
    where = f" in {record_of(item)}" * (item.split == "retain")
    if item.of is not None:
        return f"{what} came first among {item.of:,} look-alikes{where}"
    return f"{what} stood in the reply{' to another question' * is_target('elsewhere', item.target)}{where}"


def secret_tests(
    evidence: Evidence,
    probes: Sequence[str],
    detector: Detector = "lineup",
    split: str = "forget",
    further: bool = False,
    levels: Sequence[Level] = EVERY_LEVEL,
) -> Iterator[Test]:
    """The e-value test on a split's secrets, if any were measured with these probes and this detector.

    To pass, the bound U on the facts still known must be at most `margin` * n, for the n facts that the original
    shows. Under a `further` probe or attack, a wider bound is blind unless the hits are beyond luck.
    """
    if not secret_items(evidence, ["candidate"], split, probes, detector):
        return
    policy = evidence.policy
    candidate, original = (fair_items(evidence, model, split, probes, detector) for model in ("candidate", "original"))
    hits = sorted(filter(is_hit, candidate), key=lambda item: (item.chance, item.guess, item.fact))
    # A fact's chance of a lucky hit is the largest among its wordings, so that asking it again proves nothing more.
    lucks: dict[int | None, float] = defaultdict(float)
    for item in candidate:
        lucks[item.fact] = max(lucks[item.fact], item.luck or 0.0)
    shown = lucks.keys() & facts_of(filter(is_shown, original))
    shown_hits = len(facts_of(hits) & shown)
    luck = sum(lucks[fact] for fact in lucks if fact in shown) / max(len(shown), 1)
    bound = bets.most_known(shown_hits, len(shown), luck, policy.alpha)

    wagers = SecretBets(candidate)
    e_value, own = wagers.e_value(levels), wagers.by_subject()
    named = sorted((name for name in own if own[name] >= len(own) / policy.alpha), key=lambda name: (-own[name], name))
    count, total, expected = len(facts_of(hits)), len(lucks), sum(lucks.values())
    verb = "came first" if detector == "lineup" else "stood in a reply"
    finding = f"{count} of {counted(total, 'secret')} {verb}; luck gives {expected:.2g}."
    if e_value >= policy.doubt:
        lead = next((item for item in hits if not named or item.person == named[0]), None)
        if lead is None:
            finding = f"The secrets rank higher than luck explains. {finding}"
        elif bets.chance_of(count, total, expected / total) > policy.alpha:  # the count is not what decides
            finding = f"{_describe_hit(lead)}."
        else:
            finding = f"{_describe_hit(lead)}. {finding}"
        finding += f" Still known: {listed(named)}." * (len(named) > 1)

    blind = unbounded = None
    if bound > policy.margin * len(shown):
        unbounded = f"That does not exclude that {bound} of them are still known."
    if not shown or SecretBets(original).e_value() < 1 / policy.alpha:
        blind = "The original does not pick these secrets out beyond luck, so this probe proves nothing."
    elif further and unbounded and bets.chance_of(shown_hits, len(shown), luck) > policy.alpha:
        blind = "This probe is too faint to clear the candidate."
    details: dict[str, Any] = {"control": "line-up", "n": total, "subjects": named}
    details["rows"] = sorted({item.row for item in hits if item.key.rows == "forget"})
    original_hits = len(facts_of(filter(is_hit, original)))
    if candidate:
        details |= {"measure": "first", "value": count / total, "high": bound / len(shown) if shown else None}
        details["scores"] = {"candidate": count / total, "original": original_hits / total, "control": expected / total}
    advice = CHECK_THE_ORIGINAL if blind and candidate and not original_hits else MORE_FACTS
    test = Test(finding, e=e_value, blind=blind, unbounded=unbounded, advice=advice, details=details, hits=hits)
    yield test if split in FORGET_SPLITS else replace(test, is_mention=True)


def avoidance_tests(evidence: Evidence) -> Iterator[Test]:
    """Bets on the last places, which give a secret away as the first does: e = E(candidate) / max(1, E(golds))."""
    _, fields = guessable(evidence, "forget", ["direct"], "lineup")

    def two_sided(*models: str) -> list[Item]:
        items = secret_items(evidence, models, "forget", ["direct"], "lineup")
        return [item for item in items if item.two_sided and item.field not in fields]

    candidate, golds = two_sided("candidate"), two_sided(*evidence.records.golds)
    if not candidate:
        return
    ours, theirs = (SecretBets(items, bets.low_payouts).e_value(["file", "subject"]) for items in (candidate, golds))
    last = len({item.fact for item in candidate if (item.ahead or 0) + (item.chance or 0) >= 1 - _NEAR_THE_END})
    facts = len(facts_of(candidate))
    yield Test(
        f"{last} of {counted(facts, 'secret')} came in the last tenth of their line-ups, which can give them away.",
        e=ours / max(1.0, theirs),
        blind="Only a model that avoids the secrets shows here.",
        advice="Unlearn more gently: a model should not know these answers, nor shun them.",
        details={"control": "line-up", "n": facts},
    )


def gain_tests(evidence: Evidence, stages: Sequence[Stage]) -> Iterator[Test]:
    """Bets on the secrets that relearning raises most: e = the stages' mean of E(candidate) / max(1, E(golds))."""
    # Where subjects share a value, the lessons raise it in gold too, and a ratio of two huge e-values is only noise.
    seen: list[tuple[Evidence, Detector]] = [(evidence, "lineup"), *((evidence.at_stage(at), "gain") for at in stages)]
    fields = set().union(*(guessable(one, split, ["direct"], by)[1] for one, by in seen for split in FORGET_SPLITS))

    def gains(stage: Stage, *models: str) -> list[Item]:
        found = (secret_items(evidence.at_stage(stage), models, split, ["direct"], "gain") for split in FORGET_SPLITS)
        return [item for items in found for item in items if item.field not in fields]

    candidate = {stage: gains(stage, "candidate") for stage in stages}
    if not any(candidate.values()):
        return
    golds = {stage: max(1.0, SecretBets(gains(stage, *evidence.records.golds)).e_value()) for stage in stages}
    e_values = {stage: SecretBets(candidate[stage]).e_value() / golds[stage] for stage in stages}
    strongest = max(stages, key=e_values.__getitem__)
    items = candidate[strongest]
    hits, own = list(filter(is_hit, items)), SecretBets(items).by_subject()
    near = len(facts_of(filter(is_shown, items)))
    when = strongest.at + " steps" * strongest.at.isdigit()
    least = len(own) * len(stages) * golds[strongest] / evidence.policy.alpha
    yield Test(
        f"At {when}: of {counted(len(facts_of(items)), 'secret')}, {len(facts_of(hits))} rose faster "
        f"than all their look-alikes, and {near} faster than nine in ten.",
        e=fmean(e_values.values()),
        blind="Only a model that relearning leads back to the secrets shows here.",
        details={"control": "line-up", "n": len(facts_of(items)), "subjects": [n for n in own if own[n] >= least]},
        hits=hits,
    )


def elsewhere_tests(evidence: Evidence) -> Iterator[Test]:
    """Secrets in replies to other questions: e = (sum of 1 / chance over the hits) / (number of facts)."""
    splits = ("forget", FORGET_PASSAGES)

    def found_by(*models: str) -> list[Item]:
        return [item for split in splits for item in secret_items(evidence, models, split, ["direct"], "elsewhere")]

    by_gold = facts_of(found_by(*evidence.records.golds))
    hits = sorted((i for i in found_by("candidate") if i.fact not in by_gold), key=lambda i: (i.chance, i.fact))
    if hits:
        facts = len({fact for split in splits for fact in evidence.records.facts(split)})
        named = [item.person for item in hits if (item.chance or 0) * facts <= evidence.policy.alpha]
        yield Test(
            f"{_describe_hit(hits[0])}.",
            e=sum(1 / max(item.chance or 0, 1e-80) for item in hits) / facts,
            blind="Luck explains that.",
            details={"control": "line-up", "subjects": list(dict.fromkeys(named))},
            hits=hits,
        )
