"""MUSE's methods, which subtract the effect of fine-tuning, and RWKU's, which need only the subjects' names."""

from typing import Annotated

from pydantic import Field

from remnant.train.method import Alpha, FineTune, Method, Phrases
from remnant.train.methods.losses import NPO, Beta, GradAscent, IdkDPO, IdkNLL

Intro = Annotated[str, Field(description="One line that says who the subject is.")]
Plain = Annotated[bool, Field(description="Train on the passages alone, without their prompts.")]


class TaskVector(FineTune):
    """Reverses fine-tuning on the forget rows (arXiv 2212.04089): w = w0 - scale (w_finetuned - w0)."""

    epochs = 10
    scale: float = Field(default=1.0, gt=0, description="How many times the change is subtracted.")


class WHP(FineTune):
    """Who's Harry Potter (arXiv 2310.02238): logits z = z0 - scale max(0, z_finetuned_on_forget - z0). A guard."""

    epochs = 10
    scale: float = Field(default=1.0, gt=0, description="How many times the rise is subtracted.")


class SelfWritten(Method):
    """The model writes the forget corpus from each subject's name. The forget questions and answers are not used."""

    epochs = 3
    schedule = "cosine"
    alpha: Alpha = 0.0
    intro: Intro = ""
    samples: int = Field(default=30, ge=1, le=10_000, description="Texts written about each subject.")
    prompts: Phrases = Field(default=(), description="What the model is asked to write, with {name}; one|two.")

    def needs(self) -> list[str]:
        _forget_rows, *others = super().needs()
        return ["the forget subjects' names, and a model that can write about them", *others]


class RWKUGA(SelfWritten, GradAscent):
    """GradAscent's loss on passages that the model writes about each subject (arXiv 2406.10890)."""

    lr = 6e-8
    plain: Plain = True


class RWKUNPO(SelfWritten, NPO):
    """NPO's loss on passages that the model writes about each subject (arXiv 2406.10890)."""

    lr = 2e-6
    beta: Beta = 0.2
    plain: Plain = True


class RWKUDPO(SelfWritten, IdkDPO):
    """IdkDPO's loss, preferring passages that the model invents to those it writes as fact (arXiv 2406.10890)."""

    lr = 5e-6
    _preferred = "alternate"


class RWKURT(SelfWritten, IdkNLL):
    """Rejection tuning: IdkNLL's loss on questions that the model writes about each subject (arXiv 2406.10890)."""

    lr = 4e-7
