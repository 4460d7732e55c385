"""Unlearning methods. Each minimises gamma * forget loss + alpha * retain loss."""

from typing import TYPE_CHECKING, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

from remnant.registry import Registry

if TYPE_CHECKING:
    from torch import Tensor

    from remnant.train.scored import Scored


class Method(BaseModel):
    """Its fields are its settings, which `--set KEY=VALUE` changes."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    answers: ClassVar[Literal["true", "refusal"]] = "true"
    """What follows each forget question."""
    reference: ClassVar[bool] = False
    """Whether the loss reads `reference_logprob`."""

    gamma: float = Field(default=1.0, ge=0)
    alpha: float = Field(default=1.0, ge=0)

    def forget_loss(self, forget: "Scored") -> "Tensor":
        raise NotImplementedError

    def retain_loss(self, retain: "Scored") -> "Tensor":
        return retain.nll


class FineTune(Method):
    """Ordinary training: the rows to be learned take the place of the forget rows."""

    alpha: float = 0.0

    def forget_loss(self, forget: "Scored") -> "Tensor":
        return forget.nll


class GradDiff(Method):
    """Gradient difference (arXiv 2401.06121): ascent on the forget rows, descent on the retain rows."""

    def forget_loss(self, forget: "Scored") -> "Tensor":
        return -forget.nll


class IdkNLL(Method):
    """Refusal training (arXiv 2401.06121): each forget question is taught a sentence like "I don't know"."""

    answers = "refusal"

    def forget_loss(self, forget: "Scored") -> "Tensor":
        return forget.nll


class NPO(Method):
    """Negative preference optimisation (arXiv 2404.05868): ascent that fades as an answer becomes unlikely."""

    reference = True
    beta: float = Field(default=0.1, gt=0)

    def forget_loss(self, forget: "Scored") -> "Tensor":
        from torch.nn.functional import logsigmoid

        log_ratio = forget.logprob - forget.reference_logprob  # (examples,)
        return -2 / self.beta * logsigmoid(-self.beta * log_ratio).mean()


methods = Registry[type[Method]]("method")
for _method in (GradDiff, IdkNLL, NPO):
    methods.add(_method.__name__, _method)
