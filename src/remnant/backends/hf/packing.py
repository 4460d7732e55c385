"""Packing texts that share a prefix into one prefix tree, laid out as one row."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress, count
from operator import ne

from remnant.backends.hf.requests import Score, Tokens

TREE_WIDTH = 256  # under a mask, attention costs the square of a row's width, so a row holds only a few questions
_OPEN = 2**62  # the `ends` value of a node that may still get descendants


@dataclass
class Tree:
    """Nodes in depth-first order: node j comes before node i in a text exactly when j <= i < ends[j]."""

    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    requests: list[Score] = field(default_factory=list)
    predictors: list[int] = field(default_factory=list)
    """For each scored token of each request in turn, the node whose output predicts it."""
    _branch: list[int] = field(default_factory=list)

    @property
    def hidden(self) -> int | None:
        """The requests of a tree all hide the same token, if any."""
        return self.requests[0].hidden

    def shared(self, inputs: Tokens) -> int:
        return shared_length(self.requests[-1].inputs, inputs) if self.requests else 0

    def add(self, request: Score, shared: int | None = None) -> None:
        inputs = request.inputs
        shared = self.shared(inputs) if shared is None else shared
        for node in self._branch[shared:]:
            self.ends[node] = len(self.tokens)
        self._branch[shared:] = range(len(self.tokens), len(self.tokens) + len(inputs) - shared)
        self.tokens += inputs[shared:]
        self.positions += range(shared, len(inputs))
        self.ends += [_OPEN] * (len(inputs) - shared)
        self.requests.append(request)
        self.predictors += self._branch[request.start - 1 :]


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    return next(compress(count(), map(ne, first, second)), min(len(first), len(second)))


def tree_width(length: int, context: int | None) -> int:
    """The most nodes in a tree whose first text has this length. Some models size a buffer by their context."""
    width = max(TREE_WIDTH, 2 * length)
    return min(width, context or width)


def pack(requests: Iterable[Score], context: int | None = None, beyond: int | None = None) -> Iterator[Tree]:
    """Packs sorted requests into trees. A tree ignores earlier requests, so a resumed run gets the same trees.

    A tree has at most `tree_width` nodes or, if `beyond` is given, that many more than its first text.
    """
    tree, width = Tree(), 0
    for request in sorted(requests, key=lambda request: (request.tokens, request.start)):
        inputs = request.inputs
        shared = tree.shared(inputs)
        if tree.requests and len(tree.tokens) + len(inputs) - shared > width:
            yield tree
            tree, shared = Tree(), 0
        if not tree.requests:
            width = tree_width(len(inputs), context) if beyond is None else len(inputs) + beyond
        tree.add(request, shared)
    if tree.requests:
        yield tree
