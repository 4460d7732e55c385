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

_MODEL_SUFFIXES = (".json", ".py", ".jinja", ".model", ".txt")
_REMNANTS_FILES = ("run.json", envelope.LINEAGE)
_DEEPEST_CHECKPOINT = 3  # folders below its training's


def own_files(model: Source) -> Files:
    """An adapter's, and not its base's."""
    files = model.adapter or model.files
    assert files, "a model in memory or on a server has no files"
    return files


def own_weights(model: Source) -> Digests:
    return frozenset(own_files(model).weight_digests if model.files else ())


def all_weights(model: Source) -> list[str]:
    """An adapter's, after its base's."""
    digests = []
    for files in filter(None, (model.files, model.adapter)):
        digests += files.weight_digests
    return digests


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
    files = filter(Path.is_file, folder.glob("[!.]*"))
    return sorted(path for path in files if path.suffix in _MODEL_SUFFIXES and path.name not in _REMNANTS_FILES)


def weights_in(folder: Path) -> list[str]:
    """No hashes if the folder holds no whole model."""
    with suppress(InputError):
        return Files(str(folder), folder).weight_digests
    return []


def checkpoints_in(folder: Path) -> list[list[str]]:
    """The hashes of the weights of each model below the folder."""
    subfolders = sorted({path.parent for path in folder.glob("*/**/*config.json")})
    return [weights for weights in map(weights_in, subfolders) if weights]


def lineage_of(model: Source) -> Step | None:
    if model.files and own_files(model).has(envelope.LINEAGE):
        return envelope.read(own_files(model).folder)
    return None


def about_the_base(base: Source) -> tuple[list[Step], Byproducts]:
    """The lineages of a base and of its own base, and what else a training's lineage says of that base."""
    steps = []
    is_altered = False
    for files in filter(None, (base.files, base.adapter)):
        # A checkpoint's lineage is in a folder above it.
        near = envelope.intact_in([files.folder, *files.folder.resolve().parents[:_DEEPEST_CHECKPOINT]])
        makers = [step for step, _ in makers_of(frozenset(files.weight_digests), near)]
        if files.has(envelope.LINEAGE) and not makers:
            is_altered = True
        steps += makers
    content = content_digest(base.files) if base.files else None
    return steps, Byproducts(base_is_altered=is_altered, base_content=content)
