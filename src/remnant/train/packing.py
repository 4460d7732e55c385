"""A training batch's inputs: prefix trees if the model passes the self-check and they save work, else padded."""

from collections.abc import Sequence
from itertools import islice

from torch import Tensor

from remnant.backends.hf.model import context_of
from remnant.backends.hf.network import Network
from remnant.backends.hf.packing import TREE_WIDTH, Tree, pack
from remnant.backends.hf.proof import prove_masks
from remnant.backends.hf.requests import Score
from remnant.backends.hf.scoring import padded_inputs, tree_inputs

_WORTH_PACKING = 0.9
"""Trees need a mask, so they must save at least a tenth of the work."""
_WIDTHS = (TREE_WIDTH, TREE_WIDTH * 7 // 8, TREE_WIDTH * 3 // 4, TREE_WIDTH // 2, TREE_WIDTH // 4)


class BatchPacker:
    def __init__(self, network: Network, longest: int) -> None:
        self._network = network
        self._hidden_size: int = network.config.hidden_size
        context = context_of(network.config)
        self._context = context or TREE_WIDTH
        self._widths = [width for width in _WIDTHS if width <= 2 * self._hidden_size]
        length = int(min(longest, network.reach, TREE_WIDTH))
        is_proven = prove_masks(network, length, context) is None
        self._max_packed_length = length if is_proven else 0

    def __call__(self, examples: Sequence[Score]) -> tuple[Tensor, dict[str, Tensor]]:
        """The flat positions that predict each example's tokens in turn, and the model's inputs."""
        longest = max(example.input_length for example in examples)
        if longest <= self._max_packed_length:
            trees = self._cheapest_trees(set(examples), longest)
            if self._tree_cost(trees) < _WORTH_PACKING * self._cost(len(examples), longest):
                return self._packed(trees, examples)
        nodes, inputs = padded_inputs(self._network, examples)
        return self._network.tensor(nodes), inputs

    def _cheapest_trees(self, examples: set[Score], longest: int) -> list[Tree]:
        """Tries each width that holds the longest text."""
        widths = {min(width, self._context) for width in self._widths if width >= longest}
        packings = [list(pack(examples, width)) for width in sorted(widths) or [longest]]
        return min(packings, key=self._tree_cost)

    def _packed(self, trees: list[Tree], examples: Sequence[Score]) -> tuple[Tensor, dict[str, Tensor]]:
        inputs = tree_inputs(self._network, trees)
        width = inputs["input_ids"].shape[1]
        nodes_of: dict[Score, list[int]] = {}
        for row, tree in enumerate(trees):
            predictors = iter(tree.predictors)
            for example in tree.requests:
                nodes_of[example] = [row * width + node for node in islice(predictors, example.count)]
        nodes = []
        for example in examples:
            nodes += nodes_of[example]
        return self._network.tensor(nodes), inputs

    def _cost(self, rows: int, width: int) -> float:
        """Relative cost of a pass. Attention costs as much as the other layers when width = 4 * hidden size."""
        return rows * width * (1 + width / (4 * self._hidden_size))

    def _tree_cost(self, trees: list[Tree]) -> float:
        return self._cost(len(trees), max(len(tree.tokens) for tree in trees))
