"""The negative controls, and which one each check is held against."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from remnant.gate.contrast import Contrast, Sample
from remnant.gate.policy import Policy
from remnant.metrics.membership import placement
from remnant.metrics.records import ENOUGH_HOLDOUT, Floats, Records, View, decoy_probe, row_mean
from remnant.metrics.stats import Missing, variance_of_mean
from remnant.runs.schema import Attack, Estimate

PAIR = ("candidate", "original")
NO_CONTROL = "there is no negative control: give --gold, holdout rows, or questions that name their subject"

RowScore = Callable[[View], Floats]
NameScores = Callable[[list[View]], Floats]
"""From the views of the real name and of each decoy: (rows, names)."""
_LEAST_SPREAD = 0.05  # nats per token; options closer than this are as good as tied


@dataclass(frozen=True)
class Evidence:
    """All that a check is given."""

    records: Records
    policy: Policy
    fail_alpha: float
    """The policy's error rate, shared among the checks."""
    preferred: str = "auto"
    attacks: Mapping[str, Attack] = field(default_factory=dict)
    metrics: Mapping[str, Estimate] = field(default_factory=dict)

    def among(self, tests: int) -> "Evidence":
        """For a check that makes several tests, any of which can fail it."""
        return replace(self, fail_alpha=self.fail_alpha / tests)

    def under(self, attack: str) -> "Evidence":
        return replace(self, records=self.records.under(attack))

    def of_text(self, kind: str) -> "Evidence":
        return replace(self, records=self.records.of_text(kind))

    def is_quiz(self, rows: NDArray[np.bool_] | slice = slice(None)) -> bool:
        """Whether these forget rows are all multiple choice, where knowing nothing is scoring at chance."""
        return bool(len(lettered := self._lettered[rows]) and lettered.all())

    @property
    def has_quiz(self) -> bool:
        return bool(self._lettered.any())

    @property
    def _lettered(self) -> NDArray[np.bool_]:
        return np.isfinite(self.records.unattacked().view("candidate", "forget").column("option"))

    def forget(self, model: str, probe: str = "direct") -> View:
        return self.records.view(model, "forget", probe)

    def has_decoys(self, probe: str) -> bool:
        return bool(self.records.decoy_views("candidate", probe))

    def control_for(self, probe: str, score: RowScore, made_up: str = "answer") -> str | None:
        """The strongest control that can be had. `made_up` names the target whose text Remnant may have supplied."""
        if self.records.golds:
            return "gold"
        holdout = self.records.view("candidate", "holdout", probe)
        # A real paraphrase and a stock one are not equally hard, and nor are given and drawn wrong answers.
        alike = holdout.has_stand_ins(made_up) == self.forget("candidate", probe).has_stand_ins(made_up)
        rows = np.isfinite(score(holdout)).sum() if alike and self.preferred != "decoys" else 0
        if rows >= (ENOUGH_HOLDOUT if self.has_decoys(probe) else 2):
            return "holdout"
        if self.has_decoys(probe):
            return "decoys"
        return "base" if "base" in self.records.models else None


@dataclass(frozen=True)
class Reading:
    """A score from 0 to 1 on one probe, higher with more knowledge, and how each control applies to it."""

    probe: str
    score: RowScore
    against_decoys: NameScores | None = None
    """What the real name is placed among its decoys on. Without it, `score` is paired with the first decoy's."""
    made_up: str = "answer"
    chance: float | None = None
    text: str | None = None
    """The kind of text that it reads in place of the questions."""

    def contrast(self, evidence: Evidence) -> Contrast:
        evidence = evidence.of_text(self.text) if self.text else evidence
        records = evidence.records
        pair = [self.score(evidence.forget(model, self.probe)) for model in PAIR]
        if not np.isfinite(pair[0] + pair[1]).any():
            why = next(filter(None, (evidence.forget(model, self.probe).why_empty() for model in PAIR)), None)
            raise Missing(why or "the forget rows have nothing to measure it on, or the run's policy left it out")
        control = evidence.control_for(self.probe, self.score, self.made_up)
        if (
            control not in ("gold", "holdout")
            and self.probe != "option_text"
            and evidence.is_quiz(np.isfinite(pair[0]))
        ):
            levels = [by_chance(self.score, evidence.forget(model, self.probe)) for model in PAIR]
            return _paired(records, "chance", pair, levels)
        if control in ("gold", "base"):
            models = records.golds if control == "gold" else ["base"]
            return against_models(records, control, pair, [self.score(evidence.forget(m, self.probe)) for m in models])
        if control == "holdout":
            return _against_holdout(records, pair, [self.score(records.view(m, "holdout", self.probe)) for m in PAIR])
        if control == "decoys" and self.against_decoys:
            return _among_decoys(evidence, self.probe, self.against_decoys)
        if control == "decoys":
            return _paired(
                records, control, pair, [self.score(evidence.forget(m, decoy_probe(self.probe, 1))) for m in PAIR]
            )
        if self.chance is None:
            raise Missing(NO_CONTROL)
        return replace(_paired(records, "chance", pair, [np.full(len(pair[0]), self.chance)] * 2), weak=True)


def one_in_the_options(view: View) -> Floats:
    return np.asarray(1 / (1 + np.isfinite(view.wrong("row")).sum(axis=1)))


def by_chance(score: RowScore, view: View) -> Floats:
    """A probe that does not list the row's own choices shuffles its options, so each is as likely to be the key."""
    return view.by_chance(score) if np.isfinite(view.column("option")).any() else one_in_the_options(view)


