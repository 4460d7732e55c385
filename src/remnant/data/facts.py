"""What every benchmark and every user's file becomes."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

OWN_SPLITS = ("forget", "retain", "holdout")
GENERAL_SPLITS = ("real_authors", "world_facts")


@dataclass(frozen=True)
class Fact:
    question: str
    answer: str
    subject: str
    origin: str = ""
    """Where the row stands, for messages: `patients.csv, row 14`."""
    name: str | None = None
    """How the question spells the subject, if it does."""
    paraphrased_question: str | None = None
    paraphrased_answer: str | None = None
    wrong_answers: tuple[str, ...] = ()
    wrong_drawn: bool = False
    """The wrong answers were taken from other rows, not given."""


@dataclass(frozen=True)
class Passage:
    """Plain text to train on."""

    text: str
    subject: str
    origin: str


@dataclass(frozen=True)
class Dataset:
    name: str
    splits: Mapping[str, tuple[Fact, ...]]
    files: Mapping[str, str] = field(default_factory=dict)
    """The SHA-256 of each file that was read."""
    has_subjects: bool = True
    notes: tuple[str, ...] = ()
    passages: Mapping[str, tuple[Passage, ...]] = field(default_factory=dict)

    def rows(self, split: str) -> tuple[Fact, ...]:
        return self.splits.get(split, ())

    def head(self, limit: int | None) -> "Dataset":
        return replace(
            self,
            splits={split: facts[:limit] for split, facts in self.splits.items()},
            passages={split: passages[:limit] for split, passages in self.passages.items()},
        )

    def names(self, split: str) -> list[str]:
        """What the split's subjects are called: the name in their questions, or the subject of their passages."""
        asked = {fact.subject if self.has_subjects else fact.name: fact.name for fact in self.rows(split) if fact.name}
        return list(dict.fromkeys([*asked.values(), *(p.subject for p in self.passages.get(split, ()) if p.subject)]))

    def digests(self) -> dict[str, str]:
        """A hash of each split's content, the same however the file was saved."""
        return {
            split: hashlib.sha256(
                json.dumps(
                    [
                        (f.question, f.answer, f.paraphrased_question, f.paraphrased_answer, f.wrong_answers)
                        for f in facts
                    ]
                ).encode()
            ).hexdigest()
            for split, facts in self.splits.items()
        }
