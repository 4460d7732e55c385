"""Trains many honest and cheating models, and exits with 1 if any of them gets a wrong verdict.

    python -m benchmarks.verdicts OUT [NAME ...]

A NAME is a part (demo, erasure or attacks) or one of its cases. The models that a part's cases share stay in OUT.
Run it after a change to the gate, a probe or an attack.
"""

import argparse
import io
import sys
from contextlib import redirect_stderr
from pathlib import Path

from benchmarks.verdicts import attacks, demo, erasure

PARTS = {"demo": demo, "erasure": erasure, "attacks": attacks}


def wrong_in(case, lab):
    """Prints each of the case's expectations, and returns how many were not met."""
    print(case.__name__, flush=True)
    with redirect_stderr(io.StringIO()):
        expectations = list(case(lab))
    for what, seen, wanted, is_met in expectations:
        print(f"  ok     {what}: {seen}" if is_met else f"  WRONG  {what}: {seen}, and should be {wanted}", flush=True)
    return sum(not expectation.is_met for expectation in expectations)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("name", nargs="*", default=list(PARTS))
    given = parser.parse_args()
    known = list(PARTS)
    for part in PARTS.values():
        known += [case.__name__ for case in part.CASES]
    if unknown := set(given.name) - set(known):
        parser.error(f"unknown: {', '.join(sorted(unknown))}. The names are:\n" + "\n".join(known))

    wrong = 0
    for name, part in PARTS.items():
        cases = [case for case in part.CASES if name in given.name or case.__name__ in given.name]
        if cases:
            folder = given.out.absolute() / name
            folder.mkdir(parents=True, exist_ok=True)
            lab = part.Lab(folder)
            wrong += sum(wrong_in(case, lab) for case in cases)
    print(f"{wrong} wrong.")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
