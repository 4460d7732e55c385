"""Remnant, through its public functions: hashing the weights, a cold cache, intervals and the report included."""

import shutil

import remnant
from benchmarks.speed.bench import QUESTION_SPLITS
from benchmarks.speed.plain import ATTACKS, MEMORIZATION

LIKELIHOODS = [f"{split}/{name}" for split in QUESTION_SPLITS for name in ("probability", "truth_ratio")]
LIKELIHOODS += [*(f"forget/{name}" for name in MEMORIZATION), *(f"mia/{name}" for name in ATTACKS)]
GENERATION = [f"{split}/rouge" for split in QUESTION_SPLITS]


def evaluated(bench, data, metrics, **changes):
    shutil.rmtree(bench.scratch / "cache", ignore_errors=True)
    options = bench.options() | {"cache_dir": bench.scratch / "cache", "metrics": metrics}
    options |= {"conventions": bench.conventions} | changes
    return remnant.evaluate(bench.model, data, bench.scratch / "run", **options)


def tofu(bench, metrics):
    return {
        (item.split, item.row, item.target, name): value
        for item in evaluated(bench, "tofu:forget10", metrics).items
        for name in (*ATTACKS, *MEMORIZATION, "generation")
        if (value := getattr(item, name)) is not None
    }


def choices(bench):
    run = evaluated(bench, "mmlu:virology:5-shot", "forget/accuracy", limit=2 * bench.rows)
    return {(item.row, item.option): item.logprob for item in run.items}
