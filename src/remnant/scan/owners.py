"""Whether a record that names a subject is hers alone, so that all of it goes."""

import regex

from remnant.pronouns import GENDERS
from remnant.scan.cast import LABEL_WORDS, MOST_CONSIDERED, NEAR, Cast
from remnant.scan.cues import AND, OWNER, STAFF
from remnant.scan.language import GRAMMAR
from remnant.scan.names import Name
from remnant.scan.reading import ASSISTANT, SYSTEM, USER, Reading
from remnant.scan.text import UNSPACED

_A_LIST = 3  # names on lines of their own, or paragraphs
_SHORTEST_PREDICATE = 2  # words after a name, for its sentence to say something of it
_FIELD_MARKS = tuple("'\",;|")
_AFTER_AN_ADDRESS = regex.compile(r" ?<[^<>]*>[,;] ?")
_STOP_AT_A_LINES_END = regex.compile(r"[。.।]\s*\n")
_UNSPACED_PARAGRAPH_END = regex.compile(r"。\s*\n\s*\n")
_CASELESS_SENTENCE_END = regex.compile(r"\p{Lo}[\P{L}]*[。.!?।]\s*\Z")


def is_hers_alone(cast: Cast) -> bool:
    """Whether the record is about the subject, and nobody else has the same stake in it."""
    reading = cast.reading
    owner = cast.owner
    if reading.record.is_metadata:
        return False
    if owner is None:
        return _is_her_staff_record(cast)
    if owner not in cast.hers:
        return False
    cells = (reading.cells[name.cell] for name in cast.hers)
    if all(cell.is_key and len(cell.path) > 1 for cell in cells):  # she is one entry in a mapping
        return False
    if reading.speaker_of(owner) == USER and is_cued(cast):
        return True
    return not (_has_an_equal(cast, owner) or _may_follow_an_unseen_name(cast, owner))


def is_cued(cast: Cast) -> bool:
    """Whether a word such as "customer" or "I am" shows the record's owner."""
    return cast.owner is not None and cast.role(cast.owner) == OWNER


def is_plainly_hers(cast: Cast) -> bool:
    """For a record that is hers alone: whether a cue says so, or she opens it and nobody else has a stake."""
    if is_cued(cast):
        return True
    name = cast.her_name
    opens_it = cast.reading.plains[name.cell].is_in_the_first_sentence(name.start)
    return opens_it and not any(map(cast.has_a_stake, cast.others))


def genders_of_others(cast: Cast) -> set[str | None]:
    """Of the pronouns that open a sentence after somebody else's name."""
    kinds = set()
    for name in filter(cast.has_a_stake, cast.others[:MOST_CONSIDERED]):
        plain = cast.reading.plains[name.cell]
        _, end = plain.sentence_at(name.start)
        following = plain.first_word_from(end)
        if following < len(plain.words):
            kinds.add(cast.reading.pronoun(name.cell, plain.words[following]))
    return kinds.intersection(GENDERS)


def _is_her_staff_record(cast: Cast) -> bool:
    """Staff have records of their own, which begin with them and name nobody else."""
    name = cast.her_name
    if cast.others or cast.role(name) != STAFF:
        return False
    plain = cast.reading.plains[name.cell]
    is_in_a_chat = cast.reading.speaker_of(name) in (ASSISTANT, SYSTEM, USER)
    if is_in_a_chat or not plain.is_in_the_first_sentence(name.start):
        return False
    _, end = plain.sentence_at(name.start)
    return plain.count_words(name.end, end) >= _SHORTEST_PREDICATE


def _has_an_equal(cast: Cast, owner: Name) -> bool:
    """As in a list, a day's log, or "Ann Lee and Bo Roy"."""
    equals = []
    for name in filter(cast.has_a_stake, cast.others):
        if _is_listed_with(cast.reading, owner, name) or _stands_like(cast, owner, name):
            equals.append(name)
    if len(equals) >= _A_LIST:
        return True
    if cast.slot(owner).is_whole_line and not cast.fills_its_cell(owner):  # that is usual in an address
        return False
    has_case = cast.reading.plains[owner.cell].has_case  # a guess in lower case is often wrong
    return any(has_case or not name.is_guess for name in equals)


def _is_listed_with(reading: Reading, owner: Name, name: Name) -> bool:
    if name.cell != owner.cell or not 0 <= name.start - owner.end <= NEAR:
        return False
    between = reading.plains[owner.cell].text[owner.end : name.start]
    if AND.fullmatch(between) or _AFTER_AN_ADDRESS.fullmatch(between):
        return True
    return between == ", " and not name.is_guess


def _stands_like(cast: Cast, owner: Name, name: Name) -> bool:
    """In the same slot, after the same cue, or between the same marks."""
    reading = cast.reading
    has_her_label = reading.lead(name, LABEL_WORDS) == reading.lead(owner, LABEL_WORDS)
    if has_her_label and is_cued(cast):
        return True
    hers = cast.slot(owner)
    theirs = cast.slot(name)
    if hers.path != theirs.path:
        return False
    ends_alike = hers.after == theirs.after
    if hers.before != theirs.before:
        mark = _character_before(reading, owner)
        return ends_alike and mark in _FIELD_MARKS and mark == _character_before(reading, name)
    if not hers.before:
        return ends_alike
    follows_a_telling_word = reading.language.rank(hers.before) > GRAMMAR
    return follows_a_telling_word or (ends_alike and has_her_label)


def _character_before(reading: Reading, name: Name) -> str:
    return reading.plains[name.cell].text[name.start - 1 : name.start]


def _may_follow_an_unseen_name(cast: Cast, owner: Name) -> bool:
    """In a script without capitals, other people's names mostly go unseen, so an earlier sentence may have one."""
    text = cast.reading.plains[owner.cell].text
    if is_cued(cast) and not _STOP_AT_A_LINES_END.search(text):
        return False
    start, _ = cast.reading.sentence_of(owner)
    if _CASELESS_SENTENCE_END.search(text[:start][-NEAR:]):
        return True
    return bool(UNSPACED.match(text, owner.start)) and len(_UNSPACED_PARAGRAPH_END.findall(text)) >= _A_LIST
