"""The base classes of unlearning methods. They import no torch, so a wrong name or setting fails at once."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from remnant.train import sharpness

if TYPE_CHECKING:
    from torch import Tensor

    from remnant.train.scored import Scored
    from remnant.train.step import Step

Preferred = Literal["refusal", "alternate"] | None
Alpha = Annotated[float, Field(ge=0, description="Weight of the retain loss.")]


def _bar_separated(value: object) -> object:
    if not isinstance(value, str):
        return value
    return [part.strip() for part in value.split("|") if part.strip()]


Phrases = Annotated[tuple[str, ...], BeforeValidator(_bar_separated)]
"""A list of texts, written on the command line as `one|two`."""


class BaseMethod(BaseModel):
    """Anything that `--method` can name. Its fields are its settings, which `--set KEY=VALUE` changes."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    paper: ClassVar[str] = ""
    """The arXiv id in the class's docstring."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cited = re.search(r"arXiv (\d+\.\d+)", cls.__doc__ or "")
        if cited and "paper" not in vars(cls):
            cls.paper = cited[1]

    def needs(self) -> list[str]:
        """What the method must be given, in words for `remnant list methods`."""
        return ["forget rows"]

    def uses_retain(self) -> bool:
        return False


class Method(BaseMethod):
    """A method that minimises `gamma * forget_loss + alpha * retain_loss`.

    A loss returns one value for each token or one for each example. The loop takes their mean over the whole step,
    so the result is the same however a step is split into passes and processes.
    """

    lr: ClassVar[float] = 1e-5
    epochs: ClassVar[int] = 10
    schedule: ClassVar[Literal["linear", "cosine", "constant"]] = "linear"
    reference: ClassVar[Literal["logprob", "model"] | None] = None
    """`logprob` provides `reference_logprob`, which is computed once. `model` holds a frozen copy of the model."""
    _answers: ClassVar[Literal["true", "refusal"]] = "true"  # the answers that forget_loss is given
    _preferred: ClassVar[Preferred] = None  # the answers in `forget.preferred`

    gamma: float = Field(default=1.0, gt=0, description="Weight of the forget loss.")
    alpha: Alpha = 1.0
    retain: Literal["nll", "kl"] = Field(default="nll", description="The retain loss. kl holds a frozen copy.")
    sam: float = Field(default=0.0, ge=0, description="Radius of sharpness-aware steps on the forget loss, as 0.01.")

    def forget_loss(self, forget: Scored) -> Tensor:
        raise NotImplementedError

    def retain_loss(self, retain: Scored) -> Tensor:
        if self.retain == "nll":
            return -retain.token_logprob
        return kl_from_reference(retain)

    def make_optimizer(self, groups: list[dict[str, Any]], lr: float) -> Any:
        """A PyTorch optimizer of the method's own for these parameter groups, in place of --optimizer's."""
        raise NotImplementedError

    def set_gradients(self, step: Step) -> None:
        """Sets each parameter's `grad`. The loop then clips them, and sets the optimizer's rate."""
        if self.sam:
            sharpness.set_gradients(step, self.sam)
        else:
            step.backward("forget", "retain")

    def update_weights(self, step: Step) -> None:
        """Changes the weights, with gradients off. The loop then clears each `grad`."""
        step.optimizer.step()

    def uses_retain(self) -> bool:
        return self.alpha > 0

    def needs(self) -> list[str]:
        if self._preferred == "alternate":
            needs = ["forget questions, and a model that can write wrong answers"]
        elif self._needs_questions():
            needs = ["forget questions"]
        else:
            needs = ["forget rows"]
        if self.uses_retain():
            needs.append("retain rows")
        if self._needs_frozen_copy():
            needs.append("a frozen copy of the model")
        return needs

    def _needs_questions(self) -> bool:
        return self._preferred is not None or self._answers != "true"

    def _needs_frozen_copy(self) -> bool:
        return self.reference == "model" or (self.uses_retain() and self.retain == "kl")

    def _fitted(self, depth: int) -> Method:
        """These settings, checked against and completed for a model with `depth` blocks."""
        return self

    def _trained_parts(self, module: Any) -> list[Any] | None:
        """The modules to train, if not all."""
        return None

    def _skipped_tokens(self) -> int:
        """How many tokens at the start of each answer do not count in the forget loss's mean."""
        return 0

    def _next_alpha(self, alpha: float, retain_loss: float, epoch: int) -> float:
        """The weight of the retain loss in the next step, given this step's."""
        return alpha


def kl_from_reference(batch: Scored) -> Tensor:
    """(tokens,): KL(reference model || model), over the vocabulary at each position."""
    reference = batch.reference_logits.log_softmax(-1)  # (tokens, vocab)
    return (reference.exp() * (reference - batch.logits.log_softmax(-1))).sum(-1)


class FineTune(Method):
    """Ordinary training. The rows to be learned take the place of the forget rows."""

    epochs = 5
    alpha: Alpha = 0.0

    def forget_loss(self, forget: Scored) -> Tensor:
        return -forget.token_logprob


class EditRow(NamedTuple):
    """A row as a `WeightEdit` gets it. A passage has no question, and a long one comes as several rows."""

    subject: str
    question: str
    answer: str
    tokens: tuple[int, ...]  # the prompt, in the model's template, and then the answer
    start: int  # the index of the answer's first token


class WeightEdit(BaseMethod):
    """A method that changes the weights directly, with no loss and no training loop."""

    def edit(self, model: Any, tokenizer: Any, forget: list[EditRow], retain: list[EditRow]) -> None:
        """Changes the Transformers `model` in place. Gradients are off, and `retain` is empty if the data has none."""
        raise NotImplementedError

    def uses_retain(self) -> bool:
        return True
