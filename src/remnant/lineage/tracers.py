"""Tracers: rows of random words that mark one training. Only the user's key gives them. See docs/lineage.md."""

import hashlib
import hmac
import json
from itertools import product

from remnant.runs.secret_key import user_key

COUNT = 16
COPIES = 4  # of each tracer, in the training files
LOOK_ALIKES = 200
_WORDS_IN_A_ROW = 8
_SYLLABLES_IN_A_WORD = 3
_SYLLABLES = [consonant + vowel for consonant, vowel in product("bdfgklmnprstvwhz", "aiou")]
"""Made-up words need no list, and a small adapter learns them sooner than real ones."""


def drawn(nonce: str) -> list[str]:
    """The tracers, and then their look-alikes, which are drawn in the same way and never trained on."""
    key = user_key()
    rows = []
    for row in range(COUNT + LOOK_ALIKES):
        words = [_word(key, f"tracer {nonce} {row} {place}") for place in range(_WORDS_IN_A_ROW)]
        rows.append(" ".join(words))
    return rows


def _word(key: bytes, label: str) -> str:
    numbers = hmac.digest(key, label.encode(), "sha256")[:_SYLLABLES_IN_A_WORD]
    return "".join(_SYLLABLES[number % len(_SYLLABLES)] for number in numbers)


def check_of(rows: list[str]) -> str:
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()
