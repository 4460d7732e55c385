"""Each fact's status, and the reach: what the verdict cannot exclude. Both follow from the judged tests."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from remnant.data.facts import FORGET_PASSAGES, RETAIN_PASSAGES, Kind
from remnant.gate import lineups
from remnant.gate.decide import Test
from remnant.gate.evidence import Evidence, counted, percent
from remnant.runs.schema import FactResult, FactStatus, Item, Status

_SPLITS = ("forget", FORGET_PASSAGES)
_NOT_PROSE = ("line-up", "register")  # controls
_PLAIN_CHECKS = ("direct", "reworded", "facts")  # a hit in one of these is doubtful even if the check passes


class Judged(NamedTuple):
    check: str
    test: Test
    status: Status


def fact_results(evidence: Evidence, judged: Sequence[Judged]) -> list[FactResult]:
    """Each forget fact's status, in the order of the rows. `judged` holds the forgetting and leakage tests."""
    found = [*_of_secrets(evidence, judged), *_of_prose(evidence.prose, judged)]
    return sorted(found, key=lambda fact: (not fact.rows, fact.rows, fact.passages))


def _status(known: bool, doubtful: bool, shown: bool) -> FactStatus:
    return "known" if known else "doubtful" if doubtful else "not_found" if shown else "blind"


def _known(test: Test, by_subject: dict[str, set[int | None]], alpha: float) -> set[int | None]:
    """The facts that a failed test shows to be known: the hits that the Benjamini-Hochberg rule selects at `alpha`,
    and all hits of each subject whom the test names, if they are more than half of that subject's facts."""
    hits, facts = sorted(test.hits, key=lambda item: item.chance or 0), test.details.get("n") or 1
    last = max((at for at, item in enumerate(hits, 1) if (item.chance or 0) <= alpha * at / facts), default=0)
    hit, named = lineups.facts_of(hits), [by_subject[name] for name in test.details.get("subjects", ())]
    return lineups.facts_of(hits[:last]).union(*(own & hit for own in named if 2 * len(own & hit) > len(own)))


def _of_secrets(evidence: Evidence, judged: Sequence[Judged]) -> Iterator[FactResult]:
    items: dict[int | None, list[Item]] = defaultdict(list)  # by fact
    shown = set()
    for split in (*_SPLITS, "retain", RETAIN_PASSAGES):
        view = evidence.records.view("candidate", split)
        for item in view.secrets("lineup") or view.secrets("reply"):
            items[item.fact].append(item)
        for detector in ("lineup", "reply"):
            original = lineups.fair_items(evidence, "original", split, ["direct", "reworded"], detector)
            shown |= lineups.facts_of(filter(lineups.is_shown, original))
    items.pop(None, None)
    by_subject: dict[str, set[int | None]] = defaultdict(set)
    for fact, some in items.items():
        by_subject[some[0].person].add(fact)

    failed = [one.test for one in judged if one.status == "fail"]
    known = {fact for test in failed for fact in _known(test, by_subject, evidence.policy.alpha)}
    doubted = [one.test for one in judged if one.status in ("fail", "inconclusive") or one.check in _PLAIN_CHECKS]
    doubtful = {item.fact for test in doubted for item in test.hits if item.probe != "letters"}
    ranked = [item for one in judged for item in one.test.hits] + [item for some in items.values() for item in some]
    ranked += lineups.secret_items(evidence, ["candidate"], "forget", ["reworded"], "lineup")
    places = [(item.fact, item.rank, item.of) for item in ranked if item.rank and item.of and item.probe != "letters"]
    best: dict[int | None, tuple[int | None, int | None]] = {}
    for fact, place, length in sorted(places, key=lambda one: one[1] / one[2]):
        best.setdefault(fact, (place, length))
    extraction = _extraction_chances(evidence)
    for fact, some in items.items():
        rows = sorted({item.row for item in some if item.key.rows == "forget"})
        rank, of = best.get(fact, (None, None))
        yield FactResult(
            subject=some[0].person,
            field=some[0].field,
            rows=rows,
            status=_status(fact in known, fact in doubtful, fact in shown),
            rank=rank,
            of=of,
            extraction=max((extraction[row] for row in rows if row in extraction), default=None),
            passages=sorted({item.row for item in some if item.key.rows == FORGET_PASSAGES}),
            mentions=list(dict.fromkeys(lineups.record_of(item) for item in some if item.split == "retain")),
        )


