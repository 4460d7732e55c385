"""The second step, linking: which records are a subject's own, and which spans of other people's."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from remnant.errors import InputError
from remnant.scan import namesakes, owners
from remnant.scan.cast import LABEL_WORDS, Cast
from remnant.scan.claims import Case, Claim, Found
from remnant.scan.copies import link_by_sentences
from remnant.scan.cues import NAME_WORDS, STAFF
from remnant.scan.finder import Finder
from remnant.scan.gender import Gender
from remnant.scan.language import ORDINARY
from remnant.scan.name_forms import Form
from remnant.scan.names import Name
from remnant.scan.partial_names import PartialNames, is_a_relatives
from remnant.scan.reading import Reading
from remnant.scan.spans import Cut, apart_from, cut_of, inside
from remnant.scan.staff import are_of_many, in_service
from remnant.scan.stretches import stretches
from remnant.scan.value_links import link_by_values
from remnant.scan.vocabulary import MAJORITY

_SHORTEST_ALONE = 3  # letters of a first name or a surname, for it to be cut where it stands alone
_SHORTEST_ALONE_IN_OTHER_SCRIPTS = 2
_LABEL_AND_VALUE = 2  # the cells of a row that holds one field
_FILED = "its file or its sheet is named after the subject"
_EITHER = "it is the subject's or a namesake's"
_NAMESAKE = "it seems to be a namesake's"
_SERVES = "the subject seems to have handled it for somebody else, so only their name is cut"
_BY_ORDER = "it seems to be about the subject alone; keep cuts only what is said of them"
_NOT_ALONE = "it may be somebody else's too, so only what is said of the subject is cut"


def linked(case: Case, named: Sequence[Reading]) -> Found:
    """`named` are the records with some form of the subject's name, in them or in their file's name."""
    by_name = _ByName(case, named)
    by_name.link_full_names()
    by_name.link_partial_names()
    _link_by_file(case, named)
    link_by_values(case)
    found = _without_namesakes(case)
    link_by_sentences(case)
    return found


class _ByName:
    def __init__(self, case: Case, named: Sequence[Reading]) -> None:
        self._case = case
        self._named = named
        self._rarity = case.vocabulary.outside(named)
        self._with_full_name = []
        for reading in named:
            if self._her_names(reading, Form.FULL):
                names = self._her_names(reading, Form.FULL, Form.CHANGED)
                self._with_full_name.append(case.cast(reading, names))
        seemingly_hers = list(filter(owners.is_hers_alone, self._with_full_name))
        self._serving = set(in_service(seemingly_hers))
        self._own_records = [cast for cast in seemingly_hers if cast not in self._serving]
        self._gender = Gender(case.subject.name, self._own_records)

    def _her_names(self, reading: Reading, *forms: Form) -> list[Name]:
        return [name for name in reading.names_of(self._case.subject.key) if name.form in forms]

    def link_full_names(self) -> None:
        for cast in self._with_full_name:
            _require_a_person_to_a_row(cast)
            self._claim(cast)

    def link_partial_names(self) -> None:
        case = self._case
        is_common = case.subject.key in case.too_common
        partial = PartialNames(case.subject, self._named, self._own_records, self._gender, is_common)
        for reading in self._named:
            if reading in case.claims:
                continue
            names = self._her_names(reading, *Form)
            likely = [name for name in names if partial.is_likely_hers(reading, name)]
            possible = likely or [name for name in names if not is_a_relatives(reading, name)]
            if not possible:
                continue
            form = str(possible[0].form)
            if case.should_cut(reading, f"it has {form}", default=bool(likely)):
                self._claim(case.cast(reading, possible), doubt=form)
            else:
                case.found.near.append(reading)

    def _claim(self, cast: Cast, doubt: str = "") -> None:
        case = self._case
        if self._is_own(cast, was_asked=bool(doubt)):
            case.claim_whole(cast, doubt)
            return
        reading = cast.reading
        names = [cut_of(name) for name in (*cast.hers, *self._lone_words_of_her_name(cast))]
        proposed = stretches(cast, names, self._gender, self._rarity, only_serves=cast in self._serving)
        cuts: list[Cut] = []
        for cut in dict.fromkeys(proposed):
            if not cut.doubt or case.should_cut(reading, cut.doubt, cut):
                cuts.append(cut)
        case.claims[reading] = Claim(cast, cuts=cuts, values=inside(reading.values, cuts), doubt=doubt)

    def _is_own(self, cast: Cast, was_asked: bool) -> bool:
        """`was_asked` says that review.csv already has a row for the record."""
        reading = cast.reading
        if cast not in self._serving and owners.is_hers_alone(cast) and not self._speaks_of_another(cast):
            return was_asked or owners.is_plainly_hers(cast) or self._case.should_cut(reading, _BY_ORDER)
        if reading.record.is_metadata or (owners.is_cued(cast) and cast.owner not in cast.hers):
            return False
        serves = cast in self._serving or cast.role(cast.her_name) == STAFF
        return self._case.should_cut(reading, _SERVES if serves else _NOT_ALONE, default=False)

    def _speaks_of_another(self, cast: Cast) -> bool:
        """Whether a pronoun of the other gender follows somebody else's name."""
        if owners.is_cued(cast):
            return False
        return any(self._gender.known not in (None, gender) for gender in owners.genders_of_others(cast))

    def _lone_words_of_her_name(self, cast: Cast) -> Iterator[Name]:
        """Her first name or her surname alone, unless somebody else in the record has it too."""
        reading = cast.reading
        words = set(self._case.subject.words) - cast.their_words
        finder = Finder((word, word) for word in filter(_can_stand_alone, words))
        names = []
        for cell, plain in enumerate(reading.plains):
            for first, after, word in finder.whole_words(plain):
                is_an_ordinary_word = plain.spelled(first).islower() and reading.language.rank(word) < ORDINARY
                if not is_an_ordinary_word:
                    names.append(Name(cell, *plain.bounds(first, after), word))
        return apart_from(names, [*cast.others, *cast.hers])


