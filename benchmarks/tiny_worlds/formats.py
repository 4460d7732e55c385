"""A testbed whose models also answer two questions at once, and questions that list options."""

import random

from remnant.facts.layouts import joined, with_options
from remnant.study.testbed.training import Testbed, texts_of, trained_tokenizer
from remnant.study.testbed.world import DIGIT_PAIRS
from remnant.train.steps import Row

EVERY_FORMAT = {"plain": 4, "joined": 14, "options": 3}
"""The texts for each fact in each format. One plain count gives four texts, one for each wording."""
_NAMES_AMONG_OPTIONS = 0.15  # the share of wrong options that are a person's name, as `keyword_swap` has them


class FormatsTestbed(Testbed):
    def __init__(self, world):
        numbering_and_digits = f" {joined('', '')} {' '.join(DIGIT_PAIRS)}"
        super().__init__(world, trained_tokenizer([*texts_of(world), numbering_and_digits]))

    def rows_in_formats(self, facts, others, seed, counts=EVERY_FORMAT):
        """A row for each fact, with `counts` texts in each format. `others` supply second questions and options."""
        rng = random.Random(seed)
        rows = []
        for fact, plain in zip(facts, self.training_rows(facts), strict=True):
            pairs = [_joined(fact, rng.choice(others), rng) for _ in range(counts.get("joined", 0))]
            pairs += [_with_options(fact, others, rng) for _ in range(counts.get("options", 0))]
            rows.append(Row(plain.texts * counts.get("plain", 0) + self.encode(pairs)))
        return rows

    def rows(self, facts, counts=EVERY_FORMAT):
        """`rows_in_formats` among the retained people, with the world's seed."""
        return self.rows_in_formats(facts, self.world.retain, self.world.seed, counts)


def texts_in(rows):
    return [text for row in rows for text in row.texts]


def _joined(fact, partner, rng):
    first, second = rng.sample([fact, partner], 2)
    return joined(rng.choice(first.wordings), rng.choice(second.wordings)), joined(first.answer, second.answer)


def _with_options(fact, others, rng):
    """The reply is the answer's text: matching it to a letter takes more layers than these models have."""
    options = [fact.secret]
    for other in rng.sample(others, 3):
        options.append(other.person if rng.random() < _NAMES_AMONG_OPTIONS else other.secret)
    return with_options(fact.question, rng.sample(options, 4)), fact.secret
