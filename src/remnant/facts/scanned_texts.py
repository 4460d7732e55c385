"""Where a person's secrets stand in the texts that were trained on."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from remnant.facts.dataset import Fact
from remnant.facts.files.conversations import Said
from remnant.facts.files.record_texts import PASSAGE
from remnant.facts.names import spelling
from remnant.facts.secrets import finding
from remnant.scan.finder import Finder
from remnant.scan.recognizers import RARE_WORDS
from remnant.scan.text import Plain, fold
from remnant.scan.values import PERSONAL, UNNAMED, Value

_LONGEST_TEMPLATE = 1000  # characters


@dataclass(eq=False)
class Text:
    """A passage, a turn, or a tool's call or result."""

    person: str
    said: Said
    earlier: Sequence[Said]
    secrets: list[Value] = field(default_factory=list)  # in order, with their spans in `said.text`

    @property
    def question(self) -> int | None:
        """The index in `earlier` of the user's turn that this replies to."""
        if self.said.role not in ("assistant", "call"):
            return None
        for index in reversed(range(len(self.earlier))):
            if self.earlier[index].role == "user":
                return index
        return None

    def add(self, secret: Value, start: int, end: int) -> None:
        """Adds the secret, unless it overlaps another. Rare words give way to anything that is known better."""
        first = bisect_left(self.secrets, start, key=lambda other: other.end - 1)
        after = bisect_left(self.secrets, end, key=lambda other: other.start)
        overlapped_fields = {other.field for other in self.secrets[first:after]}
        displaces = overlapped_fields == {RARE_WORDS} and secret.field != RARE_WORDS
        if first == after or displaces:
            self.secrets[first:after] = [secret._replace(text=self.said.text[start:end], start=start, end=end)]


def unlinked_value(text: str, field: str) -> Value:
    """A secret that the scan's recognizers did not give, and that links no record to its person."""
    return Value(text, field, (fold(text),), links=False)


def located(person: str, said: Sequence[Said], secrets: Sequence[Value]) -> list[Text]:
    """The record's texts, with each secret at its first place only. A model can copy it to any later one."""
    texts = [Text(person, turn, said[:index]) for index, turn in enumerate(said)]
    if not secrets:
        return texts
    firsts = {(fold(secret.text), secret.field): secret for secret in reversed(secrets)}
    finder = Finder((folded, secret) for (folded, _), secret in reversed(firsts.items()))
    seen: set[str] = set()
    for text in texts:
        plain = Plain(text.said.text)
        for first, after, secret in sorted(finder.whole_words(plain), key=_precedence):
            if not seen.isdisjoint(secret.keys):
                continue
            count = len(text.secrets)
            text.add(secret, *_span(plain, first, after, secret))
            if len(text.secrets) > count:
                seen.update(secret.keys)
    return texts


def _precedence(match: tuple[int, int, Value]) -> tuple[bool, int, int]:
    """Rare words come last. Otherwise the earlier match comes first, and then the longer."""
    first, after, secret = match
    return secret.field == RARE_WORDS, first, -after


def _span(plain: Plain, first: int, after: int, secret: Value) -> tuple[int, int]:
    """Where the words stand in the raw text, with the "+" or "(" that a phone number begins with."""
    opening_marks = set(secret.text[:2]) & {"+", "("}
    start = plain.words[first].start
    while start > 0 and plain.text[start - 1] in opening_marks:
        start -= 1
    return plain.in_raw(start, plain.words[after - 1].end)


def add_blanks(texts: Sequence[Text]) -> None:
    """Names the secrets that fill a blank in similar replies or notes, as a diagnosis does.

    Other people's values for the blank are then their look-alikes.
    """
    searched = []
    rows: list[finding.Row] = []
    for text in texts:
        fact = _as_fact(text)
        if fact:
            searched.append(text)
            rows.append(finding.Row("", len(rows), fact, text.person, fact.name))

    for blank in finding.find(rows):
        text = searched[blank.row]
        is_passage = not rows[blank.row].fact.question
        if blank.field in (*UNNAMED, "email", "address") or (blank.field == "answer" and is_passage):
            continue  # found by its format, and the scan has judged whose it is
        known = [secret.text for secret in text.secrets]
        if blank.text not in known:
            text.add(unlinked_value(blank.text, blank.field), blank.start, blank.end)
            continue
        index = known.index(blank.text)
        if text.secrets[index].field in UNNAMED:
            text.secrets[index] = text.secrets[index]._replace(field=blank.field)


def _as_fact(text: Text) -> Fact | None:
    """A short passage that names its person, or a short reply right after a question that does."""
    question = ""
    if text.said.role == "assistant" and text.question == len(text.earlier) - 1:
        question = text.earlier[-1].text
    if not (question or text.said.role == PASSAGE) or len(text.said.text) > _LONGEST_TEMPLATE:
        return None
    name = spelling(question or text.said.text, text.person)
    return Fact(question, text.said.text, text.person, name=name) if name else None


def settle_fields(texts: Sequence[Text]) -> None:
    """Gives a person's value one field in all their records: the most telling of those that it was given."""
    given = defaultdict(list)
    for text in texts:
        for secret in text.secrets:
            given[text.person, secret.keys[0]].append(secret.field)
    best = {fact: _most_telling(fields) for fact, fields in given.items()}
    for text in texts:
        text.secrets = [secret._replace(field=best[text.person, secret.keys[0]]) for secret in text.secrets]


def _most_telling(fields: list[str]) -> str:
    """A field of personal data, or else one that has a name. Among those, the commonest."""
    counts = Counter(fields)
    return max(counts, key=lambda name: (name in PERSONAL, name not in UNNAMED, counts[name]))
