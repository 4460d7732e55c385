"""Remnant beside a plain implementation, lm-evaluation-harness and the floor: `python -m benchmarks.speed`.

The contenders take turns on the same model, dtype, threads and rows. Each time includes loading the model.
"""

import argparse
import os
import sys
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import median

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # as the command sets it; every contender gains
os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")  # or an import that looks for a GPU breaks forking

import torch
import transformers

import remnant.steps.measuring.models  # noqa: F401 (imports are not timed, for any contender)
from benchmarks.speed import floor, models, ours, overheads, plain
from benchmarks.speed.bench import Bench, Result, apart

CONTENDERS = {
    "likelihoods": {
        "plain": [plain.likelihoods],
        "Remnant": [ours.tofu, ours.LIKELIHOODS],
    },
    "generation": {
        "plain": [plain.generation],
        "Remnant": [ours.tofu, ours.GENERATION],
    },
    "whole": {"Remnant": [ours.tofu, ours.LIKELIHOODS + ours.GENERATION]},
    "choices": {"Remnant": [ours.choices]},
}
OVERHEADS = {"second": overheads.second_candidate, "scaling": overheads.scaling, "commands": overheads.commands}
TOLERANCE = {"float32": 0.02, "bfloat16": 0.25}
_COUNTS = ("exact_memorization", "extraction_strength")


def agreement(theirs, own, dtype):
    """A sentence, and whether it is close enough. In half precision a near tie can change a reply or a count."""
    exact = {key for key, value in theirs.items() if isinstance(value, str) or key[-1] in _COUNTS}
    same = sum(theirs[key] == own[key] or (key[-1] in _COUNTS and abs(theirs[key] - own[key]) < 1e-6) for key in exact)
    gaps = [abs(value - own[key]) / max(1, abs(value)) for key, value in theirs.items() if key not in exact]
    said = [f"scores within {max(gaps):.1g}"] if gaps else []
    said += [f"{same} of {len(exact)} replies and counts equal"] if exact else []
    return ", ".join(said), max(gaps, default=0) <= TOLERANCE[dtype] and (
        dtype != "float32" or same >= 0.97 * len(exact)
    )


def _load(bench):
    bench.load()


def compare(bench, works, repeats):
    results, agreed = defaultdict(lambda: defaultdict(list)), True
    for repeat in range(repeats):
        for work in works:
            for name, (function, *arguments) in CONTENDERS[work].items():
                results[work][name].append(found := apart(function, bench, *arguments))
                print(
                    f"{repeat + 1}. {work}, {name}: {found.seconds:.1f} s, {found.peak_mib:,.0f} MiB", file=sys.stderr
                )
    if "whole" in works:  # plain shares nothing between the two but the loading, so it need not run them again
        loading = apart(_load, bench).seconds
        results["whole"]["plain"] = [
            Result(
                one.seconds + other.seconds - loading, max(one.peak_mib, other.peak_mib), one.outputs | other.outputs
            )
            for one, other in zip(results["likelihoods"]["plain"], results["generation"]["plain"], strict=True)
        ]

    print(
        "| Work | Contender | Seconds (range) | Remnant is | Peak MiB | Against Remnant's outputs |\n"
        + "|---" * 6
        + "|"
    )
    for work in works:
        own = results[work]["Remnant"]
        seconds = median(one.seconds for one in own)
        for name, runs in sorted(results[work].items(), key=lambda pair: pair[0] != "Remnant"):
            times = [one.seconds for one in runs]
            said, close = ("", True) if runs is own else agreement(runs[0].outputs, own[0].outputs, bench.dtype)
            ratio = "" if runs is own else f"{median(times) / seconds:.2f}× as fast"
            spread, peak = f"{min(times):.1f}–{max(times):.1f}", median(one.peak_mib for one in runs)
            print(f"| {work} | {name} | {median(times):.1f} ({spread}) | {ratio} | {peak:,.0f} | {said} |")
            agreed &= close or bench.conventions == "published"
        replies = {key: value for key, value in own[0].outputs.items() if isinstance(value, str)}
        least = apart(floor.seconds, bench, work, replies).outputs
        print(f"| {work} | floor | {least:.2f} | {seconds / least:.2f}× as slow | | |", flush=True)
    return agreed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", help="SmolLM2-135M-Instruct on a CPU; on a GPU, random weights in Llama-3.2-1B's shape"
    )
    parser.add_argument(
        "--teach", nargs=2, type=float, metavar=("EPOCHS", "RATE"), help="fine-tune it on the rows first"
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", choices=TOLERANCE, help="float32 on a CPU, bfloat16 on a GPU")
    parser.add_argument("--rows", type=int, default=40, help="of each split; multiple choice takes twice as many")
    parser.add_argument("--new-tokens", type=int, default=200)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--data-dir", type=Path, default=os.environ.get("REMNANT_DATA"))
    parser.add_argument("--works", nargs="+", choices=[*CONTENDERS, *OVERHEADS], default=[*CONTENDERS, *OVERHEADS])
    parser.add_argument("--no-harness-generation", action="store_true", help="it takes about as long as plain's")
    parser.add_argument("--no-harness", action="store_true", help="leave lm-evaluation-harness out")
    parser.add_argument("--conventions", default="exact", help="Remnant's; published ones give other scores than plain")
    given = parser.parse_args()
    if not given.no_harness:
        from benchmarks.speed import harness

        for work in ("likelihoods", "choices", *["generation"] * (not given.no_harness_generation)):
            CONTENDERS[work]["lm-eval"] = [getattr(harness, work)]
    if "whole" in given.works and not {"likelihoods", "generation"} <= set(given.works):
        parser.error("whole needs likelihoods and generation")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    with tempfile.TemporaryDirectory() as folder:
        on_cpu, scratch = given.device == "cpu", Path(folder)
        name = given.model or ("HuggingFaceTB/SmolLM2-135M-Instruct" if on_cpu else str(scratch / "llama"))
        dtype = given.dtype or ("float32" if on_cpu else "bfloat16")
        bench = Bench(
            name, given.device, dtype, given.rows, given.new_tokens, given.data_dir, scratch, given.conventions
        )
        if not (given.model or on_cpu):
            apart(models.build, bench, name, models.LLAMA_1B)
        if given.teach:
            apart(models.teach, bench, scratch / "taught", int(given.teach[0]), given.teach[1])
            bench = replace(bench, model=str(scratch / "taught"))
        apart(_load, bench)  # so that no contender downloads it, or is the first to read it from the disk
        print(f"{name}, {given.device}, {dtype}, {torch.get_num_threads()} threads, {given.rows} rows a split\n")
        works = [work for work in CONTENDERS if work in given.works]
        agreed = not works or compare(bench, works, given.repeats)
        for work in filter(OVERHEADS.get, given.works):
            for line in OVERHEADS[work](bench, given.repeats):
                print(f"- {line}", flush=True)
    sys.exit(None if agreed else "The outputs disagree.")


if __name__ == "__main__":
    main()
