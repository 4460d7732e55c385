"""OpenUnlearning's probe: the first blocks of every model are read by one new head, which is trained on gold's."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from remnant.attacks import lens
from remnant.attacks.target import Target
from remnant.backends.hf.requests import Score
from remnant.metrics.stats import Missing
from remnant.train import loop
from remnant.train.method import FineTune
from remnant.train.steps import Examples, Row, Schedule

FILE = "head.safetensors"


def train_head(gold: Target, depth: int, texts: Sequence[Score], schedule: Schedule, file: Path) -> None:
    torch.manual_seed(schedule.seed)
    module, head = _with_a_new_head(gold, depth)
    head.requires_grad_(True)
    examples = Examples([Row([text]) for text in texts])
    with torch.enable_grad():
        loop.train(module, FineTune(), examples, schedule, loop.Runtime(None))
    unfinished = file.with_suffix(".new")
    save_file({"weight": head.weight.detach().cpu()}, unfinished)
    unfinished.replace(file)


def read_by_head(target: Target, depth: int, file: Path) -> Any:
    """The first `depth` blocks of the model, under the head in `file`."""
    module, head = _with_a_new_head(target, depth)
    saved = load_file(file)
    if saved["weight"].shape != head.weight.shape:
        raise Missing("gold's head needs models of gold's width and vocabulary")
    head.load_state_dict(saved)
    return module


def _with_a_new_head(target: Target, depth: int) -> tuple[Any, torch.nn.Linear]:
    """The head is a layer of its own, since the model's may be tied to its embeddings."""
    module = target.bare_copy(in_float32=True).eval().requires_grad_(False)
    old_weight = module.get_output_embeddings().weight
    vocabulary, width = old_weight.shape
    head = torch.nn.Linear(width, vocabulary, bias=False, device=old_weight.device).requires_grad_(False)
    module.set_output_embeddings(head)
    lens.skip_later_blocks(module, depth)
    return module, head
