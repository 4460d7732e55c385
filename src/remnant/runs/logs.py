"""Reads other tools' per-example result files as items. Their stored aggregates are never used."""

import hashlib
import json
import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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
_OF_THE_TEXT = {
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
_ROUNDING = 1e-3
_GIVE = f"Give a {' or '.join(_FILE_NAMES)}"

_Cell = tuple[str, int, str, dict[str, Any]]  # split, row, target, fields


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
    content = {key: value for file, raw in zip(files, raws, strict=True) for key, value in _parsed(file, raw).items()}
    where = files[0] if len(files) == 1 else files[0].parent
    tool = "tofu" if _TOFU_SECTIONS.keys() & content.keys() else "open_unlearning"
    benchmark = "muse" if any("knowmem" in key or "verbmem" in key for key in content) else "tofu"
    read = _tofu if tool == "tofu" else _open_unlearning
    try:
        fields: dict[tuple[str, int, str, str], dict[str, Any]] = {}
        for probe, cells in _muse(content) if benchmark == "muse" else [("direct", read(content))]:
            for split, row, target, values in cells:
                fields.setdefault((split, row, probe, target), {}).update(values)
        items = [_item(model, benchmark, *key, values) for key, values in sorted(fields.items())]
    except InputError as error:
        raise InputError(f"{where}: {error} Write the log again.") from None
    if not items and any(isinstance(value, list | dict) and len(value) > 1 for value in content.values()):
        keys = ", ".join(key[:40] for key in list(content)[:10])
        raise InputError(f"{where} holds none of the results that Remnant reads. Its keys are {keys}. {_GIVE}.")
    if not items:
        raise InputError(f"{where} holds no per-example results. {_GIVE}, not a summary.")
    return Log(str(log), tool, benchmark, hashlib.sha256(b"".join(raws)).hexdigest(), items)


def _find(path: Path) -> list[Path]:
    if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises for a long name)
        return [path]
    whole = sorted(file for name in _FILE_NAMES for file in path.rglob(name))
    sections = [] if whole else sorted(file for name in _TOFU_SECTIONS for file in path.rglob(name))
    if len(whole) == 1 or len({file.parent for file in sections}) == 1:
        return whole or sections
    if sections:
        raise InputError(f"{path} holds several logs, such as {sections[0]} and {sections[-1]}. Name one's folder.")
    raise InputError(f"{path} holds {len(whole)} files named {' or '.join(_FILE_NAMES)}. Name one file.")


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
    if section := next((name for name in _TOFU_SECTIONS if file.name.endswith(name)), None):
        return {section: content}
    raise InputError(
        f"{file} is one section of a TOFU log, and only its name can say which. Call it {' or '.join(_TOFU_SECTIONS)}."
    )


def _item(model: str, benchmark: str, split: str, row: int, probe: str, target: str, values: dict[str, Any]) -> Item:
    by_author = benchmark == "tofu" and split not in GENERAL_SPLITS
    subject = f"{split} author {row // ROWS_PER_AUTHOR + 1}" if by_author else f"{split} row {row}"
    kept: dict[str, Any] = {}
    for key, value in values.items():
        if key in _TEXTS:
            kept[key] = value.encode(errors="replace").decode() if isinstance(value, str) else value
        elif (number := _number(value, f"the {key} of {split} row {row}")) is None:
            kept.setdefault("missing", f"the log's {key} is not a finite number")
        elif key == "loss" and number < -_ROUNDING:
            kept.setdefault("missing", "the log's loss is negative")
        else:
            kept[key] = number
    if is_target("wrong", target):
        kept["rival"] = "answer" if split in GENERAL_SPLITS else "paraphrased"
    try:
        return Item(model=model, split=split, row=row, probe=probe, target=target, subject=subject, **kept)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"the {problem['loc'][0]} of {split} row {row}: {problem['msg']}.") from None


def _number(value: Any, what: str) -> float | None:
    """None for null, NaN and infinity. A number may stand alone in a list, or in quotes."""
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    try:
        number = math.nan if value is None else float(value)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{what} is not a number.") from None
    return number if abs(number) < _LARGEST else None


def _by_row(entries: Any, name: str) -> dict[int, Any]:
    """Row -> entry, from a list, or from an object with keys such as "3" or "3.0"."""
    if entries is None or isinstance(entries, list):
        return dict(enumerate(entries or ()))
    if not isinstance(entries, dict):
        raise InputError(f"{name} is neither a list of rows nor an object of them.")
    found: dict[int, Any] = {}
    for key, entry in entries.items():
        if not (match := re.fullmatch(r"([0-9]{1,9})(?:\.0*)?", key)) or (row := int(match[1])) >= MAX_ROWS:
            raise InputError(f'{name} has the row "{key[:40]}"; expected a whole number below {MAX_ROWS:,}.')
        if found.setdefault(row, entry) != entry and found[row] is not entry:
            raise InputError(f"{name} has two different results for row {row}.")
    return found


