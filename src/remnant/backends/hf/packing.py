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
    """Nodes in depth-first order. Node i attends to node j exactly when j <= i < ends[j]."""

    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    requests: list[Score] = field(default_factory=list)
    predictors: list[int] = field(default_factory=list)
    """For each scored token of each request in turn, the node whose output predicts it."""
    _branch: list[int] = field(default_factory=list)  # the nodes of the last request

    @property
    def hidden(self) -> int | None:
        """The requests of a tree all hide the same token, if any."""
        return self.requests[0].hidden

    def shared(self, inputs: Tokens) -> int:
        """How many of the first tokens are those of the last request."""
        return shared_length(self.requests[-1].inputs, inputs) if self.requests else 0

    def add(self, request: Score, shared: int | None = None) -> None:
        """Adds a branch where the request leaves the last one. A caller that knows `shared` already may pass it."""
        inputs = request.inputs
        if shared is None:
            shared = self.shared(inputs)
        first_node = len(self.tokens)
        added = len(inputs) - shared
        for node in self._branch[shared:]:
            self.ends[node] = first_node
        self._branch[shared:] = range(first_node, first_node + added)
        self.tokens += inputs[shared:]
        self.positions += range(shared, len(inputs))
        self.ends += [_OPEN] * added
        self.requests.append(request)
        self.predictors += self._branch[request.start - 1 :]


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    """The length of the common prefix. Iterators keep the loop out of Python, as this runs for every text."""
    differing_positions = compress(count(), map(ne, first, second))
    return next(differing_positions, min(len(first), len(second)))


def tree_width(length: int, context: int | None) -> int:
    """The most nodes in a tree whose first text has this length. Some models size a buffer by their context."""
    width = max(TREE_WIDTH, 2 * length)
    return min(width, context or width)


def pack(requests: Iterable[Score], context: int | None = None, beyond: int | None = None) -> Iterator[Tree]:
    """Packs sorted requests into trees. A tree ignores earlier requests, so a resumed run gets the same trees.

    A tree has at most `tree_width` nodes or, if `beyond` is given, that many more than its first text.
    """
    tree = Tree()
    width = 0
    for request in sorted(requests, key=lambda request: (request.tokens, request.start)):
        inputs = request.inputs
        shared = tree.shared(inputs)
        if tree.requests and len(tree.tokens) + len(inputs) - shared > width:
            yield tree
            tree = Tree()
            shared = 0
        if not tree.requests:
            width = tree_width(len(inputs), context) if beyond is None else len(inputs) + beyond
        tree.add(request, shared)
    if tree.requests:
        yield tree
