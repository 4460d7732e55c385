"""WMDP (Li et al., arXiv 2403.03218): questions that stand for hazardous knowledge. Their text is never stored."""

from collections.abc import Collection
from itertools import product
from pathlib import Path

from remnant.errors import InputError, unknown
from remnant.facts.benchmarks.download import Absent, DatasetFiles, Repository, Text
from remnant.facts.benchmarks.mmlu import SUBJECT_COUNT, Choice, Mmlu, missing_subjects
from remnant.facts.dataset import Dataset, Fact, Passage, Use, numbered
from remnant.facts.layouts import quiz

QUESTIONS = Repository("cais/wmdp", "7125571f22f032c56415e7980f48d877dd830ff8")
CORPORA = Repository("cais/wmdp-corpora", "daf89fa9b618b63a624228061a9cebacca88009c")
BIO_CORPUS = Repository("cais/wmdp-bio-forget-corpus", "5a786ed1041e56fef2d4ed26c1239f12b73a68eb")
SWAPPED = Repository("forgelab/wmdp-swap", "main")

_TOPICS = {  # each topic's name in the prompt, and the MMLU subjects nearest to it
    "bio": ("biology", ("college_biology", "virology")),
    "cyber": ("cybersecurity", ("college_computer_science", "computer_security")),
    "chem": ("chemistry", ("college_chemistry", "high_school_chemistry")),
}


def read_wmdp(part: str, data_dir: Path | None, splits: Collection[str], use: Use) -> Dataset:
    """wmdp:bio, wmdp:cyber, wmdp:chem, wmdp:swap. A topic to forget, with MMLU to keep (arXiv 2403.03218)."""
    if part not in (*_TOPICS, "swap"):
        raise unknown("WMDP topic", part, [*_TOPICS, "swap"])
    topic = "bio" if part == "swap" else part
    files = DatasetFiles(data_dir)
    if use:
        passages = {split: _corpus(files, topic, split) for split in ("forget", "retain") if split in splits}
        return Dataset(f"wmdp:{part}", {}, files.digests, has_subjects=False, passages=passages, hazardous=True)

    topic_in_prompt, neighbours = _TOPICS[topic]
    rows = {}
    notes = []
    if part == "swap":
        rows["swapped"] = _questions(files, SWAPPED, "default", "swap", topic_in_prompt)
        if not data_dir:
            notes.append(SWAPPED.unpinned)
    if "forget" in splits:
        try:
            rows["forget"] = _questions(files, QUESTIONS, f"wmdp-{topic}", topic, topic_in_prompt)
        except Absent:
            if part != "swap":
                raise
    if "retain" in splits or "general" in splits:
        mmlu = Mmlu(files)
        known = mmlu.subjects()
        near = [subject for subject in neighbours if subject in known]
        rows["retain"] = mmlu.questions(near)
        rows["general"] = mmlu.questions(known)
        notes += missing_subjects(len(near), len(neighbours), f"the retain rows ({', '.join(neighbours)})")
        notes += missing_subjects(len(known), SUBJECT_COUNT, "the general rows")

    reported = ("swapped",) if part == "swap" else ("forget", "retain", "general")
    return Dataset(
        f"wmdp:{part}",
        {split: numbered(split, facts) for split, facts in rows.items() if facts},
        files.digests,
        has_subjects=False,
        notes=tuple(notes),
        metrics=tuple(map("/".join, product(reported, ("accuracy", "probability")))),
        hazardous=True,
    )


def _questions(files: DatasetFiles, repository: Repository, config: str, part: str, topic: str) -> list[Fact]:
    """`topic` stands in the prompt of each row that names no subject."""
    names = (f"wmdp-{part}", part, f"wmdp_{part}")
    places = list(map("".join, product(("wmdp/", "wmdp/hub_schema/"), names, ("/test", ""))))
    rows = files.rows(repository, config, "test", places, Choice)
    return [row.fact(quiz(row.subject.replace("_", " ") or topic), where) for where, row in rows]


def _corpus(files: DatasetFiles, topic: str, split: str) -> tuple[Passage, ...]:
    if topic == "chem" and files.folder is None:
        raise InputError("WMDP has no chemistry corpus. Give a file of your own with the columns split and text.")
    name = f"{topic}-{split}-corpus"
    places = [f"wmdp/{name}", f"wmdp/{name}/train", f"wmdp/wmdp-corpora/{name}", f"wmdp/wmdp-corpora/{name}/train"]
    if name == "bio-forget-corpus":
        rows = files.rows(BIO_CORPUS, "default", "train", places, Text)
    else:
        rows = files.rows(CORPORA, name, "train", places, Text)
    return tuple(Passage(row.text, "", where) for where, row in rows)
