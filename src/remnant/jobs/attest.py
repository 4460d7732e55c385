"""`attest`: the user's own trainer, run on a private copy of the data, and the lineage of the model that it leaves."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from remnant import progress
from remnant.backends.base import Unavailable
from remnant.backends.files import file_digests, is_model_folder, joined_digest
from remnant.backends.source import Source, locate
from remnant.errors import InputError
from remnant.facts.files.columns import Columns
from remnant.facts.files.sources import DataArgument, values_of
from remnant.lineage import command as commands
from remnant.lineage import envelope
from remnant.lineage.copies import Copy
from remnant.lineage.planting import plant
from remnant.lineage.steps import Step, Tracers, new_step, numbered
from remnant.lineage.tracers import COUNT, check_of, drawn
from remnant.lineage.workplace import Workplace
from remnant.records.corpus import Corpus
from remnant.records.kinds import kind_of
from remnant.records.notes import Notes
from remnant.runs.signature import private_key
from remnant.steps import model_files
from remnant.steps.options import PathLike

_NO_LINEAGE = "so no lineage was written"


def attest(
    data: DataArgument,
    base: PathLike,
    out: PathLike,
    command: Sequence[PathLike],
    *,
    sign: PathLike | None = None,
    tracers: bool = False,
    trust_remote_code: bool = False,
) -> Path:
    """Runs your own trainer, and records which files and which base the model was made from.

    Args:
        data: The training file or folder, such as a scan's `keep/`.
        base: The model to start from: a folder or a Hub id.
        out: The model's folder, new or empty. It gets `lineage.json` beside the weights.
        command: The trainer's words, in which `{data}`, `{base}` and `{out}` are replaced. No shell runs it.
        sign: The file of an Ed25519 private key to sign the lineage with.
        tracers: Whether to add rows of random words, by which an audit can recognise this training.
        trust_remote_code: Whether the base's own code may run, to score the tracers.

    Returns: The model's folder. If the command fails or leaves no model, it raises `InputError`.
    """
    words = commands.checked(command)
    key = None if sign is None else private_key(sign)
    folder = Path(out).expanduser().resolve()
    workplace = Workplace(folder)
    notes = Notes()
    copy = Copy(values_of(data), notes)
    _require_apart(folder, values_of(data))
    start = _base(base)
    if tracers:
        from remnant.backends.hf.model import Model

        scorer = Model(start, trust_remote_code=trust_remote_code)

    with workplace.held():
        copy.make(workplace.scratch)
        files = list(copy.digests().values())
        materials = [*numbered("data", files), *numbered("base", model_files.all_weights(start))]
        materials += numbered("named", _named_by(words))
        cleanings = envelope.of_data(copy.sources.values(), files)
        behind, byproducts = model_files.about_the_base(start)
        if byproducts.base_is_altered:
            notes.add(f"--base does not match its own {envelope.LINEAGE}, so this lineage will clear nobody.")
        _warn(notes, files, cleanings)
        identity = json.dumps([words, tracers, [file.digest.sha256 for file in materials]])
        nonce = workplace.begin(joined_digest([identity]))
        rows = drawn(nonce) if tracers else []
        if tracers:
            plant(Corpus([str(copy.folder)], "--tracers", None, Columns(None, notes).header_rank, notes), rows[:COUNT])

        _train(words, copy, start, folder, workplace.scratch)
        model = _trained(folder, start)
        marks = None
        if tracers:
            from remnant.steps.measuring.tracer_scores import tracer_scores

            if isinstance(scores := tracer_scores(scorer, rows), Unavailable):
                raise InputError(f"--tracers: the base cannot score them, {_NO_LINEAGE}: {scores.reason}.")
            marks = Tracers(nonce=nonce, check=check_of(rows), base_scores=scores)
        checkpoints = model_files.checkpoints_in(folder)
        byproducts = byproducts.model_copy(update={"tracers": marks, "checkpoints": checkpoints})
        made = model_files.saved_files(model_files.own_files(model))
        step = new_step("attest", materials, made, [*cleanings, *behind], commands.public(words), byproducts)
        envelope.write(folder, step, key)
    return folder


def _require_apart(out: Path, data: Sequence[str]) -> None:
    for path in data:
        if out.is_relative_to(Path(path).expanduser().resolve()):
            raise InputError(f"--out is inside --data {path}, and would become training data. Choose another folder.")


def _base(base: PathLike) -> Source:
    source = locate(os.fspath(base), "--base")
    if source.files and source.files.is_guard:
        raise InputError(f"--base {source.name} is a guard, which has no weights of its own. Give the model behind it.")
    return source


def _named_by(command: Sequence[str]) -> Iterator[str]:
    """The hashes of the script, and of any settings, data or model that the command names by itself."""
    for path in commands.paths_in(command):
        if path.is_dir() and is_model_folder(path):
            yield from model_files.weights_in(path)
        else:
            inside = sorted(filter(kind_of, path.glob("*"))) if path.is_dir() else [path]
            yield from file_digests(file for file in inside if file.is_file() and os.access(file, os.R_OK))


def _warn(notes: Notes, files: Sequence[str], cleanings: Sequence[Step]) -> None:
    if unscanned := set(files).difference(*(step.made("data") for step in cleanings)):
        notes.add(
            f"{len(unscanned)} of the {len(set(files))} training files are not as a scan or a filter left them in its "
            "keep/. The lineage will clear nobody, unless the audit is given the scan that wrote them."
        )
    for note in notes:
        progress.notice(f"warning: {note}")


def _train(command: Sequence[str], copy: Copy, base: Source, out: Path, scratch: Path) -> None:
    location = model_files.own_files(base).location
    before = copy.digests()
    values = {"{data}": str(copy.path), "{base}": location, "{out}": str(out)}
    commands.run(command, values, {"HF_DATASETS_CACHE": str(scratch / "datasets")})
    if copy.digests() != before:
        raise InputError(f"COMMAND changed or added a file in {{data}}, {_NO_LINEAGE}. Let it write elsewhere.")
    if model_files.all_weights(_base(location)) != model_files.all_weights(base):
        raise InputError(f"the weights of --base changed while COMMAND ran, {_NO_LINEAGE}. Restore them.")


def _trained(out: Path, base: Source) -> Source:
    if not is_model_folder(out):
        raise InputError(f"COMMAND left no model in {out}, {_NO_LINEAGE}. Let it save the model in {{out}} itself.")
    model = locate(out, "--out", base.tokenizer)
    if model.adapter and model.files and not set(model.files.weight_digests) <= set(model_files.all_weights(base)):
        raise InputError(f"COMMAND left an adapter of another model than {{base}}, {_NO_LINEAGE}. Let it use {{base}}.")
    return model
