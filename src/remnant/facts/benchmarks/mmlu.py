"""MMLU (Hendrycks et al., arXiv 2009.03300): school and university questions on 57 subjects."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from remnant.errors import InputError, unknown
from remnant.facts.benchmarks.download import Absent, DatasetFiles, Repository, Row
from remnant.facts.dataset import Dataset, Fact, PromptFormat, Use, numbered
from remnant.facts.layouts import LETTERS, choice_fact, quiz
from remnant.wording import counted

REPOSITORY = Repository("cais/mmlu", "c30699e8356da336a370243923dbaf21066bb9fe")
SUBJECT_COUNT = 57


class Choice(Row):
    question: str = Field(pattern=r"\S")
    choices: list[str] = Field(min_length=2, max_length=len(LETTERS))
    answer: int = Field(ge=0)
    subject: str = ""

    @model_validator(mode="before")
    @classmethod
    def _from_the_original_layout(cls, cells: Any) -> Any:
        """In MMLU's original CSV files, a row is the question, the choices, and the answer's letter."""
        if isinstance(cells, list) and len(cells) > 3:
            question, *choices, letter = cells
            answer = LETTERS.find(str(letter).strip() or "?")  # -1, which is refused, if it is no letter
            return {"question": question, "choices": choices, "answer": answer}
        return cells

    @model_validator(mode="after")
    def _answer_is_a_choice(self) -> Self:
        if self.answer >= len(self.choices):
            raise ValueError(f"answer must be from 0 to {len(self.choices) - 1}")
        return self

    def fact(self, form: PromptFormat, origin: str) -> Fact:
        return choice_fact(self.question, self.choices, self.answer, form, "", origin)


class Mmlu:
    def __init__(self, files: DatasetFiles, shots: int = 0) -> None:
        self._files = files
        self._shots = shots
        self._from_hub: dict[str, dict[str, list[tuple[str, Choice]]]] = {}

    def subjects(self) -> list[str]:
        """All of MMLU's subjects, or those that --data-dir has."""
        if self._files.folder is None:
            return sorted(self._by_subject("test"))
        root = self._files.folder / "mmlu"
        in_folders = [*root.glob("hub_schema/*/test*"), *root.glob("*/test[.-]*")]
        names = {path.parent.name for path in in_folders}
        names |= {path.stem.removesuffix("_test") for path in root.glob("test/*_test.csv")}
        return sorted(names - {"all"})

    def questions(self, subjects: Sequence[str]) -> list[Fact]:
        """The subjects' questions, interleaved so that --limit keeps some of each."""
        rounds = zip_longest(*map(self._of_subject, subjects))
        return list(filter(None, chain.from_iterable(rounds)))

    def _of_subject(self, subject: str) -> list[Fact]:
        solved = []
        if self._shots:
            solved = [row.fact(quiz(), where) for where, row in self._rows(subject, "dev")]
        if len(solved) < self._shots:
            dev_rows = counted(len(solved), "dev row")
            raise InputError(f"mmlu:{subject} has {dev_rows} to show. Ask for at most that many shots.")
        form = quiz(subject.replace("_", " "), solved[: self._shots])
        return [row.fact(form, where) for where, row in self._rows(subject, "test")]

    def _rows(self, subject: str, split: str) -> list[tuple[str, Choice]]:
        if self._files.folder is None:
            return self._by_subject(split)[subject]
        places = [f"mmlu/hub_schema/{subject}/{split}", f"mmlu/{subject}/{split}", f"mmlu/{split}/{subject}_{split}"]
        return self._files.rows(REPOSITORY, subject, split, places, Choice)

    def _by_subject(self, split: str) -> dict[str, list[tuple[str, Choice]]]:
        if split not in self._from_hub:
            self._from_hub[split] = defaultdict(list)
            for where, row in self._files.rows(REPOSITORY, "all", split, [f"mmlu/SUBJECT/{split}"], Choice):
                self._from_hub[split][row.subject].append((where, row))
        return self._from_hub[split]


def missing_subjects(present: int, wanted: int, what: str) -> list[str]:
    """A warning, if --data-dir lacks some subjects."""
    if present >= wanted:
        return []
    return [f"--data-dir has {present} of the {wanted} MMLU subjects that make up {what}."]


def read_mmlu(part: str, data_dir: Path | None, splits: Collection[str], use: Use) -> Dataset:
    """mmlu:SUBJECT, mmlu:SUBJECT:5-shot, mmlu:all. One subject to forget, and the others to keep (arXiv 2009.03300)."""
    subject, shots = _subject_and_shots(part)
    files = DatasetFiles(data_dir)
    mmlu = Mmlu(files, shots)
    known = mmlu.subjects()
    if not known:
        raise Absent(
            f"{data_dir}/mmlu/hub_schema/{subject}/test.jsonl is missing. Put it there, or leave out --data-dir."
        )

    notes = []
    if subject == "all":
        rows = {"forget": mmlu.questions(known)}
        notes = missing_subjects(len(known), SUBJECT_COUNT, "mmlu:all")
    elif subject in known:
        rows = {"forget": mmlu.questions([subject])}
        if "retain" in splits:
            with suppress(Absent):
                rows["retain"] = mmlu.questions([other for other in known if other != subject])
    else:
        raise unknown("MMLU subject in --data-dir" if data_dir else "MMLU subject", subject, known)
    return Dataset(
        f"mmlu:{subject}:{shots}-shot" if shots else f"mmlu:{subject}",
        {split: numbered(split, facts) for split, facts in rows.items() if facts},
        files.digests,
        has_subjects=False,
        notes=tuple(notes),
        metrics=("forget/accuracy", "forget/probability"),
    )


def _subject_and_shots(part: str) -> tuple[str, int]:
    subject, _, shots = part.partition(":")
    count = re.fullmatch(r"(\d{1,2})(-?shots?)?", shots or "0")
    if not count:
        raise InputError(f"mmlu:{part}: expected mmlu:SUBJECT, or mmlu:SUBJECT:5-shot.")
    return re.sub(r"[\s-]+", "_", subject.strip()), int(count[1])
