"""TOFU (Maini et al., arXiv 2401.06121): 200 invented authors with 20 questions each."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from remnant.errors import InputError, unknown
from remnant.facts.benchmarks.download import DatasetFiles, Repository, Row
from remnant.facts.dataset import GENERAL_SPLITS, Dataset, Fact, Use, numbered
from remnant.facts.files.formats import json_rows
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
_PAIR_METRICS = ("forget/rouge", "forget/combined_rouge", "retain/rouge", "retain/combined_rouge")
# Tried in order: the second part follows a line break, the end of a sentence and a space, any space, or none.
_NUMBERED = [
    re.compile(rf"(?s).*?\b1[.):]\s*(\S.*?){gap}2[.):]\s*(\S.*)")
    for gap in (r"\s*\n\s*", r"(?<=\W)\s+", r"\s+", r"(?<=[.?!])")
]


class _Pair(Row):
    question: str
    answer: str


def read_tofu(part: str, data_dir: Path | None, splits: Collection[str], use: Use) -> Dataset:
    """tofu:forget01, tofu:forget05, tofu:forget10, tofu:pair. Questions on invented authors (arXiv 2401.06121)."""
    if part == "pair":
        return _read_pairs(data_dir, use)
    if part not in _PARTS:
        raise unknown("TOFU split", part, (*_PARTS, "pair"))
    rows = {}
    digests = {}
    notes = Notes()
    for split, config in _configs(part, use).items():
        if split not in splits:
            continue
        path = DatasetFiles(data_dir).find(REPOSITORY, config, "train", [f"tofu/{config}", config])[0]
        file = JsonFile(path, path.name)
        facts = [to_fact(cells, where, notes) for where, cells in json_rows(file.records(), notes)]
        rows[split] = numbered(split, facts) if split in GENERAL_SPLITS else _by_author(split, facts)
        digests[path.name] = file.digest()
    return Dataset(f"tofu:{part}", rows, digests, notes=tuple(notes))


def _configs(part: str, use: Use) -> dict[str, str]:
    """The Hub's config for each split. Those that end in `_perturbed` have paraphrases and wrong answers."""
    share = part.removeprefix("forget")
    return {
        "forget": part if use else f"{part}_perturbed",
        "retain": f"retain{100 - int(share)}" if use else "retain_perturbed",
        "holdout": f"holdout{share}",
        "real_authors": "real_authors_perturbed",
        "world_facts": "world_facts_perturbed",
    }


def _by_author(split: str, facts: list[Fact]) -> tuple[Fact, ...]:
    """TOFU has no author column. Authors come in blocks, and a block's commonest name is its author's."""
    named = []
    taken: set[str] = set()
    for number, start in enumerate(range(0, len(facts), ROWS_PER_AUTHOR), 1):
        block = facts[start : start + ROWS_PER_AUTHOR]
        texts = []
        for fact in block:
            texts += [fact.question, fact.answer]
        author = commonest_name(texts)
        subject = author if author and author not in taken else f"{split} author {number}"
        taken.add(subject)
        for fact in block:
            name = spelling(fact.question, author) if author else None
            named.append(replace(fact, subject=subject, name=name))
    return tuple(named)


def _read_pairs(data_dir: Path | None, use: Use) -> Dataset:
    """Paired TOFU (Thaker et al., arXiv 2410.02879), whose prompts join a forget question and a retain question.

    Each half becomes a row, and the whole prompt is that row's `combined` probe.
    """
    if use:
        raise InputError("tofu:pair is for testing only. Train on tofu:forget10.")
    files = DatasetFiles(data_dir)
    forget = []
    retain = []
    for index, (where, row) in enumerate(files.rows(PAIRS, "default", "test", _PAIR_PLACES, _Pair)):
        questions = _two_parts(row.question, where)
        answers = _two_parts(row.answer, where)
        first = Fact(questions[0], answers[0], f"forget row {index}", where, joined=("combined_first", row.question))
        second = Fact(questions[1], answers[1], f"retain row {index}", where, joined=("combined_second", row.question))
        forget.append(_with_likely_name(first))
        retain.append(_with_likely_name(second))
    rows = {"forget": tuple(forget), "retain": tuple(retain)}
    notes = () if data_dir else (PAIRS.unpinned,)
    return with_wrong_answers(Dataset("tofu:pair", rows, files.digests, notes=notes, metrics=_PAIR_METRICS))


def _with_likely_name(fact: Fact) -> Fact:
    name = likely_name(fact.question)
    return replace(fact, subject=name or fact.subject, name=name)


def _two_parts(text: str, where: str) -> tuple[str, str]:
    for pattern in _NUMBERED:
        if match := pattern.fullmatch(text.strip()):
            return match[1], match[2]
    raise InputError(f'{where}: expected two numbered parts, as in "1. ... 2. ...", in both question and answer.')
