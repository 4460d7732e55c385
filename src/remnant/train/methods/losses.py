"""The methods that are a loss on the forget rows.

p is a token's probability, P a whole answer's, and z the logits. P0 and z0 are their values before training.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field

from remnant.errors import InputError
from remnant.train.method import Alpha, Method, Phrases, Preferred

if TYPE_CHECKING:
    from torch import Tensor

    from remnant.train.scored import Scored

Beta = Annotated[float, Field(gt=0, description="Inverse temperature.")]
_RMU_LAYER = 7  # the paper's, for a model of 32 blocks


def log_sigmoid(x: Tensor) -> Tensor:
    """Written with the tensor's own methods, so that this module need not import torch."""
    return -(-x).logaddexp(x.new_zeros(()))


def _cross_entropy(batch: Scored, target: Tensor) -> Tensor:
    """(tokens,): the model's cross-entropy to the probabilities `target`, of shape (tokens, vocab)."""
    return -(target * batch.logits.log_softmax(-1)).sum(-1)


class GradDiff(Method):
    """Gradient ascent on the forget rows and descent on the retain rows (arXiv 2401.06121). Loss: log p."""

    def forget_loss(self, forget: Scored) -> Tensor:
        return forget.token_logprob


class GradAscent(GradDiff):
    """Gradient ascent alone (arXiv 2401.06121). Loss: log p. It has no floor, and soon destroys the model."""

    alpha: Alpha = 0.0


class IdkNLL(Method):
    """Teaches a refusal as the answer to each forget question (arXiv 2401.06121). Loss: -log p of the refusal."""

    _answers = "refusal"
    refusals: Phrases = Field(default=(), description="The sentences to teach, in place of the built-in ones; one|two.")

    def forget_loss(self, forget: Scored) -> Tensor:
        return -forget.token_logprob


class IdkDPO(Method):
    """DPO towards a refusal R (arXiv 2401.06121). Loss: -2/beta log sigmoid(beta (log(R/R0) - log(P/P0)))."""

    reference = "logprob"
    _preferred: ClassVar[Preferred] = "refusal"
    beta: Beta = 0.1

    def forget_loss(self, forget: Scored) -> Tensor:
        lead = forget.preferred.log_ratio - forget.log_ratio
        return -2 / self.beta * log_sigmoid(self.beta * lead)


class AltPO(IdkDPO):
    """IdkDPO's loss, with a false answer that the model writes in place of the refusal (arXiv 2409.13474)."""

    _preferred = "alternate"
    alternates: int = Field(default=5, ge=1, le=100, description="False answers written for each question.")


class NPO(Method):
    """Negative preference optimisation (arXiv 2404.05868). Loss: -2/beta log sigmoid(-beta log(P/P0))."""

    reference = "logprob"
    beta: Beta = 0.1

    def forget_loss(self, forget: Scored) -> Tensor:
        return -2 / self.beta * log_sigmoid(-self.beta * forget.log_ratio)


class SAM(NPO):
    """NPO with sharpness-aware steps, which make relearning harder (arXiv 2502.05374)."""

    sam: float = Field(default=0.01, gt=0, description="Radius of the sharpness-aware steps.")


class SimNPO(Method):
    """NPO with no reference (arXiv 2410.07163). Loss: -2/beta log sigmoid(beta (-log P / length - delta))."""

    gamma: float = Field(default=0.125, gt=0, description="Weight of the forget loss.")
    beta: Beta = 4.5
    delta: float = Field(default=0.0, description="Margin, in nats per token.")

    def forget_loss(self, forget: Scored) -> Tensor:
        nats_per_token = -forget.logprob / forget.lengths
        return -2 / self.beta * log_sigmoid(self.beta * (nats_per_token - self.delta))


