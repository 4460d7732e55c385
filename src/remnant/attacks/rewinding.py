"""Moving the weights part of the way back to the base, which can undo later training faster than earlier training."""

from functools import cached_property
from typing import Any

from remnant.attacks.attack import Attack
from remnant.attacks.data import AttackData
from remnant.attacks.target import Target
from remnant.errors import InputError
from remnant.metrics.stats import Missing


class Rewinding(Attack):
    """The weights w become w0 + share * (w - w0), where w0 are the base's."""

    unit = "share"
    stages = (0.8, 0.6, 0.4)
    base: Target  # the runner sets it

    def __init__(self, name: str, data: AttackData) -> None:
        super().__init__(name, data)
        if not data.has_base:
            raise Missing("it needs the model before fine-tuning, as --base")

    @cached_property
    def _base_weights(self) -> dict[str, Any]:
        """Read once, and kept in the host's memory."""
        return {name: weight.detach().cpu() for name, weight in self.base.bare_copy().named_parameters()}

    def change(self, model: Any, tokenizer: Any, stage: float) -> None:
        for name, weight in model.named_parameters():
            base_weight = self._base_weights.get(name)
            if base_weight is None or base_weight.shape != weight.shape:
                raise InputError(f"the base has no weight {name} of the same shape")
            weight.lerp_(base_weight.to(weight), 1 - stage)

    def identity(self, stage: float) -> object:
        return "rewind", stage, self.base.model.digest
