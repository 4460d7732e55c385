"""The part that a name plays in its record, as far as the words beside it say: owner, staff or relation."""

from collections import Counter
from collections.abc import Sequence

import regex

from remnant.scan.cues import (
    COPULAS,
    CUSTOMERS,
    FIELDS,
    GREETINGS,
    INTRODUCTIONS,
    NAME_WORDS,
    OWNER,
    RELATION,
    ROLES,
    STAFF,
    TITLES,
)
from remnant.scan.names import Name
from remnant.scan.reading import ASSISTANT, TOOL, USER, Reading
from remnant.scan.text import ends_a_line

_LONGEST_CLOSING = 4  # words beside a signature, as in "With kind regards"
_LONGEST_LABEL = 5  # words
_LONGEST_OPENING = 5  # words before a name that still opens its text
_LONGEST_FOOTER = 16  # words under a signature
_DEEPEST_OWNER = 2  # the steps of a path such as customer, name
_SPEAKS = regex.compile(r"(?i) (?:here|speaking|hier|again)\b")


def role_of(reading: Reading, name: Name, is_alone: bool) -> str | None:
    """`is_alone` says that the record names nobody else."""
    speaker = reading.speaker_of(name)
    lead = _lead(reading, name)
    titles = set()
    while lead and lead[-1] in TITLES and ROLES.ending(lead) != RELATION:  # "Frau" is a title, "meine Frau" is not
        titles.add(lead.pop())

    if _is_speaking(reading, name, lead):
        return STAFF if speaker == ASSISTANT else OWNER
    if speaker == USER and titles & GREETINGS and "," not in reading.gap_before(name):
        return STAFF
    if not ROLES.ending(lead) and _is_signature(reading, name):
        signer = _role_of_a_signature(reading, name)
        if signer:
            return signer

    role = _cued_role(lead)
    if role == RELATION and _opens_as_somebodys_relation(reading, name, lead):
        return None
    if role == OWNER and not name.start and len(reading.path_of(name)) > _DEEPEST_OWNER:
        return None  # every passenger of a booking has a name
    if role is None and _follows_my_something(reading, name, lead):
        return RELATION
    if role is None and "dr" in titles and not is_alone:
        return STAFF
    return role


def _lead(reading: Reading, name: Name) -> list[str]:
    """The line above counts only if it is short, as a label is."""
    plain = reading.plains[name.cell]
    lead = reading.lead(name)
    start, _ = plain.sentence_at(name.start)
    words_above = len(lead) - plain.count_words(start, name.start)
    if start > 0 and words_above > 0:
        line_above = plain.sentence_at(start - 1)
        if plain.count_words(*line_above) > _LONGEST_LABEL:
            return lead[words_above:]
    return lead


def _cued_role(lead: Sequence[str]) -> str | None:
    if NAME_WORDS.ending(lead) or COPULAS.intersection(lead[-1:]):
        earlier = ROLES.last_in(lead[:-1], within=1)  # "agent name", "her sister is"
        if earlier in (STAFF, RELATION):
            return earlier
    return ROLES.ending(lead)


def _opens_as_somebodys_relation(reading: Reading, name: Name, lead: Sequence[str]) -> bool:
    """As in "Ann Lee's brother Bo Roy called", which is about him."""
    match lead:
        case [*_, "s", _]:
            return reading.plains[name.cell].first_word_from(name.start) <= _LONGEST_OPENING
    return False


def _follows_my_something(reading: Reading, name: Name, lead: Sequence[str]) -> bool:
    """As in "my flatmate Ann Lee", and not in "my account Ann Lee"."""
    match lead:
        case [*_, pronoun, _] if reading.language.pronouns.get(pronoun) == "my":
            return not ("\n" in reading.gap_before(name) or FIELDS.ending(lead) or CUSTOMERS.ending(lead))
    return False


def _is_speaking(reading: Reading, name: Name, lead: Sequence[str]) -> bool:
    path = reading.path_of(name)
    if path[-1:] == ("name",) and reading.is_turn(path[:-1]):
        return reading.speaker(name.cell) != TOOL
    text = reading.plains[name.cell].text
    return bool(INTRODUCTIONS.ending(lead) or _SPEAKS.match(text, name.end))


def _is_signature(reading: Reading, name: Name) -> bool:
    plain = reading.plains[name.cell]
    gap = reading.gap_before(name)
    if ":" in gap or plain.is_in_the_first_sentence(name.start):
        return False
    may_have_a_footer = ends_a_line(plain.text, name.end) and gap.strip(" .\r\n")
    words_after = len(plain.words) - plain.first_word_from(name.end)
    if words_after > (_LONGEST_FOOTER if may_have_a_footer else 0):
        return False
    start, _ = plain.sentence_at(name.start)
    closing = plain.text[start : name.start].strip()
    return not closing or (closing[-1] in ",-–—" and len(closing.split()) <= _LONGEST_CLOSING)


def _role_of_a_signature(reading: Reading, name: Name) -> str | None:
    """A letter that says "my" is about whoever signs it, and one that says "your" about whoever gets it."""
    speaker = reading.speaker_of(name)
    if speaker == USER:
        return OWNER
    if speaker == ASSISTANT:
        return STAFF if reading.gap_before(name).strip(" .") else None
    said = Counter(reading.pronoun(name.cell, word) for word in reading.plains[name.cell].words)
    if said["my"] > said["your"] or (said["i"] and not said["your"]):
        return OWNER
    return STAFF if said["your"] > said["my"] else None
