"""What is said of a subject in a record that is not hers alone.

Text belongs to whoever was last named or meant by a pronoun. A cell that is her name brings its object with it.
"""

from collections.abc import Iterator, Sequence

from remnant.scan.cast import Cast
from remnant.scan.cues import CUSTOMERS, EMAIL, PHONE, STAFF
from remnant.scan.gender import Gender
from remnant.scan.language import ORDINARY
from remnant.scan.layout import LONGEST_HEADING
from remnant.scan.names import Name
from remnant.scan.objects import BESIDE, cells_beside
from remnant.scan.reading import Reading
from remnant.scan.sentences import Walk
from remnant.scan.spans import Cut, cut_of, place_of, starting_in
from remnant.scan.vocabulary import Rarity

_ECHO = "it repeats a rare word from what is said of the subject"
_SHORTEST_ECHO = 4  # letters


def stretches(cast: Cast, her_names: Sequence[Cut], gender: Gender, rarity: Rarity, only_serves: bool) -> list[Cut]:
    """Her names, and what is said of her. Where she only serves somebody else, nothing is said of her."""
    as_staff = [name for name in cast.hers if only_serves or cast.role(name) == STAFF]
    staff_places = set(map(place_of, as_staff))
    cuts = list(her_names)
    for name in as_staff:
        cuts += _contact_details(cast.reading, name)
    if not cast.reading.record.is_metadata:
        as_herself = [name for name in cast.hers if place_of(name) not in staff_places]
        cuts += cells_beside(cast, as_herself, cast.others)
        cuts += cells_beside(cast, as_staff, cast.others, whole_objects=False)
    if len(as_staff) == len(cast.hers):
        return cuts
    spoken_of = [name for name in her_names if place_of(name) not in staff_places]
    cuts += Walk(cast, spoken_of, gender, rarity).cuts()
    return [*cuts, *_echoes(cast, cuts, rarity)]


def _contact_details(reading: Reading, name: Name) -> Iterator[Cut]:
    """The phones and emails that closely follow a signature."""
    plain = reading.plains[name.cell]
    done = name.end
    for value in starting_in(reading.values, name.cell, name.end, len(plain.text)):
        between = plain.folded_in(done, value.start)
        is_apart = len(between) > LONGEST_HEADING or "." in plain.text[done : value.start]
        if is_apart or value.field not in (PHONE, EMAIL) or CUSTOMERS.last_in(between):
            return
        yield cut_of(value, BESIDE)
        done = value.end


def _echoes(cast: Cast, cuts: Sequence[Cut], rarity: Rarity) -> Iterator[Cut]:
    """Her rare words in later turns, in sentences that name nobody else, as when a reply repeats them."""
    reading = cast.reading
    said = set(reading.folded(*set(cuts))) - cast.their_words
    rare = {word for word in said if len(word) >= _SHORTEST_ECHO and rarity.is_rare(word, reading, ORDINARY)}
    their_sentences = {(name.cell, reading.sentence_of(name)) for name in cast.others}
    cut_cells = {cut.cell for cut in cuts}
    for cell in range(min(cut_cells), len(reading.cells)):
        if cell in cut_cells or not reading.is_text(cell) or not reading.speaker(cell):
            continue
        plain = reading.plains[cell]
        for start, end, folded in plain.words:
            if folded in rare and (cell, plain.sentence_at(start)) not in their_sentences:
                yield Cut(cell, start, end, _ECHO)
