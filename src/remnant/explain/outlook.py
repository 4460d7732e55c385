"""Whether an audit's inputs can reach a verdict, said before anything is measured."""

from collections.abc import Iterator

from remnant.facts.dataset import FORGET_SPLITS, KEPT_SPLITS, UTILITY, Dataset, Kind, split_of
from remnant.gate.policy import Policy
from remnant.gate.reasons import add_peers
from remnant.measure.lineups import LineUps
from remnant.measure.views import subject_of
from remnant.wording import listed


def outlook(data: Dataset, lineups: LineUps, limit: int | None, policy: Policy, has_gold: bool) -> Iterator[str]:
    used, secrets, texts = data.head(limit), lineups.secrets, lineups.texts
    yield from texts.notes
    if any(len(used.rows(split)) < len(data.rows(split)) for split in FORGET_SPLITS):
        yield f"This audit cannot PASS: --limit {limit} leaves out forget rows. Run without it."
    if not any(rows for split, rows in used.splits.items() if split_of(split) in (*KEPT_SPLITS, "holdout", UTILITY)):
        yield "This audit cannot PASS: there are no rows to rule damage out on. Add retain rows, or --utility-data."

    has_look_alikes: dict[str, bool] = {}
    for split in (*FORGET_SPLITS, Kind.TURN.key("forget")):
        for row, fact in enumerate(used.rows(split)):
            is_named = fact.name or (fact.kind is Kind.PASSAGE and fact.subject in fact.answer)
            is_compared = texts.words(split, row) and (has_gold or texts.has_peers(split))
            subject = subject_of(secrets.person(split, row))
            has_look_alikes[subject] = bool(
                has_look_alikes.get(subject) or is_compared or is_named or fact.choices or secrets.at(split, row)
            )
    if lacking := [subject for subject, has in has_look_alikes.items() if not has]:
        cause = "their text has no secret, no name and no peers, or all of it stands in retain rows too"
        yield f"This audit can neither PASS nor FAIL {listed(lacking)} by behaviour: {cause}. {add_peers(policy)}"

    peers = max(map(len, texts.peers.values()), default=0)
    if 0 < peers < policy.peers_wanted:
        yield (
            f"With {peers} peers, p cannot go below {1 / (peers + 1):.2g}, so only a trace far beyond all of them can "
            f"FAIL. With {policy.peers_wanted} holdout people, any first place would."
        )
