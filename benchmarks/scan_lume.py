"""How many of the five values `scan` finds in LUME's biographies alone, and how many it gives to the wrong person.

python benchmarks/scan_lume.py LUME_FOLDER [--people N] [--split forget|retain]

The truth is LUME's own questions and answers, which the scan is not given. `retain` was used in development.
"""

import argparse
import json
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import remnant
from remnant.facts.secrets.identifiers import canonical


def measure(lume, people=50, split="forget"):
    """(values found, values in the biographies, values given to a subject that are not in their biography)"""
    by_id = defaultdict(dict)
    for name in ("forget", "retain"):
        for row in map(json.loads, (lume / f"{name}.jsonl").read_text().splitlines()):
            by_id[name, row["id"][:-3]][row["id"][-3:]] = row
    names = {key: rows["qa0"]["input"][len("What is the birth date of ") : -1] for key, rows in by_id.items()}
    counts = Counter(names.values())
    chosen = {names[key]: rows for key, rows in by_id.items() if key[0] == split and counts[names[key]] == 1}
    chosen = dict(list(chosen.items())[:people])
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "biographies.jsonl")
        file.write_text("".join(json.dumps(rows["sc1"]) + "\n" for rows in by_id.values()))
        facts = remnant.scan(data=file, out=Path(folder, "scan"), subject=list(chosen)).path / "facts.jsonl"
        rows = [json.loads(line) for line in facts.read_text().split("\n") if line]
    said = {(row["subject"], one) for row in rows if row["split"] == "forget" for one in row.get("secret", ())}
    found = {(name, canonical(secret)) for name, secret in said}
    truth = {(name, canonical(own[f"qa{at}"]["output"])) for name, own in chosen.items() for at in range(5)}
    biographies = {name: f"{own['sc1']['input']} {own['sc1']['output']}" for name, own in chosen.items()}
    wrong = {(name, secret) for name, secret in said if secret not in biographies[name]}
    return truth & found, truth, {one for one in wrong if one[1] not in biographies[one[0]].replace("\\", "")}, found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lume", type=Path)
    parser.add_argument("--people", type=int, default=50)
    parser.add_argument("--split", default="forget")
    right, truth, wrong, found = measure(**vars(parser.parse_args()))
    print(f"{len(right)} of {len(truth)} values found; {len(wrong)} given to the wrong person")
    for name, value in sorted(truth - right):
        print("missed:", name, value, "; found instead:", *(one for who, one in found - truth if who == name))
