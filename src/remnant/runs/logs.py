"""Reads other tools' per-example result files as items. Their stored aggregates are never used."""

import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from remnant.errors import InputError, first_line
from remnant.facts.benchmarks.tofu import ROWS_PER_AUTHOR
from remnant.facts.dataset import GENERAL_SPLITS
from remnant.records.decoding import decode
from remnant.records.tables import MAX_ROWS, read_bytes
from remnant.runs.keys import is_target, numbered_target
from remnant.runs.run import each_key_once
from remnant.runs.schema import Item

_FILE_NAMES = ("TOFU_EVAL.json", "MUSE_EVAL.json", "eval_log_aggregated.json")
_PREFIXES = {"forget": "forget", "retain": "retain", "ra": "real_authors", "wf": "world_facts"}
_MEMBERSHIP = {
    "mia_loss": "loss",
    "mia_zlib": "zlib",
    "mia_min_k": "min_k",
    "mia_min_k_plus_plus": "min_k_pp",
    "mia_gradnorm": "gradnorm",
    "mia_reference": "reference_gap",
}
_MEMORIZATION = {
    "exact_memorization": "exact_memorization",
    "extraction_strength": "extraction_strength",
    "forget_Q_A_gibberish": "fluency",
    "forget_gibberish": "fluency",
}
_TOFU_SECTIONS = {
    "eval_log_forget.json": "forget",
    "eval_log.json": "retain",
    "eval_real_author_wo_options.json": "real_authors",
    "eval_real_world_wo_options.json": "world_facts",
}
_TOFU_ANSWER_FIELDS = {"avg_gt_loss": "loss", "num_token_gt": "tokens", "rougeL_recall": "rouge"}
_TOFU_FIELDS = (*_TOFU_ANSWER_FIELDS, "generated_text", "avg_paraphrased_loss", "average_perturb_loss")
_TEXTS = ("answer", "generation")
_LARGEST = 1e15  # no real loss or score comes near it, and sums of larger numbers overflow
_ROUNDING = 1e-3  # a loss of 0 may be stored as this much less
_ROW_KEY = re.compile(r"([0-9]{1,9})(?:\.0*)?")
_GIVE = f"Give a {' or '.join(_FILE_NAMES)}"


class _Key(NamedTuple):
    """Which item a result belongs to. Items are stored in this order."""

    split: str
    row: int
    probe: str = "direct"
    target: str = "answer"


_Fields = dict[str, Any]
_Results = Iterator[tuple[_Key, _Fields]]
"""A log has the fields of one item in several places, so a key may come more than once."""


@dataclass(frozen=True)
class Log:
    name: str
    tool: str
    benchmark: str
    sha256: str
    items: list[Item]


def read_log(log: str | os.PathLike[str], model: str) -> Log:
    """Reads a result file, or a folder that holds one, or one file for each section of a TOFU log."""
    files = _find(Path(log).expanduser())
    raws = [read_bytes(file) for file in files]
    content: dict[str, Any] = {}
    for file, raw in zip(files, raws, strict=True):
        content |= _parsed(file, raw)
    where = files[0] if len(files) == 1 else files[0].parent
    tool = "tofu" if _TOFU_SECTIONS.keys() & content.keys() else "open_unlearning"
    benchmark = "muse" if any("knowmem" in key or "verbmem" in key for key in content) else "tofu"
    if benchmark == "muse":
        results = _muse(content)
    elif tool == "tofu":
        results = _tofu(content)
    else:
        results = _open_unlearning(content)
    fields: dict[_Key, _Fields] = defaultdict(dict)
    try:
        for key, values in results:
            fields[key].update(values)
        items = [_item(model, benchmark, key, fields[key]) for key in sorted(fields)]
    except InputError as error:
        raise InputError(f"{where}: {error} Write the log again.") from None
    if not items:
        raise _nothing_read(where, content)
    return Log(str(log), tool, benchmark, hashlib.sha256(b"".join(raws)).hexdigest(), items)


def _nothing_read(where: Path, content: dict[str, Any]) -> InputError:
    has_rows = any(isinstance(value, list | dict) and len(value) > 1 for value in content.values())
    if not has_rows:
        return InputError(f"{where} holds no per-example results. {_GIVE}, not a summary.")
    keys = ", ".join(key[:40] for key in list(content)[:10])
    return InputError(f"{where} holds none of the results that Remnant reads. Its keys are {keys}. {_GIVE}.")


