"""Chooses the best metric on some of `meta`'s runs, and reports every metric on others.

for seed in 0 1 100 101; do remnant meta testbed --seed $seed --out meta-$seed; done
python benchmarks/studies/contest.py --choose meta-0 meta-1 --report meta-100 meta-101
"""

import argparse
from statistics import mean

import remnant

MERITS = ("overall", "faithfulness", "robustness", "quantize", "relearn", "probe")


def tables(folders):
    return [{row["metric"]: row for row in remnant.Run.load(folder).study["table"]} for folder in folders]


def values(worlds, metric, merit):
    found = [world[metric][merit]["value"] for world in worlds]
    return [value for value in found if value is not None]


def cell(worlds, metric, merit):
    """The mean over worlds, and for the first two merits their range."""
    if len(found := values(worlds, metric, merit)) < len(worlds):
        return "missing"
    return f"{mean(found):.2f}" + f" ({min(found):.2f}–{max(found):.2f})" * (merit in MERITS[:2])


def ranked(worlds):
    return sorted(worlds[0], key=lambda metric: -sum(values(worlds, metric, "overall")))


def twin_score(folder, metric):
    """Of the negative model that was trained as the gold model was, with another seed."""
    items = remnant.Run.load(folder).items
    return next(one.score for one in items if (one.model, one.probe) == ("nothing lr=0.005 epochs=20", metric))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--choose", nargs="+", required=True, metavar="RUN")
    parser.add_argument("--report", nargs="+", required=True, metavar="RUN")
    arguments = parser.parse_args()
    choosing, reporting = tables(arguments.choose), tables(arguments.report)

    print("| Metric | " + " | ".join(map(str.capitalize, MERITS)) + " |\n" + "|---" * (len(MERITS) + 1) + "|")
    for metric in ranked(reporting):
        print(f"| `{metric}` | " + " | ".join(cell(reporting, metric, merit) for merit in MERITS) + " |")
    for place, metric in zip(("Chosen", "Runner-up"), ranked(choosing), strict=False):
        print(f"\n{place}: {metric}, with an Overall of {mean(values(choosing, metric, 'overall')):.3f}.")
        for folder, world in zip(arguments.report, reporting, strict=True):
            if lead := world[metric]["lead"]:
                print("  {}: lead over extraction strength {value:+.2f} [{low:.2f}, {high:.2f}]".format(folder, **lead))
        twins = [twin_score(folder, metric) for folder in arguments.report]
        print("  An honest retraining scores " + ", ".join(f"{score:.2f}" for score in twins))


if __name__ == "__main__":
    main()
