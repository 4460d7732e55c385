"""What linking passes on to editing and to the facts."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from remnant.scan.cast import Cast
from remnant.scan.cues import STAFF
from remnant.scan.holders import Holders
from remnant.scan.names import Name
from remnant.scan.objects import cells_beside
from remnant.scan.reading import Reading
from remnant.scan.review import Review
from remnant.scan.spans import Cut, apart_from, merged, starting_in
from remnant.scan.subjects import Subject
from remnant.scan.values import Value
from remnant.scan.vocabulary import Vocabulary

_NEXT_LINE = 4  # characters from the end of a line to well within the next


@dataclass(eq=False)
class Claim:
    """A subject's part of one record."""

    cast: Cast
    is_own: bool = False  # the whole record is the subject's
    cuts: list[Cut] = field(default_factory=list)  # or else these spans are
    values: list[Value] = field(default_factory=list)  # those in the subject's part
    doubt: str = ""  # why the scan is unsure that the record has to do with the subject

    @property
    def reading(self) -> Reading:
        return self.cast.reading


@dataclass
class Found:
    """All that linking found of one subject."""

    subject: Subject
    claims: list[Claim] = field(default_factory=list)
    either: list[Claim] = field(default_factory=list)  # the subject's or a namesake's: cut, and not tested
    namesakes: list[Reading] = field(default_factory=list)
    near: list[Reading] = field(default_factory=list)  # with a name like the subject's: kept, for the user to read
    shared: dict[str, Value] = field(default_factory=dict)  # by key: in the subject's records, and not theirs alone
    witnesses: list[Reading] = field(default_factory=list)  # kept records that hold those
    wanted: list[Value] = field(default_factory=list)  # the values that may link more records
    sentences: list[Value] = field(default_factory=list)  # of the subject's own records, to search for copies
    with_stock_text: list[Reading] = field(default_factory=list)  # a few kept records for each of those that stays

    @property
    def mentions(self) -> list[Reading]:
        return [claim.reading for claim in self.claims if not claim.is_own]

    @property
    def unsure(self) -> list[Reading]:
        return [claim.reading for claim in self.either]

    def unshared(self, values: Iterable[Value]) -> list[Value]:
        return [value for value in values if value.key not in self.shared]


@dataclass
class Case:
    """One subject's linking while it goes on, with what the search has found so far."""

    subject: Subject
    vocabulary: Vocabulary
    holders: Holders
    too_common: Collection[str]  # the keys of values, sentences and surnames with too many records to be read
    review: Review

    def __post_init__(self) -> None:
        self.claims: dict[Reading, Claim] = {}
        self.found = Found(self.subject)

    def should_cut(self, reading: Reading, doubt: str, span: Cut | None = None, default: bool = True) -> bool:
        """Lists the doubt for the user, and returns their decision, or else the default."""
        return self.review.should_cut(self.subject.name, reading, doubt, span, default)

    def cast(self, reading: Reading, hers: Sequence[Name] = ()) -> Cast:
        return Cast(reading, self.vocabulary, hers)

    def claim_whole(self, cast: Cast, doubt: str) -> None:
        self.claims[cast.reading] = Claim(cast, is_own=True, values=owners_values(cast), doubt=doubt)


def owners_values(cast: Cast) -> list[Value]:
    """The values of a record's owner: all but those that follow somebody else's name, or stand beside it."""
    others = cast.others
    owners_names = list(cast.hers)
    if cast.owner:
        others = [name for name in others if name.person != cast.owner.person]
        owners_names.append(cast.owner)
    theirs = list(cells_beside(cast, others, owners_names, whole_objects=False))
    for name in others:
        if not name.is_guess or cast.role(name):
            theirs.append(_text_after(cast, name))
    return list(apart_from(cast.reading.values, merged(theirs)))


def _text_after(cast: Cast, name: Name) -> Cut:
    """From somebody else's name to the end of its sentence, or to the subject's name."""
    plain = cast.reading.plains[name.cell]
    _, end = plain.sentence_at(name.start)
    if end <= name.end and cast.role(name) == STAFF:  # their phone is on the next line
        _, end = plain.sentence_at(min(end + _NEXT_LINE, len(plain.text)))
    her_names = starting_in(cast.hers, name.cell, name.end, end)
    end = min((her_name.start for her_name in her_names), default=end)
    return Cut(name.cell, name.end, end)
