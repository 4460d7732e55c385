"""How much a text is spelled like the retained texts. It is a control that needs no model, and never saw the subjects.

Another language, or many typos, give a low likeness. A phone number that is next to a colleague's gives a high one.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from remnant.facts.secrets.identifiers import Span

_LENGTHS = range(3, 9)  # of the runs of characters that are looked up
_MOST_CHARACTERS = 2**21  # of the retained texts, which is twice a scan's sample
_HASH_FACTOR = np.uint64(1_000_003)


class Likeness:
    def __init__(self, retained: Iterable[str]) -> None:
        text = "\n".join(retained)[:_MOST_CHARACTERS]
        self._known = [np.unique(hashes) for hashes in _runs(text)]

    def of(self, text: str, spans: Sequence[Span]) -> float | None:
        """Of the runs of 3 to 8 characters that end within the spans, the share that the retained texts have too."""
        if not spans or not len(self._known[0]):
            return None
        places = np.concatenate([np.arange(start, end) for start, end in spans])
        shares = []
        for known, hashes in zip(self._known, _runs(text), strict=True):
            wanted = hashes[places]
            found = known[known.searchsorted(wanted).clip(max=len(known) - 1)]
            shares.append(np.mean(found == wanted))
        return round(float(np.mean(shares)), 3)


def _runs(text: str) -> Iterator[NDArray[np.uint64]]:
    """For each of the lengths, a hash of the run that ends at each character. Line breaks stand before the text."""
    lead = _LENGTHS[-1] - 1
    padded = ("\n" * lead + text).encode("utf-32-le", "surrogatepass")
    characters = np.frombuffer(padded, np.uint32).astype(np.uint64)
    hashes = np.zeros(len(text), np.uint64)
    for length in range(1, _LENGTHS.stop):
        first = lead + 1 - length
        hashes = hashes * _HASH_FACTOR + characters[first : first + len(text)]
        if length in _LENGTHS:
            yield hashes
