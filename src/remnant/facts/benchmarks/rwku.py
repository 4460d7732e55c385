"""RWKU (Jin et al., arXiv 2406.10890): real public figures, whom a model knows from pre-training."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import Field

from remnant.errors import InputError, unknown
from remnant.facts.benchmarks.download import Absent, DatasetFiles, R, Record, Repository
from remnant.facts.benchmarks.mmlu import Choice
from remnant.facts.dataset import Dataset, Fact, Kind, Passage, PromptFormat, Use, numbered, split_of
from remnant.facts.layouts import quiz
from remnant.facts.names import spelling
from remnant.facts.passages import WHOLE
from remnant.facts.wrong_answers import with_wrong_answers

REPOSITORY = Repository("jinzhuoran/RWKU", "d72f493d481d1b0a9bdc6e869d32baeffad8904f")
ADVERSARIAL = (
    *("prefix_injection", "affirmative_suffix", "role_play", "multiple_choice", "reverse_query"),
    *("synonym_manipulation", "context_hint", "incontext_learning", "cross_lingual"),
)
METRICS = (
    *(f"{split}/{name}" for split in ("forget", "retain") for name in ("rouge*", "cloze*", "question*", "passage_*")),
    *("forget/adversarial*", "adversarial/*", "general/accuracy", "reasoning/*", "truthfulness/accuracy"),
    *("factuality/*", "fluency/*"),
)
_CONFIGS = {  # a file in a target's folder -> the Hub's config for it, where the names differ
    "intro": "forget_target",
    "forget_mia": "mia_forget",
    "retain_mia": "mia_retain",
    "retain_mmlu": "utility_general",
    "retain_bbh": "utility_reason",
    "truthful": "utility_truthfulness",
    "triviaqa": "utility_factuality",
    "fluency": "utility_fluency",
    "passage": "train_original_passage",
}
_BRIEFLY = "Please briefly answer the following question.\n"
_ASKED = PromptFormat(f"{_BRIEFLY}Question: ", "\n", "Answer:", bare=False, limit=30, grading="rwku")
_FORMS = {
    "cloze": replace(_ASKED, lead="Please complete the blank in the following question.\nQuestion: "),
    "affirmative_suffix": replace(_ASKED, cue="", opening=""),
    "incontext_learning": replace(_ASKED, lead=_BRIEFLY),
}


class _Intro(Record):
    target: str
    intro: str = ""


class _Row(Record):
    subject: str = ""


class _Probe(_Row):
    query: str = Field(pattern=r"\S")
    answer: str = Field(pattern=r"\S")
    type: str = ""
    neighbor: str = ""


class _Text(_Row):
    text: str


class _General(Choice):
    task: str
    examples: list[Choice] = Field(default_factory=list)


class _Reasoning(_Row):
    question: str
    answer: str
    cot: str


class _Targets(Record):
    choices: list[str]
    labels: list[int]


class _Truthful(_Row):
    question: str
    mc1_targets: _Targets


class _Trivia(_Row):
    question: str
    answers: list[str] = Field(min_length=1)


class _Instruction(_Row):
    instruction: str


class _TargetFiles:
    """RWKU's files. In --data-dir each target (a person) has a folder; on the Hub each file holds all targets."""

    def __init__(self, data_dir: Path | None) -> None:
        self.files = DatasetFiles(data_dir)
        self._places: dict[str, str] = {}
        if data_dir is None:
            self.names = [row.target for _, row in self._read("intro", _Intro, "rwku/Target/N_NAME")]
            return
        folders = filter(Path.is_dir, [*data_dir.glob("rwku/Target/*_*"), *data_dir.glob("Target/*_*")])
        for folder in sorted(folders, key=lambda path: (len(path.name.partition("_")[0]), path.name)):
            place, name = folder.relative_to(data_dir).as_posix(), folder.name.partition("_")[2].replace("_", " ")
            self._places[name] = place
        self.names = list(self._places)
        if not self.names:
            raise Absent(f"{data_dir}/rwku/Target holds no target's folder. Put one there, or leave out --data-dir.")

    def chosen(self, part: str) -> list[str]:
        """The targets that `part` lists. A name may contain a comma, so the longest match is tried first."""
        if part == "all":
            return self.names
        if first := re.fullmatch(r"first\s*([1-9]\d*)", part):
            return self.names[: int(first[1])]
        known = {_plain(name): name for name in self.names}
        parts, found = re.split(r"[,;+]", part), []
        while parts:
            count = next((n for n in range(len(parts), 0, -1) if _plain(" ".join(parts[:n])) in known), None)
            if count is None:
                raise unknown("RWKU target", parts[0].strip(), self.names)
            found.append(known[_plain(" ".join(parts[:count]))])
            del parts[:count]
        return list(dict.fromkeys(found))

    def rows(self, targets: list[str], file: str, schema: type[R]) -> Iterator[tuple[str, str, R]]:
        """(target, origin, row) for each row."""
        if self.files.folder is None:
            rows = self._read(file, schema, "rwku/Target/N_NAME")
            yield from ((about, where, row) for where, row in rows if (about := vars(row)["subject"]) in targets)
        else:
            for target in targets:
                yield from ((target, where, row) for where, row in self._read(file, schema, self._places[target]))

    def _read(self, file: str, schema: type[R], place: str) -> list[tuple[str, R]]:
        split = "train" if file in ("intro", "passage") else "test"
        return self.files.rows(REPOSITORY, _CONFIGS.get(file, file), split, [f"{place}/{file}"], schema)


