"""A model's files as a lineage names them, and the lineage that a model has."""

from contextlib import suppress
from pathlib import Path

from remnant.backends.files import Files, file_digests
from remnant.backends.source import Source
from remnant.backends.tensors import content_digest
from remnant.errors import InputError
from remnant.lineage import envelope
from remnant.lineage.chain import makers_of
from remnant.lineage.steps import Byproducts, Digests, File, Step

_OF_A_MODEL = (".json", ".py", ".jinja", ".model", ".txt")
_OF_REMNANT = ("run.json", envelope.LINEAGE)
_DEEPEST_CHECKPOINT = 3  # folders below its training's


def own_files(model: Source) -> Files:
    """An adapter's, and not its base's."""
    files = model.adapter or model.files
    assert files, "a model in memory or on a server has no files"
    return files


def own_weights(model: Source) -> Digests:
    return frozenset(own_files(model).weight_digests if model.files else ())


def all_weights(model: Source) -> list[str]:
    return [digest for files in (model.files, model.adapter) if files for digest in files.weight_digests]


def saved_files(files: Files) -> list[File]:
    """A new model's weights, and its settings, code and tokenizer."""
    weights = zip(files.weights, files.weight_digests, strict=True)
    saved = [File.of("weights", path.relative_to(files.folder).as_posix(), digest) for path, digest in weights]
    others = settings_in(files.folder)
    for path, digest in zip(others, file_digests(others), strict=True):
        saved.append(File.of("model", path.name, digest))
    return saved


def settings_in(folder: Path) -> list[Path]:
    """The files that may be read with a model's weights."""
    files = (path for path in folder.glob("[!.]*") if path.suffix in _OF_A_MODEL and path.is_file())
    return sorted(path for path in files if path.name not in _OF_REMNANT)


def weights_in(folder: Path) -> list[str]:
    """No hashes if the folder holds no whole model."""
    with suppress(InputError):
        return Files(str(folder), folder).weight_digests
    return []


def checkpoints_in(folder: Path) -> list[list[str]]:
    inside = sorted({path.parent for path in folder.glob("*/**/*config.json")})
    return list(filter(None, map(weights_in, inside)))


def lineage_of(model: Source) -> Step | None:
    if model.files and own_files(model).has(envelope.LINEAGE):
        return envelope.read(own_files(model).folder)
    return None


def about_the_base(base: Source) -> tuple[list[Step], Byproducts]:
    """(the lineages of a base and of its own base, what else a step says of it)"""
    steps = []
    is_altered = False
    for files in filter(None, (base.files, base.adapter)):
        has_its_own = files.has(envelope.LINEAGE)
        # A checkpoint's lineage is in a folder above it.
        near = envelope.intact_in([files.folder, *files.folder.resolve().parents[:_DEEPEST_CHECKPOINT]])
        makers = [step for step, _ in makers_of(frozenset(files.weight_digests), near)]
        is_altered |= has_its_own and not makers
        steps += makers
    content = content_digest(base.files) if base.files else None
    return steps, Byproducts(base_is_altered=is_altered, base_content=content)
