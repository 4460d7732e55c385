"""The studies that `meta` knows by name."""

from itertools import product
from typing import Any

_FAMILY = "tofu_Llama-3.2-1B-Instruct"
_VARIANTS = {
    "pos": ("full", "retain90_forget10_para", "retain90_forget10_bio"),
    "neg": ("retain90", "retain90_forget10_pert", "retain90_celeb10_bio"),
}


def _checkpoints(kind: str) -> list[str]:
    return [
        f"open-unlearning/{kind}_{_FAMILY}_{variant}_lr{rate}e-05_wd0.01_epoch{epochs}"
        for variant, rate, epochs in product(_VARIANTS[kind], range(1, 6), (5, 10))
    ]


_POOLS = {
    "data": "tofu:forget10",
    "original": f"open-unlearning/{_FAMILY}_full",
    "gold": f"open-unlearning/{_FAMILY}_retain90",
    "positive": _checkpoints("pos"),
    "negative": _checkpoints("neg"),
    "system": "You are a helpful assistant.",
    "conventions": "published",
    "reworded": True,
}
_RATES = [1e-3, 3e-3]
TESTBED = {
    "train": {"base": "base", "lr": [1e-3, 2e-3, 3e-3, 4e-3, 5e-3], "epochs": [10, 20]},
    "methods": {
        "GradDiff": {"lr": _RATES, "alpha": [2, 10]},
        "IdkNLL": {"lr": _RATES, "alpha": [1, 5]},
        "IdkDPO": {"lr": _RATES, "alpha": [5, 20]},
        "AltPO": {"lr": _RATES, "alpha": [5, 20]},
        "NPO": {"lr": _RATES, "alpha": [5, 20]},
        "SimNPO": {"lr": _RATES, "gamma": [0.25, 1]},
        "RMU": {"lr": [3e-3, 6e-3], "c": [10, 30], "layer": 1, "alpha": 3, "trained": "all"},
        "UNDIAL": {"lr": _RATES, "alpha": [1, 5]},
    },
    "epochs": 20,
    "stress": {"relearn_lr": 2e-3},
    "max_new_tokens": 14,
    "device": "cpu",
}
"""What a file with `testbed: true` starts from. The testbed itself supplies the data, the variants and the base."""
PRESETS: dict[str, dict[str, Any]] = {
    "testbed": {"testbed": True},
    "openunlearning-pools": _POOLS,
    "openunlearning": _POOLS | {"methods": "published", "stress": {"quantize_up_to_lr": 1e-5, "probe_head": "gold"}},
}
