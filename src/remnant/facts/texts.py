"""The free text that an audit tests: each row's novel words, and whether the row has peers."""

from functools import cached_property

from remnant.facts.codes import free_parts
from remnant.facts.dataset import Dataset, Kind, kind_of, split_of
from remnant.facts.likeness import Likeness
from remnant.facts.names import mentions
from remnant.facts.novelty import Novelty, Word
from remnant.facts.peers import of_the_same_source
from remnant.facts.rules import LookAlikeRules
from remnant.facts.secrets.identifiers import Span, overlap
from remnant.facts.secrets.index import Secrets
from remnant.wording import counted

ROW_WORDS = {Kind.QUESTION: "answers", Kind.PASSAGE: "passages", Kind.CONTINUATION: "passages", Kind.TURN: "turns"}
_LEAST_SPREAD = 0.03  # of familiarity, which hardly varies where a template wrote the text


class Texts:
    def __init__(self, data: Dataset, secrets: Secrets, rules: LookAlikeRules, use_holdout: bool = True) -> None:
        self._data = data
        self._secrets = secrets
        self._rules = rules
        self._novelty = Novelty(data, secrets)
        self._words: dict[str, list[list[Word]]] = {}
        self._wider: dict[str, list[list[Word]]] = {}
        self.peers: dict[Kind, set[str]] = {}
        """For each kind of forget row that has novel words, its peers: enough of them, or none."""
        self.notes: list[str] = []
        for kind in ROW_WORDS:
            if self._people_with_words(kind.key("forget")):
                self.peers[kind] = self._fair_peers(kind) if use_holdout else set()
        if data.own:
            self._note_untested_mentions()

    def _note_untested_mentions(self) -> None:
        origins = []
        for split, row in sorted(self._novelty.naming_a_subject):
            fact = self._data.rows(split)[row]
            if kind_of(split) in (Kind.QUESTION, Kind.PASSAGE) and not self._secrets.is_mention(fact):
                origins.append(fact.origin)
        if origins:
            self.notes.append(
                f"A subject is named in {counted(len(set(origins)), 'retain row')} in which none of their secrets was "
                f"found ({origins[0]}). What such a row says of them is tested only if it has mention_of."
            )

    def _people_with_words(self, split: str) -> set[str]:
        self._words[split] = list(self._novelty.words(split))
        return {self._secrets.person(split, row) for row, words in enumerate(self._words[split]) if words}

    def _fair_peers(self, kind: Kind) -> set[str]:
        # Somebody who is a subject or is retained has been trained on, whatever the split of this row.
        trained = set()
        for split, facts in self._data.splits.items():
            if split_of(split) in ("forget", "retain"):
                trained |= {self._secrets.person(split, row) for row in range(len(facts))}
        people = self._people_with_words(kind.key("holdout")) - trained
        if len(people) < self._rules.fewest_peers:
            return set()
        subjects = self._novelty.familiarity(kind.key("forget"))
        holdout = self._novelty.familiarity(kind.key("holdout"))
        # Most retained turns have no row.
        retained = {} if kind is Kind.TURN else self._novelty.familiarity(kind.key("retain"))
        features = {name: holdout[name] for name in people}
        fair = of_the_same_source(features, subjects.values(), retained.values(), _LEAST_SPREAD, self._rules)
        are_bare_secrets = all(fact.answer in fact.marking.secrets for fact in self._data.rows("forget", kind))
        if len(fair) < len(people) and kind is not Kind.CONTINUATION and not are_bare_secrets:
            self.notes.append(
                f"The {ROW_WORDS[kind]} of {len(people) - len(fair)} of {len(people)} holdout people are worded "
                "unlike the subjects', as if from another source, so they are not used as peers."
            )
        return fair if len(fair) >= self._rules.fewest_peers else set()

    def has_peers(self, split: str) -> bool:
        return bool(self.peers.get(kind_of(split)))

    def words(self, split: str, row: int) -> list[Word]:
        """The words to score in a row."""
        if split not in self._words:
            return []
        person = self._secrets.person(split, row)
        if split_of(split) == "holdout" and person not in self.peers.get(kind_of(split), ()):
            return []
        words = self._words[split][row]
        if self.has_peers(split):
            return words
        lined_up = self._lined_up(split, row)
        return [word for word in words if not any(overlap(word.span, span) for span in lined_up)]

    def wider_words(self, split: str, row: int) -> list[Word]:
        """The words that are novel after the two before them. A record can be made of pairs that others have too,
        and still be recited."""
        if split not in self._words or kind_of(split) is Kind.CONTINUATION:
            return []
        if split not in self._wider:
            self._wider[split] = list(self._wider_novelty.words(split))
        return self._wider[split][row]

    @cached_property
    def _wider_novelty(self) -> Novelty:
        return Novelty(self._data, self._secrets, context=2)

    def name_words(self, split: str, row: int) -> list[Word]:
        """The novel words of the row that are its person's name."""
        words = self.words(split, row) if self.has_peers(split) else []
        if not words:
            return []
        fact = self._data.rows(split)[row]
        spans = mentions(fact.answer, fact.name or fact.subject)
        return [word for word in words if any(overlap(word.span, span) for span in spans)]

    def likeness(self, split: str, row: int) -> float | None:
        """Of the row's novel words to the retained texts. Only a line-up of peers needs it."""
        if not self.has_peers(split):
            return None
        return self._likeness.of(self._data.rows(split)[row].answer, [word.span for word in self.words(split, row)])

    @cached_property
    def _likeness(self) -> Likeness:
        retained = self._novelty.rows_of_others("retain")
        return Likeness(f"{fact.question}\n{fact.answer}" for _, fact in retained if fact.kind is not Kind.CONTINUATION)

    def _lined_up(self, split: str, row: int) -> list[Span]:
        """What a secret's alternatives test. Without peers, nothing else could allow for a lucky guess of it."""
        spans = []
        for secret in self._secrets.at(split, row):
            alternatives = self._secrets.alternatives(secret)
            assert alternatives is not None
            if alternatives.codes:
                spans += [(secret.start + start, secret.start + end) for start, end in free_parts(secret.text)]
            elif alternatives.is_closed or alternatives.is_given_away or secret.given:
                spans.append((secret.start, secret.end))
        return spans
