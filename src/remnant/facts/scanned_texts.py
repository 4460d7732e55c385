"""Where a person's secrets stand in the texts that were trained on."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from remnant.facts.dataset import Fact
from remnant.facts.files.chats import Said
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
        return next((at for at in reversed(range(len(self.earlier))) if self.earlier[at].role == "user"), None)

    def add(self, secret: Value, start: int, end: int) -> None:
        """Unless it overlaps another. Rare words give way to anything that is known better."""
        at = bisect_left(self.secrets, start, key=lambda other: other.end - 1)
        after = bisect_left(self.secrets, end, key=lambda other: other.start)
        if at == after or (
            secret.field != RARE_WORDS and {other.field for other in self.secrets[at:after]} == {RARE_WORDS}
        ):
            self.secrets[at:after] = [secret._replace(text=self.said.text[start:end], start=start, end=end)]


def located(person: str, said: Sequence[Said], secrets: Sequence[Value]) -> list[Text]:
    """Each secret at its first place in the record. A model can copy it to any later one."""
    texts = [Text(person, turn, said[:at]) for at, turn in enumerate(said)]
    firsts = {(fold(secret.text), secret.field): secret for secret in reversed(secrets)}
    finder = Finder((spelling, secret) for (spelling, _), secret in reversed(firsts.items()))
    seen: set[str] = set()
    for text in texts if secrets else ():
        plain = Plain(text.said.text)
        matches = sorted(
            finder.whole_words(plain), key=lambda match: (match[2].field == RARE_WORDS, match[0], -match[1])
        )
        for first, after, secret in matches:
            if seen.isdisjoint(secret.keys):
                start, end = plain.words[first].start, plain.words[after - 1].end
                while (mark := plain.text[start - 1 : start]) in ("+", "(") and mark in secret.text[:2]:
                    start -= 1
                count = len(text.secrets)
                text.add(secret, *plain.in_raw(start, end))
                seen.update(secret.keys if len(text.secrets) > count else ())
    return texts


def add_blanks(texts: Sequence[Text]) -> None:
    """Names the secrets that fill a blank in like replies or notes, as a diagnosis does. Other people's values for
    the blank are then their look-alikes."""
    measured = []
    rows: list[finding.Row] = []
    for text in texts:
        asked = (
            text.earlier[-1].text if text.said.role == "assistant" and text.question == len(text.earlier) - 1 else ""
        )
        name = spelling(asked or text.said.text, text.person)
        if name and (asked or text.said.role == PASSAGE) and len(text.said.text) <= _LONGEST_TEMPLATE:
            rows.append(
                finding.Row("", len(rows), Fact(asked, text.said.text, text.person, name=name), text.person, name)
            )
            measured.append((text, asked))
    for blank in finding.find(rows):
        text, asked = measured[blank.row]
        same = next((at for at, own in enumerate(text.secrets) if own.text == blank.text), None)
        if blank.field in (*UNNAMED, "email", "address") or (blank.field == "answer" and not asked):
            continue  # found by its format, and the scan has judged whose it is
        if same is None:
            text.add(Value(blank.text, blank.field, (fold(blank.text),), False), blank.start, blank.end)
        elif text.secrets[same].field in UNNAMED:
            text.secrets[same] = text.secrets[same]._replace(field=blank.field)


def settle_fields(texts: Iterable[Text]) -> None:
    """A person's value has one field in all their records: the most telling of those that it was given."""
    texts = list(texts)
    given = defaultdict(list)
    for text in texts:
        for secret in text.secrets:
            given[text.person, secret.keys[0]].append(secret.field)
    best = {}
    for fact, fields in given.items():
        best[fact] = max(
            dict.fromkeys(fields), key=lambda name: (name in PERSONAL, name not in UNNAMED, fields.count(name))
        )
    for text in texts:
        text.secrets = [secret._replace(field=best[text.person, secret.keys[0]]) for secret in text.secrets]
