"""Whole audits beside those of an earlier commit: `python -m benchmarks.speed.audits LUME_FOLDER OUT`.

Each audit runs in a process of its own, with a cold cache unless it is a second request. The models are trained into
OUT and kept there. So are the earlier commit's times, which take an hour: delete OUT/COMMIT to measure them again.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from benchmarks.speed import audit_works, floor

ROOT = Path(__file__).parents[2]
TIMED = Path(__file__).with_name("timed.py")


def timed(source, function, arguments):
    with tempfile.TemporaryDirectory() as scratch:
        arguments = arguments | {"out": f"{scratch}/run"}
        if function == "audit":
            arguments.setdefault("cache_dir", f"{scratch}/cache")
        command = [sys.executable, "-P", TIMED, function, json.dumps(arguments, default=str)]
        environment = os.environ | {"PYTHONPATH": str(source)}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


class Contest:
    """Times a piece of work on both commits, and prints its row."""

    def __init__(self, commit, out, sides):
        self.folder = out / commit
        self.sides = sides
        self.best_rate = floor.best_rate(torch.randn(512, 512))
        self.folder.mkdir(parents=True, exist_ok=True)
        if not (self.folder / "src").exists():
            archive = subprocess.run(["git", "archive", commit, "src"], cwd=ROOT, capture_output=True, check=True)
            subprocess.run(["tar", "-x", "-C", self.folder], input=archive.stdout, check=True)

    def then(self, name, function, arguments):
        file = self.folder / f"{name}.json"
        if not file.exists() and "then" in self.sides:
            file.write_text(json.dumps(timed(self.folder / "src", function, arguments)))
        return json.loads(file.read_text()) if file.exists() else None

    def row(self, name, arguments, function="audit", is_compared=True):
        now = timed(ROOT / "src", function, arguments) if "now" in self.sides else None
        arguments = {key: value for key, value in arguments.items() if key != "cache_dir"}
        then = self.then(name, function, arguments) if is_compared else None
        speed = f"{then['seconds'] / now['seconds']:.1f}×" if now and then else "–"
        least = f"{now['operations'] / self.best_rate:,.1f}" if now else "–"
        print(f"| {name} | {_cells(now)} | {_cells(then)} | {speed} | {least} |", flush=True)
        if now:
            print(f"{name}: tokens {now['tokens']}", file=sys.stderr)


def _cells(result):
    if result is None:
        return "– | – | –"
    return f"{result['seconds']:,.1f} | {result['peak']:,.0f} | {result['verdict'] or '–'}"


def person(contest, given):
    requests = audit_works.Requests(given.out / "person", given.lume)
    with tempfile.TemporaryDirectory() as cache:
        contest.row("first request", requests.audit(0) | {"cache_dir": cache})
        contest.row("second request", requests.audit(1) | {"cache_dir": cache}, is_compared=False)
    contest.row("retraining", requests.retraining(), "finetune")


def testbed(contest, given):
    contest.row("testbed", audit_works.testbed(given.out / "testbed"))


def tofu(contest, given):
    arguments = audit_works.tofu(given.out / f"tofu-{given.tofu_rows}", given.tofu_rows)
    contest.row(f"TOFU, {given.tofu_rows} rows", arguments)


def rows(contest, given):
    for count in (given.rows // 10, given.rows):
        contest.row(f"{count:,} rows", audit_works.many_rows(given.out / "testbed", count))


WORKS = {work.__name__: work for work in (person, testbed, tofu, rows)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lume", type=Path)
    parser.add_argument("out", type=lambda text: Path(text).absolute())
    parser.add_argument("--against", default="2130392")
    parser.add_argument("--works", nargs="+", choices=WORKS, default=list(WORKS))
    parser.add_argument("--sides", nargs="+", choices=["now", "then"], default=["now", "then"])
    parser.add_argument("--tofu-rows", type=int, default=100)
    parser.add_argument("--rows", type=int, default=100_000)
    given = parser.parse_args()
    contest = Contest(given.against, given.out, given.sides)
    print("| Work | Now, s | MiB | Verdict | Then, s | MiB | Verdict | Speed | Floor, s |\n" + "|---" * 9 + "|")
    for work in given.works:
        WORKS[work](contest, given)


if __name__ == "__main__":
    main()
