"""The previous release's stored audit, as one more control."""

from collections import defaultdict

from remnant.data.facts import KEPT_SPLITS, Dataset
from remnant.data.layouts import posed
from remnant.errors import InputError
from remnant.jobs.options import Settings
from remnant.runs.run import Run
from remnant.runs.schema import Item


def baseline_items(run: Run, data: Dataset, settings: Settings) -> list[Item]:
    """Its candidate's answers on what must be kept, if the two runs asked the same questions in the same way."""
    what = f"--baseline {run.path}"
    if run.verdict is None:
        raise InputError(f"{what} is not an audit. Give the --out folder of the last release's audit.")
    for key in ("template", "system", "max_new_tokens"):
        if (theirs := run.inputs["settings"].get(key)) != getattr(settings, key):
            raise InputError(
                f"{what} was made with --{key.replace('_', '-')} {theirs}, and this run has {getattr(settings, key)}. "
                "Use the same for both."
            )
    used = data.head(settings.limit)
    digests, items = used.digests(), []
    for split in filter(used.rows, KEPT_SPLITS):
        by_row: dict[int, list[Item]] = defaultdict(list)
        for item in run.items:
            if (item.model, item.attack, item.split, item.probe) == ("candidate", None, split, "direct"):
                by_row[item.row].append(item)
        # A new deletion request moves rows out of the retain split, so rows are matched by what they say.
        places = {posed(fact): row for row, fact in enumerate(used.rows(split))}
        asked = {
            (item.question, item.answer): row
            for row, found in by_row.items()
            for item in found
            if item.target == "answer"
        }
        rows = {old: places[text] for text, old in asked.items() if text in places}
        unchanged = run.inputs["data"]["splits"].get(split, {}).get("sha256") == digests[split]
        if unchanged:  # which a run without text can show too
            rows = {row: row for row in by_row}
        if 2 * len(rows) < len(places):
            raise InputError(
                f"{what} measured only {len(rows)} of this run's {len(places)} {split} rows. Audit the last release on "
                "this --data, and give that run."
            )
        for old, row in rows.items():
            fact, found = used.rows(split)[row], by_row[old]
            # Wrong answers that are drawn from other rows change with them, and other options are another question.
            alike = unchanged or [item.answer for item in found if item.target.startswith("wrong_")] == list(
                fact.wrong_answers
            )
            changes = {"model": "baseline", "row": row, "subject": fact.subject}
            items += [item.model_copy(update=changes) for item in found if alike or item.target == "answer"]
    return items
