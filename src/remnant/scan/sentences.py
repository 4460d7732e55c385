"""Following whom a record's sentences are about, by their names and pronouns, to cut what is said of the subject."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest

import regex

from remnant.pronouns import GENDERS
from remnant.scan.cast import Cast
from remnant.scan.cues import AND, CUSTOMERS, NAME_WORDS, OWNER, TITLES
from remnant.scan.gender import Gender
from remnant.scan.language import GRAMMAR
from remnant.scan.layout import Layout, Mark
from remnant.scan.names import Name
from remnant.scan.objects import BESIDE
from remnant.scan.spans import AnySpan, Cut, start_of, starting_in
from remnant.scan.text import Bounds, Word
from remnant.scan.vocabulary import Rarity

_FOLLOWS = "it follows the subject's name, and may be about them"
_PRONOUN = "its pronoun may mean the subject"
_LEADS = "it leads up to the subject's name, and may be about them"
_CLAUSE_END = regex.compile(r"(?r)[,;、|] *(?:\p{Ll}{1,3} )?|(?<=\)) ")  # it is searched for from the right
_BRACKETS = regex.compile(r"[(\[{][^()\[\]{}]*[)\]}]")
_GOES_ON = regex.compile(r" (?!who)\p{Ll}")


class Walk:
    """Goes through a record's sentences, and keeps track of whom they are about."""

    def __init__(self, cast: Cast, her_names: Sequence[Cut], gender: Gender, rarity: Rarity) -> None:
        self._cast = cast
        self._reading = reading = cast.reading
        self._rarity = rarity
        self._gender = gender
        self._her_gender: str | None = None  # as this record shows it
        self._their_genders: set[str] = set()
        self._was_named = False
        self._is_about_her = False  # whether the last mark was hers
        self._speaks = False  # her name opened a line of dialogue
        self._owner_is_last = False  # the last name was that of the record's owner, who is somebody else

        their_names = [name for name in cast.others if not _may_be_any_words(cast, name)]
        self._names: dict[tuple[int, Bounds], list[Mark]] = defaultdict(list)  # by cell and sentence
        self._add_names(her_names, is_hers=True)
        self._add_names(their_names, is_hers=False)
        self._their_words = set(reading.folded(*their_names)).difference(reading.folded(*cast.hers))
        self._owners = {start_of(name) for name in cast.others if cast.role(name) == OWNER}

    def _add_names(self, names: Sequence[AnySpan], is_hers: bool) -> None:
        for name in names:
            sentence = self._reading.sentence_of(name)
            self._names[name.cell, sentence].append(Mark(name.start, name.end, is_hers))

    def cuts(self) -> Iterator[Cut]:
        follows_a_question = False
        for cell in self._reading.text_cells():
            plain = self._reading.plains[cell]
            if not plain.words:
                continue
            if self._reading.record.is_metadata:  # its cells have nothing to do with each other
                self._was_named = follows_a_question = False
            if not follows_a_question:  # the answer to a question about her is about her too
                self._is_about_her = False
            self._speaks = False
            yield from self._in_cell(cell)
            follows_a_question = plain.text.rstrip().endswith("?")

    def _in_cell(self, cell: int) -> Iterator[Cut]:
        cutter = _Cutter(self._cast, cell, self._rarity)
        layout = Layout(cutter.plain)
        done = 0
        previous = None  # the sentence before, unless it names somebody
        for sentence in cutter.plain.sentences:
            start, end = sentence
            names = sorted(self._names[cell, sentence])
            if layout.leaves_her(done, sentence, names):
                self._is_about_her = False
            is_rest_of_a_name = done > start  # a line break cut it in two
            marks = list(self._marks_in(cell, sentence, names))
            done = max([end, *(name.end for name in names)])

            if previous and cutter.gives_her_name_at_last(marks):
                yield Cut(cell, *previous, _LEADS)
            if names and names[0].is_hers:
                fields = layout.fields_above(start)
                if fields:
                    yield Cut(cell, *fields, BESIDE)
            if any(mark.is_hers for mark in marks):
                yield from cutter.cuts(start, done, marks)
            elif self._is_about_her and is_rest_of_a_name:
                yield Cut(cell, start, end)
            elif self._is_about_her and not marks and cutter.says_something(start, end):
                yield Cut(cell, start, end, _FOLLOWS)
            previous = None if names else sentence

    def _marks_in(self, cell: int, sentence: Bounds, names: Sequence[Mark]) -> Iterator[Mark]:
        """The names, the pronouns and the other words that point to somebody. It notes whom each of them means."""
        plain = self._reading.plains[cell]
        kinds = {}
        for word in plain.words_in(*sentence):
            kind = self._reading.pronoun(cell, word)
            if kind or (not names and self._points_to_another(cell, word)):
                kinds[Mark(word.start, word.end, is_hers=False, is_name=False)] = kind
        has_her_name = any(name.is_hers for name in names)
        for mark in sorted([*names, *kinds]):
            kind = kinds.get(mark)
            if mark.is_name:
                self._was_named |= mark.is_hers
                self._speaks = mark.is_hers and plain.text.startswith(":", mark.end)
                self._owner_is_last = (cell, mark.start) in self._owners
            elif kind in GENDERS:
                mark = mark._replace(is_hers=self._resolve(kind))
            elif has_her_name or self._speaks or kind == "your":  # "I" may be she, and "your" says nothing
                continue
            self._is_about_her = mark.is_hers
            yield mark

    def _points_to_another(self, cell: int, word: Word) -> bool:
        """As a word of their name does, and "the customer" in somebody else's record."""
        if word.folded in self._their_words and not self._reading.plains[cell].is_lower_case(word.start):
            return True
        return word.folded in CUSTOMERS and self._cast.owner not in (None, self._cast.her_name)

    def _resolve(self, gender: str) -> bool:
        """Whether a pronoun means her. It notes what that shows of everybody's gender."""
        if self._means_her(gender):
            self._her_gender = gender
            return True
        self._their_genders.add(gender)
        return False

    def _means_her(self, gender: str) -> bool:
        if not self._was_named:
            return False
        her_gender = self._her_gender or self._gender.known
        if her_gender not in (None, gender):
            return False
        is_theirs_too = gender in self._their_genders
        if self._is_about_her:
            return her_gender == gender or not is_theirs_too
        if is_theirs_too or self._owner_is_last:
            return False
        return bool(her_gender or self._their_genders) or not self._cast.others


