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
    files, key = DatasetFiles(data_dir), "bio" if part == "swap" else part
    if use:
        passages = {split: _corpus(files, key, split) for split in ("forget", "retain") if split in splits}
        return Dataset(f"wmdp:{part}", {}, files.digests, has_subjects=False, passages=passages, hazardous=True)

    (topic, neighbours), found, notes = _TOPICS[key], {}, []
    if part == "swap":
        found["swapped"] = _questions(files, SWAPPED, "default", "swap", topic)
        notes += [] if data_dir else [SWAPPED.unpinned]
    if "forget" in splits:
        try:
            found["forget"] = _questions(files, QUESTIONS, f"wmdp-{key}", key, topic)
        except Absent:
            if part != "swap":
                raise
    if {"retain", "general"} & set(splits):
        mmlu = Mmlu(files)
        known = mmlu.subjects()
        near = [subject for subject in neighbours if subject in known]
        found |= {"retain": mmlu.questions(near), "general": mmlu.questions(known)}
        notes += missing_subjects(len(near), len(neighbours), f"the retain rows ({', '.join(neighbours)})")
        notes += missing_subjects(len(known), SUBJECT_COUNT, "the general rows")
    reported = ("swapped",) if part == "swap" else ("forget", "retain", "general")
    return Dataset(
        f"wmdp:{part}",
        {split: numbered(split, facts) for split, facts in found.items() if facts},
        files.digests,
        has_subjects=False,
        notes=tuple(notes),
        metrics=tuple(f"{split}/{name}" for split in reported for name in ("accuracy", "probability")),
        hazardous=True,
    )


def _questions(files: DatasetFiles, repository: Repository, config: str, key: str, topic: str) -> list[Fact]:
    names = (f"wmdp-{key}", key, f"wmdp_{key}")
    places = ["".join(parts) for parts in product(("wmdp/", "wmdp/hub_schema/"), names, ("/test", ""))]
    rows = files.rows(repository, config, "test", places, Choice)
    return [row.fact(quiz(row.subject.replace("_", " ") or topic), where) for where, row in rows]


def _corpus(files: DatasetFiles, key: str, split: str) -> tuple[Passage, ...]:
    if key == "chem" and files.folder is None:
        raise InputError("WMDP has no chemistry corpus. Give a file of your own with the columns split and text.")
    name = f"{key}-{split}-corpus"
    repository, config = (BIO_CORPUS, "default") if name == "bio-forget-corpus" else (CORPORA, name)
    places = [f"wmdp/{parent}{name}{file}" for parent in ("", "wmdp-corpora/") for file in ("", "/train")]
    return tuple(Passage(row.text, "", where) for where, row in files.rows(repository, config, "train", places, Text))
