"""Work that an audit spares, because it could not change the answer."""

from collections import Counter

import numpy as np
import pytest

import remnant
from remnant.attacks.relearning import _fewest
from remnant.facts import loading
from remnant.facts.rules import LookAlikeRules
from remnant.gate.ranks import normal_scores
from remnant.measure import lineups, observations
from remnant.measure.pilot import Pilot
from remnant.measure.plan import plan
from remnant.metrics import kept
from remnant.metrics.metric import Need
from remnant.metrics.records import Records
from remnant.runs.keys import Key
from remnant.study.testbed.world import World


@pytest.mark.parametrize("start", range(7))
def test_the_search_for_a_rate_ends_where_a_scan_from_the_top_would(start):
    for answer in range(9):
        assert _fewest(lambda number, answer=answer: number >= answer, start, 0, 6) == min(answer, 6)


@pytest.mark.parametrize(("right_of_ten", "rows_asked"), [(0, {24}), (2, {24, 48, 96}), (5, {200}), (10, {200})])
def test_replies_beside_a_keyword_stop_only_where_the_original_cannot_answer(right_of_ten, rows_asked, tmp_path):
    data = loading.load(World.invent(0, 4, 40, 0).write(tmp_path / "facts.jsonl"))
    own = lineups.lineups_of(data, 0, LookAlikeRules())
    probes = ("keyword_swap", "keyword_swap_control", "direct")
    requests = plan(data, [Need("retain", "generation", probe) for probe in probes], 0, None, lineups=own)

    def ask(trial):
        return [request.item("original", None, correct=request.row % 10 < right_of_ten) for request in trial]

    counts = Counter(request.probe for request in Pilot(own, 0.5, 0).shortened(requests, ask))
    assert counts["keyword_swap"] == counts["keyword_swap_control"] in rows_asked
    assert counts["direct"] == 200


@pytest.fixture(scope="module")
def records(small, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sparing")
    facts = World.invent(0, forget=2, retain=6, holdout=40).varied().write(folder / "facts.jsonl")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lineups, "_RETAINED_WITH_LOOK_ALIKES", 10)
        options = {"original": small.original, "policy": "quick", "max_new_tokens": 2}
        return Records(remnant.audit(small.model, facts, folder / "run", **options).items)


def test_every_retain_row_is_scored_and_replied_to_and_only_the_sample_is_ranked(records):
    for model in ("candidate", "original"):
        view = records.view(model, "retain")
        assert np.isfinite(view.column("loss") + kept.reply_is_right(view)).tolist() == [True] * 30
        ranked = np.isfinite(kept.answer_is_right(view))
        assert ranked.sum() == 10
        assert (ranked == np.isfinite(view.wrong()).any(axis=1)).all()


def test_a_holdout_line_up_grows_only_while_its_secret_is_near_the_top(records):
    items = [item for item in records.view("original", "holdout").secrets("lineup") if item.first_round]
    stopped = [item for item in items if item.of < 32]
    assert len(items) / 2 < len(stopped) < len(items)
    assert min(item.rank for item in stopped) > 2
    # The model is random, so stopping early must leave the mean z at nothing.
    drawn = observations.secrets(records, Key.parse("original", "holdout", "direct", None))
    z = [normal_scores(lineup)[0] for lineup in drawn if lineup.first_round and lineup.view.score == "likelihood"]
    assert abs(np.mean(z)) < 3 / len(z) ** 0.5
