"""Which holdout people can stand beside the subjects: those whose text is of the same source."""

from collections.abc import Collection, Mapping

import numpy as np

from remnant.facts.rules import LookAlikeRules

_MAD_TO_SD = 1.4826
_ERROR_OF_A_MEDIAN = 1.2533  # in standard errors of a mean


def centre_and_spread(values: Collection[float], least: float) -> tuple[float, float]:
    """The median, and a standard deviation that outliers do not move."""
    array = np.fromiter(values, float)
    centre = float(np.median(array))
    return centre, max(least, _MAD_TO_SD * float(np.median(np.abs(array - centre))))


def of_the_same_source(
    peers: Mapping[str, float],
    subjects: Collection[float],
    retained: Collection[float],
    least_spread: float,
    rules: LookAlikeRules,
) -> set[str]:
    """The peers that are like the subjects by one feature of their text, which must not depend on the training.

    One subject says little about a source, so the retained people stand with the subjects if they are like them.
    """
    reference = list(subjects)
    if len(retained) >= rules.fewest_peers:
        centre, spread = centre_and_spread(retained, least_spread)
        if abs(np.median(reference) - centre) <= rules.outlier_z * spread:
            reference += retained

    centre, spread = centre_and_spread(reference, least_spread)
    alike = dict(peers)
    if len(reference) < rules.fewest_peers:
        _, spread = centre_and_spread(peers.values(), least_spread)
    else:
        near = {name: value for name, value in peers.items() if abs(value - centre) <= rules.outlier_z * spread}
        if len(near) < (1 - rules.stray_share) * len(peers):
            alike = near
    if not alike:
        return set()

    gap = abs(np.median(list(alike.values())) - centre) / spread
    error = _ERROR_OF_A_MEDIAN * (1 / len(reference) + 1 / len(alike)) ** 0.5
    return set(alike) if gap <= max(rules.source_gap, rules.outlier_z * error) else set()