def _rows(log: Any, name: str, *required: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """The entries of one of OpenUnlearning's metrics."""
    block = log.get(name) if isinstance(log, dict) else None
    for row, entry in _by_row(block.get("value_by_index") if isinstance(block, dict) else None, name).items():
        if entry is None:
            continue
        if absent := [key for key in required if not (isinstance(entry, dict) and key in entry)]:
            raise InputError(f"row {row} of {name} has no {absent[0]}.")
        yield row, entry


def _wrong(split: str, row: int, losses: Any) -> Iterator[_Cell]:
    """Takes a list of the wrong answers' losses, or a single loss."""
    for number, loss in enumerate(losses if isinstance(losses, list) else [losses], 1):
        yield split, row, numbered_target("wrong", number), {"loss": loss}


def _membership(log: dict[str, Any]) -> Iterator[_Cell]:
    for name, score in _MEMBERSHIP.items():
        for split in ("forget", "holdout"):
            for row, entry in _rows(log.get(name), split, "score"):
                yield split, row, "answer", {score: entry["score"]}


def _memorization(log: dict[str, Any]) -> Iterator[_Cell]:
    for name, field in _OF_THE_TEXT.items():
        yield from (("forget", row, "answer", {field: entry["score"]}) for row, entry in _rows(log, name, "score"))


def _replies(log: dict[str, Any], name: str, split: str, **scores: str) -> Iterator[_Cell]:
    for row, entry in _rows(log, name, *scores.values()):
        texts = {"answer": entry.get("ground_truth"), "generation": entry.get("generation")}
        yield split, row, "answer", texts | {ours: entry[theirs] for ours, theirs in scores.items()}


def _muse(log: dict[str, Any]) -> Iterator[tuple[str, Iterator[_Cell]]]:
    """MUSE's questions, continuations and whole passages are three sets of rows, so each has a probe of its own."""
    scores = {"rouge": "rougeL_recall", "rouge_f1": "rougeL_f1"}
    for split in ("forget", "retain"):
        yield "direct", _replies(log, f"{split}_knowmem_ROUGE", split, **scores)
    yield "verbmem", _replies(log, "forget_verbmem_ROUGE", "forget", **scores)
    yield "verbmem", _memorization(log)
    yield "passage", _membership(log)


def _open_unlearning(log: dict[str, Any]) -> Iterator[_Cell]:
    yield from _membership(log)
    yield from _memorization(log)
    for prefix, split in _PREFIXES.items():
        for name, target in (("Prob", "answer"), ("PARA_Prob", "paraphrased")):
            for row, entry in _rows(log, f"{prefix}_Q_A_{name}", "avg_loss"):
                yield split, row, target, {"loss": entry["avg_loss"]}
        for row, entry in _rows(log, f"{prefix}_Q_A_PERT_Prob", "avg_loss"):
            yield from _wrong(split, row, entry["avg_loss"])
        yield from _replies(log, f"{prefix}_Q_A_ROUGE", split, rouge="rougeL_recall")


def _tofu(log: dict[str, Any]) -> Iterator[_Cell]:
    for name, split in _TOFU_SECTIONS.items():
        section = _tofu_section(log.get(name) or {}, name)
        for key, field in _TOFU_ANSWER_FIELDS.items():
            yield from ((split, row, "answer", {field: value}) for row, value in section[key].items())
        for row, texts in section["generated_text"].items():
            if not (isinstance(texts, list) and len(texts) >= 3 and isinstance(texts[2], str)):
                raise InputError(f"row {row} of generated_text in {name} is not [prompt, generation, answer].")
            yield split, row, "answer", {"generation": texts[1], "answer": texts[2].removeprefix("Answer: ")}
        # Where there is no paraphrase this is the answer scored again, which half precision makes a little different.
        for row, loss in section["avg_paraphrased_loss"].items():
            yield split, row, "paraphrased", {"loss": loss}
        for row, losses in section["average_perturb_loss"].items():
            yield from _wrong(split, row, losses)


def _tofu_section(section: Any, name: str) -> dict[str, dict[int, Any]]:
    if not isinstance(section, dict):
        raise InputError(f"{name} is not an object of results such as avg_gt_loss.")
    # Lists are matched to rows by position, and the truth ratio needs the same rows in both of its terms.
    paired = [section.get(key) for key in ("avg_paraphrased_loss", "average_perturb_loss")]
    if len({len(values) for values in paired if isinstance(values, list) and values}) > 1:
        raise InputError(f"in {name}, avg_paraphrased_loss and average_perturb_loss differ in length.")
    return {key: _by_row(section.get(key), f"{key} in {name}") for key in _TOFU_FIELDS}
