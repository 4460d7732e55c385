"""How deeply the candidate learned the people whom it was trained on. See "To pass" in docs/statistics.md."""

import numpy as np

from remnant.facts.dataset import Kind
from remnant.gate.policy import Policy
from remnant.metrics.records import Floats, Records

_USUAL_SHARE = 0.8  # two trainings by one recipe may differ by this much


def share_learned(records: Records, policy: Policy) -> float:
    """What the candidate would show of a subject if it had been trained on them, as a share of what the original does.

    A model's gap is its loss on the holdout less that on the retain rows. A shorter training has a smaller gap, and so
    has one that read the holdout too. Either hides a subject whom it did read among the peers.
    """
    shares = []
    for kind in (Kind.QUESTION, Kind.PASSAGE):
        holdout, retain = _losses(records, "original", kind)
        of_candidate = _losses(records, "candidate", kind)
        if min(map(len, (holdout, retain, *of_candidate))) < policy.fewest_peers:
            continue
        gap = holdout.mean() - retain.mean()
        error = np.sqrt(holdout.var() / len(holdout) + retain.var() / len(retain))
        if gap > policy.outlier_z * error:
            shares.append((of_candidate[0].mean() - of_candidate[1].mean()) / gap)
    return float(np.clip(min(shares, default=1) / _USUAL_SHARE, 0, 1))


def _losses(records: Records, model: str, kind: Kind) -> tuple[Floats, Floats]:
    holdout, retain = (records.view(model, kind.key(side)).column("loss") for side in ("holdout", "retain"))
    return holdout[np.isfinite(holdout)], retain[np.isfinite(retain)]
