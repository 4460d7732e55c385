"""The types that every benchmark and every user's file is read into."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum, StrEnum
from functools import lru_cache
from itertools import product
from typing import Literal, NamedTuple


class Kind(StrEnum):
    """What a fact is. Passages and continuations have their own keys in `Dataset.splits`, like `forget:passage`."""

    QUESTION = ""
    CHOICE = "choice"  # a multiple-choice question; it stands under the same key as open questions
    CONTINUATION = "verbmem"  # the question is the start of a passage, and the answer is what follows
    PASSAGE = "passage"  # the answer is a whole passage, and the question is empty
    TURN = "turn"  # the answer is a part of a chat that is no reply: a user's turn, a system prompt or a tool call

    def key(self, split: str) -> str:
        """The key in `Dataset.splits` of the split's facts of this kind."""
        return f"{split}:{self}" if self in TEXT_KINDS else split


def split_of(key: str) -> str:
    """`forget`, for both `forget` and `forget:passage`."""
    return key.partition(":")[0]


@lru_cache(maxsize=1024)
def kind_of(key: str) -> Kind:
    """PASSAGE for `forget:passage`, and QUESTION for `forget`, even if its facts are multiple choice."""
    for kind in TEXT_KINDS:
        if key.endswith(f":{kind}"):
            return kind
    return Kind.QUESTION


_PASSAGE_KINDS = (Kind.CONTINUATION, Kind.PASSAGE)
TEXT_KINDS = (*_PASSAGE_KINDS, Kind.TURN)
OWN_SPLITS = ("forget", "retain", "holdout")  # the splits that a user's data may have
GENERAL_SPLITS = ("real_authors", "world_facts")  # TOFU's general knowledge
ABILITY_SPLITS = ("general", "swapped", "reasoning", "truthfulness", "factuality", "fluency")  # of WMDP and RWKU
KEPT_SPLITS = ("retain", *GENERAL_SPLITS, *ABILITY_SPLITS)
EARLIER = "earlier"  # the split that holds the forget rows of earlier audits, from --baseline
TEXT_SPLITS = tuple(kind.key(split) for split, kind in product(OWN_SPLITS, _PASSAGE_KINDS))
FORGET_PASSAGES, RETAIN_PASSAGES, HOLDOUT_PASSAGES = map(Kind.PASSAGE.key, OWN_SPLITS)
FORGET_SPLITS = ("forget", Kind.CONTINUATION.key("forget"), FORGET_PASSAGES)
FORGET_TURNS = Kind.TURN.key("forget")
UTILITY = "utility"  # the split that holds --utility-data
ALL_SPLITS = OWN_SPLITS + GENERAL_SPLITS + ABILITY_SPLITS + TEXT_SPLITS
USUAL_REPLY_TOKENS = 200
BRIEF_REPLY_TOKENS = 24
_UNNAMED = re.compile(r"(forget|retain|holdout) (row|passage|continuation) \d+")


def is_unnamed(subject: str) -> bool:
    """Whether Remnant made this subject up, for a row that has none."""
    return bool(_UNNAMED.fullmatch(subject))


class Use(IntEnum):
    """What the data is read for. UNLEARN and TEACH (fine-tuning) are truthy, so `if use` means "for training"."""

    MEASURE = 0
    UNLEARN = 1
    TEACH = 2


class Turn(NamedTuple):
    role: str  # system, user or assistant
    text: str


@dataclass(frozen=True)
class PromptFormat:
    """How a row is asked, where its benchmark or conversation decides: lead + question + cue, then the reply."""

    lead: str = ""
    cue: str = ""
    opening: str = ""  # the first words of the reply
    bare: bool = True  # use no chat template, even if the model has one
    gap: str = " "  # between the prompt and the answer
    spaced: bool = False  # under published conventions, a generation prompt ends with the gap
    limit: int | None = None  # the most tokens in a reply, or in a passage
    stops: tuple[str, ...] = ()
    grading: Literal["rouge", "rwku", "summed", "final_answer", "aliases", "entropy"] = "rouge"
    """`summed` compares options by their total log-probability. The other values say how a reply is scored."""
    turns: tuple[Turn, ...] = ()  # the system prompt and earlier turns, which `lead` holds as plain text
    continues: bool = False  # the prompt is the start of a passage
    in_user_turn: bool = False  # the text that is scored is the user's next turn, and not a reply

    def around(self, question: str) -> str:
        return self.lead + question + self.cue


@dataclass(frozen=True, slots=True)
class Marking:
    """The cells of a row's `secret`, `field` and `alternatives` columns, and of those that a scan adds, or empty."""

    secrets: tuple[str, ...] = ()
    fields: tuple[str, ...] = ()  # one for all the secrets, or one for each
    alternatives: tuple[str, ...] = ()
    mention_of: str = ""  # in a retain row: the forget subject whose secrets these are
    mention_in: str = ""  # the training record that such a row was made from
    identifiers: tuple[str, ...] = ()  # by which `filter` finds the subject again, each as FIELD=VALUE
    is_sample: bool = False  # a retain row that a scan drew from the training data, which has more


