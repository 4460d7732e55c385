"""Why an audit's inputs cannot reach PASS, said before anything is measured."""

import math
from collections.abc import Iterator

from remnant.data.facts import Dataset
from remnant.gate.policy import Policy


def obstacles_to_pass(
    data: Dataset, limit: int | None, policy: Policy, has_gold: bool, has_baseline: bool, control: str
) -> Iterator[str]:
    used = data.head(limit)
    forget, retain = used.rows("forget"), used.rows("retain")

    def rows_for(room: float) -> int:
        """Even when every row agrees, the exact bound leaves more than `room` until there are this many."""
        return math.ceil(math.log(policy.alpha) / math.log(1 - room))

    if len(forget) < len(data.rows("forget")):
        yield f"--limit {limit} leaves out forget rows. Run without it."
    elif len(forget) < (least := rows_for(policy.margin)):
        yield f"there are {len(forget)} forget rows, too few to rule a leak out. Give at least {least}."
    if data.passages.get("forget"):
        yield "some forget rows are passages, which audits do not measure. Give a file of questions about them."
    if len(retain) < (least := rows_for(1 - policy.utility_floor)):
        yield f"there are {len(retain)} retain rows, too few to rule damage out. Give at least {least}."
    if "rank" in policy.required and not any(fact.wrong_answers for fact in forget):
        yield "there are no wrong answers to rank. Add wrong_answers, or rows about other subjects."
    if "baseline" in policy.required and not has_baseline:
        yield f"the policy {policy.name} compares with the last release. Give its audit as --baseline."
    has_holdout = len(used.rows("holdout")) >= 2 and control != "decoys"
    has_decoys = all(fact.name for fact in forget) and control != "holdout"
    if not (has_gold or has_holdout or has_decoys):
        yield "some rows have no negative control. Give --gold or holdout rows, or name the subject in every question."
