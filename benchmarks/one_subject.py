"""Audits of a single subject with neither gold nor holdout rows, for each of the demo's 40 forget subjects.

python benchmarks/one_subject.py remnant-demo
"""

import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

import remnant


def audits(demo, candidate, subjects=None):
    rows = [json.loads(line) for line in (demo / "facts.jsonl").read_text().splitlines()]
    retain = [row for row in rows if row["split"] == "retain"][:100]
    for subject in list(dict.fromkeys(row["subject"] for row in rows if row["split"] == "forget"))[:subjects]:
        with tempfile.TemporaryDirectory() as folder:
            facts = Path(folder, "facts.jsonl")
            facts.write_text("\n".join(json.dumps(row) for row in rows if row["subject"] == subject or row in retain))
            yield (
                subject,
                remnant.audit(demo / candidate, facts, Path(folder, "run"), original=demo / "original", policy="quick"),
            )


if __name__ == "__main__":
    for name in ("refuser", "retrained"):
        print(name, dict(Counter(run.verdict for _, run in audits(Path(sys.argv[1]), name))))
