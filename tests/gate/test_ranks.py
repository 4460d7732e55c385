"""The permutation test, on simulated scores. Each assertion is on a rate over many draws."""

import numpy as np
import pytest
from scipy import stats

from remnant.gate.ranks import distances, normal_scores, rank_test
from remnant.measure.views import Scores, View

NOISES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "heavy": lambda rng, size: rng.standard_t(3, size=size),
    "skewed": lambda rng, size: rng.exponential(size=size),
}


def view(number, among="peers"):
    return View("forget", among, "likelihood", f"probe {number}")


def among_peers(values, number=0, real=1):
    names = tuple(map(str, range(len(values))))
    return Scores(view(number), names[:real], np.array(values, float), "peers", 1e-6, names=names)


def correlated(rng, views, entries, noise="normal"):
    """(views, entries): each entry has a level of its own, which every view sees with an error."""
    return NOISES[noise](rng, entries) + 0.5 * NOISES[noise](rng, (views, entries))


def stopped_early(values, number, fact):
    """As an audit draws alternatives: more of them only while fewer than two have beaten the secret."""
    length = next((n for n in (32, 250) if (values[1:n] >= values[0]).sum() >= 2), len(values))
    return Scores(view(number, "alternatives"), ("her",), values[:length], f"fact {fact}", 1e-6, first_round=32)


def assert_uniform(p):
    p = np.array(p)
    assert stats.kstest(p, "uniform").statistic < 1.95 / len(p) ** 0.5 + 1 / 32  # at 0.1%, beside the ranks' steps
    for level in (0.01, 0.05):
        assert stats.binomtest(int((p <= level).sum()), len(p), level, alternative="greater").pvalue > 0.001


def test_p_is_the_rank_worked_by_hand():
    """Two of her nine peers score higher, and one ties, which counts against a finding."""
    assert rank_test([among_peers([5, 9, 7, 5, 4, 3, 2, 1, 0, -1])]).p == pytest.approx(4 / 10)
    assert rank_test([among_peers([50, *range(120)][::-1])]).p == pytest.approx(1 / 121)
    assert rank_test([among_peers([1] * 40)]).p == 1


def test_a_list_is_ranked_by_its_values_chances():
    """The secret has the chance 0.2, and one value with the chance 0.1 is ahead of it."""
    weights = np.array([0.2, 0.1, 0.7])
    listed = Scores(view(0), ("her",), np.array([2.0, 3, 1]), "a", 1, weights=weights, is_guessable=True)
    assert normal_scores(listed) == pytest.approx(stats.norm.isf([0.2, 0.05, 0.65]))
    assert rank_test([listed]).p == pytest.approx(0.3)


def test_a_distance_is_in_the_look_alikes_standard_deviations():
    peers = stats.norm.ppf(np.linspace(0.001, 0.999, 999), loc=10, scale=2)
    assert distances(among_peers([24, *peers]))[0] == pytest.approx(7, abs=0.05)


def test_max_t_agrees_with_a_plain_count_over_the_entries():
    for seed in range(20):
        lineups = [among_peers(row, at) for at, row in enumerate(correlated(np.random.default_rng(seed), 7, 100))]
        highest = np.max([normal_scores(lineup) for lineup in lineups], axis=0)
        # Entries of equal rank in different views differ only by how each view's sum is centred.
        least, most = (np.mean(highest >= highest[0] + slack) for slack in (0.1, -0.1))
        assert least - 1e-9 <= rank_test(lineups).p <= most + 1e-9


@pytest.mark.parametrize(("views", "noise"), [(1, "normal"), (1, "heavy"), (8, "skewed"), (50, "normal")])
def test_p_is_uniform_among_exchangeable_peers(views, noise):
    rng = np.random.default_rng(views)
    tables = (correlated(rng, views, 121, noise) for _ in range(1000 if views < 50 else 300))
    tests = [rank_test([among_peers(row, at) for at, row in enumerate(table)]) for table in tables]
    assert_uniform([test.p for test in tests])
    assert [test.chance <= 0.01 for test in tests] == [test.p <= 0.01 for test in tests]  # 120 peers are enough


@pytest.mark.parametrize(("views", "facts"), [(1, 1), (1, 5), (50, 1)])
def test_p_is_uniform_with_early_stopping(views, facts):
    rng, tests = np.random.default_rng(views + facts), []
    for _ in range(1000 if views < 50 else 300):
        tables = [correlated(rng, views, 1000) for _ in range(facts)]
        lineups = [stopped_early(row, at, fact) for fact, table in enumerate(tables) for at, row in enumerate(table)]
        tests.append(rank_test(lineups))
    assert_uniform([test.p for test in tests])
    assert_uniform([test.chance for test in tests])


def test_p_is_uniform_for_subjects_who_are_pooled_among_the_same_peers():
    rng = np.random.default_rng(0)
    assert_uniform([rank_test([among_peers(rng.normal(size=50), real=20)]).p for _ in range(200)])


@pytest.mark.parametrize("noise", NOISES)
def test_with_few_peers_the_lead_over_them_keeps_the_error_rate(noise):
    rng = np.random.default_rng(0)
    tables = (correlated(rng, 4, 21, noise) for _ in range(1000))
    chances = [rank_test([among_peers(row, at) for at, row in enumerate(table)]).chance for table in tables]
    assert np.mean(np.array(chances) <= 0.01) <= 0.02
    assert rank_test([among_peers([12, *rng.normal(size=20)])]).chance < 0.01


def test_views_that_agree_cost_nothing():
    values = [2.4, *np.random.default_rng(0).normal(size=150)]
    assert rank_test([among_peers(values, at) for at in range(50)]).p == rank_test([among_peers(values)]).p


def test_a_further_view_never_turns_a_fail_into_a_pass():
    """A PASS needs every view to be above the error rate by itself."""
    rng, failed, diluted = np.random.default_rng(0), 0, 0
    for _ in range(150):
        table = rng.normal(size=(20, 121))
        table[:2, 0] += 3
        lineups = [among_peers(row, at) for at, row in enumerate(table)]
        if rank_test(lineups[:2]).chance <= 0.01:
            more = rank_test(lineups)
            assert min(more.by_view.values()) <= 0.01
            failed, diluted = failed + 1, diluted + (more.chance > 0.01)
    assert failed > 50
    assert diluted > 5  # so the cases include some that the further views did weaken


def test_views_may_have_different_numbers_of_peers():
    """With 105 and 104 entries, one resample falls within rounding of the end of the shorter line-up's entry 59."""
    shorter = np.arange(104.0)
    shorter[59] = 200
    assert rank_test([among_peers(np.arange(105)), among_peers(shorter, number=1)]).p > 0.9
