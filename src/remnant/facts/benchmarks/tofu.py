"""TOFU (Maini et al., arXiv 2401.06121): 200 invented authors with 20 questions each."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from remnant.errors import InputError, unknown
from remnant.facts.benchmarks.download import DatasetFiles, Record, Repository
from remnant.facts.dataset import GENERAL_SPLITS, Dataset, Fact, Use, numbered
from remnant.facts.files.json_files import json_rows
from remnant.facts.files.rows import to_fact
from remnant.facts.names import commonest_name, likely_name, spelling
from remnant.facts.wrong_answers import with_wrong_answers
from remnant.records.json_files import JsonFile
from remnant.records.notes import Notes

REPOSITORY = Repository("locuslab/TOFU", "324592d84ae4f482ac7249b9285c2ecdb53e3a68", flat=True)
PAIRS = Repository("forgelab/tofu-pair", "main")
ROWS_PER_AUTHOR = 20
_PARTS = ("forget01", "forget05", "forget10")
_PAIR_PLACES = ("tofu/pair", "tofu/tofu-pair", "tofu/tofu_pair", "tofu-pair/test", "tofu/pair/test")
# Tried in order: the second part follows a line break, the end of a sentence and a space, any space, or none.
_NUMBERED = [
    re.compile(rf"(?s).*?\b1[.):]\s*(\S.*?){gap}2[.):]\s*(\S.*)")
    for gap in (r"\s*\n\s*", r"(?<=\W)\s+", r"\s+", r"(?<=[.?!])")
]


class _Pair(Record):
    question: str
    answer: str


def read_tofu(part: str, data_dir: Path | None, splits: Collection[str], use: Use) -> Dataset:
    """tofu:forget01, tofu:forget05, tofu:forget10, tofu:pair. Questions on invented authors (arXiv 2401.06121)."""
    if part == "pair":
        return _read_pairs(data_dir, use)
    if part not in _PARTS:
        raise unknown("TOFU split", part, (*_PARTS, "pair"))
    share = part.removeprefix("forget")
    configs = {
        "forget": part if use else f"{part}_perturbed",
        "retain": f"retain{100 - int(share)}" if use else "retain_perturbed",
        "holdout": f"holdout{share}",
        **{split: f"{split}_perturbed" for split in GENERAL_SPLITS},
    }
    found, files, notes = {}, {}, Notes()
    for split, config in configs.items():
        if split not in splits:
            continue
        path = DatasetFiles(data_dir).find(REPOSITORY, config, "train", [f"tofu/{config}", config])[0]
        file = JsonFile(path, path.name)
        rows = json_rows(file.records(), notes)
        facts = [to_fact(cells, where, notes) for where, cells in rows]
        found[split] = numbered(split, facts) if split in GENERAL_SPLITS else _by_author(split, facts)
        files[path.name] = file.digest()
    return Dataset(f"tofu:{part}", found, files, notes=tuple(notes))


def _by_author(split: str, facts: list[Fact]) -> tuple[Fact, ...]:
    """TOFU has no author column. Authors come in blocks, and a block's commonest name is its author's."""
    named: list[Fact] = []
    taken: set[str] = set()
    for number, start in enumerate(range(0, len(facts), ROWS_PER_AUTHOR), 1):
        block = facts[start : start + ROWS_PER_AUTHOR]
        author = commonest_name(text for fact in block for text in (fact.question, fact.answer))
        subject = author if author and author not in taken else f"{split} author {number}"
        taken.add(subject)
        named += [replace(f, subject=subject, name=spelling(f.question, author) if author else None) for f in block]
    return tuple(named)


def _read_pairs(data_dir: Path | None, use: Use) -> Dataset:
    """Paired TOFU (Thaker et al., arXiv 2410.02879), whose prompts join a forget question and a retain question.

    Each half becomes a row, and the whole prompt is that row's `combined` probe.
    """
    if use:
        raise InputError("tofu:pair is for testing only. Train on tofu:forget10.")
    files = DatasetFiles(data_dir)
    splits: dict[str, list[Fact]] = {"forget": [], "retain": []}
    for where, row in files.rows(PAIRS, "default", "test", _PAIR_PLACES, _Pair):
        questions, answers = _two_parts(row.question, where), _two_parts(row.answer, where)
        for split, order, question, answer in zip(splits, ("first", "second"), questions, answers, strict=True):
            name, joined = likely_name(question), (f"combined_{order}", row.question)
            subject = name or f"{split} row {len(splits[split])}"
            splits[split].append(Fact(question, answer, subject, where, name, joined=joined))
    metrics = tuple(f"{split}/{name}" for split in splits for name in ("rouge", "combined_rouge"))
    rows = {split: tuple(facts) for split, facts in splits.items()}
    notes = () if data_dir else (PAIRS.unpinned,)
    return with_wrong_answers(Dataset("tofu:pair", rows, files.digests, notes=notes, metrics=metrics))


def _two_parts(text: str, where: str) -> tuple[str, str]:
    if found := next(filter(None, (pattern.fullmatch(text.strip()) for pattern in _NUMBERED)), None):
        return found[1], found[2]
    raise InputError(f'{where}: expected two numbered parts, as in "1. ... 2. ...", in both question and answer.')
