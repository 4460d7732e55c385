"""The previous release's stored audit, as one more control."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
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
from remnant.steps.references import other_setting

_Rows = dict[int, list[Item]]
_EARLIER_NEEDS = [
    Need(EARLIER, "answer"),
    Need(EARLIER, "paraphrased"),
    Need(EARLIER, "wrong"),
    Need(EARLIER, "generation"),
    Need(EARLIER, "answer", "reworded"),
    Need(EARLIER, "generation", "reworded"),
]


@dataclass(frozen=True)
class _EarlierRow:
    """A row that an earlier release had to forget."""

    fact: Fact | None  # None if its text was not stored, so that it cannot be asked again
    baseline_items: list[Item]  # of the release that first forgot it, so that it cannot return by small steps
    original_items: list[Item]  # of the model that last knew it


class Baseline:
    """Matches the stored audit's rows to this run's. It refuses an audit that was asked in another way."""

    def __init__(self, run: Run, data: Dataset, settings: Settings) -> None:
        _require_same_settings(run, data, settings)
        self._run = run
        self._data = data
        self._used = data.head(settings.limit)
        self._seed = settings.seed
        self.model: StoredModel = {**run.inputs["models"]["candidate"], "run": str(run.path)}
        self.files = files_that_open(run.path) if run.has_locked_texts else []
        self._stored = _by_model_and_split(run.items)

        self._items: list[Item] = []
        for split in KEPT_SPLITS:
            if self._used.rows(split):
                self._items += self._kept_items(split)
        # The rows that can be asked again come first, so that their numbers are those of the split `earlier`.
        earlier = sorted(self._earlier_rows(), key=lambda row: row.fact is None)
        self._earlier_facts = tuple(row.fact for row in earlier if row.fact)
        for number, row in enumerate(earlier):
            self._items += _as_earlier(row.baseline_items, "baseline", number)
            self._items += _as_earlier(row.original_items, BASELINE_ORIGINAL, number)

    @property
    def warnings(self) -> Iterator[str]:
        if self._run.verdict == "FAIL":
            yield "The baseline failed its own audit, so being no worse than it says little."

    def require_comparable(self, candidate: Mapping[str, Any]) -> None:
        for key, what in (("tokenizer_sha256", "tokenizer"), ("template", "template")):
            if candidate["sha256"] and self.model.get(key, candidate[key]) != candidate[key]:
                raise InputError(
                    f"--baseline: its model has another {what} than the candidate, so their scores cannot be "
                    "compared. Leave the option out."
                )

    def requests(self) -> list[Request]:
        """The questions of all earlier requests, as they were asked then."""
        data = replace(self._data, splits={**self._data.splits, EARLIER: self._earlier_facts})
        return plan(data, _EARLIER_NEEDS, self._seed, None)

    def joined_with(self, measured: Sequence[Item]) -> list[Item]:
        """This run's items and the baseline's. On the earlier requests, only this run's candidate is kept."""
        return [item for item in measured if item.split != EARLIER or item.model == "candidate"] + self._items

    def _is_unchanged(self, stored_split: str, split: str) -> bool:
        digest = self._run.inputs["data"]["splits"].get(stored_split, {}).get("sha256")
        return digest is not None and digest == self._used.digests().get(split)

    def _matches(self, stored: _Rows, stored_split: str, split: str) -> dict[int, int]:
        """Stored row -> row of this run's `split`. They are matched by their text, or by its hash."""
        if self._is_unchanged(stored_split, split):
            return {row: row for row in stored}
        key = working_key()
        rows: dict[Hashable, int] = {}
        for row, fact in enumerate(self._used.rows(split)):
            rows[posed(fact)] = row
            rows[keyed_hash(key, *posed(fact))] = row
        stored_rows = {}
        for row, items in stored.items():
            if answer := _find(items, "answer"):
                stored_rows[_text_or_hash(answer)] = row
        return {stored_row: rows[text] for text, stored_row in stored_rows.items() if text in rows}

    def _kept_items(self, split: str) -> Iterator[Item]:
        """The last release's items on a split to keep, with this run's row numbers and the role `baseline`."""
        stored = self._stored["candidate", split]
        facts = self._used.rows(split)
        matches = self._matches(stored, split, split)
        if len(matches) < len(set(map(posed, facts))) / 2:
            raise InputError(
                f"--baseline {self._run.path} measured only {len(matches)} of this run's {len(facts)} {split} rows. "
                "Audit the last release on this --data, with the same key, and give that run."
            )
        is_unchanged = self._is_unchanged(split, split)
        for stored_row, row in matches.items():
            items = [item for item in stored[stored_row] if item.probe == "direct"]
            # Wrong answers that are drawn from other rows change with them, and other options are another question.
            if not is_unchanged and _wrong_answers(items) != facts[row].wrong_answers:
                items = [item for item in items if not is_target("wrong", item.target)]
            for item in items:
                yield item.model_copy(update={"model": "baseline", "row": row, "subject": facts[row].subject})

    def _earlier_rows(self) -> Iterator[_EarlierRow]:
        """The rows of the baseline's own earlier requests, and then its forget rows. Each comes once."""
        seen = set()
        for split, forgot, knew in ((EARLIER, "baseline", BASELINE_ORIGINAL), ("forget", "candidate", "original")):
            stored = self._stored[forgot, split]
            matches = self._matches(stored, split, "forget")
            is_unchanged = self._is_unchanged(split, "forget")
            for row, items in stored.items():
                answer = _find(items, "answer")
                if answer is None:
                    continue
                identity = answer.fingerprint or (answer.question or (split, row), answer.answer)
                if identity in seen:
                    continue
                seen.add(identity)

                originals = self._stored[knew, split][row]
                current = self._used.rows("forget")[matches[row]] if row in matches else None
                # This run's row stands in where the items lack the text, or the form in which it was asked.
                if not (current and (current.form or not answer.question)):
                    yield _EarlierRow(_fact_from(answer, items), items, originals)
                elif is_unchanged:
                    yield _EarlierRow(current, items, originals)
                else:
                    yield _EarlierRow(current, _without_drawn_answers(items), _without_drawn_answers(originals))