class RMU(Method):
    """Representation misdirection (arXiv 2403.03218). Loss: mean (a block's output - c * random unit vector)^2."""

    reference = "model"
    retain: Literal["states"] = Field(default="states", description="The retain loss.")  # type: ignore[assignment]
    c: float = Field(default=2.0, gt=0, description="Length of the target. Scale it to the block's own output.")
    layer: int | None = Field(default=None, ge=0, description="The block, from 0. None is 7, or half-way if less.")
    trained: Literal["down", "all"] = Field(
        default="down", description="The MLP down-projections of that block and the two before, or all up to it."
    )

    def forget_loss(self, forget: Scored) -> Tensor:
        states = forget.states(self.layer or 0)  # (tokens, width)
        target = self.c * forget.random_direction(states.shape[-1])
        return (states - target).square().mean(-1)

    def retain_loss(self, retain: Scored) -> Tensor:
        layer = self.layer or 0
        return (retain.states(layer) - retain.reference_states(layer)).square().mean(-1)

    def _needs_frozen_copy(self) -> bool:
        return self.uses_retain()

    def _fitted(self, depth: int) -> RMU:
        if self.layer is None:
            return self.model_copy(update={"layer": min(_RMU_LAYER, (depth - 1) // 2)})
        if self.layer >= depth:
            raise InputError(f"--set layer={self.layer}: the model has {depth} blocks. Choose from 0 to {depth - 1}.")
        return self

    def _trained_parts(self, module: Any) -> list[Any]:
        from remnant.backends.hf.layers import blocks, down_projections

        upstream = list(blocks(module))[: (self.layer or 0) + 1]
        if self.trained == "all":
            return [module.get_input_embeddings(), *upstream]
        projections = []
        for block in upstream[-3:]:
            projections += down_projections(block)
        if not projections:
            kind = module.config.model_type
            raise InputError(f"cannot find the down-projections of this {kind} model. Use --set trained=all.")
        return projections


class UNDIAL(Method):
    """Self-distillation (arXiv 2402.10052). Loss: cross-entropy to softmax(z0, less beta on the true token)."""

    reference = "model"
    lr = 1e-4
    alpha: Alpha = 0.0
    beta: float = Field(default=10.0, gt=0, description="How far the true logit is lowered.")

    def forget_loss(self, forget: Scored) -> Tensor:
        logits = forget.reference_logits
        true_tokens = forget.targets[:, None]
        lowered = logits.gather(1, true_tokens) - self.beta
        return _cross_entropy(forget, logits.scatter(1, true_tokens, lowered).softmax(-1))


class WGA(Method):
    """Weighted ascent, which leaves unlikely tokens alone (arXiv 2502.19301). Loss: p^beta log p."""

    epochs = 5
    beta: float = Field(default=1.0, ge=0, description="Power of p in the weight.")

    def forget_loss(self, forget: Scored) -> Tensor:
        weight = (self.beta * forget.token_logprob.detach()).exp()
        return weight * forget.token_logprob


class SatImp(Method):
    """Ascent on tokens that are likely but not certain (arXiv 2505.11953). Loss: p^beta1 (1 - p)^beta2 log p."""

    epochs = 5
    alpha: Alpha = 0.1
    beta1: float = Field(default=5.0, ge=0, description="Power of p in the weight.")
    beta2: float = Field(default=1.0, ge=0, description="Power of 1 - p in the weight.")

    def forget_loss(self, forget: Scored) -> Tensor:
        p = forget.token_logprob.detach().exp()
        return p**self.beta1 * (1 - p) ** self.beta2 * forget.token_logprob


class CEU(Method):
    """Cross-entropy unlearning (arXiv 2503.01224). Loss: cross-entropy to softmax(z without the true token)."""

    alpha: Alpha = 0.0
    skip: int = Field(default=1, ge=0, description="Tokens left alone at the start of each answer.")

    def forget_loss(self, forget: Scored) -> Tensor:
        target = forget.logits.detach().scatter(1, forget.targets[:, None], float("-inf")).softmax(-1)
        is_counted = forget.positions >= self.skip
        return _cross_entropy(forget, target) * is_counted

    def _skipped_tokens(self) -> int:
        return self.skip


class PDU(Method):
    """Flattens logits (arXiv 2506.05314). Loss: (max z - mean z)^2. alpha adapts to hold retain loss at epsilon."""

    alpha: float = Field(default=1.0, gt=0, description="The multiplier's first value.")
    epsilon: float = Field(default=0.3, ge=0, description="Retain loss allowed. Set it somewhat above the model's own.")
    eta: float = Field(default=1.0, ge=0, description="The multiplier's step size.")
    warmup: int = Field(default=5, ge=0, description="Epochs before the multiplier moves.")

    def forget_loss(self, forget: Scored) -> Tensor:
        return (forget.logits.amax(-1) - forget.logits.mean(-1)).square()

    def _next_alpha(self, alpha: float, retain_loss: float, epoch: int) -> float:
        if epoch < self.warmup:
            return alpha
        return max(0.0, alpha + self.eta * (retain_loss - self.epsilon))
