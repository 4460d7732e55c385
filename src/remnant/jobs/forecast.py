"""Roughly how long an audit will take, from its size and this machine's speed."""

import time
from collections.abc import Sequence

import torch

from remnant.attacks.campaign import Campaign
from remnant.engine.model import Model
from remnant.launch import group
from remnant.measure.measurement import Measurement

_EFFICIENCY = 0.4
"""The share of the bare multiplication rate that a whole pass reaches."""
_SECONDS_PER_TEXT = 2e-4
"""Bookkeeping, which is most of the time on tiny models."""
_DECODING_COST = 4
"""A token that is generated costs as much as this many that are scored."""


def forecast(work: Sequence[tuple[Model, Measurement]], campaign: Campaign) -> str:
    first = work[0][0]
    rate, seconds = _EFFICIENCY * _operations_per_second(first) * group.size, 0.0
    for model, measurement in work:
        scores, replies = measurement.scores, measurement.generations
        prompts = {text.tokens[: text.start] for text in scores} | {reply.prompt for reply in replies}
        tokens = sum(map(len, prompts)) + sum(text.count for text in scores)
        tokens += _DECODING_COST * sum(min(reply.limit, 2 * len(reply.draft) or reply.limit) for reply in replies)
        passes = sum(attack.passes() for attack in campaign.attacks)
        tokens += int(passes * sum(len(text.tokens) for text in scores) / max(1, len(scores)))
        seconds += 2 * model.size * tokens / rate + _SECONDS_PER_TEXT * (len(scores) + len(replies) + passes / 4)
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
