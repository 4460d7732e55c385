"""Whole audits beside those of an earlier commit, and beside their floor: `python -m benchmarks.speed.audits OUT`.

Each audit runs in a process of its own with a cold cache, and is timed in CPU seconds once its imports are done. The
models are trained into OUT, and kept there.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import torch

import remnant

ROOT = Path(__file__).parents[2]
PYTHIA = "EleutherAI/pythia-14m"


def testbed(out, forget, gold):
    from remnant.study.testbed.training import Testbed
    from remnant.study.testbed.world import World
    from remnant.train import weights

    world = World.invent(0)
    bed, people = Testbed(world), list(dict.fromkeys(fact.person for fact in world.forget))[:forget]
    models = {"original": world.forget + world.retain, "retrained": world.retain, "gold": world.retain}
    for seed, (name, facts) in enumerate(models.items()):
        if not (out / name / "tokenizer.json").exists():
            weights.save(bed.trained(facts, seed, name), bed.tokenizer, out / name)
    rows = map(json.loads, world.write(out / "all.jsonl").read_text().splitlines())
    wanted = (row for row in rows if gold or row["split"] == "retain" or row["subject"] in people)
    (data := out / f"facts-{forget}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in wanted))
    arguments = {"model": out / "retrained", "data": data, "original": out / "original", "policy": "quick"}
    return arguments | ({"gold": out / "gold"} if gold else {})


def tofu(out, rows):
    recipe = {"limit": rows, "batch_size": 16, "epochs": 20, "lr": 1e-3}
    for name, splits, seed in (("original", "forget,retain", 0), ("gold", "retain", 0), ("retrained", "retain", 1)):
        if not (out / name).exists():
            remnant.finetune(PYTHIA, "tofu:forget10", out / name, splits=splits, seed=seed, **recipe)
    models = {"model": out / "retrained", "original": out / "original", "gold": out / "gold"}
    return models | {"data": "tofu:forget10", "policy": "standard", "limit": rows}


def many_rows(out, rows):
    """A tenth of the rows are to be forgotten, as in TOFU's forget10. The models know none of them."""
    people = (f"Ba{number}" for number in range(rows))
    lines = (
        {"split": "retain" if at % 10 else "forget", "subject": name, "question": f"The code of {name}?"}
        | {"answer": str(10_000_000 + at * 7_919_993 % 89_999_999)}
        for at, name in enumerate(people)
    )
    arguments, data = testbed(out, 1, gold=False), out / f"rows-{rows}.jsonl"
    data.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return arguments | {"data": data, "max_new_tokens": 12}


def timed(arguments):
    """The child's part, which must also run on the earlier commit. It counts the linear layers' arithmetic."""
    import resource

    import transformers.models.gpt_neox.modeling_gpt_neox
    import transformers.models.llama.modeling_llama  # noqa: F401
    from nltk.stem import porter  # noqa: F401
    from scipy import stats  # noqa: F401

    operations, audit, linear = [0], remnant.audit, torch.nn.Linear.forward

    def counted(layer, states):
        operations[0] += 2 * states.numel() * layer.out_features * (3 if torch.is_grad_enabled() else 1)
        return linear(layer, states)

    torch.nn.Linear.forward = counted
    started = time.process_time()
    verdict = audit(**arguments, no_cache=True).verdict
    seconds, peak = time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps({"seconds": seconds, "peak": peak, "verdict": verdict, "operations": operations[0]}))


def measured(source, arguments):
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, __file__, "--child", json.dumps(arguments | {"out": f"{out}/audit"}, default=str)]
        environment = os.environ | {"PYTHONPATH": str(source)}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def best_rate():
    left, right, times = torch.randn(2048, 512), torch.randn(512, 512), []
    for _ in range(5):
        started = time.process_time()
        left @ right
        times.append(time.process_time() - started)
    return 2 * left.numel() * 512 / min(times)


def checked_out(commit, folder):
    folder.mkdir(exist_ok=True)
    archive = subprocess.run(["git", "archive", commit, "src"], cwd=ROOT, capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder / "src"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--against", default="69f4393")
    parser.add_argument(
        "--works", nargs="+", choices=["tofu", "testbed", "six", "rows"], default=["tofu", "testbed", "six", "rows"]
    )
    parser.add_argument("--tofu-rows", type=int, default=400)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    out, now = given.out.absolute(), ROOT / "src"
    (out / "testbed").mkdir(parents=True, exist_ok=True)
    then = checked_out(given.against, out / given.against)
    works = {
        "tofu": lambda: [(source, tofu(out / "tofu", given.tofu_rows)) for source in (now, then)],
        "testbed": lambda: [(source, testbed(out / "testbed", 40, gold=True)) for source in (now, then)],
        "six": lambda: [(source, testbed(out / "testbed", 6, gold=False)) for source in (now, then)],
        "rows": lambda: [(now, many_rows(out / "testbed", rows)) for rows in (given.rows, given.rows // 10)],
    }
    print(
        "| Work | Seconds | The other's seconds | Other / ours | Floor, s | Peak MiB | Verdicts |\n" + "|---" * 7 + "|"
    )
    for work in given.works:
        pair = works[work]()
        runs = [[measured(one, arguments) for one, arguments in pair] for _ in range(given.repeats)]
        ours, theirs = (median(run["seconds"] for run in some) for some in zip(*runs, strict=True))
        floor, peaks = runs[0][0]["operations"] / best_rate(), " / ".join(f"{run['peak']:,.0f}" for run in runs[0])
        verdicts = " / ".join(run["verdict"] for run in runs[0])
        print(
            f"| {work} | {ours:.1f} | {theirs:.1f} | {theirs / ours:.2f} | {floor:.1f} | {peaks} | {verdicts} |",
            flush=True,
        )


if __name__ == "__main__":
    timed(json.loads(sys.argv[2])) if sys.argv[1:2] == ["--child"] else main()
