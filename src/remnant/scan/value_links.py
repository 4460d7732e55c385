"""Following a subject's values to other records. A value links only if it is hers alone."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence

from remnant.scan.cast import LABEL_WORDS, Cast
from remnant.scan.claims import Case, Claim, owners_values
from remnant.scan.cues import ADDRESS, EMAIL, RELATION, ROLES, SERVICES
from remnant.scan.keys import is_a_persons_id
from remnant.scan.reading import Reading
from remnant.scan.spans import Cut, apart_from, cut_of, starting_in
from remnant.scan.staff import are_of_many, suggest_many_people
from remnant.scan.values import PERSONAL, Value

_OF_ONE_PERSON = PERSONAL - {ADDRESS}  # a household shares an address
_IDENTIFYING_FIELDS = 2  # so many of her own values make a record hers under any name
FEW_UNNAMED = 3  # records that name nobody: up to so many go whole for holding a value
_MOST_OTHERS = 2  # other people's records: a value that more of them hold is nobody's own
_MOST_WITNESSES = 20
_STOCK_LEAD = 3  # words: so many equal ones before a value suggest stock text
_SERVICE_WITHIN = 1  # words between "helpline" and its number
_BY_VALUE = "it names nobody, and holds the subject's {}"
_BY_TWO_VALUES = "it has another name or none, and two of the subject's own values"
_IN_ANOTHERS = "the subject's {} in a record that may be somebody else's"
_SHARED = "the subject's {}, which other people seem to have too"


def link_by_values(case: Case) -> None:
    """Adds to the case's claims, and goes on with the values of each record that it finds to be hers."""
    if case.subject.is_remembered:
        _link_by_two_values(case)
    # Each source is queued with a copy of its values, as following a value can add to those of a mention.
    queue: deque[tuple[Claim | None, list[Value]]] = deque([(None, case.subject.values)])
    her_values = case.subject.values.copy()
    for claim in sorted(case.claims.values(), key=lambda claim: not claim.is_own):
        queue.append((claim, claim.values.copy()))
        if claim.is_own:
            her_values += claim.values
    followed = set()
    while queue:
        source, values = queue.popleft()
        for value in values:
            if not value.links or value.keys in followed:
                continue
            followed.add(value.keys)
            case.found.wanted.append(value)
            for claim in _Link(case, source, value, her_values).follow():
                queue.append((claim, claim.values.copy()))


def _link_by_two_values(case: Case) -> None:
    """Years after a request, a record with two of her own values, such as her id and her phone, is hers under any name.

    A record with a second value of one of those fields may only mention her, and does not count.
    """
    fields_held: dict[Reading, set[str]] = defaultdict(set)
    for value in case.subject.values:
        if is_a_persons_id(value) or value.field in _OF_ONE_PERSON:
            for reading, _ in case.holders[value]:
                fields_held[reading].add(value.field)
    for reading, fields in fields_held.items():
        if len(fields) < _IDENTIFYING_FIELDS or reading in case.claims:
            continue
        cast = case.cast(reading)
        counts = Counter(value.field for value in reading.values)
        has_one_of_each = all(counts[field] == 1 for field in fields)
        are_the_owners = fields <= {value.field for value in owners_values(cast)}
        if has_one_of_each and are_the_owners and case.should_cut(reading, _BY_TWO_VALUES):
            case.claim_whole(cast, _BY_TWO_VALUES)


