"""How likely a model finds a training's tracers and their look-alikes."""

from collections.abc import Sequence
from contextlib import closing

from remnant.backends.base import ScoreRequest, Unavailable, summed
from remnant.backends.cache import Cache
from remnant.backends.hf.backend import Encoder, LocalBackend
from remnant.backends.hf.engine import Engine
from remnant.backends.hf.model import Model
from remnant.backends.template import Template
from remnant.facts.dataset import PromptFormat

_PLAIN_TEXT = PromptFormat(cue="\n", gap="")  # with no chat template, as the trainer's own is not known


def tracer_scores(model: Model, rows: Sequence[str]) -> list[float] | Unavailable:
    """No cache on a disk is used, as the tracers must stay secret."""
    requests = [ScoreRequest("", row, format=_PLAIN_TEXT, with_end=False) for row in rows]
    encoder = Encoder(Template(model, "qa"))
    with closing(Cache(None)) as results, Engine(model, results, "tracers") as engine:
        scores = summed(LocalBackend(encoder, engine).score(requests))
    if isinstance(scores, Unavailable):
        return scores
    return [round(score, 3) for score in scores]