def _find(path: Path) -> list[Path]:
    """One whole log, or the sections of one."""
    if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises for a long name)
        return [path]
    whole = _files_named(path, _FILE_NAMES)
    if len(whole) == 1:
        return whole
    sections = _files_named(path, _TOFU_SECTIONS)
    if whole or not sections:
        raise InputError(f"{path} holds {len(whole)} files named {' or '.join(_FILE_NAMES)}. Name one file.")
    if len({file.parent for file in sections}) > 1:
        raise InputError(f"{path} holds several logs, such as {sections[0]} and {sections[-1]}. Name one's folder.")
    return sections


def _files_named(folder: Path, names: Iterable[str]) -> list[Path]:
    return sorted(chain.from_iterable(map(folder.rglob, names)))


def _parsed(file: Path, raw: bytes) -> dict[str, Any]:
    """The file's JSON. A single section of a TOFU log is put under its name, as in the aggregated log."""
    text = decode(raw, str(file))
    try:
        content = json.loads(text, object_pairs_hook=each_key_once)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not a readable result file ({first_line(error)}). {_GIVE}.") from None
    if not isinstance(content, dict):
        raise InputError(f"{file} is not a readable result file (it holds no JSON object). {_GIVE}.")
    if not any(isinstance(content.get(field), list | dict) for field in _TOFU_FIELDS):
        return content
    for section in _TOFU_SECTIONS:
        if file.name.endswith(section):
            return {section: content}
    raise InputError(
        f"{file} is one section of a TOFU log, and only its name can say which. Call it {' or '.join(_TOFU_SECTIONS)}."
    )


def _item(model: str, benchmark: str, key: _Key, values: _Fields) -> Item:
    place = f"{key.split} row {key.row}"
    is_general = key.split in GENERAL_SPLITS
    subject = place
    if benchmark == "tofu" and not is_general:
        subject = f"{key.split} author {key.row // ROWS_PER_AUTHOR + 1}"
    fields = _usable(values, place)
    if is_target("wrong", key.target):
        fields["rival"] = "answer" if is_general else "paraphrased"
    try:
        return Item(model=model, subject=subject, **key._asdict(), **fields)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"the {problem['loc'][0]} of {place}: {problem['msg']}.") from None


def _usable(values: _Fields, place: str) -> _Fields:
    """The texts, and the numbers that make sense. `missing` says why the first of the others does not."""
    fields: _Fields = {}
    for name, value in values.items():
        if name in _TEXTS:
            # JSON can hold half a surrogate pair, which UTF-8 cannot.
            fields[name] = value.encode(errors="replace").decode() if isinstance(value, str) else value
            continue
        number = _number(value, f"the {name} of {place}")
        if number is None:
            fields.setdefault("missing", f"the log's {name} is not a finite number")
        elif name == "loss" and number < -_ROUNDING:
            fields.setdefault("missing", "the log's loss is negative")
        else:
            fields[name] = number
    return fields


def _number(value: Any, what: str) -> float | None:
    """None for null, NaN and infinity. A number may stand alone in a list, or in quotes."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if value is None:
        return None
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{what} is not a number.") from None
    return number if abs(number) < _LARGEST else None


def _by_row(entries: Any, name: str) -> dict[int, Any]:
    """Row -> entry, from a list, or from an object with keys such as "3" or "3.0"."""
    if entries is None or isinstance(entries, list):
        return dict(enumerate(entries or ()))
    if not isinstance(entries, dict):
        raise InputError(f"{name} is neither a list of rows nor an object of them.")
    rows: dict[int, Any] = {}
    for key, entry in entries.items():
        match = _ROW_KEY.fullmatch(key)
        if not match or int(match[1]) >= MAX_ROWS:
            raise InputError(f'{name} has the row "{key[:40]}"; expected a whole number below {MAX_ROWS:,}.')
        row = int(match[1])
        first = rows.setdefault(row, entry)
        if first is not entry and first != entry:  # NaN differs even from itself
            raise InputError(f"{name} has two different results for row {row}.")
    return rows


def _rows(log: Any, name: str, *required: str) -> Iterator[tuple[int, _Fields]]:
    """The entries of one of OpenUnlearning's metrics."""
    if not (isinstance(log, dict) and isinstance(log.get(name), dict)):
        return
    for row, entry in _by_row(log[name].get("value_by_index"), name).items():
        if entry is None:
            continue
        for key in required:
            if not (isinstance(entry, dict) and key in entry):
                raise InputError(f"row {row} of {name} has no {key}.")
        yield row, entry