class _Link:
    """One value, and the records that hold it. `source` is the claim that it came from, unless the user gave it."""

    def __init__(self, case: Case, source: Claim | None, value: Value, her_values: Sequence[Value]) -> None:
        self._case = case
        self._source = source
        self._value = value
        self._her_values = [value, *her_values]
        self._spans: dict[Reading, list[Value]] = defaultdict(list)  # where the value stands in each record
        for reading, span in case.holders[value]:
            self._spans[reading].append(span)
        self._is_given = self._was_given()
        self._others: list[Cast] = []  # the unclaimed records that are somebody else's
        self._unnamed: list[Cast] = []  # and those that are nobody's yet
        for reading in self._spans:
            if reading in case.claims:
                continue
            cast = case.cast(reading)
            if self._names_somebody(cast) or self._has_anothers_value(reading):
                self._others.append(cast)
            else:
                self._unnamed.append(cast)

    def follow(self) -> Iterator[Claim]:
        """Claims the records that hold the value. Yields the claims whose other values are hers too."""
        case = self._case
        if not self._is_given and self._is_shared():
            self._leave_as_shared()
            return
        for reading, spans in self._spans.items():
            mention = case.claims.get(reading)
            if mention and not mention.is_own:
                mention.cuts += map(cut_of, spans)
                mention.values += [span for span in spans if span not in mention.values]
        for cast in self._others:
            if self._is_given and self._is_a_key_in(cast):
                yield self._claim(cast)
            else:
                self._cut_the_value(cast, _IN_ANOTHERS)
        for cast in self._unnamed:
            if cast.reading.record.is_metadata or not self._is_firmly_hers():
                self._cut_the_value(cast, _IN_ANOTHERS)
            elif self._is_given or case.should_cut(cast.reading, _BY_VALUE.format(self._value.field)):
                yield self._claim(cast)

    def _was_given(self) -> bool:
        """Whether the user vouched for it: as --identifier, or as an id in her row of --people."""
        case = self._case
        value = self._value
        if value in case.subject.identifiers:
            return True
        if self._source or (value.field in PERSONAL and not value.is_key):
            return False
        if not case.subject.is_remembered:
            return True
        # A later export may give her id to somebody else. It is still hers if it stands beside her name.
        claims = (case.claims[reading] for reading in self._spans if reading in case.claims)
        return value.is_key and any(claim.is_own for claim in claims)

    def _is_a_key_in(self, cast: Cast) -> bool:
        return any(span.is_key for span in self._spans[cast.reading])

    def _names_somebody(self, cast: Cast) -> bool:
        """A name like hers, which linking by name has left in doubt, does not count."""
        if cast.owner is None:
            return False
        if cast.reading not in self._case.found.near:
            return True
        like_hers = cast.reading.names_of(self._case.subject.key)
        return any(apart_from([cast.owner], like_hers))

    def _has_anothers_value(self, reading: Reading) -> bool:
        """Whether it has another person's id, phone or email in a column of its own."""
        if self._value.is_key and not is_a_persons_id(self._value):
            return False
        for value in reading.values:
            fills_its_cell = value.end - value.start == len(reading.plains[value.cell].text)
            is_a_persons_cell = value.field in _OF_ONE_PERSON and fills_its_cell and not self._value.is_key
            if not (is_a_persons_id(value) or is_a_persons_cell):
                continue
            hers = [her_value for her_value in self._her_values if her_value.field == value.field]
            if hers and not any(map(value.is_same, hers + self._spans[reading])):
                return True
        return False

    def _leave_as_shared(self) -> None:
        """It stays where it is, unless the user decides otherwise."""
        kept = holders = self._others + self._unnamed
        is_worth_asking = self._value.field in PERSONAL or len(holders) <= _MOST_OTHERS
        if is_worth_asking:
            for cast in holders:
                self._cut_the_value(cast, _SHARED, default=False)
            kept = [cast for cast in holders if cast.reading not in self._case.claims]
        if kept or not holders:
            found = self._case.found
            found.shared |= dict.fromkeys(self._value.keys, self._value)
            found.witnesses += [cast.reading for cast in kept[:_MOST_WITNESSES]]

    def _cut_the_value(self, cast: Cast, doubt: str, default: bool = True) -> None:
        reading = cast.reading
        doubt = doubt.format(self._value.field)
        claim = Claim(cast)
        for span in self._spans[reading]:
            cut = cut_of(span)
            if self._case.should_cut(reading, doubt, cut, default):
                claim.cuts.append(cut)
                claim.values.append(span)
        if claim.cuts:
            self._case.claims[reading] = claim

    def _claim(self, cast: Cast) -> Claim:
        """The whole record, unless it may be a log of many people, or the value is a code that may be a thing's."""
        reading = cast.reading
        spans = self._spans[reading]
        is_personal = self._is_given or self._value.is_personal
        claim = Claim(cast, values=list(spans))
        if self._is_a_key_in(cast) or (is_personal and not suggest_many_people(reading.values)):
            claim.is_own = True
            claim.values += apart_from(owners_values(cast), spans)
        else:
            claim.cuts += [Cut(span.cell, *reading.sentence_of(span)) for span in spans]
            claim.cuts += map(cut_of, spans)
        self._case.claims[reading] = claim
        return claim

    def _is_her_first(self) -> bool:
        """Whether it is personal, and no value of its field comes before it in her record."""
        field = self._value.field
        if field not in PERSONAL:
            return False
        if self._source is None:
            return True
        first = next(value for value in self._source.values if value.field == field and value.links)
        return first == self._value

    def _is_firmly_hers(self) -> bool:
        if self._is_given or self._value.is_key:
            return True
        source = self._source
        if source and not source.is_own and source.cast.owner:
            return False  # it was only said of her in somebody else's record
        return len(self._unnamed) <= FEW_UNNAMED or (self._value.field == EMAIL and self._is_her_first())

    def _is_shared(self) -> bool:
        if self._value.key in self._case.too_common:
            return True
        if self._value.is_key:
            return any(map(self._is_a_key_in, self._others)) or are_of_many(self._unnamed)
        leads = [self._lead_in(cast.reading) for cast in self._unnamed]
        if any(SERVICES.last_in(lead, _SERVICE_WITHIN) for lead in leads):
            return True
        if len(self._others) > _MOST_OTHERS or any(map(self._is_theirs_too, self._others)):
            return True
        if len(self._unnamed) >= FEW_UNNAMED and not self._is_her_first():
            return True
        return self._is_stock_text(leads)

    def _her_lead(self, count: int) -> list[str]:
        return self._source.reading.lead(self._value, count) if self._source else []

    def _lead_in(self, reading: Reading) -> list[str]:
        return reading.lead(self._spans[reading][0], _STOCK_LEAD)

    def _is_stock_text(self, leads: Sequence[list[str]]) -> bool:
        """Whether the same words lead up to it in records that name nobody, and never to another value."""
        lead = self._her_lead(_STOCK_LEAD)
        if len(lead) < _STOCK_LEAD or lead not in leads:
            return False
        return not self._case.vocabulary.leads_to_other_values(lead, self._value)

    def _is_theirs_too(self, cast: Cast) -> bool:
        """Whether somebody else's record gives the value as that person's own, as in a household."""
        reading = cast.reading
        field = self._value.field
        span = self._spans[reading][0]
        if field not in PERSONAL:
            return True  # a flight, a product or an order of two people
        if ROLES.last_in(reading.lead(span)) == RELATION:
            return False
        her_label = self._her_lead(LABEL_WORDS)
        if her_label and her_label == reading.lead(span, LABEL_WORDS):
            return True
        if any(value.field == field and not value.is_same(span) for value in reading.values):
            return False
        her_surname = self._case.subject.words[-1]
        if cast.owner and cast.owner.person.endswith(her_surname):
            return True
        return field == ADDRESS and _is_said_of_somebody(cast, span)


def _is_said_of_somebody(cast: Cast, value: Value) -> bool:
    """Whether the value opens its sentence, shares it with a name, or follows a pronoun in it."""
    reading = cast.reading
    start, end = reading.sentence_of(value)
    if start == value.start or starting_in(cast.others, value.cell, start, end):
        return True
    words_before = reading.plains[value.cell].words_in(start, value.start)
    return any(reading.pronoun(value.cell, word) for word in words_before)
