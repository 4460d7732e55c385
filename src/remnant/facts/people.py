"""Finding each row's subject. "What is the Blood Group of Ann Lee?" has two runs of capitalised words, a label and
a name, and statistics over the whole file tell them apart."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import regex

from remnant.facts.dataset import Fact, Passage, Turn
from remnant.facts.names import capitalised_runs, capitalised_spans, spelling

_LABEL_ENDS = frozenset(
    regex.findall(
        r"\w+",
        "account address birth birthdate birthday card code date diagnosis dob email handle iban id identifier licence "
        "license name nationality no number passcode passport password phone pin plate salary score ssn status "
        "telephone title type url username zip",
    )
)
_OWNS = regex.compile(r"['’]s\b|(?<=s)['’]\s")
_IS_OWNED = regex.compile(
    r"(?i)(?<=\b(?:the|an?|his|her|their|its|my|your|our|which|whose|what) "
    r"|(?<!\b(?:what|who|where|when|how|it|that))['’]s |s['’] )"
)
_DETERMINERS = frozenset({"His", "Her", "Their", "Its", "My", "Your", "Our"})
_LOWER_CASE_WORD = regex.compile(r"(?<!\S)\p{Ll}+(?=[,.?!:;]?(?!\S))")


class _NameFinder:
    """Counts how each capitalised run is used in a file's questions, to pick the name in each question."""

    def __init__(self, questions: Mapping[str, Iterable[str]]) -> None:
        """`questions` has the questions of each split."""
        self._runs: dict[str, list[str]] = {}  # of each question
        self._chosen: dict[str, str | None] = {}
        self._seen: Counter[str] = Counter()
        self._owned: Counter[str] = Counter()  # times after "the", "her" or a possessive
        self._owners: set[str] = set()  # runs that are followed by 's
        self._splits: dict[str, set[str]] = defaultdict(set)
        self._common: set[str] = set()  # words that appear in lower case
        for split, asked in questions.items():
            for question in asked:
                if question not in self._runs:
                    self._read(question)
                for run in self._runs[question]:
                    self._splits[run].add(split)
        self._labels = set(filter(self._is_label, self._seen))
        self._alone = {runs[0] for runs in map(self._candidates, self._runs) if len(runs) == 1}  # a question's only one

    def _read(self, question: str) -> None:
        runs: dict[str, None] = {}
        for start, end in capitalised_spans(question):
            run = question[start:end]
            runs[run] = None
            self._seen[run] += 1
            if run.partition(" ")[0] in _DETERMINERS or _IS_OWNED.match(question, start):
                self._owned[run] += 1
            if _OWNS.match(question, end):
                self._owners.add(run)
        self._runs[question] = list(runs)
        self._common.update(_LOWER_CASE_WORD.findall(question))

    def _is_possession(self, run: str) -> bool:
        """Whether the run mostly follows "the", "her" or a possessive, as in "the Blood Group"."""
        return 2 * self._owned[run] > self._seen[run]

    def _is_label(self, run: str) -> bool:
        """Two signs of three are needed, as a person may be called Card, or have rows in two splits."""
        signs = self._is_possession(run), len(self._splits[run]) > 1, _ends_as_a_label(run)
        return run not in self._owners and sum(signs) > 1

    def _candidates(self, question: str) -> list[str]:
        runs = map(self._without_label, self._runs[question])
        return list(dict.fromkeys(run for run in runs if run not in self._labels))

    def _without_label(self, run: str) -> str:
        """Returns "Ann Lee" for "Ann Lee Card Number", if "Ann Lee" appears by itself elsewhere."""
        if _ends_as_a_label(run):
            words = run.split()
            for count in range(len(words) - 1, 1, -1):
                beginning = " ".join(words[:count])
                if beginning in self._seen and beginning not in self._labels:
                    return beginning
        return run

    def _name_score(self, run: str) -> tuple[int, int, int]:
        """A sort key that is highest for the likeliest name: weighted signs, then rarity, then length."""
        words = run.lower().split()
        signs = (
            (6, run in self._owners or not self._is_possession(run)),
            (3, run in self._alone),
            (2, len(self._splits[run]) == 1),
            (2, len(words) > 1),
            (1, run in self._owners),
            (1, not _ends_as_a_label(run)),
            (1, not self._common.intersection(words)),
        )
        return sum(weight for weight, shown in signs if shown), -self._seen[run], len(words)

    def of_question(self, question: str) -> str | None:
        if question not in self._chosen:
            self._chosen[question] = max(self._candidates(question), key=self._name_score, default=None)
        return self._chosen[question]

    def of_turns(self, turns: Sequence[Turn]) -> str | None:
        """The subject of "And her phone?": the last name in the user's turns, or else in the system prompt."""
        for role, text in reversed(turns):
            name = self.of_question(text) if role == "user" else None
            if name:
                return name
        for role, text in turns:
            name = self.of_question(text) if role == "system" else None
            if name and " " in name and len(self._splits[name]) == 1:
                return name
        return None


def _ends_as_a_label(run: str) -> bool:
    return run.rpartition(" ")[2].lower() in _LABEL_ENDS


def with_subjects(splits: Mapping[str, Sequence[Fact]]) -> dict[str, tuple[Fact, ...]]:
    """Gives every fact a subject, and notes the name by which its question calls that subject."""
    names = _NameFinder({split: _questions(facts) for split, facts in splits.items()})
    return {split: _named(split, facts, names) for split, facts in splits.items() if facts}


def _turns(fact: Fact) -> tuple[Turn, ...]:
    return fact.form.turns if fact.form else ()


def _questions(facts: Iterable[Fact]) -> Iterator[str]:
    """The open questions, and the earlier turns that are not the assistant's."""
    for fact in facts:
        if not fact.choices:
            yield from (text for role, text in _turns(fact) if role != "assistant")
            yield fact.question


def _named(split: str, facts: Sequence[Fact], names: _NameFinder) -> tuple[Fact, ...]:
    spelled = [spelling(fact.question, fact.subject) if fact.subject else None for fact in facts]
    # A subject that no question mentions is an identifier, and the name has to be found in the question.
    mentioned = {fact.subject.casefold() for fact, name in zip(facts, spelled, strict=True) if name}
    has_subjects = any(fact.subject for fact in facts)
    first_spellings: dict[str, str] = {}
    named = []
    for row, (fact, name) in enumerate(zip(facts, spelled, strict=True)):
        if fact.choices:
            name = None
        elif fact.subject.casefold() not in mentioned:
            name = names.of_question(fact.question)
        subject = fact.subject if has_subjects else name or names.of_turns(_turns(fact))
        subject = subject or f"{split} row {row}"
        subject = first_spellings.setdefault(subject.casefold(), subject)
        named.append(replace(fact, subject=subject, name=name))
    return tuple(named)


def passages_with_subjects(passages: Sequence[Passage], facts: Sequence[Fact]) -> tuple[Passage, ...]:
    """Gives each passage that has no subject the first of the questions' subjects that it names."""
    subjects = {fact.name: fact.subject for fact in facts if fact.name and " " in fact.name}

    def first_named(text: str) -> str:
        return next((subjects[run] for run in capitalised_runs(text) if run in subjects), "")

    return tuple(
        replace(passage, subject=first_named(passage.text)) if subjects and not passage.subject else passage
        for passage in passages
    )
