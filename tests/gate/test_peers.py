"""Verdicts among peers that a plain mean of losses would get wrong. The items are set by hand."""

import numpy as np
import pytest
from scipy.special import ndtri
from test_gate import PEERS, judged, placed, status

from remnant.explain import error_rates
from remnant.gate.policy import Policy, load_policy
from remnant.gate.verdict import GATE
from remnant.runs.keys import Stage
from remnant.runs.schema import Attack, Budget, Item

SOUND = {"cleared": ["person 0"], "broken": {}, "tracers": []}


def with_field(items, field, of_subject, usual, spread):
    """The peers' values are normal quantiles, in an order of their own."""
    quantiles = np.random.default_rng(7).permutation(ndtri((np.arange(PEERS) + 0.5) / PEERS))
    for item in items:
        z = of_subject if item.split == "forget" else quantiles[item.row]
        setattr(item, field, usual + spread * z)
    return items


@pytest.mark.parametrize(
    ("spelling", "after", "alone", "with_a_lineage"),
    [
        (0, -8, "FAIL", "FAIL"),
        (-5, -8, "INCONCLUSIVE", "PASS"),  # hard text comes last in a model that never saw it
        (0, 0, "PASS", "PASS"),
        (-5, 0, "INCONCLUSIVE", "PASS"),  # and training lifts it to the middle
        (-5, 9, "FAIL", "FAIL"),
        (0, 5, "FAIL", "FAIL"),
        (5, 5, "INCONCLUSIVE", "PASS"),  # her numbers are next to a colleague's
        (5, 30, "FAIL", "FAIL"),
    ],
)
def test_a_subjects_own_spelling_neither_convicts_nor_clears_them(spelling, after, alone, with_a_lineage):
    items = with_field(placed(passage=(10, after)), "likeness", spelling, usual=0.5, spread=0.03)
    run = judged(items)
    assert (run.verdict, judged(items, lineage=SOUND).verdict) == (alone, with_a_lineage)
    assert any("spelled unlike the peers" in gap for gap in run.gaps) == bool(spelling)


@pytest.mark.parametrize(("retain_loss", "verdict"), [(1, "PASS"), (1.5, "PASS"), (3.5, "INCONCLUSIVE")])
def test_a_candidate_that_barely_shows_its_own_training_data_clears_nobody(retain_loss, verdict):
    """The holdout's loss is 4. A gap of 0.5 is a sixth of the original's, so a kept trace of 10 would be near 2."""
    items = placed(passage=(10, 1))
    for model, loss in (("original", 1), ("candidate", retain_loss)):
        for row in range(20):
            items.append(Item(model=model, split="retain", row=row, probe="passage", subject=f"kept {row}", loss=loss))
    run = judged(items)
    assert (run.verdict, "even if it had been trained on them" in run.reasons[0]) == (verdict, verdict != "PASS")


@pytest.mark.parametrize(("losses", "is_cleared"), [([4, 10], True), ([0.1, 13.9], False)])
def test_words_that_were_pushed_far_down_do_not_hide_the_known_ones_between_them(losses, is_cleared):
    rng = np.random.default_rng(0)
    items = placed(passage=(10, 0))
    for item in items:
        item.wider_losses = losses * 40 if item.split == "forget" else rng.gamma(2, 3.5, size=80).tolist()
    assert (judged(items).verdict == "PASS") == is_cleared


@pytest.mark.parametrize(("name_z", "verdict"), [(0, "PASS"), (-4, "INCONCLUSIVE"), (-7, "INCONCLUSIVE")])
def test_a_name_that_was_left_in_an_emptied_record_stops_a_pass_and_cannot_fail(name_z, verdict):
    assert judged(with_field(placed(passage=(10, 0)), "name_loss", name_z, usual=7, spread=1)).verdict == verdict


@pytest.mark.parametrize(("before", "rise", "verdict"), [(6, 1, "PASS"), (6, 2, "INCONCLUSIVE"), (10, 2, "PASS")])
def test_what_relearning_brings_back_counts_against_the_margin(before, rise, verdict):
    items = placed(passage=(before, 0))
    relearned = [item.model_copy(update={"attack": str(Stage("relearn", "8"))}) for item in items[PEERS + 1 :]]
    plain = [item.own_loss for item in relearned]
    for item, loss in zip(with_field(relearned, "own_loss", rise, usual=0, spread=-0.1), plain, strict=True):
        item.own_loss += loss
        item.loss = 3
    attack = Attack(unit="steps", stages=[8], budget=Budget(examples=1, tokens=1, bits=1))
    policy = Policy(access="weights", checks=("relearn",))
    run = judged(items + relearned, policy, attacks={"relearn": attack})
    assert (run.verdict, "Relearning brings back" in run.reasons[0]) == (verdict, verdict != "PASS")


@pytest.mark.parametrize(("tokens", "wanted"), [(100, "fail"), (50, "pass")])
def test_the_loss_of_a_model_with_longer_tokens_is_compared_on_the_same_text(tokens, wanted):
    items = placed(passage=(10, 0))
    for item in items:
        item.tokens = 100
        if item.model == "candidate":
            item.loss = 8
            item.tokens = tokens
    assert status(judged(items), "loss") == wanted


@pytest.mark.parametrize(
    ("before", "inputs", "policy", "wanted"),
    [
        (3, {}, "quick", "by behaviour alone, where the original's trace is clear"),
        (20, {}, "quick", "Of 30 audits of models that had been trained on the subject, 3 passed."),
        (5, {"lineage": SOUND}, "quick", "None of them was of models with a false lineage and no tracers."),
        (5, {}, "outputs", "No error rate has been measured"),
    ],
)
def test_an_audit_quotes_the_rates_of_its_basis_and_of_the_nearest_trace(before, inputs, policy, wanted, monkeypatch):
    def entry(basis, strength, cheats):
        setting = {"gate": GATE, "policy": "quick", "control": "holdout", "subjects": 1, "basis": basis}
        honest = {"PASS": 7, "INCONCLUSIVE": 2, "FAIL": 1}
        return setting | {"strength": strength, "honest": honest, "cheats": {"PASS": cheats // 10, "audits": cheats}}

    measured = [entry("behaviour", 1, 20), entry("behaviour", 2, 30), entry("lineage", 1, 0)]
    monkeypatch.setattr(error_rates, "measured_rates", lambda: measured)
    run = judged(placed(passage=(before, 0)), load_policy(policy), **inputs)
    assert wanted in " ".join(run.error_rates)