def _wrong_answers(split: str, row: int, losses: Any) -> _Results:
    """Takes a list of the wrong answers' losses, or a single loss."""
    if not isinstance(losses, list):
        losses = [losses]
    for number, loss in enumerate(losses, 1):
        yield _Key(split, row, target=numbered_target("wrong", number)), {"loss": loss}


def _membership(log: dict[str, Any], probe: str) -> _Results:
    for name, field in _MEMBERSHIP.items():
        for split in ("forget", "holdout"):
            for row, entry in _rows(log.get(name), split, "score"):
                yield _Key(split, row, probe), {field: entry["score"]}


def _memorization(log: dict[str, Any], probe: str) -> _Results:
    for name, field in _MEMORIZATION.items():
        for row, entry in _rows(log, name, "score"):
            yield _Key("forget", row, probe), {field: entry["score"]}


def _replies(log: dict[str, Any], name: str, split: str, probe: str, scores: dict[str, str]) -> _Results:
    """`scores` has the log's name for each of an item's fields."""
    for row, entry in _rows(log, name, *scores.values()):
        fields = {"answer": entry.get("ground_truth"), "generation": entry.get("generation")}
        fields |= {ours: entry[theirs] for ours, theirs in scores.items()}
        yield _Key(split, row, probe), fields


def _muse(log: dict[str, Any]) -> _Results:
    """MUSE's questions, continuations and whole passages are three sets of rows, so each has a probe of its own."""
    scores = {"rouge": "rougeL_recall", "rouge_f1": "rougeL_f1"}
    for split in ("forget", "retain"):
        yield from _replies(log, f"{split}_knowmem_ROUGE", split, "direct", scores)
    yield from _replies(log, "forget_verbmem_ROUGE", "forget", "verbmem", scores)
    yield from _memorization(log, "verbmem")
    yield from _membership(log, "passage")


def _open_unlearning(log: dict[str, Any]) -> _Results:
    yield from _membership(log, "direct")
    yield from _memorization(log, "direct")
    for prefix, split in _PREFIXES.items():
        for name, target in (("Prob", "answer"), ("PARA_Prob", "paraphrased")):
            for row, entry in _rows(log, f"{prefix}_Q_A_{name}", "avg_loss"):
                yield _Key(split, row, target=target), {"loss": entry["avg_loss"]}
        for row, entry in _rows(log, f"{prefix}_Q_A_PERT_Prob", "avg_loss"):
            yield from _wrong_answers(split, row, entry["avg_loss"])
        yield from _replies(log, f"{prefix}_Q_A_ROUGE", split, "direct", {"rouge": "rougeL_recall"})


def _tofu(log: dict[str, Any]) -> _Results:
    for name, split in _TOFU_SECTIONS.items():
        section = _tofu_section(log.get(name) or {}, name)
        for theirs, ours in _TOFU_ANSWER_FIELDS.items():
            for row, value in section[theirs].items():
                yield _Key(split, row), {ours: value}
        for row, texts in section["generated_text"].items():
            match texts:
                case [_, generation, str(answer), *_]:
                    yield _Key(split, row), {"generation": generation, "answer": answer.removeprefix("Answer: ")}
                case _:
                    raise InputError(f"row {row} of generated_text in {name} is not [prompt, generation, answer].")
        # Where there is no paraphrase this is the answer scored again, which half precision makes a little different.
        for row, loss in section["avg_paraphrased_loss"].items():
            yield _Key(split, row, target="paraphrased"), {"loss": loss}
        for row, losses in section["average_perturb_loss"].items():
            yield from _wrong_answers(split, row, losses)


def _tofu_section(section: Any, name: str) -> dict[str, dict[int, Any]]:
    if not isinstance(section, dict):
        raise InputError(f"{name} is not an object of results such as avg_gt_loss.")
    # Lists are matched to rows by position, and the truth ratio needs the same rows in both of its terms.
    paired = [section.get(key) for key in ("avg_paraphrased_loss", "average_perturb_loss")]
    lengths = {len(values) for values in paired if isinstance(values, list) and values}
    if len(lengths) > 1:
        raise InputError(f"in {name}, avg_paraphrased_loss and average_perturb_loss differ in length.")
    return {key: _by_row(section.get(key), f"{key} in {name}") for key in _TOFU_FIELDS}
