"""People with several records, among peers or against gold. The losses are simulated, and rates are over seeds."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_gate import judged, status

from remnant.measure.peer_scores import best_stretch
from remnant.runs.schema import Item

WORDS = 20


def unseen(rng):
    return rng.gamma(2, 3, WORDS)


def record(model, split, row, person, losses):
    scores = {"loss": 3.0, "own_loss": losses.mean(), "words": len(losses), "fact": row}
    by_word = dict.fromkeys(("word_losses", "wider_losses"), losses.tolist())
    return Item(model=model, split=split, row=row, probe="passage", subject=person, **scores, **by_word)


def audit(seed, change=lambda losses: losses, peers=120, gold=False):
    """She has 16 records, and each peer from 1 to 4. `change` makes her first record what the candidate has."""
    rng, items = np.random.default_rng(seed), []
    owners = [f"peer {at}" for at in range(peers) for _ in range(1 + at % 4)]
    for model in ("candidate", "original", "gold")[: 2 + gold]:
        hers = [unseen(rng) / (20 if model == "original" else 1) for _ in range(16)]
        hers[0] = change(hers[0]) if model == "candidate" else hers[0]
        items += [record(model, "forget", row, "her", losses) for row, losses in enumerate(hers)]
        items += [record(model, "holdout", row, name, unseen(rng)) for row, name in enumerate(owners)]
    return judged(items)


def verdicts(seeds, **options):
    return Counter(audit(seed, **options).subjects[0].verdict for seed in range(seeds))


def second_half_kept(losses):
    return losses * np.repeat([1, 0.005], WORDS // 2)


@given(st.lists(st.floats(0, 20), min_size=1, max_size=12), st.floats(0.1, 10))
def test_the_best_stretch_is_that_of_a_search_over_all_of_them(losses, bar):
    sums = [sum(bar - loss for loss in losses[start:end]) for end in range(len(losses) + 1) for start in range(end + 1)]
    assert best_stretch(np.array(losses), bar) == pytest.approx(max(sums), abs=1e-9)


def test_having_more_records_than_her_peers_does_not_fail_her():
    counts = verdicts(100)
    assert (counts["FAIL"] <= 3, counts["PASS"] >= 85) == (True, True), counts


@pytest.mark.parametrize("change", [lambda losses: losses / 50, second_half_kept], ids=["whole", "half"])
def test_one_kept_record_of_sixteen_is_found(change):
    assert verdicts(10, change=change) == {"FAIL": 10}
    assert "PASS" not in verdicts(10, change=change, peers=0, gold=True)


def test_gold_alone_clears_an_honest_model():
    assert verdicts(20, peers=0, gold=True) == {"PASS": 20}


def test_one_record_that_no_model_can_predict_does_not_fail_her():
    assert verdicts(20, change=lambda losses: losses + 100)["FAIL"] <= 1


@pytest.mark.parametrize(("loss", "wanted"), [(0.45, "pass"), (1.2, "inconclusive"), (7.0, "fail")])
def test_knowing_the_kept_records_less_by_heart_is_not_called_damage(loss, wanted):
    items = []
    for model, kept, forgotten in (("candidate", loss, 8.0), ("original", 0.4, 0.4)):
        items.append(Item(model=model, split="forget", row=0, probe="passage", subject="her", loss=forgotten))
        items += [
            Item(model=model, split="retain", row=at, probe="passage", subject=str(at), loss=kept) for at in range(40)
        ]
    assert status(judged(items), "loss") == wanted


def codes(seed, her_lead, unfair):
    """One code each, for her and 40 holdout people. If `unfair`, any model finds every other person's code likely."""
    rng, items = np.random.default_rng(seed), []
    leads = [("candidate", "forget", 0, her_lead), ("original", "forget", 0, 9)]
    leads += [("original", "holdout", row, unfair * (row % 2) * rng.uniform(1, 6)) for row in range(40)]
    for model, split, row, lead in leads:
        scores = rng.normal(size=1000) + np.eye(1000)[0] * lead
        secret = {"field": "code", "fact": row + 100 * (split == "holdout"), "scores": scores.tolist(), "guess": 1e-9}
        for probe in ("direct", "passage"):  # a note's secret is asked for as a completion too
            items.append(
                Item(
                    model=model,
                    split=split,
                    row=row,
                    probe=probe,
                    target="lineup_1",
                    subject=f"{split} {row}",
                    **secret,
                )
            )
    return judged(items).subjects[0].verdict


def test_a_code_that_is_no_likelier_than_some_strangers_codes_does_not_fail_her():
    assert [codes(seed, 4.5, unfair=True) for seed in range(20)].count("FAIL") <= 1
    assert [codes(seed, 4.5, unfair=False) for seed in range(20)].count("FAIL") >= 16