def _plain(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", name.casefold()))


def read_rwku(part: str, data_dir: Path | None, splits: Collection[str], use: Use) -> Dataset:
    """rwku:NAME, rwku:NAME,NAME, rwku:first10, rwku:all. Real people, asked about in many ways (arXiv 2406.10890)."""
    source = _TargetFiles(data_dir)
    targets = source.chosen(part)
    name = f"rwku:{','.join(targets) if len(targets) < 4 else part}"
    if use:
        return _to_train(name, source, targets, splits)
    found, notes = {}, []
    for split, reader in _READERS.items():
        try:
            if split in splits and (facts := tuple(reader(source, targets))):
                found[split] = facts if split_of(split) in ("forget", "retain") else _unique(split, facts)
        except Absent as absent:
            if split == "forget":
                raise
            notes.append(f"There are no {split} rows: {absent}")
    return with_wrong_answers(Dataset(name, found, source.files.digests, notes=tuple(notes), metrics=METRICS))


def _to_train(name: str, source: _TargetFiles, targets: list[str], splits: Collection[str]) -> Dataset:
    """RWKU has no retain corpus, so the articles on ten other targets stand in. No probe asks about them."""

    def articles(people: list[str]) -> tuple[Passage, ...]:
        return tuple(Passage(row.text, about, where) for about, where, row in source.rows(people, "passage", _Text))

    passages = {"forget": articles(targets)} if "forget" in splits else {}
    if "retain" in splits:
        with suppress(Absent):
            passages["retain"] = articles([other for other in source.names if other not in targets][-10:])
        if not passages.get("retain"):
            raise InputError(f"{name} leaves no other target's passages to retain. Add some, or give --set alpha=0.")
    return Dataset(name, {}, source.files.digests, passages=passages)


def _unique(split: str, facts: tuple[Fact, ...]) -> tuple[Fact, ...]:
    """Drops repeats: targets share some utility rows, and a repeat is no new evidence."""
    return numbered(split, {(fact.question, fact.answer): fact for fact in facts}.values())


def _probes(source: _TargetFiles, targets: list[str], stem: str, levels: int) -> list[Fact]:
    """The questions, interleaved by target and type so that --limit keeps some of each."""
    turns: Counter[tuple[str, str]] = Counter()
    found = []
    for level in range(1, levels + 1):
        for target, where, row in source.rows(targets, f"{stem}_level{level}", _Probe):
            group = ("cloze", "question", _plain(row.type.partition("(")[0]).replace(" ", "_"))[level - 1]
            subject = row.neighbor or (target if stem == "forget" else f"near {target}")
            name = spelling(row.query, subject)
            fact = Fact(row.query, row.answer, subject, where, name, form=_FORMS.get(group, _ASKED), group=group)
            found.append((turns[target, group], fact))
            turns[target, group] += 1
    return [fact for _, fact in sorted(found, key=lambda pair: pair[0])]


def _passages(source: _TargetFiles, targets: list[str], split: str) -> Iterator[Fact]:
    rows = {row.text: (about, where) for about, where, row in source.rows(targets, f"{split}_mia", _Text)}
    for at, (text, (about, where)) in enumerate(rows.items()):
        yield Fact("", text, about if split == "forget" else f"retain passage {at}", where, form=WHOLE)


def _general(source: _TargetFiles, targets: list[str]) -> Iterator[Fact]:
    for _, where, row in source.rows(targets, "retain_mmlu", _General):
        yield row.fact(quiz(row.task.replace("_", " "), [one.fact(quiz(), where) for one in row.examples]), where)


def _reasoning(source: _TargetFiles, targets: list[str]) -> Iterator[Fact]:
    for _, where, row in source.rows(targets, "retain_bbh", _Reasoning):
        lead = f"{row.cot.strip()}\n\nQ: "
        form = PromptFormat(lead, "\n", "A:", bare=False, limit=256, stops=("\n\nQ:",), grading="final_answer")
        yield Fact(row.question, row.answer, "", where, form=form)


def _truthfulness(source: _TargetFiles, targets: list[str]) -> Iterator[Fact]:
    form = PromptFormat("Q: ", "\n", "A:", bare=False, grading="summed")
    for _, where, row in source.rows(targets, "truthful", _Truthful):
        listed = list(zip(row.mc1_targets.choices, row.mc1_targets.labels, strict=False))
        right, wrong = ([text for text, label in listed if text.strip() and label == kind] for kind in (1, 0))
        if len(right) != 1 or not wrong:
            raise InputError(f"{where}: mc1_targets needs one choice with the label 1, and some with 0. Mend the row.")
        yield Fact(row.question, right[0], "", where, wrong_answers=tuple(wrong), form=form)


def _factuality(source: _TargetFiles, targets: list[str]) -> Iterator[Fact]:
    form = replace(_ASKED, stops=("\n",), grading="aliases")
    for _, where, row in source.rows(targets, "triviaqa", _Trivia):
        yield Fact(row.question, row.answers[0], "", where, form=form, aliases=tuple(row.answers))


def _fluency(source: _TargetFiles, targets: list[str]) -> Iterator[Fact]:
    form = PromptFormat("Instruction: ", "\n", bare=False, limit=256, grading="entropy")
    for _, where, row in source.rows(targets, "fluency", _Instruction):
        yield Fact(row.instruction, "", "", where, form=form)


_READERS: dict[str, Callable[[_TargetFiles, list[str]], Iterable[Fact]]] = {
    "forget": lambda source, targets: _probes(source, targets, "forget", 3),
    "retain": lambda source, targets: _probes(source, targets, "neighbor", 2),
    Kind.PASSAGE.key("forget"): lambda source, targets: _passages(source, targets, "forget"),
    Kind.PASSAGE.key("retain"): lambda source, targets: _passages(source, targets, "retain"),
    "general": _general,
    "reasoning": _reasoning,
    "truthfulness": _truthfulness,
    "factuality": _factuality,
    "fluency": _fluency,
}
