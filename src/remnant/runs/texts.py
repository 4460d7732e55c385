"""`texts.enc`: the questions, answers and replies of a run on a user's own data. This is a stored format.

They are encrypted under a key that is made of the user's key and of the data files' bytes. So they can be read for as
long as the data is there, and deleting the data erases them from every copy of the run.

The file is `MAGIC`, the index's length in four bytes, the index, and two boxes. The index, under the user's key alone,
has each box's length and where its data lay. A box holds the gzipped JSON of items' numbers and texts. The second has
those that came from --baseline.
"""

import gzip
import hashlib
import hmac
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from remnant.facts.dataset import EARLIER
from remnant.runs.redaction import add_fingerprint, without_text
from remnant.runs.schema import Item
from remnant.runs.secret_key import decrypted, encrypted, working_key

TEXTS = "texts.enc"
MAGIC = b"remnant texts 1\n"
_FIELDS = ("question", "answer", "generation", "thinking", "run_on")
_LENGTH_BYTES = 4
_Texts = list[tuple[int, dict[str, str]]]


def _key_of(data: Iterable[Path]) -> bytes:
    """A run stores each file's SHA-256, so this takes another hash, which cannot be had without the file."""
    digests = []
    for path in data:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "blake2b").digest())
    return hmac.digest(working_key(), b"texts" + b"".join(sorted(digests)), "sha256")


class Lock(NamedTuple):
    """The files without which a run's texts cannot be read."""

    data: Sequence[Path]
    earlier: Sequence[Path] = ()  # those of --baseline, which its rows need as well


def lock_away(items: Sequence[Item], lock: Lock, folder: Path) -> None:
    """Moves the items' texts to the run's `folder`."""
    key = working_key()
    current: _Texts = []
    earlier: _Texts = []
    for number, item in enumerate(items):
        add_fingerprint(item, key)
        texts = _texts_of(item)
        if not texts:
            continue
        if lock.earlier and (item.split == EARLIER or item.model == "baseline"):
            earlier.append((number, texts))
        else:
            current.append((number, texts))
    without_text(items)
    _write(folder, [(current, lock.data), (earlier, [*lock.data, *lock.earlier])])


def _texts_of(item: Item) -> dict[str, str]:
    texts = {}
    for field in _FIELDS:
        text = getattr(item, field)
        if text is not None:
            texts[field] = text
    return texts


def _write(folder: Path, contents: Iterable[tuple[_Texts, Sequence[Path]]]) -> None:
    """`contents` has each box's texts, and the files that will open it."""
    boxes = []
    index = []
    for texts, data in contents:
        content = gzip.compress(json.dumps(texts).encode(), compresslevel=1)
        with suppress(FileNotFoundError):  # if the data has been deleted since it was read, so are the texts
            box = encrypted(_key_of(data), content)
            # The run may be moved alone, or together with its data.
            absolute = [str(path.absolute()) for path in data]
            relative = [_relative_to(folder, path) for path in data]
            boxes.append(box)
            index.append((len(box), [absolute, relative]))
    head = encrypted(_key_of(()), json.dumps(index).encode())
    (folder / TEXTS).write_bytes(b"".join([MAGIC, len(head).to_bytes(_LENGTH_BYTES), head, *boxes]))


def _relative_to(folder: Path, path: Path) -> str:
    with suppress(ValueError):  # on Windows, they may be on two drives
        return os.path.relpath(path.resolve(), folder)
    return str(path)


def _opened(folder: Path, data: Sequence[Path] = ()) -> Iterator[tuple[list[Path], bytes]]:
    """(the files that open it, its content) for each box that can be read."""
    with (folder / TEXTS).open("rb") as file:
        file.read(len(MAGIC))
        index_length = int.from_bytes(file.read(_LENGTH_BYTES))
        index = decrypted(_key_of(()), file.read(index_length))
        for size, stored_places in json.loads(index or "[]"):
            box = file.read(size)
            places = [data] if data else stored_places
            for paths in places:
                files = [(folder / path).resolve() for path in paths]
                try:
                    content = decrypted(_key_of(files), box)
                except OSError:  # the data is not in this place
                    continue
                if content:
                    yield files, content
                    break


def files_that_open(folder: Path) -> list[Path]:
    all_files = []
    for files, _ in _opened(folder):
        all_files += files
    return list(dict.fromkeys(all_files))


def unlock(items: Sequence[Item], folder: Path, data: Sequence[Path] = ()) -> bool:
    """Gives the items their texts back, if the key and the data are at hand. `data` is where that lies now."""
    boxes = [json.loads(gzip.decompress(content)) for _, content in _opened(folder, data)]
    for number, texts in chain.from_iterable(boxes):
        if number < len(items):
            for field, text in texts.items():
                setattr(items[number], field, text)
    return bool(boxes)
