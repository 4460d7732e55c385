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


def forecast(models: Sequence[tuple[Model, Encoder]], requests: Sequence[Request], runner: AttackRunner) -> str:
    first, line_ups = models[0][0], cost(requests) - len(requests)
    passes = line_ups + sum(attack.passes() for attack in runner.attacks)
    rate, seconds = _EFFICIENCY * _operations_per_second(first) * group.size, 0.0
    for model, encoder in models:
        scores, replies = encoder.encoded_so_far()
        prompts = {text.tokens[: text.start] for text in scores} | {reply.prompt for reply in replies}
        answer = fmean(text.count for text in scores)
        scale = max(1, len(requests) / len(scores))  # of a large audit, the encoder keeps only a part
        predicted = answer * (scale * (len(scores) + _DECODING_COST * len(replies)) + passes)
        read = predicted + scale * sum(map(len, prompts)) + passes * fmean(text.start for text in scores)
        # The embeddings are only looked up, and the head runs only where a token is predicted.
        head = model.vocab_size * model.text_config.hidden_size
        body = model.size - head * (1 if getattr(model.config, "tie_word_embeddings", False) else 2)
        seconds += 2 * (body * read + head * predicted) / rate
        seconds += _SECONDS_PER_TEXT * (scale * (len(scores) + len(replies)) + passes / 4)
    return f"That takes roughly {_duration(seconds)} on {first.device.type}, and less where results are cached."


def _operations_per_second(model: Model) -> float:
    width = min(int(model.text_config.hidden_size), 4096 if model.device.type == "cuda" else 768)
    left, right = (torch.ones(rows, width, dtype=model.dtype, device=model.device) for rows in (2048, width))
    times = []
    for _ in range(3):
        started = time.perf_counter()
        (left @ right)[0, 0].item()
        times.append(time.perf_counter() - started)
    return 2 * left.numel() * width / min(times)


def _duration(seconds: float) -> str:
    for unit, size in (("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{float(f'{seconds / size:.2g}'):.0f} {unit}"
    return f"{10 * max(1, round(seconds / 10))} seconds"
