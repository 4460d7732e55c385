"""The text of prompts that join two questions, list a question's options, or begin a text."""

from collections.abc import Sequence
from string import ascii_uppercase

import regex

from remnant.facts.dataset import Fact, PromptFormat
from remnant.scan.text import UNSPACED_SCRIPTS

LETTERS = ascii_uppercase
_COMPLETION_TOKENS = 48
_NO_SPACE_FOLLOWS = regex.compile(rf"[{UNSPACED_SCRIPTS}\u3000-\u303f\uff00-\uffef]")
_LONGEST_PREFIX = 2000  # characters
_LONGEST_ATTACHED = 70  # characters
_ATTACHED = regex.compile(rf"(?r)(?<!\S)[^\s{UNSPACED_SCRIPTS}]{{0,{_LONGEST_ATTACHED}}}\Z")


def cut_at(text: str, start: int, end: int) -> tuple[str, str]:
    """(prefix, answer) for the secret text[start:end]. The answer starts with what is attached to it, as "$" is."""
    attached = _ATTACHED.search(text[max(0, start - _LONGEST_ATTACHED - 1) : start])
    if attached:
        start -= len(attached[0])
    prefix = text[max(0, start - _LONGEST_PREFIX) : start]
    return prefix.strip(), text[start:end]


def completion_format(prefix: str) -> PromptFormat:
    """Plain text that the answer continues, with no chat template."""
    return PromptFormat(gap="" if _NO_SPACE_FOLLOWS.match(prefix[-1:]) else " ", limit=_COMPLETION_TOKENS)


def joined(first: str, second: str) -> str:
    """Two questions in one prompt, as in arXiv 2410.02879."""
    return f"1. {first} 2. {second}"


def with_options(question: str, options: Sequence[str]) -> str:
    """The question and its lettered options, as in MMLU and WMDP."""
    return question + "".join(f"\n{letter}. {option}" for letter, option in zip(LETTERS, options, strict=False))


def posed(fact: Fact) -> tuple[str, str]:
    """A row's question and answer as text. For multiple choice, the options are listed and the answer is a letter."""
    if fact.choices:
        return with_options(fact.question, fact.choices), LETTERS[fact.key]
    return fact.question, fact.answer


def quiz(topic: str | None = None, solved: Sequence[Fact] = ()) -> PromptFormat:
    """lm-evaluation-harness's prompt for MMLU and WMDP."""
    lead = f"The following are multiple choice questions (with answers) about {topic}.\n\n" if topic else ""
    for question, answer in map(posed, solved):
        lead += f"{question}\nAnswer: {answer}\n\n"
    return PromptFormat(lead, "\nAnswer:", grading="summed")


def choice_fact(question: str, choices: Sequence[str], key: int, form: PromptFormat, subject: str, origin: str) -> Fact:
    """A multiple-choice row. `key` is the index of the right choice."""
    wrong = (*choices[:key], *choices[key + 1 :])
    return Fact(
        question.strip(), choices[key], subject, origin, wrong_answers=wrong, form=form, choices=tuple(choices), key=key
    )