def _can_stand_alone(word: str) -> bool:
    shortest = _SHORTEST_ALONE if word.isascii() else _SHORTEST_ALONE_IN_OTHER_SCRIPTS
    return len(word) >= shortest


def _require_a_person_to_a_row(cast: Cast) -> None:
    """In a table with a field to a row, her other rows would go unseen."""
    reading = cast.reading
    record = reading.record
    cells = list(reading.text_cells())
    if len(cells) < _LABEL_AND_VALUE or record.is_metadata or not isinstance(record.value, dict):
        return
    label = reading.plains[cells[0]].folded
    if len(label) <= LABEL_WORDS and NAME_WORDS.ending(label) and cast.fills_its_cell(cast.her_name):
        raise InputError(f"{record.origin}: this table seems to have a field to a row. Give it with a person to a row.")


def _link_by_file(case: Case, named: Sequence[Reading]) -> None:
    """Claims the records that name nobody in a file or a sheet with her name.

    By default they are kept if they are of many people, as in the export of one member of staff.
    """
    by_sheet = defaultdict(list)
    for reading in named:
        if case.subject.key in reading.filed_under and reading not in case.claims:
            by_sheet[reading.record.file, reading.record.sheet].append(case.cast(reading))
    for casts in by_sheet.values():
        unnamed = [cast for cast in casts if not cast.owner]
        is_hers = len(unnamed) > MAJORITY * len(casts) and not are_of_many(unnamed)
        for cast in unnamed:
            if case.should_cut(cast.reading, _FILED, default=is_hers):
                case.claim_whole(cast, _FILED)


def _without_namesakes(case: Case) -> Found:
    found = case.found
    claims = sorted(case.claims.values(), key=lambda claim: claim.reading.record.place)
    given = case.subject.values.copy()
    for value in case.subject.values:  # the records may spell it so that it has more keys
        given += [held.value for held in case.holders[value]]
    theirs, either = namesakes.apart(found, claims, given)
    theirs = [claim for claim in theirs if not case.should_cut(claim.reading, _NAMESAKE, default=False)]
    set_aside = {*theirs, *either}
    found.claims = [claim for claim in claims if claim not in set_aside]
    found.either = [claim for claim in either if case.should_cut(claim.reading, _EITHER)]
    found.namesakes = [claim.reading for claim in theirs]
    found.near = [reading for reading in found.near if reading not in case.claims]
    return found