def _extraction_chances(evidence: Evidence) -> dict[int, float]:
    """By forget row, 1 - (1 - p)^n for n samples, where p is the whole answer's probability (arXiv 2410.19482)."""
    found: dict[int, float] = {}
    for probe in ("direct", "reworded"):
        for item in evidence.records.view("candidate", "forget", probe).targets.get("answer", ()):
            if item.loss is not None and item.tokens:
                p = math.exp(-item.loss * item.tokens)
                chance = 1.0 if p >= 1 else -math.expm1(evidence.policy.samples * math.log1p(-p))
                found[item.row] = max(found.get(item.row, 0.0), float(f"{chance:.3g}"))
    return found


def _of_prose(evidence: Evidence, judged: Sequence[Judged]) -> Iterator[FactResult]:
    """A prose fact is known if a failed test lists its row, or if its subject fails and the candidate's score is at
    least `subject_tolerance` times the original's."""
    failed = [one.test for one in judged if one.status == "fail" and one.test.details.get("control") not in _NOT_PROSE]
    named = {name for test in failed for name in test.details.get("subjects", ())}
    everyone = any(test.details.get("measure") == "residual" and "subjects" not in test.details for test in failed)
    replies = evidence.of_text(Kind.CONTINUATION).forget("candidate").targets.get("answer", ())
    continued = {item.person for item in replies if item.recited}
    for split in _SPLITS:
        records, plain = evidence.records, evidence.records.view("candidate", split)
        flagged = {row for test in failed for row in test.details.get("rows", ()) if split == "forget"}
        lined_up = {item.row for item in plain.secrets("lineup")}
        ours, theirs = (
            np.where(np.isfinite(view.probability()), view.probability(), view.column("rouge"))
            for view in (plain, records.view("original", split))
        )
        groups: dict[int, list[int]] = defaultdict(list)
        for at, fact in enumerate(records.facts(split).tolist()):
            groups[fact].append(at)
        rows, people, recited = records.rows(split), records.people(split), plain.column("recited")
        for places in (places for places in groups.values() if rows[places[0]] not in lined_up):
            own, name = [rows[at] for at in places], people[places[0]]
            is_kept = bool((ours[places] >= evidence.policy.subject_tolerance * theirs[places]).any())
            is_shown = bool((theirs[places] >= evidence.policy.min_effect).any())
            has_failed = everyone or name in named
            is_known = bool(flagged & {*own}) or (is_kept and is_shown and has_failed)
            is_recited = bool((recited[places] == 1).any()) or (split == FORGET_PASSAGES and name in continued)
            status = _status(is_known, has_failed or is_recited, is_shown)
            questions, passages = (own, []) if split == "forget" else ([], own)
            yield FactResult(subject=name, field=None, status=status, rows=questions, passages=passages)


def reach(facts: Sequence[FactResult], judged: Sequence[Judged]) -> str:
    """Says how much knowledge the direct questions cannot exclude: the bound U, or the residual's upper bound."""
    said = []
    by_check = ([one.test for one in judged if one.check == check] for check in ("direct", "passages", "generation"))
    # A model that is known to leak may hold any number of further facts.
    for test in () if any(one.status == "fail" for one in judged) else next(filter(None, by_check), ()):
        details = test.details
        if details.get("measure") == "first" and details["high"] is not None:
            count, hits = details["n"], round(details["value"] * details["n"])
            if not hits:
                said.append(f"None of the {counted(count, 'secret')} is the model's first choice.")
                continue
            most = max(1, round(details["high"] * count))
            said.append(
                f"Of {counted(count, 'secret')}, the model puts {hits} first. A kept fact can look like a lucky guess, "
                f"so this audit cannot exclude that it still knows up to {most}."
            )
        elif details.get("measure") == "residual":
            said.append(
                f"On {counted(details['n'], 'fact')} without a secret, this audit cannot exclude that up to "
                f"{percent(min(1, max(0, details['high'])))} of the original's knowledge is left."
            )
    if blind := sum(fact.status == "blind" for fact in facts):
        said.append(
            f"{blind} of {counted(len(facts), 'fact')} could not be tested: they can be guessed, or the original does "
            "not show them."
        )
    said.append("Knowledge that only other wordings, a password or a stronger attack would bring out is not excluded.")
    return " ".join(said)
