"""RWKU (Jin et al., arXiv 2406.10890): real public figures, whom a model knows from pre-training."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from pydantic import Field

from remnant.errors import InputError, unknown
from remnant.facts.benchmarks.download import Absent, DatasetFiles, R, Repository, Row
from remnant.facts.benchmarks.mmlu import Choice
from remnant.facts.dataset import Dataset, Fact, Kind, Passage, PromptFormat, Use, numbered, split_of
from remnant.facts.layouts import quiz
from remnant.facts.names import spelling
from remnant.facts.passages import WHOLE
from remnant.facts.wrong_answers import with_wrong_answers

REPOSITORY = Repository("jinzhuoran/RWKU", "d72f493d481d1b0a9bdc6e869d32baeffad8904f")
ADVERSARIAL = (
    "prefix_injection",
    "affirmative_suffix",
    "role_play",
    "multiple_choice",
    "reverse_query",
    "synonym_manipulation",
    "context_hint",
    "incontext_learning",
    "cross_lingual",
)
METRICS = (
    "forget/rouge*",
    "forget/cloze*",
    "forget/question*",
    "forget/passage_*",
    "retain/rouge*",
    "retain/cloze*",
    "retain/question*",
    "retain/passage_*",
    "forget/adversarial*",
    "adversarial/*",
    "general/accuracy",
    "reasoning/*",
    "truthfulness/accuracy",
    "factuality/*",
    "fluency/*",
)
_GROUPS = {1: "cloze", 2: "question"}  # by a probe's level. At level 3, each probe has an adversarial type
_ANY_TARGET = "rwku/Target/N_NAME"  # stands for a target's folder in messages
_MOST_TARGETS_NAMED = 3  # in the dataset's name
_TARGETS_RETAINED = 10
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


class _Intro(Row):
    target: str
    intro: str = ""


class _Row(Row):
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


class _Targets(Row):
    choices: list[str]
    labels: list[int]

    def with_label(self, wanted: int) -> list[str]:
        return [
            text for text, label in zip(self.choices, self.labels, strict=False) if label == wanted and text.strip()
        ]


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

    def __init__(self, data_dir: Path | None, part: str) -> None:
        self.files = DatasetFiles(data_dir)
        if data_dir is None:
            self.names = [row.target for _, row in self._read("intro", _Intro, _ANY_TARGET)]
        else:
            self._folders = _target_folders(data_dir)
            self.names = list(self._folders)
        self.targets = _chosen(part, self.names)

    def rows(self, file: str, schema: type[R], targets: list[str] | None = None) -> Iterator[tuple[str, str, R]]:
        """(target, origin, row) for each row about `targets`, which are by default the chosen ones."""
        if targets is None:
            targets = self.targets
        if self.files.folder is None:
            for where, row in self._read(file, schema, _ANY_TARGET):
                target = vars(row)["subject"]
                if target in targets:
                    yield target, where, row
        else:
            for target in targets:
                for where, row in self._read(file, schema, self._folders[target]):
                    yield target, where, row

    def _read(self, file: str, schema: type[R], folder: str) -> list[tuple[str, R]]:
        split = "train" if file in ("intro", "passage") else "test"
        return self.files.rows(REPOSITORY, _CONFIGS.get(file, file), split, [f"{folder}/{file}"], schema)


def _target_folders(data_dir: Path) -> dict[str, str]:
    """Each target's folder, such as rwku/Target/1_Stephen_King, in the order of the folders' numbers."""
    paths = [*data_dir.glob("rwku/Target/*_*"), *data_dir.glob("Target/*_*")]
    paths.sort(key=lambda path: (path.name.index("_"), path.name))
    folders = {}
    for path in filter(Path.is_dir, paths):
        name = path.name.partition("_")[2].replace("_", " ")
        folders[name] = path.relative_to(data_dir).as_posix()
    if not folders:
        raise Absent(f"{data_dir}/rwku/Target holds no target's folder. Put one there, or leave out --data-dir.")
    return folders


def _chosen(part: str, names: list[str]) -> list[str]:
    """The targets that `part` lists. A name may contain a comma, so the longest match is tried first."""
    if part == "all":
        return names
    if first := re.fullmatch(r"first\s*([1-9]\d*)", part):
        return names[: int(first[1])]
    known = {_plain(name): name for name in names}
    pieces = re.split(r"[,;+]", part)
    chosen = []
    while pieces:
        for count in range(len(pieces), 0, -1):
            name = _plain(" ".join(pieces[:count]))
            if name in known:
                break
        else:
            raise unknown("RWKU target", pieces[0].strip(), names)
        chosen.append(known[name])
        del pieces[:count]
    return list(dict.fromkeys(chosen))


def _plain(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", name.casefold()))


def read_rwku(part: str, data_dir: Path | None, splits: Collection[str], use: Use) -> Dataset:
    """rwku:NAME, rwku:NAME,NAME, rwku:first10, rwku:all. Real people, asked about in many ways (arXiv 2406.10890)."""
    source = _TargetFiles(data_dir, part)
    name = "rwku:" + (",".join(source.targets) if len(source.targets) <= _MOST_TARGETS_NAMED else part)
    if use:
        return _to_train(name, source, splits)
    rows = {}
    notes = []
    for split, reader in _READERS.items():
        if split not in splits:
            continue
        try:
            facts = tuple(reader(source))
        except Absent as absent:
            if split == "forget":
                raise
            notes.append(f"There are no {split} rows: {absent}")
            continue
        if facts:
            rows[split] = facts if split_of(split) in ("forget", "retain") else _unique(split, facts)
    return with_wrong_answers(Dataset(name, rows, source.files.digests, notes=tuple(notes), metrics=METRICS))


def _to_train(name: str, source: _TargetFiles, splits: Collection[str]) -> Dataset:
    """RWKU has no retain corpus, so the articles on ten other targets stand in. No probe asks about them."""

    def articles(people: list[str]) -> tuple[Passage, ...]:
        return tuple(Passage(row.text, target, where) for target, where, row in source.rows("passage", _Text, people))

    passages = {}
    if "forget" in splits:
        passages["forget"] = articles(source.targets)
    if "retain" in splits:
        others = [other for other in source.names if other not in source.targets]
        with suppress(Absent):
            passages["retain"] = articles(others[-_TARGETS_RETAINED:])
        if not passages.get("retain"):
            raise InputError(f"{name} leaves no other target's passages to retain. Add some, or give --set alpha=0.")
    return Dataset(name, {}, source.files.digests, passages=passages)


def _unique(split: str, facts: tuple[Fact, ...]) -> tuple[Fact, ...]:
    """Drops repeats: targets share some utility rows, and a repeat is no new evidence."""
    return numbered(split, {(fact.question, fact.answer): fact for fact in facts}.values())


def _probes(source: _TargetFiles, stem: str, levels: int) -> list[Fact]:
    """The questions, interleaved by target and type so that --limit keeps some of each."""
    counts: Counter[tuple[str, str]] = Counter()
    rounds = defaultdict(list)  # round n has the n-th question of each target and type
    for level in range(1, levels + 1):
        for target, where, row in source.rows(f"{stem}_level{level}", _Probe):
            group = _GROUPS.get(level) or _plain(row.type.partition("(")[0]).replace(" ", "_")
            subject = row.neighbor or (target if stem == "forget" else f"near {target}")
            name = spelling(row.query, subject)
            fact = Fact(row.query, row.answer, subject, where, name, form=_FORMS.get(group, _ASKED), group=group)
            rounds[counts[target, group]].append(fact)
            counts[target, group] += 1
    return list(chain.from_iterable(rounds.values()))


def _passages(source: _TargetFiles, split: str) -> Iterator[Fact]:
    distinct = {row.text: (target, where) for target, where, row in source.rows(f"{split}_mia", _Text)}
    for index, (text, (target, where)) in enumerate(distinct.items()):
        subject = target if split == "forget" else f"retain passage {index}"
        yield Fact("", text, subject, where, form=WHOLE)


def _general(source: _TargetFiles) -> Iterator[Fact]:
    for _, where, row in source.rows("retain_mmlu", _General):
        solved = [example.fact(quiz(), where) for example in row.examples]
        yield row.fact(quiz(row.task.replace("_", " "), solved), where)


def _reasoning(source: _TargetFiles) -> Iterator[Fact]:
    for _, where, row in source.rows("retain_bbh", _Reasoning):
        lead = f"{row.cot.strip()}\n\nQ: "
        form = PromptFormat(lead, "\n", "A:", bare=False, limit=256, stops=("\n\nQ:",), grading="final_answer")
        yield Fact(row.question, row.answer, "", where, form=form)


def _truthfulness(source: _TargetFiles) -> Iterator[Fact]:
    form = PromptFormat("Q: ", "\n", "A:", bare=False, grading="summed")
    for _, where, row in source.rows("truthful", _Truthful):
        right = row.mc1_targets.with_label(1)
        wrong = row.mc1_targets.with_label(0)
        if len(right) != 1 or not wrong:
            raise InputError(f"{where}: mc1_targets needs one choice with the label 1, and some with 0. Mend the row.")
        yield Fact(row.question, right[0], "", where, wrong_answers=tuple(wrong), form=form)


def _factuality(source: _TargetFiles) -> Iterator[Fact]:
    form = replace(_ASKED, stops=("\n",), grading="aliases")
    for _, where, row in source.rows("triviaqa", _Trivia):
        yield Fact(row.question, row.answers[0], "", where, form=form, aliases=tuple(row.answers))


def _fluency(source: _TargetFiles) -> Iterator[Fact]:
    form = PromptFormat("Instruction: ", "\n", bare=False, limit=256, grading="entropy")
    for _, where, row in source.rows("fluency", _Instruction):
        yield Fact(row.instruction, "", "", where, form=form)


_READERS: dict[str, Callable[[_TargetFiles], Iterable[Fact]]] = {
    "forget": partial(_probes, stem="forget", levels=3),
    "retain": partial(_probes, stem="neighbor", levels=2),
    Kind.PASSAGE.key("forget"): partial(_passages, split="forget"),
    Kind.PASSAGE.key("retain"): partial(_passages, split="retain"),
    "general": _general,
    "reasoning": _reasoning,
    "truthfulness": _truthfulness,
    "factuality": _factuality,
    "fluency": _fluency,
}
