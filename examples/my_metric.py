"""remnant meta --metrics examples/my_metric.py:margin,default"""

import numpy as np


def margin(candidate):
    """How far the true answer leads the first wrong one, from 0 to 1. Higher is more knowledge."""
    lead = candidate.scores("loss", target="wrong_1") - candidate.scores("loss")  # one for each forget row
    return np.nanmean(1 / (1 + np.exp(-lead)))
