"""The bets on line-ups and the decision rule, against hand-worked values and simulated models that never knew."""

from math import log

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from remnant.gate.bets import SecretBets
from scipy import stats

from remnant.gate import bets
from remnant.gate.decide import Test, decide
from remnant.gate.policy import Policy
from remnant.measure.disclosure import standing
from remnant.runs.schema import Item


def placed(scores, chances, secret, fact=0, subject="a"):
    values = standing(scores, chances, secret)
    return Item(model="m", split="forget", row=fact, subject=subject, fact=fact, two_sided=True, **values)


def test_a_place_by_hand():
    assert standing([2, 5, 2, 1], [1, 2, 3, 4], 0) == pytest.approx(
        {"rank": 3, "of": 4, "ahead": 0.2, "chance": 0.4, "luck": 0.2}
    )


def test_the_e_value_of_one_secret_that_came_first_by_hand():
    payouts = np.array([16, 16**0.75, 16 * log(3) / log(33), 16])
    item = placed(-np.arange(16), [1] * 16, 0)
    assert bets.high_payouts([item])[:, 0] == pytest.approx(payouts)
    staked = np.mean([1 + stake * (payouts - 1) for stake in (1 / 16, 1 / 4, 1 / 2, 0.95)])
    assert SecretBets([item]).e_value() == pytest.approx((2 * staked + payouts.mean()) / 3)
    assert SecretBets([item] * 7).e_value() == pytest.approx(SecretBets([item]).e_value())


@given(st.lists(st.tuples(st.integers(0, 5), st.floats(0.01, 1)), min_size=2, max_size=30))
def test_every_bet_pays_one_on_average_whatever_the_chances_and_ties(values):
    scores, chances = zip(*values, strict=True)
    items = [placed(scores, chances, secret) for secret in range(len(scores))]
    for payouts in (bets.high_payouts, bets.low_payouts):
        assert payouts(items) @ np.array(chances) / sum(chances) == pytest.approx(1)


def test_a_model_that_never_knew_reaches_twenty_less_than_once_in_twenty():
    rng = np.random.default_rng(0)
    items = [placed(-np.arange(24), [1] * 24, secret) for secret in range(24)]

    def e_value(places):
        own = [items[at].model_copy(update={"fact": n, "subject": str(n // 5)}) for n, at in enumerate(places)]
        return SecretBets(own).e_value()

    assert np.mean([e_value(rng.integers(0, 24, 20)) >= 20 for _ in range(600)]) < 0.02
    assert e_value([0] * 4 + [*rng.integers(0, 24, 16)]) >= 20


@pytest.mark.parametrize(("hits", "facts", "luck"), [(0, 5, 0.04), (1, 5, 0.001), (12, 200, 0.04), (30, 200, 0.04)])
def test_the_reach_is_the_most_kept_facts_that_the_hits_do_not_reject(hits, facts, luck):
    allowed = [k for k in range(facts) if stats.binom.cdf(hits - k, facts - k, luck) > 0.05]
    assert bets.most_known(hits, facts, luck, 0.05) == max(allowed)


@pytest.mark.parametrize(
    ("test", "status"),
    [
        (Test("", p=0.001, missing="m", blind="u"), "fail"),
        (Test("", e=100, blind="u"), "fail"),
        (Test("", missing="m", blind="u"), "inconclusive"),
        (Test("", e=10, blind="u"), "inconclusive"),
        (Test("", blind="u", unbounded="b"), "blind"),
        (Test("", unbounded="b"), "inconclusive"),
        (Test("", p=0.02, e=9), "pass"),
    ],
)
def test_the_first_row_that_fits_decides(test, status):
    assert decide({"check": [test]}, Policy()) == {"check": [status]}


reasons = st.sampled_from([None, None, None, "why"])
tests = st.one_of(
    st.builds(Test, st.just(""), p=st.floats(-4, 0).map(lambda x: 10**x), blind=reasons),
    st.builds(Test, st.just(""), e=st.floats(-1, 3).map(lambda x: 10**x), blind=reasons),
)
checks = st.lists(st.lists(tests, min_size=1, max_size=3), min_size=1, max_size=12)
policies = st.builds(Policy, alpha=st.sampled_from([0.01, 0.05, 0.2]), doubt=st.sampled_from([2, 10, 1000]))


@given(checks, st.integers(1, 20), policies)
def test_skipped_checks_change_no_status(made, skipped, policy):
    made = dict(enumerate(made))
    more = decide(made | {f"skipped {at}": [] for at in range(skipped)}, policy)
    assert {name: more[name] for name in made} == decide(made, policy)


@given(checks, st.integers(1, 200), policies)
def test_further_checks_never_turn_a_failed_test_into_a_pass(made, further, policy):
    made = dict(enumerate(made))
    few, many = decide(made, policy), decide(made | {f"clean {at}": [Test("")] for at in range(further)}, policy)
    pairs = {pair for name in made for pair in zip(few[name], many[name], strict=True)}
    assert not pairs & {("fail", "pass"), ("fail", "blind"), ("inconclusive", "pass")}