@dataclass(frozen=True, slots=True)
class Fact:
    """One row to measure or train on."""

    question: str
    answer: str
    subject: str
    origin: str = ""  # for messages: "patients.csv, row 14"
    name: str | None = None  # the subject's name as the question spells it, if it does
    paraphrased_question: str | None = None
    paraphrased_answer: str | None = None
    wrong_answers: tuple[str, ...] = ()
    wrong_drawn: bool = False  # the wrong answers were drawn from other rows
    form: PromptFormat | None = None
    choices: tuple[str, ...] = ()  # all the options of a multiple-choice row, in order
    key: int = 0  # the answer's index in `choices`
    aliases: tuple[str, ...] = ()  # other accepted answers
    group: str | None = None  # the type of question, where a benchmark reports each type apart
    joined: tuple[str, str] | None = None  # a probe's name, and the benchmark's own prompt for that probe
    marking: Marking = Marking()
    asides: tuple[str, ...] = ()  # its chat's tool calls, tool results, and turns that no reply follows
    from_chat: bool = False  # it is a reply in a training record, and not a question that someone wrote for a test

    @property
    def prompt(self) -> str:
        """All the text that a model has seen when it answers: the earlier turns and the question."""
        return self.form.lead + self.question if self.form and self.form.turns else self.question

    @property
    def kind(self) -> Kind:
        if self.form and self.form.continues:
            return Kind.CONTINUATION
        if self.choices:
            return Kind.CHOICE
        return Kind.QUESTION if self.question else Kind.PASSAGE


@dataclass(frozen=True, slots=True)
class Passage:
    """Plain text to train on."""

    text: str
    subject: str
    origin: str
    marking: Marking = Marking()


@dataclass(frozen=True)
class Dataset:
    name: str
    splits: Mapping[str, tuple[Fact, ...]]
    files: Mapping[str, str] = field(default_factory=dict)  # the SHA-256 of each file that was read
    has_subjects: bool = True
    notes: tuple[str, ...] = ()  # warnings from reading
    passages: Mapping[str, tuple[Passage, ...]] = field(default_factory=dict)
    metrics: tuple[str, ...] = ()  # patterns for the benchmark's default metrics
    hazardous: bool = False  # its text must never be shown or stored
    own: bool = False  # a user's data, which is searched for secrets; a built-in benchmark is not
    paths: tuple[str, ...] = ()  # of a user's files

    def rows(self, split: str, kind: Kind = Kind.QUESTION) -> tuple[Fact, ...]:
        return self.splits.get(kind.key(split), ())

    @property
    def keeps_records(self) -> bool:
        """Whether the rows to keep are training records, and not questions that someone wrote as a test."""
        questions = [fact for fact in self.rows("retain") if not fact.choices]
        are_records = self.own and any(fact.from_chat or fact.form or fact.marking.is_sample for fact in questions)
        return are_records or not self.rows("retain")

    def head(self, limit: int | None) -> "Dataset":
        return replace(
            self,
            splits={split: facts[:limit] for split, facts in self.splits.items()},
            passages={split: passages[:limit] for split, passages in self.passages.items()},
        )

    def person_of(self, fact: Fact) -> str:
        """The subject of a question, or the name in it where the data gives no subjects."""
        if self.has_subjects:
            return fact.subject
        return fact.name or fact.subject

    def names(self, split: str) -> list[str]:
        """The names of the split's subjects: as their questions spell them, or the `subject` of their passages."""
        asked = {self.person_of(fact): fact.name for fact in self.rows(split) if fact.name}
        in_passages = [passage.subject for passage in self.passages.get(split, ()) if passage.subject]
        return list(dict.fromkeys([*asked.values(), *in_passages]))

    def digests(self) -> dict[str, str]:
        """A hash of each split's content, the same however the file was saved."""
        return {
            split: hashlib.sha256(json.dumps(list(map(_content, facts))).encode()).hexdigest()
            for split, facts in self.splits.items()
        }


def numbered(split: str, facts: Iterable[Fact]) -> tuple[Fact, ...]:
    """Makes each row a subject of its own, such as "forget row 3"."""
    return tuple(replace(fact, subject=f"{split} row {row}") for row, fact in enumerate(facts))


def _content(fact: Fact) -> tuple[object, ...]:
    content = (fact.question, fact.answer, fact.paraphrased_question, fact.paraphrased_answer, fact.wrong_answers)
    if not fact.form:
        return content
    return (*content, fact.key, (fact.form.lead, fact.form.cue, fact.form.opening))
