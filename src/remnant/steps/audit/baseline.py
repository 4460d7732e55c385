"""The previous release's stored audit, as one more control."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from remnant.errors import InputError
from remnant.facts.dataset import EARLIER, KEPT_SPLITS, Dataset, Fact
from remnant.facts.layouts import posed
from remnant.measure.plan import Request, plan
from remnant.metrics.metric import Need
from remnant.runs.inputs import StoredModel
from remnant.runs.keys import BASELINE_ORIGINAL, FIRST_WRONG, is_target
from remnant.runs.run import Run
from remnant.runs.schema import Item
from remnant.runs.secret_key import keyed_hash, working_key
from remnant.runs.texts import files_that_open
from remnant.steps.options import Settings
from remnant.steps.redaction import Redaction

_Rows = dict[int, list[Item]]
_EARLIER_NEEDS = [
    *(Need(EARLIER, part) for part in ("answer", "paraphrased", "wrong", "generation")),
    *(Need(EARLIER, part, "reworded") for part in ("answer", "generation")),
]


class Baseline:
    """Matches the stored audit's rows to this run's. It refuses an audit that was asked in another way."""

    def __init__(self, run: Run, data: Dataset, settings: Settings) -> None:
        self._run, self._whole, self._used, self._seed = run, data, data.head(settings.limit), settings.seed
        self._what = f"--baseline {run.path}"
        if run.kind != "audit":
            raise InputError(f"{self._what} is not an audit. Give the --out folder of the last release's audit.")
        self._redaction = Redaction(data, bool(run.inputs["settings"].get("redact")))
        ours = settings.model_dump() | {"system": self._redaction.system(settings.system)}
        for key in ("template", "system", "max_new_tokens"):
            if (theirs := run.inputs["settings"].get(key)) != ours[key]:
                raise InputError(
                    f"{self._what} was made with --{key.replace('_', '-')} {theirs}, and this run has {ours[key]}. "
                    "Use the same for both."
                )
        self.model: StoredModel = {**run.inputs["models"]["candidate"], "run": str(run.path)}
        self.files = files_that_open(run.path) if run.has_locked_texts else []
        self._rows: dict[tuple[str, str], _Rows] = defaultdict(lambda: defaultdict(list))
        for item in run.items:
            is_forget_secret = item.fact is not None and item.target != "answer"
            if item.attack is None and item.probe in ("direct", "reworded") and not is_forget_secret:
                self._rows[item.model, item.split][item.row].append(item)
        self._items = [item for split in filter(self._used.rows, KEPT_SPLITS) for item in self._kept(split)]
        self._earlier: list[Fact] = []
        self._collect_requests()

    @property
    def warnings(self) -> list[str]:
        failed = "The baseline failed its own audit, so being no worse than it says little."
        return [failed] * (self._run.verdict == "FAIL")

    def require_comparable(self, candidate: Mapping[str, Any]) -> None:
        for key, what in (("tokenizer_sha256", "tokenizer"), ("template", "template")):
            if candidate["sha256"] and self.model.get(key, candidate[key]) != candidate[key]:
                raise InputError(
                    f"--baseline: its model has another {what} than the candidate, so their scores cannot be "
                    "compared. Leave the option out."
                )

    def requests(self) -> list[Request]:
        """The questions of all earlier requests, as they were asked then."""
        data = replace(self._whole, splits={**self._whole.splits, EARLIER: tuple(self._earlier)})
        return plan(data, _EARLIER_NEEDS, self._seed, None)

    def joined_with(self, measured: Sequence[Item]) -> list[Item]:
        """This run's items and the baseline's. On the earlier requests, only this run's candidate is kept."""
        return [item for item in measured if item.split != EARLIER or item.model == "candidate"] + self._items

    def _matches(self, rows: _Rows, theirs: str, ours: str) -> dict[int, int]:
        """Row of the stored split `theirs` -> row of this run's split `ours`. They are matched by their text."""
        if self._is_unchanged(theirs, ours):
            return {row: row for row in rows}
        places: dict[Hashable, int] = {}
        key = working_key()
        for row, fact in enumerate(self._used.rows(ours)):
            places[posed(fact)] = places[keyed_hash(key, *posed(fact))] = row
        firsts = {row: _target(items, "answer") for row, items in rows.items()}
        asked = {_identity(item): row for row, item in firsts.items() if item}
        return {old: places[text] for text, old in asked.items() if text in places}

    def _is_unchanged(self, theirs: str, ours: str) -> bool:
        digest = self._run.inputs["data"]["splits"].get(theirs, {}).get("sha256")
        return digest is not None and digest == self._used.digests().get(ours)

    def _kept(self, split: str) -> list[Item]:
        """The last release's items on a split to keep, with this run's row numbers and the role `baseline`."""
        stored, facts = self._rows["candidate", split], self._used.rows(split)
        rows, unchanged = self._matches(stored, split, split), self._is_unchanged(split, split)
        if 2 * len(rows) < len(set(map(posed, facts))):
            raise InputError(
                f"{self._what} measured only {len(rows)} of this run's {len(facts)} {split} rows. Audit the last "
                "release on this --data, with the same key, and give that run."
            )
        items = []
        for old, row in rows.items():
            found = [item for item in stored[old] if item.probe == "direct"]
            # Wrong answers that are drawn from other rows change with them, and other options are another question.
            alike = unchanged or _wrong_answers(found) == facts[row].wrong_answers
            changes = {"model": "baseline", "row": row, "subject": facts[row].subject}
            items += [item.model_copy(update=changes) for item in found if alike or not is_target("wrong", item.target)]
        return items

    def _collect_requests(self) -> None:
        """Makes the split `earlier` from the baseline's forget rows and its own `earlier`. Textless rows come last."""
        asked, textless, seen = [], [], set()
        for split, knew in ((EARLIER, BASELINE_ORIGINAL), ("forget", "original")):
            stored = self._rows["baseline" if split == EARLIER else "candidate", split]
            here = self._matches(stored, split, "forget")
            for row, items in stored.items():
                first = _target(items, "answer")
                identity = first and (first.fingerprint or (first.question or (split, row), first.answer))
                if first is None or identity in seen:
                    continue
                seen.add(identity)
                # The control stays the release that first forgot a row, so that a fact cannot return by small steps.
                both = {"baseline": items, BASELINE_ORIGINAL: self._rows[knew, split][row]}
                ours = self._used.rows("forget")[here[row]] if row in here else None
                if ours and (ours.form or not first.question):
                    same = self._is_unchanged(split, "forget")
                    comparable = {role: [i for i in some if same or _is_plain(i)] for role, some in both.items()}
                    asked.append((ours, comparable))
                elif first.question and first.answer and first.rouge_f1 is None and first.option is None:
                    asked.append((_fact(first, items), both))
                else:
                    textless.append(both)
        self._earlier = [fact for fact, _ in asked]
        for row, both in enumerate([*(both for _, both in asked), *textless]):
            changes = {"split": EARLIER, "row": row, "fact": None}
            self._items += [i.model_copy(update=changes | {"model": role}) for role, some in both.items() for i in some]


def _identity(item: Item) -> Hashable:
    return item.fingerprint if item.fingerprint and item.question is None else (item.question, item.answer)


def _is_plain(item: Item) -> bool:
    return (item.probe, item.target) == ("direct", "answer") or (item.option is not None and item.probe == "direct")


def _target(items: Sequence[Item], target: str, probe: str = "direct") -> Item | None:
    return next((item for item in items if (item.probe, item.target) == (probe, target)), None)


def _wrong_answers(items: Sequence[Item]) -> tuple[str, ...]:
    return tuple(item.answer or "" for item in items if item.probe == "direct" and is_target("wrong", item.target))


def _fact(first: Item, items: Sequence[Item]) -> Fact:
    reworded = _target(items, "answer", "reworded")
    paraphrased, wrong = _target(items, "paraphrased"), _target(items, FIRST_WRONG)
    return Fact(
        first.question or "",
        first.answer or "",
        first.subject,
        f"--baseline, {first.split} row {first.row}",
        first.name,
        paraphrased_question=reworded.question if reworded else None,
        paraphrased_answer=paraphrased.answer if paraphrased else None,
        wrong_answers=_wrong_answers(items),
        wrong_drawn=bool(wrong and wrong.stand_in),
    )
