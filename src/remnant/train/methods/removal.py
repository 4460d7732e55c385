"""Routes that aim at a model which never knew, and `auto`, which tries them in turn. `steps/training` runs them.

w are the model's weights, and w0 those of the base model, which has not seen the data.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from pydantic import Field

from remnant.train.method import BaseMethod, FineTune, Phrases, kl_from_reference

if TYPE_CHECKING:
    from torch import Tensor

    from remnant.train.scored import Scored


class Route(BaseMethod):
    """A method whose training options default to the recipe that made the model."""

    needs_base: ClassVar[bool] = True
    needs_recipe: ClassVar[bool] = False  # whether the usual rate and epochs would be no better than a guess
    reads_forget: ClassVar[bool] = True

    def uses_retain(self) -> bool:
        return True

    def splits(self) -> list[str]:
        """The splits whose rows it reads."""
        splits = ["forget"] if self.reads_forget else []
        if self.uses_retain():
            splits.append("retain")
        return splits


class Retrain(Route, FineTune):
    """Trains the base model on the retain rows, by the recipe that made the model. It never sees the forget rows."""

    needs_recipe = True
    reads_forget = False

    def needs(self) -> list[str]:
        return ["all the retained training data", "the base model"]


class Refit(Retrain):
    """Retrain in fewer epochs, with the Muon optimizer at five times the rate. It never sees the forget rows."""

    share: float = Field(default=0.2, gt=0, le=1, description="The share of the recipe's epochs to train for.")


class Distill(Route, FineTune):
    """UNDO (arXiv 2506.06278): the base, or a noised copy, learns the model's outputs on the retain rows. Loss: KL."""

    needs_base = False
    reads_forget = False
    reference = "model"
    noise: float | None = Field(
        default=None, gt=0, le=1, description="Start at (1 - noise) w + noise scale N. None is the base, or else 0.5."
    )
    scale: float = Field(default=0.1, ge=0, description="The size of the Xavier-uniform noise N.")

    def forget_loss(self, forget: Scored) -> Tensor:
        return kl_from_reference(forget)  # the retain rows take the place of the forget rows

    def needs(self) -> list[str]:
        return ["all the retained training data", "a second model in memory"]


class MSA(Route, FineTune):
    """Model state arithmetic (arXiv 2506.20941): w - scale (wf - w0) + restore (wr - w0).

    wf is the base after training on the forget rows, and wr after training on as many retain rows.
    """

    scale: float = Field(default=1.0, gt=0, description="How many times the forget rows' change is subtracted.")
    restore: float = Field(default=1.0, ge=0, description="How many times the retain rows' change is added.")

    def uses_retain(self) -> bool:
        return self.restore > 0

    def needs(self) -> list[str]:
        return ["forget rows", "retain rows", "the base model"]


class RepSelect(Route):
    """One step up the forget loss of each MLP matrix, with its main, shared directions damped (arXiv 2606.17168)."""

    needs_base = False
    rate: float = Field(default=0.05, gt=0, description="The size of the step.")
    until: float | None = Field(
        default=None, gt=0, lt=1, description="Raise the rate until the forget answers' probability per token is this."
    )
    directions: int = Field(default=512, ge=1, description="How many are damped; at most half of a gradient's rank.")
    adapter_lr: float = Field(
        default=0.01, ge=0, description="SGD's rate for the adapter that the gradient is taken with."
    )

    def uses_retain(self) -> bool:
        return False

    def needs(self) -> list[str]:
        return ["forget rows"]


class Auto(Route):
    """Tries a shorter training where that can save time, and then Retrain, until one clears a development audit."""

    needs_recipe = True
    routes: Phrases = Field(default=("Refit",), description="The routes to try before Retrain; one|two.")

    def needs(self) -> list[str]:
        return ["forget rows", "all the retained training data", "the base model"]
