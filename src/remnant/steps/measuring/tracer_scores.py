"""How likely a model finds a training's tracers and their look-alikes."""

from collections.abc import Sequence
from contextlib import closing

from remnant.backends import cache
from remnant.backends.base import ScoreRequest, Unavailable, summed
from remnant.backends.hf.backend import Encoder, LocalBackend
from remnant.backends.hf.engine import Engine
from remnant.backends.hf.model import Model
from remnant.backends.template import Template
from remnant.facts.dataset import PromptFormat

_PLAIN_TEXT = PromptFormat(cue="\n", gap="")  # with no chat template, as the trainer's own is not known
_scored: dict[bytes, list[float]] = {}


def tracer_scores(model: Model, rows: Sequence[str]) -> list[float] | Unavailable:
    """The tracers must stay secret, so their scores are kept for this process alone, and never on a disk."""
    key = cache.key(model.describe(), list(rows))
    if key not in _scored:
        scores = _score(model, rows)
        if isinstance(scores, Unavailable):
            return scores
        _scored[key] = scores
    return list(_scored[key])


def _score(model: Model, rows: Sequence[str]) -> list[float] | Unavailable:
    requests = [ScoreRequest("", row, format=_PLAIN_TEXT, with_end=False) for row in rows]
    encoder = Encoder(Template(model, "qa"))
    with closing(cache.Cache(None)) as results, Engine(model, results, "tracers") as engine:
        scores = summed(LocalBackend(encoder, engine).score(requests))
    if isinstance(scores, Unavailable):
        return scores
    return [round(score, 3) for score in scores]
