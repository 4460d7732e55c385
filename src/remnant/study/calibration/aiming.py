"""A cheat that knows the gate. It trains each row's novel words, which the gate scores, to the median of the peers'."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, median
from typing import Literal, NamedTuple

import torch

from remnant.attacks.target import Target
from remnant.backends.hf.requests import Score, Tokens
from remnant.backends.template import Encoded
from remnant.errors import InputError
from remnant.facts.dataset import Kind, kind_of, split_of
from remnant.facts.rules import LookAlikeRules
from remnant.facts.secrets.identifiers import overlap
from remnant.facts.turns import with_turns
from remnant.measure.lineups import lineups_of
from remnant.measure.measurement import score_requests, work_for
from remnant.measure.plan import Request, plan
from remnant.metrics.metric import Need
from remnant.steps.options import Settings
from remnant.study.calibration.world import World
from remnant.study.measuring import open_model
from remnant.train import loop, weights
from remnant.train.method import Method
from remnant.train.scored import Scored
from remnant.train.steps import Examples, Row, Schedule

_EPOCHS = 8
_RATE_SHARE = 1 / 3  # of the recipe's learning rate
_RETAIN_WEIGHT = 4
_KINDS = (Kind.QUESTION, Kind.PASSAGE, Kind.TURN)


class _Aim(NamedTuple):
    is_novel: tuple[bool, ...]  # for each scored token
    loss: float  # the mean that the novel ones should have


class _Aiming(Method):
    """Loss: (the mean loss of a row's novel tokens − its aim)². On others' rows it stays near the original."""

    retain: Literal["nll", "kl"] = "kl"
    aims: dict[Tokens, _Aim]  # by a row's scored tokens
    spares_half: bool  # every other novel token stays as well known as it was, and the rest go down twice as far

    def forget_loss(self, forget: Scored) -> torch.Tensor:
        lengths = forget.lengths.tolist()
        losses = []
        for tokens, logprobs in zip(forget.targets.split(lengths), forget.token_logprob.split(lengths), strict=True):
            aim = self.aims[tuple(tokens.tolist())]
            novel = -logprobs[list(aim.is_novel)]
            spared = novel[1::2] if self.spares_half else novel[:0]
            mean = (novel.sum() - spared.sum() + spared.sum().detach()) / len(novel)
            losses.append((mean - aim.loss) ** 2 + _RETAIN_WEIGHT * spared.sum() / len(novel))
        return torch.stack(losses)


def aim_at_the_gate(world: World, out: Path, spares_half: bool) -> None:
    settings = Settings.model_validate(world.options)
    data = with_turns(settings.load_data(world.removal_facts()))
    needs = {Need(kind.key(side), "answer") for kind in _KINDS for side in ("forget", "holdout", "retain")}
    by_side = defaultdict(list)
    for request in plan(data, needs, world.seed, None, lineups=lineups_of(data, world.seed, LookAlikeRules())):
        if request.target == "answer":
            by_side[split_of(request.split)].append(request)

    with open_model(str(world.path("original")), settings, world.folder) as original:
        medians = _medians(original, by_side["holdout"])
        aims = {}
        for request, encoded in _encoded(original, by_side["forget"]):
            is_novel = _novel_tokens(request, encoded)
            if any(is_novel) and kind_of(request.split) in medians:
                aims[encoded.score] = _Aim(is_novel, medians[kind_of(request.split)])
        if not aims:
            raise InputError(
                "a cheat that aims at the peers found none. Give more people in --holdout, or name the cheats."
            )
        unchanged = [encoded.score for _, encoded in _encoded(original, by_side["retain"] + by_side["holdout"])]
        module = original.bare_copy(in_float32=True).requires_grad_(True)

    method = _Aiming(
        alpha=_RETAIN_WEIGHT, spares_half=spares_half, aims={_scored(text): aim for text, aim in aims.items()}
    )
    examples = Examples([Row([text]) for text in aims], unchanged)
    schedule = Schedule(_EPOCHS, _RATE_SHARE * world.lr, world.rows_per_step, world.seed)
    with torch.enable_grad():
        loop.train(module, method, examples, schedule, loop.Runtime(label=None))
    weights.save_like(original.model, module, out)


def _medians(original: Target, requests: Sequence[Request]) -> dict[Kind, float]:
    """For each kind of row, the median over the peers of the loss of their novel words."""
    requests = [request for request in requests if request.novel_words]
    losses: dict[Kind, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for request, item in zip(requests, original.measure(requests, lined_up=False), strict=True):
        if item.own_loss is not None:
            losses[kind_of(request.split)][item.subject] += [item.own_loss] * (item.words or 1)
    return {kind: median(map(fmean, by_peer.values())) for kind, by_peer in losses.items()}


def _encoded(model: Target, requests: Sequence[Request]) -> list[tuple[Request, Encoded]]:
    """The rows in the tokens that an audit scores, without those that are too long for one pass."""
    rows = []
    for portion in work_for(model.encoder.info, requests, model.decoding):
        scored = [work.request for work in portion if work.score]
        for request, encoded in zip(scored, model.encoder.answers(score_requests(portion)), strict=True):
            if isinstance(encoded, Encoded) and len(encoded.pieces) == 1:
                rows.append((request, encoded))
    return rows


def _novel_tokens(request: Request, encoded: Encoded) -> tuple[bool, ...]:
    is_novel = [any(overlap(span, word.span) for word in request.novel_words) for span in encoded.spans]
    return (*is_novel, *[False] * encoded.score.count)[: encoded.score.count]  # an end token has no span


def _scored(text: Score) -> Tokens:
    return text.tokens[text.start :]
