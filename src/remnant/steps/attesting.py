"""The steps of `attest`."""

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
from remnant.lineage import command as commands
from remnant.lineage import envelope, planting
from remnant.lineage.copies import Copy
from remnant.lineage.steps import Step, Tracers, new_step, numbered
from remnant.lineage.tracers import COUNT, check_of, drawn
from remnant.records.corpus import Corpus
from remnant.records.kinds import kind_of
from remnant.records.notes import Notes
from remnant.steps import model_files
from remnant.steps.options import PathLike
from remnant.wording import by_count

_NO_LINEAGE = "so no lineage was written"


def require_apart(out: Path, data: Sequence[str]) -> None:
    for path in data:
        if out.is_relative_to(Path(path).expanduser().resolve()):
            raise InputError(f"--out is inside --data {path}, and would become training data. Choose another folder.")


def locate_base(base: PathLike) -> Source:
    source = locate(os.fspath(base), "--base")
    if source.files and source.files.is_guard:
        raise InputError(f"--base {source.name} is a guard, which has no weights of its own. Give the model behind it.")
    return source


class Training:
    """One run of the user's trainer. The constructor hashes all that it will read, before any tracer is planted."""

    def __init__(self, command: Sequence[str], copy: Copy, base: Source, out: Path) -> None:
        self._command = command
        self._copy = copy
        self._base = base
        self._out = out
        self._data_digests = list(copy.digests().values())
        self._materials = [
            *numbered("data", self._data_digests),
            *numbered("base", model_files.all_weights(base)),
            *numbered("named", _digests_of_paths_in(command)),
        ]
        self._cleanings = envelope.of_data(copy.sources.values(), self._data_digests)
        self._base_steps, self._byproducts = model_files.about_the_base(base)

    def warn(self, notes: Notes) -> None:
        """Prints the notes, and the reasons why the lineage will clear nobody."""
        if self._byproducts.base_is_altered:
            notes.add(f"--base does not match its own {envelope.LINEAGE}, so this lineage will clear nobody.")
        files = set(self._data_digests)
        if unscanned := files.difference(*(step.made("data") for step in self._cleanings)):
            which = "The training file" if len(files) == 1 else f"{len(unscanned)} of the {len(files)} training files"
            verb = by_count(len(unscanned), "is", "are")
            them = by_count(len(unscanned), "it", "them")
            notes.add(
                f"{which} {verb} not as a scan or a filter left {them} in its keep/. The lineage will clear nobody, "
                f"unless the audit is given the scan that wrote {them}."
            )
        for note in notes:
            progress.notice(f"warning: {note}")

    def identity(self, has_tracers: bool) -> str:
        """A stopped training may be resumed only by one with the same identity."""
        digests = [file.digest.sha256 for file in self._materials]
        return joined_digest([json.dumps([self._command, has_tracers, digests])])

    def run(self, scratch: Path) -> Source:
        """Runs the trainer, checks that it changed none of its inputs, and returns the model that it left."""
        base_location = model_files.own_files(self._base).location
        data_before = self._copy.digests()
        placeholders = {"{data}": str(self._copy.path), "{base}": base_location, "{out}": str(self._out)}
        commands.run(self._command, placeholders, {"HF_DATASETS_CACHE": str(scratch / "datasets")})

        if self._copy.digests() != data_before:
            raise InputError(f"COMMAND changed or added a file in {{data}}, {_NO_LINEAGE}. Let it write elsewhere.")
        base_weights = model_files.all_weights(self._base)
        if model_files.all_weights(locate_base(base_location)) != base_weights:
            raise InputError(f"the weights of --base changed while COMMAND ran, {_NO_LINEAGE}. Restore them.")
        if not is_model_folder(self._out):
            raise InputError(
                f"COMMAND left no model in {self._out}, {_NO_LINEAGE}. Let it save the model in {{out}} itself."
            )
        model = locate(self._out, "--out", self._base.tokenizer)
        if model.adapter and model.files and not set(model.files.weight_digests) <= set(base_weights):
            raise InputError(
                f"COMMAND left an adapter of another model than {{base}}, {_NO_LINEAGE}. Let it use {{base}}."
            )
        return model

    def step(self, model: Source, tracers: Tracers | None) -> Step:
        """The lineage of the model that `run` returned."""
        checkpoints = model_files.checkpoints_in(self._out)
        byproducts = self._byproducts.model_copy(update={"tracers": tracers, "checkpoints": checkpoints})
        made = model_files.saved_files(model_files.own_files(model))
        earlier = [*self._cleanings, *self._base_steps]
        return new_step("attest", self._materials, made, earlier, commands.public(self._command), byproducts)


def _digests_of_paths_in(command: Sequence[str]) -> Iterator[str]:
    """The hashes of the script, and of any settings, data or model that the command names by itself."""
    for path in commands.paths_in(command):
        if path.is_dir() and is_model_folder(path):
            yield from model_files.weights_in(path)
            continue
        files = sorted(filter(kind_of, path.glob("*"))) if path.is_dir() else [path]
        yield from file_digests(file for file in files if file.is_file() and os.access(file, os.R_OK))


class Tracing:
    """--tracers: rows of random words, drawn from a training's nonce. Only this part of `attest` imports torch."""

    def __init__(self, base: Source, trust_remote_code: bool) -> None:
        from remnant.backends.hf.model import Model

        self._base = Model(base, trust_remote_code=trust_remote_code)

    def plant(self, copy: Copy, nonce: str, notes: Notes) -> None:
        """The first rows go into the copy of the data. The others are their look-alikes."""
        corpus = Corpus([str(copy.folder)], "--tracers", None, Columns(None, notes).header_rank, notes)
        planting.plant(corpus, drawn(nonce)[:COUNT])

    def scored(self, nonce: str) -> Tracers:
        """With the base's scores, from which an audit measures each row's gain."""
        from remnant.steps.measuring.tracer_scores import tracer_scores

        rows = drawn(nonce)
        scores = tracer_scores(self._base, rows)
        if isinstance(scores, Unavailable):
            raise InputError(f"--tracers: the base cannot score them, {_NO_LINEAGE}: {scores.reason}.")
        return Tracers(nonce=nonce, check=check_of(rows), base_scores=scores)