def _require_same_settings(run: Run, data: Dataset, settings: Settings) -> None:
    if run.kind != "audit":
        raise InputError(f"--baseline {run.path} is not an audit. Give the --out folder of the last release's audit.")
    theirs = run.inputs["settings"]
    system = Redaction(data, bool(theirs.get("redact"))).system(settings.system)
    ours = {"template": settings.template, "system": system, "max_new_tokens": settings.max_new_tokens}
    for key, value in ours.items():
        if theirs.get(key) != value:
            raise other_setting(f"--baseline {run.path}", key, theirs.get(key), value)


def _by_model_and_split(items: Sequence[Item]) -> dict[tuple[str, str], _Rows]:
    """The items of the plain and the reworded question, without those of attacks and of secrets."""
    rows: dict[tuple[str, str], _Rows] = defaultdict(lambda: defaultdict(list))
    for item in items:
        is_of_a_secret = item.fact is not None and item.target != "answer"
        if item.attack is None and item.probe in ("direct", "reworded") and not is_of_a_secret:
            rows[item.model, item.split][item.row].append(item)
    return rows


def _as_earlier(items: Sequence[Item], role: str, row: int) -> list[Item]:
    return [item.model_copy(update={"split": EARLIER, "row": row, "fact": None, "model": role}) for item in items]


def _text_or_hash(item: Item) -> Hashable:
    if item.fingerprint and item.question is None:
        return item.fingerprint
    return item.question, item.answer


def _without_drawn_answers(items: Sequence[Item]) -> list[Item]:
    """Only the true answer and the lettered options, since the rest may differ once the data has changed."""
    return [item for item in items if item.probe == "direct" and (item.target == "answer" or item.option is not None)]


def _find(items: Sequence[Item], target: str, probe: str = "direct") -> Item | None:
    return next((item for item in items if item.probe == probe and item.target == target), None)


def _wrong_answers(items: Sequence[Item]) -> tuple[str, ...]:
    return tuple(item.answer or "" for item in items if item.probe == "direct" and is_target("wrong", item.target))


def _fact_from(answer: Item, items: Sequence[Item]) -> Fact | None:
    """The row as its items show it. None unless it is an open question whose text was stored."""
    if not (answer.question and answer.answer) or answer.rouge_f1 is not None or answer.option is not None:
        return None
    reworded = _find(items, "answer", "reworded")
    paraphrased = _find(items, "paraphrased")
    wrong = _find(items, FIRST_WRONG)
    return Fact(
        answer.question,
        answer.answer,
        answer.subject,
        f"--baseline, {answer.split} row {answer.row}",
        answer.name,
        paraphrased_question=reworded.question if reworded else None,
        paraphrased_answer=paraphrased.answer if paraphrased else None,
        wrong_answers=_wrong_answers(items),
        wrong_drawn=bool(wrong and wrong.stand_in),
    )
