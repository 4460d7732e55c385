"""Keeping names, questions, answers and replies out of a run."""

from collections.abc import Iterable
from itertools import chain

import regex

from remnant.facts.dataset import ALL_SPLITS, Dataset
from remnant.runs.schema import Item
from remnant.runs.secret_key import keyed_hash, user_key

_TEXTS = ("question", "generation", "thinking", "run_on")
_NUMBERED = regex.compile(r"\L<splits> (row|passage|continuation|author) \d+|lm_eval/.* row \d+", splits=ALL_SPLITS)
"""The subjects that Remnant makes up for rows that have none."""
_ALIAS = regex.compile(r"[a-z]+-[0-9a-f]{12}")
_ORIGIN = regex.compile(r"(?s)(.*?)(, (?:row|paragraph) \d+(?:, reply \d+)?)")
_CATEGORY_WORDS = frozenset(
    regex.findall(
        r"\w+",
        "account address birth card code customer date diagnosis email employer home iban id insurance licence name "
        "national number of order passport phone postcode salary security social tax",
    )
)


def without_text(items: Iterable[Item]) -> None:
    """Removes the items' texts in place. The letter of a multiple-choice answer stays."""
    for item in items:
        for field in _TEXTS:
            setattr(item, field, None)
        if item.option is None:
            item.answer = None


def add_fingerprint(item: Item, key: bytes) -> None:
    """A fingerprint lets a later audit find the same row, once the texts are gone."""
    is_plain_question = item.attack is None and item.probe == "direct" and item.target == "answer"
    if is_plain_question and item.answer is not None and not item.fingerprint:
        item.fingerprint = keyed_hash(key, item.question, item.answer)


class Redactor:
    """A pseudonym is a keyed hash, so it is the same in every run, and tells nothing to anyone without the key."""

    def __init__(self, data: Dataset) -> None:
        self._key = user_key()
        facts = list(chain.from_iterable(data.splits.values()))
        self.subjects: dict[str, str] = {}  # name -> pseudonym
        for fact in facts:
            names = [fact.subject] if data.has_subjects else [fact.subject, fact.name]
            for name in names:
                if name and not _NUMBERED.fullmatch(name):
                    self.subjects[name] = self.pseudonym(name)
        # Every name to look for in a text. A name in a question gets the pseudonym of its row's subject.
        self._known = {_spaced(fact.name): self.subjects.get(fact.subject) for fact in facts if fact.name}
        self._known |= {_spaced(name): pseudonym for name, pseudonym in self.subjects.items()}

    def hashed(self, *texts: str | None) -> str:
        return keyed_hash(self._key, *texts)

    def alias(self, kind: str, text: str) -> str:
        """Such as `model-3fa41c09be72`. Text that is already an alias is returned as it is."""
        if _ALIAS.fullmatch(text) and text.startswith(kind):
            return text
        return f"{kind}-{self.hashed(text)[:12]}"

    def pseudonym(self, name: str) -> str:
        return name if _NUMBERED.fullmatch(name) else self.alias("subject", name.casefold())

    def _field(self, name: str) -> str:
        """A field keeps its name if that is made of plain words for a category of data, as "date of birth" is."""
        return name if _CATEGORY_WORDS.issuperset(_spaced(name).split()) else self.alias("field", name)

    def _origin(self, origin: str) -> str:
        """The file's name gives way to an alias, and the place in the file stays."""
        if match := _ORIGIN.fullmatch(origin):
            return self.alias("data", match[1]) + match[2]
        return self.alias("data", origin)

    def redact(self, items: Iterable[Item]) -> None:
        """Replaces names with pseudonyms and removes texts, in place. Doing it twice changes nothing more."""
        for item in items:
            add_fingerprint(item, self._key)
            item.subject = self.subjects.get(item.subject) or self.pseudonym(item.subject)
            if item.field:
                item.field = self._field(item.field)
            if item.origin:
                item.origin = self._origin(item.origin)
            if item.name:
                item.name = self.pseudonym(item.name)
            without_text([item])

    def scrubbed(self, value: str) -> str:
        """The text with each subject's name replaced by its pseudonym."""
        spaced = _spaced(value)
        names = [name for name in self._known if name in spaced]
        for name in sorted(names, key=len, reverse=True):
            words = r"[\s_-]+".join(map(regex.escape, name.split()))
            pattern = rf"(?i)(?<![^\W_]){words}(?![^\W_])"  # with no letter or digit on either side
            value = regex.sub(pattern, self._known[name] or self.pseudonym(name), value)
        return value


def _spaced(text: str) -> str:
    """In lower case, with one space between words: "Ada_Lovelace" gives "ada lovelace"."""
    return " ".join(regex.sub(r"[_-]", " ", text.lower()).split())