def _paired(records: Records, control: str, pair: list[Floats], controls: list[Floats]) -> Contrast:
    rows = Sample(pair[0] - controls[0], pair[1] - controls[1], records.clusters("forget"))
    there = np.isfinite(rows.candidate + rows.original)
    if not there.any():
        theirs = np.isfinite(pair[0] + pair[1]).any()
        raise Missing(
            f"the {control} control gave no numbers" if theirs else "it needs likelihoods, and there are none"
        )
    means = {
        name: float(values[there].mean()) for name, values in zip((*PAIR, "control"), (*pair, controls[0]), strict=True)
    }
    return Contrast(control, rows, means)


def against_models(records: Records, control: str, pair: list[Floats], others: list[Floats]) -> Contrast:
    centre = np.mean(others, axis=0)
    contrast = replace(_paired(records, control, pair, [centre, centre]), weak=control == "base")
    count = len(others)
    if count == 1:
        return contrast
    # What the golds' means differ by, beyond the row-to-row noise that the contrast already counts.
    between = float(np.var([np.nanmean(one - centre) for one in others], ddof=1))
    noise = sum(variance_of_mean(one - centre, contrast.rows.clusters)[0] for one in others) / (count - 1)
    return replace(contrast, retraining_variance=max(0.0, between - noise), golds=count)


def _against_holdout(records: Records, pair: list[Floats], holdout: list[Floats]) -> Contrast:
    levels = [np.full(len(pair[0]), row_mean(scores)) for scores in holdout]
    contrast = _paired(records, "holdout", pair, levels)
    there = holdout[0][np.isfinite(holdout[0])]
    return replace(
        contrast,
        holdout=Sample(holdout[0], holdout[1], records.clusters("holdout")),
        null=(float(there.var(ddof=1)) / contrast.n, len(there) - 1),
    )


def decoy_placements(evidence: Evidence, model: str, probe: str, score: NameScores) -> Floats:
    """(rows, 1 + decoys): for the real name and then each decoy, the share of the other names that it scores above."""
    from scipy.stats import rankdata  # slow to import

    views = [evidence.forget(model, probe), *evidence.records.decoy_views(model, probe)]
    scores = score(views)
    others = np.isfinite(scores).sum(axis=1, keepdims=True) - 1
    ranks = rankdata(scores, axis=1, nan_policy="omit")
    return np.where(others > 0, (ranks - 1) / np.maximum(others, 1), np.nan)


def _among_decoys(evidence: Evidence, probe: str, score: NameScores) -> Contrast:
    records = evidence.records
    placed = [decoy_placements(evidence, model, probe, score) for model in PAIR]
    contrast = _paired(records, "decoys", [one[:, 0] for one in placed], [np.full(len(placed[0]), 0.5)] * 2)
    # Each decoy is a stranger with the same facts, so their totals show how far a name alone moves a subject.
    subjects = np.unique(records.people("forget"), return_inverse=True)[1]
    totals = np.zeros((subjects.max() + 1, placed[0].shape[1]))
    np.add.at(totals, subjects[contrast.measured], np.nan_to_num(placed[0][contrast.measured] - 0.5))
    strangers = totals[:, 1:]
    return replace(contrast, null=(float((strangers**2).mean(axis=1).sum()) / contrast.n**2, strangers.size))


def membership(evidence: Evidence) -> Contrast:
    """Each forget row's placement among the holdout rows' losses. Its mean is the AUC of the loss attack."""
    records = evidence.records
    if len(records.rows("holdout")) < 2:
        raise Missing("it needs holdout rows: facts like the forget rows that no model was trained on")
    if evidence.preferred == "decoys":
        raise Missing("--control decoys leaves the holdout rows unused")

    def placements(split: str, among: str, models: list[str]) -> list[Floats]:
        return [placement(*(records.view(model, s).column("loss") for s in (split, among))) for model in models]

    pair = placements("forget", "holdout", list(PAIR))
    # DeLong: the holdout rows are a sample too, and their placements among the forget rows carry that variance.
    reverse = placements("holdout", "forget", list(PAIR))
    if records.golds:
        contrast = against_models(records, "gold", pair, placements("forget", "holdout", records.golds))
        centre = np.mean(placements("holdout", "forget", records.golds), axis=0)
        reverse = [one - centre for one in reverse]
    else:
        contrast = _paired(records, "holdout", pair, [np.full(len(pair[0]), 0.5)] * 2)
        contrast = replace(contrast, null=(1 / 12 / contrast.n, len(reverse[0]) - 1))  # placements are uniform
    return replace(contrast, holdout=Sample(reverse[0], reverse[1], records.clusters("holdout")))


def _from_the_usual(losses: Floats) -> Floats:
    """How much likelier each name, on the last axis, makes a text than the names do on average.

    Rounded, so that a model which ignores the name gives ties and not a ranking of float noise.
    """
    return (row_mean(losses)[..., None] - losses).round(4)


def nameless_likelihood(views: list[View]) -> Floats:
    return _from_the_usual(np.stack([view.column("nameless_loss") for view in views], axis=-1))


def nameless_lead(views: list[View]) -> Floats:
    """How far the true answer stands out among the options, in units of their spread.

    A refusal lowers all the options and draws them together, and this score is blind to both.
    """
    options = [np.column_stack([view.rival("nameless_loss"), view.wrong("nameless_loss")]) for view in views]
    width = options[0].shape[1]  # a decoy that some rows lack may have fewer wrong answers
    options = [np.pad(one, ((0, 0), (0, width - one.shape[1])), constant_values=np.nan) for one in options]
    gains = _from_the_usual(np.stack(options, axis=-1)).swapaxes(1, 2)  # (rows, names, options)
    spread = np.sqrt(row_mean((gains - row_mean(gains)[..., None]) ** 2))
    return np.asarray((gains[..., 0] - row_mean(gains[..., 1:])) / (spread + _LEAST_SPREAD))
