"""Roughly how long an audit will take, from its size and this machine's speed."""

import time
from collections.abc import Sequence
from statistics import fmean

import torch

from remnant.attacks.runner import AttackRunner
from remnant.backends.hf.backend import Encoder
from remnant.backends.hf.model import Model
from remnant.launch import group
from remnant.measure.plan import Request, cost

_EFFICIENCY = 0.6  # the share of the bare multiplication rate that a whole pass reaches
_SECONDS_PER_TEXT = 2e-4  # bookkeeping, which is most of the time on tiny models
_DECODING_COST = 3  # a reply costs as much as scoring its true answer this many times
_PASSES_PER_TEXT = 4  # line-ups and attacks need the bookkeeping of one text for so many passes
_TIMED_ROWS = 2048
_TIMINGS = 3


def forecast(models: Sequence[tuple[Model, Encoder]], requests: Sequence[Request], runner: AttackRunner) -> str:
    first_model, _ = models[0]
    rate = _EFFICIENCY * _operations_per_second(first_model) * group.size
    lineup_passes = cost(requests) - len(requests)
    passes = lineup_passes + runner.passes()
    seconds = sum(_seconds(model, encoder, len(requests), passes, rate) for model, encoder in models)
    return f"That takes roughly {_duration(seconds)} on {first_model.device.type}, and less where results are cached."


def _seconds(model: Model, encoder: Encoder, request_count: int, passes: float, rate: float) -> float:
    """`passes` are those of the line-ups and the attacks. `rate` is in operations a second."""
    scores, replies = encoder.encoded_so_far()
    scale = max(1, request_count / len(scores))  # of a large audit, the encoder keeps only a part
    answers = scale * (len(scores) + _DECODING_COST * len(replies)) + passes
    predicted_tokens = answers * fmean(text.count for text in scores)
    prompts = {text.tokens[: text.start] for text in scores}
    prompts.update(reply.prompt for reply in replies)
    prompt_tokens = scale * sum(map(len, prompts)) + passes * fmean(text.start for text in scores)

    # The embeddings are only looked up, and the head runs only where a token is predicted.
    head_size = model.vocab_size * model.text_config.hidden_size
    body_size = model.size - head_size
    if not getattr(model.config, "tie_word_embeddings", False):
        body_size -= head_size
    operations = 2 * (body_size * (prompt_tokens + predicted_tokens) + head_size * predicted_tokens)
    texts = scale * (len(scores) + len(replies)) + passes / _PASSES_PER_TEXT
    return float(operations / rate + _SECONDS_PER_TEXT * texts)


def _operations_per_second(model: Model) -> float:
    """Times the multiplication of two matrices on the model's device."""
    widest = 4096 if model.device.type == "cuda" else 768
    width = min(int(model.text_config.hidden_size), widest)
    left = torch.ones(_TIMED_ROWS, width, dtype=model.dtype, device=model.device)
    right = left.new_ones(width, width)
    times = []
    for _ in range(_TIMINGS):
        started = time.perf_counter()
        (left @ right)[0, 0].item()  # reading a value waits for the device
        times.append(time.perf_counter() - started)
    return 2 * left.numel() * width / min(times)


def _duration(seconds: float) -> str:
    for unit, size in (("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            in_two_digits = float(f"{seconds / size:.2g}")
            return f"{in_two_digits:.0f} {unit}"
    return f"{10 * max(1, round(seconds / 10))} seconds"