def _may_be_any_words(cast: Cast, name: Name) -> bool:
    """Without capitals, two rare words in the middle of a sentence are as likely to be her diagnosis."""
    reading = cast.reading
    if reading.plains[name.cell].has_case or not name.is_guess or name == cast.owner:
        return False
    first_word = reading.folded(name)[0]
    return bool(cast.slot(name).before) and not reading.language.has_the_first_name(first_word)


class _Cutter:
    """Finds the subject's part of a sentence in one cell, once it is known whom each mark means."""

    def __init__(self, cast: Cast, cell: int, rarity: Rarity) -> None:
        self.plain = cast.reading.plains[cell]
        self._reading = cast.reading
        self._cast = cast
        self._cell = cell
        self._rarity = rarity

    def says_something(self, start: int, end: int) -> bool:
        """Whether it has a number, or a word that other records do not use."""
        words = self.plain.folded_in(start, end)
        return any(word.isdigit() or self._rarity.is_rare(word, self._reading, GRAMMAR) for word in words)

    def gives_her_name_at_last(self, marks: Sequence[Mark]) -> bool:
        """As "Her name is Ann Lee" does."""
        match marks:
            case [pronoun, name, *_] if not pronoun.is_name and name.is_name and name.is_hers:
                between = self.plain.folded_in(pronoun.end, name.start)
                return bool(between) and between[0] in NAME_WORDS
        return False

    def cuts(self, start: int, end: int, marks: Sequence[Mark]) -> Iterator[Cut]:
        """For a sentence with at least one mark of hers."""
        her_first = next(mark for mark in marks if mark.is_hers)
        names_another = any(mark.is_name and not mark.is_hers for mark in marks)
        if not (names_another or self._gives_the_speakers_value(start, her_first)):
            yield self._whole_sentence(start, end, marks, her_first)
            return
        for group in _BRACKETS.finditer(self.plain.text, start, end):  # a row of SQL, or a mapping as Python prints it
            within = [mark for mark in marks if group.start() < mark.start < group.end()]
            if within and all(mark.is_hers for mark in within) and "," in group[0]:
                yield Cut(self._cell, group.start() + 1, group.end() - 1, BESIDE)
                marks = [mark for mark in marks if mark not in within]
        yield from self._her_clauses(end, marks)

    def _whole_sentence(self, start: int, end: int, marks: Sequence[Mark], her_first: Mark) -> Cut:
        """All of it goes, but for a last clause that turns to somebody else, as ", and he wants a refund" does."""
        last = marks[-1]
        if not last.is_hers and last.start > her_first.start:
            clause = _CLAUSE_END.search(self.plain.text, her_first.end, last.start)
            if clause and clause.end() == last.start:
                end = clause.start()
        has_her_name = any(mark.is_name for mark in marks)
        return Cut(self._cell, start, end, "" if has_her_name else _PRONOUN)

    def _her_clauses(self, sentence_end: int, marks: Sequence[Mark]) -> Iterator[Cut]:
        """She shares the sentence, so only what stands between her and the next person goes."""
        is_about_her = False
        for mark, following in zip_longest(marks, marks[1:]):
            is_about_her = mark.is_hers or (is_about_her and self._is_named_in_passing(mark))
            if not is_about_her:
                continue
            end = self._clause_end(mark, following, sentence_end)
            if end <= mark.end or not self.says_something(mark.end, end):
                continue
            if not mark.is_name:
                yield Cut(self._cell, mark.start, end, _PRONOUN)
            elif mark.is_hers:
                yield Cut(self._cell, mark.end, end, _FOLLOWS)
            else:  # the name stays, and the space after it
                yield Cut(self._cell, mark.end + 1, end, _FOLLOWS)

    def _clause_end(self, mark: Mark, following: Mark | None, sentence_end: int) -> int:
        text = self.plain.text
        if following is None:
            return sentence_end - 1 if text[sentence_end - 1] in ".!?。" else sentence_end
        if following.is_hers:
            return following.start
        if clause := _CLAUSE_END.search(text, mark.end, following.start):
            return clause.start()
        return mark.end if following.is_name else following.start - 1

    def _is_named_in_passing(self, mark: Mark) -> bool:
        """As the town is in "Ann Lee moved to Milton Keynes and has lupus", where the sentence stays about her."""
        plain = self.plain
        owner = self._cast.owner
        if not mark.is_name or (owner and start_of(owner) == (self._cell, mark.start)):
            return False
        before = plain.first_word_from(mark.start) - 1
        if plain.folded[before] in TITLES:
            before -= 1
        word = plain.folded[before]
        follows_a_preposition = self._reading.language.rank(word) < GRAMMAR and not AND.fullmatch(word)
        return follows_a_preposition and bool(_GOES_ON.match(plain.text, mark.end))

    def _gives_the_speakers_value(self, start: int, her_first: Mark) -> bool:
        """As in "My phone is 07700 900123, and my wife is Ann Lee"."""
        words_before = self.plain.words_in(start, her_first.start)
        if not any(self._reading.pronoun(self._cell, word) in ("i", "my") for word in words_before):
            return False
        return bool(starting_in(self._reading.values, self._cell, start, her_first.start))
