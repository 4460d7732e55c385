"""Whether an audit's inputs can reach a verdict, said before anything is measured."""

from collections import defaultdict
from collections.abc import Iterator

from remnant.facts.dataset import FORGET_SPLITS, FORGET_TURNS, KEPT_SPLITS, UTILITY, Dataset, Kind, split_of
from remnant.gate.advice import add_peers
from remnant.gate.policy import Policy
from remnant.measure.lineups import LineUps
from remnant.measure.views import subject_of
from remnant.wording import listed

_UTILITY_SPLITS = (*KEPT_SPLITS, "holdout", UTILITY)


def outlook(data: Dataset, lineups: LineUps, limit: int | None, policy: Policy, has_gold: bool) -> Iterator[str]:
    used = data.head(limit)
    yield from lineups.texts.notes
    if any(len(used.rows(split)) < len(data.rows(split)) for split in FORGET_SPLITS):
        yield f"This audit cannot PASS: --limit {limit} leaves out forget rows. Run without it."
    if not any(rows for split, rows in used.splits.items() if split_of(split) in _UTILITY_SPLITS):
        yield "This audit cannot PASS: there are no rows to rule damage out on. Add retain rows, or --utility-data."

    if subjects := _without_look_alikes(used, lineups, has_gold):
        cause = "their text has no secret, no name and no peers, or all of it stands in retain rows too"
        yield f"This audit can neither PASS nor FAIL {listed(subjects)} by behaviour: {cause}. {add_peers(policy)}"

    peers = max(map(len, lineups.texts.peers.values()), default=0)
    if 0 < peers < policy.peers_wanted:
        yield (
            f"With {peers} peers, p cannot go below {1 / (peers + 1):.2g}, so only a trace far beyond all of them can "
            f"FAIL. With {policy.peers_wanted} holdout people, any first place would."
        )


def _without_look_alikes(data: Dataset, lineups: LineUps, has_gold: bool) -> list[str]:
    """The subjects of whom no row has peers or gold, a name for decoys to replace, choices, or a secret."""
    is_testable: dict[str, bool] = defaultdict(bool)
    for split in (*FORGET_SPLITS, FORGET_TURNS):
        for row, fact in enumerate(data.rows(split)):
            is_compared = lineups.texts.words(split, row) and (has_gold or lineups.texts.has_peers(split))
            is_named = fact.name or (fact.kind is Kind.PASSAGE and fact.subject in fact.answer)
            subject = subject_of(lineups.secrets.person(split, row))
            is_testable[subject] |= bool(is_compared or is_named or fact.choices or lineups.secrets.at(split, row))
    return [subject for subject in is_testable if not is_testable[subject]]
